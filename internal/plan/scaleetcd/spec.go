// Package scaleetcd plans changes to the membership of an external etcd, and keeps the apiservers in sync with it.
package scaleetcd

import (
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// Options say how members join and leave.
type Options struct {
	// SaveSnapshot asks for a snapshot before the first change of membership.
	SaveSnapshot bool `json:"saveSnapshot,omitempty"`
	// DeleteData deletes the data of a member once it has been removed.
	DeleteData bool `json:"deleteData,omitempty"`
	// WorkerProxies is true if each worker has a proxy in place of a load balancer. It affects only the plan's notes.
	WorkerProxies bool `json:"-"`
}

// Spec is a confirmed change to the members of an external etcd.
type Spec struct {
	plan.Targets
	Options
	Size plan.Size `json:"size"`
	// EtcdServers are the client URLs that the apiservers, and kubeadm's configuration, are to have in the end.
	EtcdServers []string `json:"etcdServers"`
	// Restarting are the nodes whose apiservers have other URLs now.
	Restarting []plan.Target `json:"restarting,omitempty"`
}

// Bind returns the hosts and members that a decision means. The preflight checks complete the joining ones.
func Bind(s *cluster.Snapshot, d scale.Decision) plan.Targets {
	targets := plan.BindDecision(s, d)
	// A member that runs on no known host goes by its own name.
	for _, member := range s.Membership().Members {
		i := slices.IndexFunc(targets.Staying, func(t plan.Target) bool {
			return t.MemberID == 0 && t.Name == member.DisplayName()
		})
		if member.Host == "" && i >= 0 {
			targets.Staying[i] = plan.BindMember(member)
		}
	}
	return targets
}

// New returns the operation for a decision, given its checked targets and the client URLs of those that join.
func New(
	s *cluster.Snapshot, d scale.Decision, targets plan.Targets, joiningURLs []string, o Options, hints health.Options,
) (*plan.Operation, error) {
	op := plan.ScaleHosts(s, d, "etcd ")
	if d.Empty() {
		op.Summary = "point the apiservers at every etcd member"
		o.SaveSnapshot = false
	}
	spec := &Spec{Targets: targets, Options: o, Size: plan.SizeOf(d)}
	op.Spec = spec

	membership := s.Membership()
	for _, t := range targets.Staying {
		member := t.MemberIn(membership)
		if member == nil {
			return nil, plan.Refuse("Check the members: "+hints.CommandLine("etcd members"),
				"%s is to stay, and has no member", t.Name)
		}
		spec.EtcdServers = append(spec.EtcdServers, clientURL(s, membership, member))
	}
	spec.EtcdServers = append(spec.EtcdServers, joiningURLs...)

	for _, node := range s.Nodes {
		t := plan.Bind(s, node.Name)
		switch {
		case sameSet(node.EtcdServers, spec.EtcdServers):
		case s.Unreachable(node.Name):
			op.AddNote(fmt.Sprintf("The apiserver on %s keeps its old --etcd-servers, since its host does not answer. "+
				"If it returns, run %s.", node.Name, hints.CommandLine("scale", "--etcd")))
		case t.Host == "":
			return nil, plan.Refuse("Add it to the inventory.",
				"the apiserver on %s must learn of the change, and the inventory does not list that host", node.Name)
		default:
			spec.Restarting = append(spec.Restarting, t)
		}
	}

	spec.Restarting = plan.HolderLastOf(s, spec.Restarting)
	op.NoteVIP(s, nil, spec.Restarting)
	restarts := len(spec.Restarting) > 0
	kubeadmInSync := len(s.Etcd.KubeadmEndpoints) == 0 || sameSet(s.Etcd.KubeadmEndpoints, spec.EtcdServers)
	if d.Empty() && !restarts && kubeadmInSync {
		const format = "etcd already has those members, %d in all, and every apiserver lists them"
		return nil, plan.NothingToDo(fmt.Sprintf(format, d.To))
	}
	ready := plan.Filter(s.Nodes, func(n cluster.Node) bool { return n.APIServer.Probe.OK() })
	if restarts && len(ready) < 2 {
		op.AddNote(plan.SingleAPIServerNote)
	} else {
		op.UseLoadBalancer(s, restarts && !o.WorkerProxies)
	}
	return op, nil
}

// clientURL keeps the name by which the apiservers already know a member, since its certificate has that one.
func clientURL(s *cluster.Snapshot, membership cluster.Membership, member *cluster.MemberStatus) string {
	for _, node := range s.Nodes {
		for _, url := range node.EtcdServers {
			listed := s.MemberAt(membership, node.Name, url)
			if listed != nil && listed.ID == member.ID && !cluster.IsLoopback(url) {
				return url
			}
		}
	}
	for _, url := range member.ClientURLs {
		if !cluster.IsLoopback(url) {
			return url
		}
	}
	return ""
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return "ScaleEtcd" }

// Scope implements [plan.Spec].
func (s *Spec) Scope() plan.Scope {
	return plan.Scope{Targets: s.Targets, Restarting: s.Restarting, Size: &s.Size, OfEtcd: true}
}

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner { return planner{state, s} }
