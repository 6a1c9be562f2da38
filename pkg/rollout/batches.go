package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// priority is lower for the machines that go earlier.
func (c *candidate) priority() int {
	switch {
	case c.Action == Renew:
		return 0
	case c.ControlPlane && c.unhealthy:
		return 1
	case c.ControlPlane:
		return 2
	case c.unhealthy:
		return 3
	}
	return 4
}

// since orders the machines of one priority. rollout.after goes by when the Machine objects were created,
// however old their hosts are.
func (c *candidate) since() time.Time {
	if c.Method == RolloutAfter {
		return c.machine.Created
	}
	return c.Created
}

// makeBatches orders the machines, and groups those that are replaced together.
func makeBatches(due []*candidate) [][]*candidate {
	slices.SortStableFunc(due, func(a, b *candidate) int {
		return cmp.Or(a.priority()-b.priority(), a.since().Compare(b.since()))
	})
	var batches [][]*candidate
	latest := map[*cluster.Group]int{}
	for _, c := range due {
		at, found := latest[c.group]
		if found && c.joins(batches[at]) {
			batches[at] = append(batches[at], c)
			continue
		}
		latest[c.group] = len(batches)
		batches = append(batches, []*candidate{c})
	}
	return batches
}

// joins reports whether the machine goes together with a batch of its group.
func (c *candidate) joins(batch []*candidate) bool {
	first := batch[0]
	switch {
	case c.Action != first.Action || c.Method != first.Method || c.unhealthy != first.unhealthy:
		return false
	case c.Method == RolloutAfter:
		return !c.ControlPlane || c.machine.Created.Equal(first.machine.Created)
	}
	return len(batch) < c.batchLimit
}

// schedule numbers the batches, and defers what exceeds the run's limit.
func (d decider) schedule(due []*candidate) {
	remaining := cmp.Or(d.MaxReplacements, len(due))
	number := 0
	stopped := map[*cluster.Group]bool{}
	for _, batch := range makeBatches(due) {
		first := batch[0]
		taken := min(remaining, len(batch))
		indivisible := first.ControlPlane && first.Action == Replace || first.Method == RolloutAfter
		if indivisible && taken < len(batch) || stopped[first.group] {
			taken = 0
			stopped[first.group] = true
			if d.MaxReplacements < len(batch) { // No later run would take them either.
				d.skip(batch, "%d Machines can only be replaced together, which --max-replacements %d forbids",
					len(batch), d.MaxReplacements)
				continue
			}
		}
		remaining -= taken
		if taken > 0 {
			number++
		}
		for _, c := range batch[:taken] {
			c.Batch = number
		}
		for _, c := range batch[taken:] {
			c.Action, c.Method = Defer, ""
			c.Reason = fmt.Sprintf("--max-replacements %d is reached", d.MaxReplacements)
		}
	}
}
