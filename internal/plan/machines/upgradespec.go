package machines

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// UpgradeSpec is a confirmed upgrade of a Cluster API cluster.
type UpgradeSpec struct {
	To string `json:"to"`
	// ControlPlane is nil if that is at the version already.
	ControlPlane *ReplaceSpec `json:"controlPlane,omitempty"`
	// GroupUID is the UID of the KubeadmControlPlane.
	GroupUID string       `json:"groupUID"`
	Workers  []Deployment `json:"workers,omitempty"`
	Backup   bool         `json:"backup,omitempty"`
}

// Deployment is a MachineDeployment whose Machines are replaced.
type Deployment struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
	// Edit is nil if the topology passes the version on, or it has that version already.
	Edit *plan.Edit `json:"edit,omitempty"`
}

// UpgradeRequest is what the user asks of a Cluster API cluster.
type UpgradeRequest struct {
	To string
	// Templates holds the new machine template of each MachineDeployment by its name, and the control plane's under "".
	Templates        map[string]string
	ControlPlaneOnly bool
	Backup           bool
}

// TemplateFor returns the machine template that the owner is to have, or "" if it keeps its own.
func (r UpgradeRequest) TemplateFor(owner cluster.VersionOwner) string {
	if owner.Field.Kind == cluster.KindMachineDeployment {
		return r.Templates[owner.Field.Name]
	}
	return r.Templates[""]
}

// Upgrade returns the upgrade of whatever is behind. The first of the owners sets the control plane's version.
func Upgrade(
	s *cluster.Snapshot, owners []cluster.VersionOwner, r UpgradeRequest, hints health.Options,
) (*plan.Operation, error) {
	i := slices.IndexFunc(s.Groups, func(g cluster.Group) bool { return g.Kind == cluster.KindControlPlane })
	if i < 0 || s.ControlPlane == nil {
		return nil, plan.Refuse("", "its control plane is not a KubeadmControlPlane")
	}
	group := &s.Groups[i]
	spec := &UpgradeSpec{To: r.To, GroupUID: group.UID}
	op := &plan.Operation{Spec: spec, Summary: "upgrade to " + r.To}
	if err := cmp.Or(r.check(owners), checkSettled(group)); err != nil {
		return nil, err
	}
	if owners[0].Version != r.To {
		spec.Backup = r.Backup
		spec.ControlPlane = replaceAll(s, group, r.edit(owners[0]))
		op.UseLoadBalancer(s, true)
		op.AddNote("Once the controller has been told, Ctrl-C will not stop it.")
	}
	if err := spec.addWorkers(op, s, owners, r); err != nil {
		return nil, err
	}
	if spec.ControlPlane == nil && len(spec.Workers) == 0 {
		return nil, plan.NothingToDo("it is at " + r.To + " already")
	}
	if err := spec.checkOwners(op, owners, r); err != nil {
		return nil, err
	}
	planner := plan.For(op, s, hints)
	steps, err := planner.Remaining()
	if err != nil {
		return nil, err
	}
	// What would hold the first write up is said before the user is asked.
	if i := slices.IndexFunc(steps, func(step plan.Step) bool { return step.Action == plan.EditOwner }); i >= 0 {
		err = planner.Gate(steps[i])
	}
	return op, err
}

func checkSettled(group *cluster.Group) error {
	if group.Obstacle.IsZero() || group.Obstacle.Reason == cluster.ReconcilePending {
		return nil
	}
	return plan.Refuse("Wait for that, and run the command again.", "%s: %s", group.Name, group.Obstacle.Message)
}

func (r UpgradeRequest) check(owners []cluster.VersionOwner) error {
	hasTopology := owners[0].Field.Kind != cluster.KindControlPlane
	switch {
	case hasTopology && len(r.Templates) > 0:
		return plan.Refuse("Have the ClusterClass choose the image by the version, and leave --machine-template out.",
			"its ClusterClass makes its machine templates")
	case hasTopology && r.ControlPlaneOnly:
		return plan.Refuse("Annotate the first MachineDeployment in the topology with "+
			"topology.cluster.x-k8s.io/hold-upgrade-sequence, and leave --control-plane-only out.",
			"a topology has one version for all of its Machines")
	}
	for _, name := range slices.Sorted(maps.Keys(r.Templates)) {
		isNamed := func(o cluster.VersionOwner) bool { return o.Field.Name == name }
		if name != "" && !slices.ContainsFunc(owners[1:], isNamed) {
			return plan.Refuse("Check the names in --machine-template.", "it has no MachineDeployment %s", name)
		}
	}
	return nil
}

// edit has the version and the template in one write, since each would otherwise start a rollout.
func (r UpgradeRequest) edit(owner cluster.VersionOwner) *plan.Edit {
	edit := &plan.Edit{Object: owner.Field, Values: []plan.FieldValue{{Path: owner.Field.Path, Value: r.To}}}
	edit.Object.Path, edit.Object.GitOps = "", ""
	if template := r.TemplateFor(owner); template != "" && template != owner.Template {
		edit.Values = append(edit.Values, plan.FieldValue{Path: owner.TemplateField.Path, Value: template})
	}
	return edit
}

// replaceAll returns the replacement of every Machine of the control plane, which the edit brings about.
func replaceAll(s *cluster.Snapshot, group *cluster.Group, edit *plan.Edit) *ReplaceSpec {
	spec := &ReplaceSpec{
		Size: plan.Size{
			From: group.Replicas, To: group.Replicas, FaultTolerance: faultTolerance(s, group.Replicas),
		},
		GroupUID: group.UID,
		Method:   rollout.RolloutAfter,
		Edit:     edit,
	}
	// The controller takes the oldest first, as far as the failure domains allow.
	nodes := slices.Clone(s.Nodes)
	slices.SortStableFunc(nodes, func(a, b cluster.Node) int { return a.Created.Compare(b.Created) })
	for _, node := range nodes {
		spec.Leaving = append(spec.Leaving, plan.Bind(s, node.Name))
	}
	return spec
}

func (spec *UpgradeSpec) addWorkers(
	op *plan.Operation, s *cluster.Snapshot, owners []cluster.VersionOwner, r UpgradeRequest,
) error {
	if len(owners[0].Held) > 0 {
		op.NextSteps = append(op.NextSteps, "The topology defers the upgrade of "+strings.Join(owners[0].Held, ", ")+
			", so no MachineDeployment was waited for.")
		return nil
	}
	for _, group := range s.Groups {
		i := slices.IndexFunc(owners, func(o cluster.VersionOwner) bool { return o.Field.UID == group.UID })
		needsEdit := i >= 0 && owners[i].Version != r.To
		if group.IsControlPlane() || !needsEdit && countBehind(&group, r.To) == 0 {
			continue
		}
		switch {
		case r.ControlPlaneOnly, group.Kind != cluster.KindMachineDeployment:
			op.NextSteps = append(op.NextSteps,
				fmt.Sprintf("%s %s is not upgraded by this run.", group.Kind, group.Name))
			continue
		case i >= 0 && owners[i].OnDelete:
			return plan.Refuse("Give it the strategy RollingUpdate, or add --control-plane-only.",
				"MachineDeployment %s replaces a Machine only when somebody deletes it", group.Name)
		case strings.HasSuffix(group.Obstacle.Message, " is paused"):
			return checkSettled(&group)
		}
		deployment := Deployment{Name: group.Name, UID: group.UID}
		if needsEdit {
			deployment.Edit = r.edit(owners[i])
		}
		spec.Workers = append(spec.Workers, deployment)
	}
	return nil
}

func countBehind(group *cluster.Group, version string) int {
	return len(plan.Filter(group.Machines, func(m cluster.Machine) bool { return m.Version != version }))
}

func (spec *UpgradeSpec) edits() []*plan.Edit {
	var edits []*plan.Edit
	if spec.ControlPlane != nil {
		edits = append(edits, spec.ControlPlane.Edit)
	}
	for _, d := range spec.Workers {
		if d.Edit != nil {
			edits = append(edits, d.Edit)
		}
	}
	return edits
}

// checkOwners refuses the fields that Git owns, and notes each template that stays.
func (spec *UpgradeSpec) checkOwners(op *plan.Operation, owners []cluster.VersionOwner, r UpgradeRequest) error {
	var tool string
	var inGit []string
	for _, edit := range spec.edits() {
		isEdited := func(o cluster.VersionOwner) bool { return o.Field.UID == edit.Object.UID }
		owner := owners[slices.IndexFunc(owners, isEdited)]
		writer := owner.Field.GitOps
		if len(edit.Values) > 1 {
			writer = cmp.Or(writer, owner.TemplateField.GitOps)
		}
		if writer != "" {
			tool = writer
			inGit = append(inGit, edit.String())
		}
		if owner.Template != "" && r.TemplateFor(owner) == "" {
			op.AddNote(fmt.Sprintf("%s keeps the machine template %s. Its Machines must get the kubeadm and "+
				"kubelet of %s, which nothing can check; --machine-template names another.",
				owner.Field.Name, owner.Template, r.To))
		}
	}
	if len(inGit) == 0 {
		return nil
	}
	return plan.Refuse("In Git, set "+strings.Join(inGit, "; once that has rolled out, set ")+".",
		"%s owns the version, and would put it back", tool)
}

// Kind implements [plan.Spec].
func (*UpgradeSpec) Kind() plan.Kind { return "UpgradeMachines" }

// Scope implements [plan.Spec].
func (spec *UpgradeSpec) Scope() plan.Scope {
	if spec.ControlPlane != nil {
		return spec.ControlPlane.Scope()
	}
	return plan.Scope{GroupUID: spec.GroupUID, IgnoresBalancer: true}
}

// Planner implements [plan.Spec].
func (spec *UpgradeSpec) Planner(state *plan.State) plan.Planner {
	return upgradePlanner{controlPlane{state}, spec}
}
