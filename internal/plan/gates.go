package plan

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// A gate returns a refusal if a step is not safe now. The name of every gate begins with "gate" or "Gate", by which
// the simulation knows that it has to prove the gate necessary.

// GateDeclared refuses an action whose effects are not declared, since no other gate could judge it.
func GateDeclared(step Step) error {
	_, known := step.Action.Effects()
	if !known {
		return Refuse("This is a bug in kubectl-cp.", "the action %q does not declare its effects", step.Action)
	}
	return nil
}

// GateHealth refuses a step while any of the findings stands.
func GateHealth(findings []health.Finding) error {
	if len(findings) == 0 {
		return nil
	}
	return &health.Refusal{Reason: "the rest of the control plane is not healthy", Findings: findings}
}

// RefuseUnknown is the refusal of any step while the cluster's state is not known, for the given reason.
func (s *State) RefuseUnknown(why string) error {
	return cmp.Or(GateHealth(s.Report.Blockers()), Refuse("", "%s", why))
}

// CheckEffects applies every gate that the step's effects call for.
func (s *State) CheckEffects(step Step) error {
	return cmp.Or(s.GateQuorum(step), s.GateAPIServers(step), s.GateBackends(step), s.GateVIP(step))
}

// GateQuorum keeps a majority of etcd's voters healthy. No flag overrides it.
func (s *State) GateQuorum(step Step) error {
	switch {
	case step.Has(AddsMember):
		return s.gateMemberAddition(step)
	case step.Has(RemovesMember):
		return s.GateMemberRemoval(*step.Target)
	case step.Has(StopsMember):
		return s.gateMemberStop(*step.Target)
	case step.Has(RestartsMember):
		return s.gateMemberRestart(*step.Target)
	case step.Has(PausesMember):
		return s.GateMemberPause()
	}
	return nil
}

func (s *State) gateMemberAddition(step Step) error {
	own := s.MemberOf(*step.Target)
	for _, member := range s.Members.Members {
		isOwn := own != nil && own.ID == member.ID
		if !isOwn && !member.IsHealthyVoter() {
			return Refuse("Fix or remove it first.",
				"etcd member %s is not a healthy voter, so no other may join", member.DisplayName())
		}
	}
	if step.Has(PromotesLearner) && (own == nil || !own.Responded()) {
		return Refuse("Read journalctl -u etcd there.", "the learner on %s does not answer", step.Target.Name)
	}
	return nil
}

// GateMemberRemoval demands a quorum both before and after the target's member is removed, by us or by a controller.
func (s *State) GateMemberRemoval(t Target) error {
	voters, healthy := s.Members.Voters()
	if healthy < cluster.Majority(voters) {
		return Refuse("", "only %d of etcd's %d voters are healthy", healthy, voters)
	}
	member := s.MemberOf(t)
	if member == nil || member.Learner {
		return nil
	}
	if member.IsHealthyVoter() {
		healthy--
	}
	return requireMajority(t, healthy, voters-1)
}

// gateMemberStop is stricter than a removal, since a stopped voter still counts towards the size of a majority.
func (s *State) gateMemberStop(t Target) error {
	member := s.MemberOf(t)
	if member == nil || !member.IsHealthyVoter() {
		return nil
	}
	voters, healthy := s.Members.Voters()
	return requireMajority(t, healthy-1, voters)
}

func requireMajority(without Target, healthy, voters int) error {
	if healthy >= cluster.Majority(voters) {
		return nil
	}
	return Refuse("Fix the others first.",
		"without %s, only %d of %d voters would be healthy", without.Name, healthy, voters)
}

// GateMemberPause demands that every voter is healthy. With fewer than three, any pause stalls writes until it ends.
func (s *State) GateMemberPause() error {
	for _, member := range s.Members.Members {
		if !member.Learner && !member.IsHealthyVoter() {
			return Refuse("Fix or remove it first.",
				"etcd member %s is not healthy, and a defragmentation would stall another", member.DisplayName())
		}
	}
	return nil
}

// GateAPIServers keeps the API up: the last ready apiserver runs on, and none loses its last healthy etcd member.
func (s *State) GateAPIServers(step Step) error {
	// The only node of a cluster has to be restarted some time, and the plan warns of the outage.
	avoidableRestart := step.Has(RestartsAPIServer) && len(s.Nodes) > 1
	switch {
	case step.Has(StopsAPIServer), avoidableRestart:
		t := *step.Target
		readyPeer := func(n cluster.Node) bool { return n.Name != t.Name && n.APIServer.Probe.OK() }
		if s.Ready(t) && !slices.ContainsFunc(s.Nodes, readyPeer) {
			return Refuse("Fix another first.", "%s has the only ready apiserver", t.Name)
		}
	case step.Has(RemovesMember | StopsMember):
		return s.gateEtcdServers(*step.Target)
	}
	return nil
}

func (s *State) gateEtcdServers(t Target) error {
	leaving := s.MemberOf(t)
	if !s.Etcd.External || leaving == nil || !leaving.IsHealthyVoter() {
		return nil
	}
	for _, node := range s.Nodes {
		healthyOther := func(url string) bool {
			member := s.MemberAt(s.Members, node.Name, url)
			return member != nil && member.ID != leaving.ID && member.IsHealthyVoter()
		}
		if node.APIServer.Probe.OK() && !slices.ContainsFunc(node.EtcdServers, healthyOther) {
			return Refuse("Add the others to its --etcd-servers.",
				"the apiserver on %s lists no healthy member but %s", node.Name, t.Name)
		}
	}
	return nil
}

// GateBackends keeps an unready node out of the load balancer, and the last serving one in it.
func (s *State) GateBackends(step Step) error {
	switch {
	case step.Has(DeclaresReady) && !s.Ready(*step.Target):
		return Refuse("See why: "+s.Hints.CommandLine("health"), "the apiserver on %s is not ready", step.Target.Name)
	case step.Has(RedirectsClients) && len(step.Params.(ClientsParams).Serving) == 0:
		return Refuse("See why: "+s.Hints.CommandLine("health"), "no apiserver that stays is ready")
	case step.Has(DisablesBackend) && s.BackendEnabled(*step.Target):
		own := s.BackendOf(*step.Target)
		servingOther := func(e lb.Entry) bool {
			return e.Serving() && (e.Backend.Address != own.Address || e.Backend.Port != own.Port)
		}
		if !slices.ContainsFunc(lb.Compare(s.Snapshot, lb.Policy{}), servingOther) {
			return Refuse("Promote another node first: "+s.Hints.CommandLine("lb status"),
				"the load balancer has no other serving apiserver than %s", step.Target.Name)
		}
	}
	return nil
}

// GateRollback returns the rollback steps of one host if they are safe, and otherwise none, so that the host is left
// as it is. It takes the place of [Planner.Gate], which is not called in a rollback.
func (s *State) GateRollback(steps []Step) []Step {
	for _, step := range steps {
		if step.Has(RemovesMember) && s.GateQuorum(step) != nil {
			return nil
		}
	}
	// The later steps are judged when they come first, since the earlier ones change what they would do.
	if len(steps) > 0 && cmp.Or(s.GateAPIServers(steps[0]), s.GateBackends(steps[0]), s.GateVIP(steps[0])) != nil {
		return nil
	}
	return steps
}
