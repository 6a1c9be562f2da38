package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// A virtual IP moves only when it must, because every move breaks the connections to it. It must leave a host that
// is removed. It must leave a host whose apiserver is interrupted only if no proxy sends its traffic to the others.

// HolderLast puts the holder of the virtual IP at the end of the items, so that the address moves only once.
func HolderLast[T any](s *cluster.Snapshot, items []T, name func(T) string) []T {
	holds := func(item T) bool { return s.VirtualIP.HeldBy(name(item)) }
	others := Filter(items, func(item T) bool { return !holds(item) })
	return append(others, Filter(items, holds)...)
}

// HolderLastOf is [HolderLast] for plain targets.
func HolderLastOf(s *cluster.Snapshot, targets []Target) []Target {
	return HolderLast(s, targets, func(t Target) string { return t.Name })
}

// NoteVIP says who holds the virtual IP, and what the operation does to it. leaving are removed, and interrupted have
// their apiservers stopped or restarted.
func (o *Operation) NoteVIP(s *cluster.Snapshot, leaving, interrupted []Target) {
	v := s.VirtualIP
	if v == nil || len(v.Holders) == 0 {
		return
	}
	fact := fmt.Sprintf("%s holds the virtual IP %s (%s)", strings.Join(v.Holders, ", "), v.Address, v.Manager)
	holds := func(t Target) bool { return v.HeldBy(t.Name) }
	mustMove := func(t Target) bool { return holds(t) && followsAPIServer(s, t) }
	switch {
	case slices.ContainsFunc(leaving, holds) || slices.ContainsFunc(interrupted, mustMove):
		o.AddNote(fact + ", which has to move. A moving address breaks the connections to it: " +
			"new ones wait for a few seconds, and a request that is in flight can fail.")
	case slices.ContainsFunc(interrupted, holds) && !v.Proxied:
		o.AddNote(fact + ", and no other node is set up to take it. " +
			"It serves nothing while that apiserver is down.")
	default:
		o.AddNote(fact + ", which stays there.")
	}
}

// followsAPIServer reports whether the virtual IP has to leave the target when its apiserver is interrupted, and may
// have somewhere to go.
func followsAPIServer(s *cluster.Snapshot, t Target) bool {
	return hasStandby(s, t) && !s.VirtualIP.Proxied
}

// hasStandby reports whether the target manages the virtual IP, and another node may.
func hasStandby(s *cluster.Snapshot, t Target) bool {
	own := s.VirtualIP.Candidate(t.Name)
	if own == nil {
		return false
	}
	// A DaemonSet's pod shows only while it runs.
	return slices.ContainsFunc(s.Nodes, func(node cluster.Node) bool {
		host := s.Host(node.Name)
		mayHaveManager := s.VirtualIP.Candidate(node.Name) != nil || host == nil || !host.SSH.OK()
		// Waiting for a host that is down would lock out the repair that removes it.
		isUp := !s.Unreachable(node.Name)
		return node.Name != t.Name && isUp && (mayHaveManager || own.RunsAs == cluster.AsDaemonSet)
	})
}

// MoveVIPOff moves the virtual IP off the target, if it is there. A move that was begun is repeated, so that it is
// verified.
func (s *State) MoveVIPOff(t Target) []Step {
	unverified := s.Op.Status.IsInDoubt(MoveVIP, t.Name)
	if s.VirtualIP == nil || !s.Reachable(t) || !s.VirtualIP.HeldBy(t.Name) && !unverified {
		return nil
	}
	return []Step{Do(MoveVIP, t, "Move the virtual IP away from %s")}
}

// moveVIPBefore is [State.MoveVIPOff] for a node that stays, if the work would leave the address with no apiserver.
func (s *State) moveVIPBefore(m Maintenance) []Step {
	losesAPIServer := anyHas(m.Work, StopsAPIServer|RestartsAPIServer) && followsAPIServer(s.Snapshot, m.Target)
	losesHost := anyHas(m.Work, RestartsHost) && hasStandby(s.Snapshot, m.Target)
	if !losesAPIServer && !losesHost {
		return nil
	}
	// With every certificate expired no node is ready, and the restart is the repair.
	if !s.Ready(m.Target) && len(s.standbysOf(m.Target)) == 0 {
		return nil
	}
	// A standby that boots with the highest priority would take the address before it can serve it.
	own := s.VirtualIP.Candidate(m.Target.Name)
	move := s.MoveVIPOff(m.Target)
	if len(move) == 0 && losesHost && s.VirtualIP.Manager == cluster.Keepalived && own.Running {
		return []Step{Do(StopStandby, m.Target, "Stop keepalived on %s, until the host can serve again")}
	}
	return move
}

// ResumeStandby starts the manager of the virtual IP again where we have stopped it.
// willMove is true if an earlier step of the plan has yet to move the address away.
func (s *State) ResumeStandby(t Target, willMove bool) []Step {
	own := s.VirtualIP.Candidate(t.Name)
	if own == nil || own.RunsAs == cluster.AsDaemonSet || !own.Released && !willMove {
		return nil
	}
	return []Step{Do(ResumeVIP, t, "Start "+s.VirtualIP.Manager+" on %s again, as a standby")}
}

// standbysOf returns the hosts that could serve the virtual IP in the target's place.
func (s *State) standbysOf(t Target) []cluster.VIPCandidate {
	return Filter(s.VirtualIP.Candidates, func(c cluster.VIPCandidate) bool {
		return c.Host != t.Name && s.StandbyProblem(c) == ""
	})
}

// GateVIP lets the virtual IP leave its holder only if the host that will take it can serve it.
func (s *State) GateVIP(step Step) error {
	v := s.VirtualIP
	if !step.Has(MovesVIP) || !v.HeldBy(step.Target.Name) {
		return nil
	}
	hint := "Fix that first: " + s.Hints.CommandLine("health")
	standbys := s.standbysOf(*step.Target)
	var problems []string
	for _, c := range v.Candidates {
		problem := s.StandbyProblem(c)
		if c.Host == step.Target.Name || problem == "" {
			continue
		}
		problems = append(problems, "; on "+c.Host+" "+problem)
		// keepalived goes by priority alone, whereas kube-vip cannot win its Lease without its apiserver.
		outranks := func(standby cluster.VIPCandidate) bool { return standby.Priority > c.Priority }
		if v.Manager == cluster.Keepalived && c.Running && !slices.ContainsFunc(standbys, outranks) {
			return Refuse(hint, "%s could take the virtual IP %s from %s, and %s",
				c.Host, v.Address, step.Target.Name, problem)
		}
	}
	if len(standbys) == 0 {
		return Refuse(hint, "no host that was read over SSH can take the virtual IP %s from %s%s",
			v.Address, step.Target.Name, strings.Join(problems, ""))
	}
	return nil
}
