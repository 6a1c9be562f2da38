package restore

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Unfinished takes each host's copy of a record, by the host's name in the inventory. It returns the name of the one
// to go on from, or "" if no operation is unfinished.
//
// Every host gets a copy before the first step, and loses it after the last. So if a host has none, either nothing
// has happened, or all has, or the copy is on a host that was away while the others went on without it.
func Unfinished(s *cluster.Snapshot, copies map[string]*plan.Operation) string {
	if len(copies) == 0 {
		return ""
	}
	id := func(name string) string { return copies[name].Spec.(*Spec).ID }
	progress := func(name string) int { return 2*len(copies[name].Status.Done) + len(copies[name].Status.Begun) }
	latest := slices.MaxFunc(slices.Sorted(maps.Keys(copies)), func(a, b string) int {
		return cmp.Or(cmp.Compare(id(a), id(b)), cmp.Compare(progress(a), progress(b)))
	})
	spec := copies[latest].Spec.(*Spec)
	lacksCopy := func(h Host) bool {
		return isRead(s, h) && (copies[h.Host] == nil || id(h.Host) != spec.ID)
	}
	if slices.ContainsFunc(spec.Hosts, lacksCopy) && !spec.IsFinished(&copies[latest].Status) {
		return ""
	}
	return latest
}

// Unread names the operation's hosts that cannot be read.
func Unread(s *cluster.Snapshot, spec *Spec) []string {
	return plan.Names(Targets(plan.Filter(spec.Hosts, func(h Host) bool { return !isRead(s, h) })))
}

func isRead(s *cluster.Snapshot, h Host) bool {
	return slices.ContainsFunc(s.Hosts, func(seen cluster.Host) bool {
		return seen.InventoryName == h.Host && seen.Disk != nil
	})
}
