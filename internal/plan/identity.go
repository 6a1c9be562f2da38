package plan

import "slices"

// Whether names still mean what was confirmed.

// restored is true when etcd is no longer the cluster for which the intent was confirmed. A renewal is bound to none.
func (b base) restored() bool {
	return b.EtcdCluster != 0 && len(b.members.Members) > 0 && b.members.Views[0].ClusterID != b.EtcdCluster
}

// otherHosts reports a name that has come to mean another machine, or another etcd.
func (b base) otherHosts() error {
	if b.restored() {
		return refuse("See where it stands: "+b.CommandLine("health"), "etcd is not the cluster that was confirmed; it may have been restored from a snapshot")
	}
	for _, t := range slices.Concat(b.Leaving, b.Joining, b.Repointed) {
		if err := b.otherHost(t); err != nil {
			return err
		}
	}
	return nil
}

func (b base) otherHost(t Target) error {
	switch {
	case t.Host != "" && b.host(t) == nil:
		return refuse("Use the same inventory as before.", "the inventory no longer lists %s", t.Host)
	case b.reachable(t) && t.MachineID != "" && b.host(t).MachineID != t.MachineID:
		return refuse("See where it stands: "+b.CommandLine("health"), "%s is not the machine that was confirmed: its machine ID has changed", t.Name)
	}
	return nil
}

// stillOurs leaves out the targets that are no longer what was confirmed, and so may not be touched.
func (b base) stillOurs(targets []Target) []Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t Target) bool {
		return b.restored() || b.otherHost(t) != nil || b.Kind == ScaleNodes && b.otherNode(t)
	})
}

func (b base) otherNode(t Target) bool {
	node := b.Node(t.Name)
	return node != nil && t.NodeUID != "" && node.UID != "" && node.UID != t.NodeUID
}

// otherMembers reports a change of membership that is not ours.
func (b base) otherMembers() error {
	again := "See where it stands: " + b.CommandLine("etcd members")
	for _, seat := range b.members.Members {
		ours := func(t Target) bool { return b.seat(t) != nil && b.seat(t).ID == seat.ID }
		added := func(t Target) bool { return b.begun(t, Join, AddLearner) && ours(t) }
		if !slices.ContainsFunc(b.Leaving, ours) && !slices.ContainsFunc(b.Staying, ours) && !slices.ContainsFunc(b.Joining, added) {
			return refuse(again, "etcd member %s (%s) has appeared since the plan was confirmed", seat.ID, seat.DisplayName())
		}
	}
	for _, t := range b.Staying {
		if b.seat(t) == nil {
			return refuse(again, "the etcd member of %s is gone, although it was confirmed to stay", t.Name)
		}
	}
	return nil
}
