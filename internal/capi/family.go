package capi

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

const (
	topologyDeployments = "spec.topology.workers.machineDeployments"
	topologyNameLabel   = "topology.cluster.x-k8s.io/deployment-name"
	autoscalerMinimum   = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"
	managedReplicas     = "cluster.x-k8s.io/replicas-managed-by"
	skipRemediation     = "cluster.x-k8s.io/skip-remediation"
	poolLabel           = "cluster.x-k8s.io/pool-name"
)

// member is what is kept of a Machine while the rest are read.
type member struct {
	cluster.Machine
	// family is its Cluster's namespace and name.
	family         string
	owner          metav1.OwnerReference
	labels         labels.Set
	paused, exempt bool
	// version and addresses are kept for the control plane only.
	version   string
	addresses []string
}

func memberOf(o object) member {
	m := member{
		Machine: describeMachine(o).Machine, family: o.GetNamespace() + "/" + o.text("spec.clusterName"), labels: o.GetLabels(),
		paused: o.annotated(pausedAnnotation), exempt: o.annotated(skipRemediation),
	}
	m.inherit(o)
	if m.labels.Has(controlPlaneLabel) {
		m.version = o.text("spec.version")
		m.addresses = allAddresses(o)
	}
	if owner := metav1.GetControllerOf(o); owner != nil {
		m.owner = *owner
	} else if pool := m.labels[poolLabel]; pool != "" {
		m.owner = metav1.OwnerReference{Kind: "MachinePool", Name: pool}
	}
	return m
}

// inherit takes the maximum age from the first of the objects that sets one.
func (m *member) inherit(from ...object) {
	for _, o := range from {
		if m.MaxAgeFrom == "" && o.annotated(rollout.MaxAgeAnnotation) {
			m.MaxAge, m.MaxAgeFrom = o.GetAnnotations()[rollout.MaxAgeAnnotation], o.GetKind()+" "+o.GetName()
		}
	}
}

// family is one Cluster's objects.
type family struct {
	self     object
	version  string
	owners   []object
	machines []member
}

// groups puts the control plane first, and the rest in the order of their names.
func (f *family) groups() []cluster.Group {
	byUID, chains := map[string]object{}, map[string][]object{}
	for _, o := range f.owners {
		byUID[string(o.GetUID())] = o
	}
	groups := map[string]*cluster.Group{}
	groupOf := func(o object) *cluster.Group {
		uid := string(o.GetUID())
		if groups[uid] == nil {
			groups[uid] = f.describe(o)
		}
		return groups[uid]
	}
	for uid, o := range byUID {
		if chains[uid] = []object{o}; o.GetKind() == kindHealthCheck {
			continue
		}
		if owner := metav1.GetControllerOf(o); owner != nil && byUID[string(owner.UID)].Unstructured != nil {
			chains[uid] = append(chains[uid], byUID[string(owner.UID)])
		}
		group := groupOf(chains[uid][len(chains[uid])-1]) // A group that has lost its only Machine is still there.
		if owner := metav1.GetControllerOf(o); len(chains[uid]) == 1 && owner != nil && owner.Kind != kindCluster {
			group.Obstacle = obstacle(fmt.Sprintf("%s %s belongs to %s %s", o.GetKind(), o.GetName(), owner.Kind, owner.Name))
		}
	}
	slices.SortFunc(f.machines, func(a, b member) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name)) })
	checks, sets := f.healthChecks(), map[*cluster.Group]string{}
	for _, m := range f.machines {
		var group *cluster.Group
		if chain := chains[string(m.owner.UID)]; chain != nil {
			m.inherit(chain...)
			group = groupOf(chain[len(chain)-1])
			m.HoldsEndpoint = group.IsControlPlane() && holdsEndpoint(f.self, chain[0], m.addresses)
		} else if group = groups[m.owner.Kind+"/"+m.owner.Name]; group == nil {
			group = foreign(m.owner)
			groups[m.owner.Kind+"/"+m.owner.Name] = group
		}
		m.inherit(f.self)
		m.Remediable = !m.exempt && slices.ContainsFunc(checks, func(s labels.Selector) bool { return s.Matches(m.labels) })
		if sets[group] = cmp.Or(sets[group], m.owner.Name); sets[group] != m.owner.Name {
			group.Obstacle = cmp.Or(group.Obstacle, obstacle("a rollout is under way"))
		}
		if m.paused {
			group.Obstacle = cmp.Or(group.Obstacle, obstacle("Machine "+m.Name+" is paused"))
		}
		group.Machines = append(group.Machines, m.Machine)
	}
	var all []cluster.Group
	for _, group := range groups {
		all = append(all, *group)
	}
	last := func(g cluster.Group) int { return slices.Index([]bool{g.IsControlPlane(), true}, true) }
	slices.SortFunc(all, func(a, b cluster.Group) int {
		return cmp.Or(last(a)-last(b), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return all
}

// foreign is the group of Machines that nothing is known to make again.
func foreign(owner metav1.OwnerReference) *cluster.Group {
	switch owner.Kind {
	case "":
		return &cluster.Group{Kind: "None", Name: "-", Obstacle: obstacle("nothing owns it, so nothing would replace it")}
	case "MachinePool":
		return &cluster.Group{Kind: owner.Kind, Name: owner.Name, Obstacle: obstacle("how a MachinePool replaces a machine is up to its provider")}
	}
	return &cluster.Group{Kind: owner.Kind, Name: owner.Name, Obstacle: obstacle("kubectl-cp cannot replace the Machines of a " + owner.Kind)}
}

// healthChecks returns the selectors of those that replace a Machine, rather than hand it to a remediator.
func (f *family) healthChecks() []labels.Selector {
	var selectors []labels.Selector
	for _, o := range f.owners {
		if o.GetKind() != kindHealthCheck || o.annotated(pausedAnnotation) || o.field("spec.remediation.templateRef", "spec.remediationTemplate") != nil {
			continue
		}
		var stated metav1.LabelSelector
		fields, _ := o.field("spec.selector").(map[string]any)
		if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &stated) != nil {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(&stated); err == nil {
			selectors = append(selectors, selector)
		}
	}
	return selectors
}

func (f *family) describe(o object) *cluster.Group {
	group := &cluster.Group{Kind: o.GetKind(), Name: o.GetName(), UID: string(o.GetUID())}
	if group.Kind == kindControlPlane {
		plane := describeControlPlane(f.self, o, f.count(o))
		group.Replicas, group.Field, group.Obstacle, group.Rollout = plane.Replicas, plane.Field, busy(f.self, o, f.count(o)), f.rollout(o)
	} else {
		f.describeWorkers(o, group)
	}
	if name := paused(f.self, o); name != "" {
		group.Obstacle = obstacle(name + " is paused")
	}
	return group
}

func (f *family) count(owner object) (n int) {
	for _, m := range f.machines {
		if m.owner.UID == owner.GetUID() {
			n++
		}
	}
	return n
}

func (f *family) rollout(plane object) *cluster.Rollout {
	// The topology controller overwrites a time that the topology sets, and leaves any other alone.
	owner, path := plane, "spec.rollout.after"
	if f.self.text("spec.topology.controlPlane.rollout.after") != "" {
		owner, path = f.self, "spec.topology.controlPlane.rollout.after"
	} else if f.version == "v1beta1" {
		path = "spec.rolloutAfter"
	}
	r := &cluster.Rollout{Field: fieldOf(owner, path), DeletesFirst: slices.Contains([]any{int64(0), "0"},
		plane.field("spec.rollout.strategy.rollingUpdate.maxSurge", "spec.rolloutStrategy.rollingUpdate.maxSurge"))}
	r.Field.GitOps = gitops.Writer(owner, gitops.Path(path))
	r.After, _ = time.Parse(time.RFC3339, owner.text(path))
	return r
}

func (f *family) describeWorkers(o object, group *cluster.Group) {
	group.Field = fieldOf(o, "spec.replicas")
	group.Replicas, _ = o.number("spec.replicas")
	group.Field.GitOps = gitops.Owner(o, gitops.Path("spec.replicas"))
	for i, entry := range f.self.items(topologyDeployments) {
		name := entry.text("name")
		if replicas, set := entry.number("replicas"); set && name == o.GetLabels()[topologyNameLabel] {
			group.Replicas, group.Field = replicas, fieldOf(f.self, topologyDeployments+"."+strconv.Itoa(i)+".replicas")
			group.Field.GitOps = gitops.Owner(f.self, append(gitops.Path(topologyDeployments), gitops.Item(name), "f:replicas"))
		}
	}
	switch group.Scaler = group.Field.GitOps; {
	case o.annotated(autoscalerMinimum):
		group.Scaler = "the autoscaler"
	case o.annotated(managedReplicas):
		group.Scaler = "an outside autoscaler"
	}
	group.Rollout = f.workersRollout(o)
	failedCheck := f.failedPreflightCheck(o)
	_, rollingOut := o.condition("RollingOut")
	own, _ := o.number("spec.replicas")
	observed, _ := o.number("status.observedGeneration")
	switch {
	case o.GetDeletionTimestamp() != nil || f.self.GetDeletionTimestamp() != nil:
		group.Obstacle = obstacle("it is being deleted")
	case rollingOut:
		group.Obstacle = obstacle("a rollout is under way")
	case failedCheck != "":
		group.Obstacle = obstacle(failedCheck)
	case int64(observed) < o.GetGeneration() || own != group.Replicas:
		group.Obstacle = reconcilePending()
	}
}

// workersRollout returns nil unless a time in the object itself would have all its Machines replaced.
func (f *family) workersRollout(o object) *cluster.Rollout {
	onDelete := o.text("spec.rollout.strategy.type", "spec.strategy.type") == "OnDelete"
	setByTopology := slices.ContainsFunc(f.self.items(topologyDeployments), func(entry object) bool {
		return entry.text("name") == o.GetLabels()[topologyNameLabel] && entry.text("rollout.after") != ""
	})
	if o.GetKind() != cluster.KindMachineDeployment || onDelete || setByTopology {
		return nil
	}
	path := "spec.rollout.after"
	if f.version == "v1beta1" {
		path = "spec.rolloutAfter"
	}
	// The defaults are a maxSurge of 1 and a maxUnavailable of 0. The two cannot both be 0.
	unavailable := o.field("spec.rollout.strategy.rollingUpdate.maxUnavailable",
		"spec.strategy.rollingUpdate.maxUnavailable")
	r := &cluster.Rollout{
		Field:        fieldOf(o, path),
		DeletesFirst: !slices.Contains([]any{nil, int64(0), "0", "0%"}, unavailable),
	}
	r.Field.GitOps = gitops.Writer(o, gitops.Path(path))
	r.After, _ = time.Parse(time.RFC3339, o.text(path))
	for _, set := range f.owners {
		if metav1.IsControlledBy(set, o) && set.GetCreationTimestamp().After(r.NewestSet) {
			r.NewestSet = set.GetCreationTimestamp().Time
		}
	}
	return r
}
