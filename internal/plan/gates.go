package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// gateQuorum is the rule that no flag overrides.
func (b base) gateQuorum(step Step) error {
	voters, live := b.members.Voters()
	switch step.Action {
	case Join, AddLearner, PromoteMember:
		for _, seat := range b.members.Members {
			if own := b.seat(*step.On); !seat.IsHealthyVoter() && (own == nil || own.ID != seat.ID) {
				return refuse("Mend or remove it first.", "etcd member %s is not live, so no other may join", seat.DisplayName())
			}
		}
		if seat := b.seat(*step.On); step.Action == PromoteMember && (seat == nil || !seat.Responded()) {
			return refuse("Read journalctl -u etcd there.", "the learner on %s does not answer", step.On.Name)
		}
	case RemoveMember:
		seat := b.seat(*step.On)
		if live < cluster.Majority(voters) {
			return refuse("", "only %d of etcd's %d voters are live", live, voters)
		}
		if seat == nil || seat.Learner {
			return nil
		}
		if seat.IsHealthyVoter() {
			live--
		}
		if live < cluster.Majority(voters-1) {
			return refuse("Mend the others first.", "without %s, only %d of %d voters would be live", step.On.Name, live, voters-1)
		}
	}
	return nil
}

// gateAPIServers keeps the API up: the last ready apiserver runs on, and none loses its last live member.
func (b base) gateAPIServers(step Step) error {
	switch step.Action {
	case StopAPIServer:
		if b.ready(*step.On) && !slices.ContainsFunc(b.Nodes, func(n cluster.Node) bool { return n.Name != step.On.Name && n.APIServer.Probe.OK() }) {
			return refuse("Mend another first.", "%s has the only ready apiserver", step.On.Name)
		}
	case RemoveMember:
		seat := b.seat(*step.On)
		if !b.Etcd.External || seat == nil || !seat.IsHealthyVoter() {
			return nil
		}
		for _, node := range b.Nodes {
			if node.APIServer.Probe.OK() && !slices.ContainsFunc(node.EtcdServers, func(url string) bool {
				other := b.MemberAt(b.members, node.Name, url)
				return other != nil && other.ID != seat.ID && other.IsHealthyVoter()
			}) {
				return refuse("Add the others to its --etcd-servers.", "the apiserver on %s lists no live member but %s", node.Name, step.On.Name)
			}
		}
	}
	return nil
}

// gatePool keeps an unready node out of the pool, and the last serving one in it.
func (b base) gatePool(step Step) error {
	switch t := step.On; {
	case step.Action == Promote && !b.ready(*t):
		return refuse("See why: "+b.CommandLine("health"), "the apiserver on %s is not ready", t.Name)
	case step.Action == SetCount && b.Through != "" && len(b.Leaving) > 0 && !lb.ServesAny(b.Snapshot, Names(b.Staying)):
		return refuse("Promote a node that stays: "+b.CommandLine("lb status"), "the load balancer has no other serving apiserver than on the nodes that leave")
	case step.Action == Withdraw, step.Action == Disconnect, step.Action == Drop, step.Action == Admit:
		own := b.backend(*t)
		if own != nil && own.Enabled && !slices.ContainsFunc(lb.Compare(b.Snapshot, lb.Policy{}), func(e lb.Entry) bool {
			return e.Serving() && (e.Backend.Address != own.Address || e.Backend.Port != own.Port)
		}) {
			return refuse("Promote another node first: "+b.CommandLine("lb status"), "the load balancer has no other serving apiserver than %s", t.Name)
		}
	}
	return nil
}
