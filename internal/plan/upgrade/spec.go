package upgrade

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Spec is a confirmed upgrade of a kubeadm cluster.
type Spec struct {
	Options
	// To is the new version of Kubernetes, and empty if only etcd changes.
	To string `json:"to,omitempty"`
	// Etcd is the version of etcd that was asked for, if any.
	Etcd string `json:"etcd,omitempty"`
	// StackedEtcd is the release that kubeadm is expected to give a stacked etcd, as far as that is known.
	StackedEtcd string `json:"stackedEtcd,omitempty"`
	// Packages is true if the programs come from the hosts' package managers.
	Packages bool `json:"packages,omitempty"`

	// Members are the hosts of an external etcd. Like the other lists, they are in the order of their turns.
	Members []plan.Target `json:"members,omitempty"`
	Nodes   []Node        `json:"nodes,omitempty"`
	Addons  []string      `json:"addons,omitempty"`
	Workers []plan.Target `json:"workers,omitempty"`
	// Lead is the control-plane node whose kubeadm acts for the whole cluster. It is the first of Nodes, if any.
	Lead plan.Target `json:"lead"`
}

// Options say how an upgrade is done.
type Options struct {
	Backup            bool       `json:"backup,omitempty"`
	RenewCertificates bool       `json:"renewCertificates,omitempty"`
	MaxUnavailable    int        `json:"maxUnavailable,omitempty"`
	Drain             plan.Drain `json:"drain"`
}

// Node is a control-plane node, and which of its parts are behind.
type Node struct {
	Target    plan.Target `json:"target"`
	Member    bool        `json:"member,omitempty"`
	Manifests bool        `json:"manifests,omitempty"`
	Kubelet   bool        `json:"kubelet,omitempty"`
	// KubeletLater is true if its kubelet gets a new minor release. That may not be ahead of any apiserver, and
	// restarts the static pods, so it has a turn of its own.
	KubeletLater bool `json:"kubeletLater,omitempty"`
}

// Hosts are the targets that an upgrade may concern.
type Hosts struct {
	// Nodes holds every control-plane node, and Workers only those of [Survey.Upgraded].
	Nodes, Workers []plan.Target
	// Members holds the hosts of an external etcd, if that is to change.
	Members []plan.Target
}

// New returns the upgrade of whatever is behind, with its readiness report.
func New(
	s *cluster.Snapshot, survey Survey, hosts Hosts, r Request, options Options, hints health.Options,
) (*plan.Operation, error) {
	spec := &Spec{Options: options, To: r.To, Etcd: r.Etcd, Packages: !r.FromDir, Workers: hosts.Workers}
	membership := s.Membership()
	for _, t := range plan.InTurnOrder(s, hosts.Members) {
		if isOlder(memberVersion(t.MemberIn(membership)), r.Etcd) {
			spec.Members = append(spec.Members, t)
		}
	}
	spec.addNodes(s, survey, plan.InTurnOrder(s, hosts.Nodes), r)
	op := &plan.Operation{Spec: spec, Summary: "upgrade to " + r.goal()}
	if len(membership.Views) > 0 {
		op.EtcdCluster = membership.Views[0].ClusterID
	}
	spec.addAddons(op, survey)

	state := plan.NewState(op, s, hints)
	if blockers := state.Report.Blockers(); len(blockers) > 0 {
		return nil, &health.Refusal{Reason: "the control plane is not healthy", Findings: blockers}
	}
	var err error
	if op.Readiness, err = Readiness(s, survey, r, hints); err != nil {
		return nil, err
	}
	if len(spec.Members)+len(spec.Nodes)+len(spec.Addons)+len(spec.Workers) == 0 {
		return nil, plan.NothingToDo(r.subject() + " is at " + r.goal() + " already")
	}
	p := planner{state, spec}
	var turns []plan.Turn
	for _, round := range p.rounds() {
		turns = append(turns, round.turns...)
	}
	op.PrepareTurns(state, turns)
	if left := survey.leftBehind(s, r); len(left) > 0 {
		op.NextSteps = append(op.NextSteps, fmt.Sprintf("These workers are not upgraded yet: %s. To do that: %s",
			prose.ShortList(left), hints.CommandLine("upgrade", "--to", r.To)))
	}
	if spec.Backup && len(spec.Members)+len(spec.Nodes) == 0 {
		spec.Backup = false // The workers hold nothing that a backup would.
	}
	return op, nil
}

func (r Request) subject() string {
	if r.ControlPlaneOnly || r.To == "" {
		return "the control plane"
	}
	return "the cluster"
}

func memberVersion(member *cluster.MemberStatus) string {
	if member == nil || member.Endpoint == nil {
		return ""
	}
	return member.Endpoint.Version
}

func (spec *Spec) addNodes(s *cluster.Snapshot, survey Survey, targets []plan.Target, r Request) {
	etcd := etcdTarget(r, survey, s.Etcd.External)
	spec.StackedEtcd = etcd
	membership := s.Membership()
	for _, t := range targets {
		seen := s.Node(t.Name)
		tags := []string{tagOf(seen.APIServer), tagOf(seen.ControllerManager), tagOf(seen.Scheduler)}
		node := Node{Target: t}
		if r.To != "" {
			node.Manifests = slices.ContainsFunc(tags, func(tag string) bool { return !isAt(tag, r.To) })
			node.Kubelet = !isAt(seen.KubeletVersion, r.To)
		}
		// Only the new kubeadm knows which patch release of etcd goes with the new manifests.
		node.Member = !s.Etcd.External && (node.Manifests || isOlder(memberVersion(t.MemberIn(membership)), etcd))
		node.KubeletLater = node.Kubelet && minorsBehind(seen.KubeletVersion, r.To) > 0
		if node.Member || node.Manifests || node.Kubelet {
			spec.Nodes = append(spec.Nodes, node)
		}
	}
	if len(spec.Nodes) == 0 && len(targets) > 0 && r.To != "" && !isAt(survey.Configured, r.To) {
		spec.Nodes = []Node{{Target: targets[0]}}
	}
	if len(spec.Nodes) > 0 {
		spec.Lead = spec.Nodes[0].Target
	} else if len(targets) > 0 {
		spec.Lead = targets[0]
	}
}

// addAddons takes kube-proxy's version for that of both, since only kubeadm knows which CoreDNS it wants.
func (spec *Spec) addAddons(op *plan.Operation, survey Survey) {
	proxyIsBehind := slices.ContainsFunc(survey.Addons, func(a Addon) bool {
		return a.Name == KubeProxy && a.Manager == "" && isOlder(a.Version, spec.To)
	})
	if spec.To == "" || len(spec.Nodes) == 0 && !proxyIsBehind {
		return
	}
	for _, addon := range survey.Addons {
		if addon.Manager == "" {
			spec.Addons = append(spec.Addons, addon.Name)
		} else {
			op.NextSteps = append(op.NextSteps,
				fmt.Sprintf("%s stays at %s, since it is left to %s.", addon.Name, addon.Version, addon.Manager))
		}
	}
}

func (s Survey) leftBehind(snapshot *cluster.Snapshot, r Request) []string {
	var names []string
	for _, node := range s.Nodes {
		isLeft := r.ControlPlaneOnly || slices.Contains(r.SkipNodes, node.Name)
		if isLeft && snapshot.Node(node.Name) == nil && isOlder(node.Kubelet, r.To) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (spec *Spec) nodeTargets() []plan.Target {
	var targets []plan.Target
	for _, node := range spec.Nodes {
		targets = append(targets, node.Target)
	}
	return targets
}

func (spec *Spec) params() plan.UpgradeParams {
	nodes := spec.nodeTargets()
	if len(nodes) == 0 && len(spec.Addons) > 0 {
		nodes = []plan.Target{spec.Lead}
	}
	return plan.UpgradeParams{
		Version:  spec.To,
		Etcd:     spec.Etcd,
		Packages: spec.Packages,
		Hosts:    slices.Concat(nodes, spec.Workers),
		Members:  spec.Members,
		Lead:     spec.Lead,
		Addons:   spec.Addons,
	}
}

func (spec *Spec) goal() string { return cmp.Or(spec.To, "etcd "+spec.Etcd) }

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return "UpgradeNodes" }

// Scope implements [plan.Spec]. The workers are not in a Snapshot, and so are left out.
func (spec *Spec) Scope() plan.Scope {
	return plan.Scope{Restarting: slices.Concat(spec.Members, spec.nodeTargets())}
}

// Planner implements [plan.Spec].
func (spec *Spec) Planner(state *plan.State) plan.Planner { return planner{state, spec} }
