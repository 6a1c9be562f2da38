package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// These checks tell whether names still mean what was confirmed.

// EtcdRestored reports whether etcd is no longer the cluster for which the operation was confirmed.
func (s *State) EtcdRestored() bool {
	return s.Op.EtcdCluster != 0 && len(s.Members.Members) > 0 && s.Members.Views[0].ClusterID != s.Op.EtcdCluster
}

// CheckSameHosts refuses to go on with another etcd, or with another machine under a target's name.
func (s *State) CheckSameHosts() error {
	if s.EtcdRestored() {
		return s.Diverged("etcd is not the cluster that was confirmed; it may have been restored from a snapshot")
	}
	for _, t := range s.Scope.Changed() {
		err := s.gateSameHost(t)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *State) gateSameHost(t Target) error {
	switch {
	case t.Host != "" && s.HostOf(t) == nil:
		return Refuse("Use the same inventory as before.", "the inventory no longer lists %s", t.Host)
	case s.Reachable(t) && t.MachineID != "" && s.HostOf(t).MachineID != t.MachineID:
		return s.Diverged("%s is not the machine that was confirmed: its machine ID has changed", t.Name)
	}
	return nil
}

// StillConfirmed returns the targets that are what was confirmed. A rollback may touch no others.
func (s *State) StillConfirmed(targets []Target) []Target {
	return Filter(targets, func(t Target) bool { return !s.EtcdRestored() && s.gateSameHost(t) == nil })
}

// GateSameMembers refuses to go on after a change of etcd's membership that someone else has made.
func (s *State) GateSameMembers() error {
	hint := "Check the members: " + s.Hints.CommandLine("etcd members")
	added := Filter(s.Scope.Joining, func(t Target) bool { return s.Begun(t, Join, AddLearner) })
	var expected []cluster.ID
	for _, t := range slices.Concat(s.Scope.Leaving, s.Scope.Staying, added) {
		member := s.MemberOf(t)
		if member != nil {
			expected = append(expected, member.ID)
		}
	}
	for _, member := range s.Members.Members {
		if !slices.Contains(expected, member.ID) {
			return Refuse(hint, "etcd member %s (%s) has appeared since the plan was confirmed",
				member.ID, member.DisplayName())
		}
	}
	for _, t := range s.Scope.Staying {
		if s.MemberOf(t) == nil {
			return Refuse(hint, "the etcd member of %s is gone, although it was confirmed to stay", t.Name)
		}
	}
	return nil
}

// CheckSameBalancer refuses to go on without the load balancer with which the operation was confirmed.
func (s *State) CheckSameBalancer() error {
	kind := s.Op.LoadBalancerKind
	if kind != "" && (s.Balancer == nil || s.Balancer.Kind != kind) {
		return Refuse("Give the same --lb flags as before.",
			"the operation was confirmed with a load balancer (%s), and this run does not know it", kind)
	}
	return nil
}
