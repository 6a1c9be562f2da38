package handover

import (
	"cmp"
	"context"
	"slices"
)

// A ReplicaSet whose count falls deletes a pod of its own choosing: one that is Pending, else one that is not Ready,
// else the one with the lowest deletion cost, else the newest. It judges from a cache, so neither a cost that was just
// set nor a look at the pods' readiness decides which. The count therefore never falls while every pod holds data.
// The emptied pod is deleted first, the ReplicaSet makes a spare, and the count falls while that spare is Pending.
//
// The spare proves that the controller has seen the deletion. It gets the lowest cost before it starts, so any state
// of the controller's cache shows it as Pending, or as the cheapest.

// spareLooks bounds how often one turn looks for the spare.
const spareLooks = 20

// lowerReplicaSet restores the count of a Deployment or a ReplicaSet.
func (m *machine) lowerReplicaSet(ctx context.Context) error {
	if why := m.unreadyKeeper(); why != "" {
		return m.wait(why)
	}
	status, err := m.site.replicaSetStatus(ctx)
	if err != nil {
		return err
	}
	if status.rollingOut {
		return m.wait(cmp.Or(m.changing, "it is rolling out"))
	}
	doomed, spare := m.live(m.From), m.spare()
	switch {
	case doomed != nil && m.changing != "":
		return m.wait(m.changing)
	case doomed == nil && spare != nil:
		if lowered, err := m.lowerIfPending(ctx, spare); lowered || err != nil {
			return err
		}
		doomed = spare
	case doomed == nil && status.hasNoSurplus(len(m.Peers)):
		return m.site.scale(ctx, m.Replicas+1, m.Replicas)
	}
	if doomed != nil {
		blocker, err := m.site.remove(ctx, doomed.PodRef)
		if err != nil {
			return err
		}
		if blocker != "" {
			return m.wait(blocker)
		}
	}
	return m.awaitSpare(ctx)
}

// awaitSpare does not leave the spare to the next turn, by when it could have started.
func (m *machine) awaitSpare(ctx context.Context) error {
	for range spareLooks {
		now, err := m.site.lookAgain(ctx)
		if err != nil {
			return err
		}
		m.view = now
		if spare := m.spare(); spare != nil && m.live(m.From) == nil {
			if lowered, err := m.lowerIfPending(ctx, spare); lowered || err != nil {
				return err
			}
			return m.wait("the spare pod " + spare.Name + " started before the count could fall")
		}
	}
	return m.wait("its ReplicaSet has yet to make the spare pod that goes when the count falls")
}

func (m *machine) lowerIfPending(ctx context.Context, spare *pod) (lowered bool, err error) {
	pending, err := m.site.markCheapest(ctx, spare.PodRef)
	if err != nil || !pending {
		return false, err
	}
	return true, m.site.scale(ctx, m.Replicas+1, m.Replicas)
}

// removeSurplus runs after the count has fallen, and reports whether the ReplicaSet has no pod left to delete.
// Until then it deletes each spare itself, so that none becomes Ready while a slow controller has yet to choose.
func (m *machine) removeSurplus(ctx context.Context) (settled bool, err error) {
	if m.replicas != m.Replicas {
		return true, nil // Someone else has set the count, and their pods are no spares.
	}
	status, err := m.site.replicaSetStatus(ctx)
	if err != nil || status.rollingOut {
		return status.rollingOut, err
	}
	spare := m.spare()
	if spare == nil && max(status.wanted, status.counted) <= len(m.Peers) {
		return true, nil
	}
	if spare != nil {
		if _, err := m.site.markCheapest(ctx, spare.PodRef); err != nil {
			return false, err
		}
	}
	if spare != nil && !m.Stuck { // An operator that never passes the count on must not cost a pod a second for ever.
		if _, err := m.site.remove(ctx, spare.PodRef); err != nil {
			return false, err
		}
	}
	return false, m.wait("its ReplicaSet has yet to follow the count")
}

// spare returns a pod that is one too many and has been given nothing, or nil. It prefers one that is not Ready.
func (m *machine) spare() *pod {
	var found *pod
	live := 0
	for i, p := range m.pods {
		if p.leaving {
			continue
		}
		live++
		if !m.keeps(p) && p.UID != m.From.UID && (found == nil || p.unready != "") {
			found = &m.pods[i]
		}
	}
	if live <= len(m.Peers) {
		return nil
	}
	return found
}

// keeps reports whether the pod holds data and is to stay.
func (m *machine) keeps(p pod) bool {
	return p.UID != m.From.UID && (p.UID == m.To.UID || slices.Contains(m.Peers, p.UID))
}

func (m *machine) unreadyKeeper() string {
	for _, p := range m.pods {
		if m.keeps(p) && !p.leaving && p.unready != "" {
			return "pod " + p.Name + " is not ready: " + p.unready
		}
	}
	return ""
}

// replicaSetStatus is what the ReplicaSet controller has reported of a workload.
type replicaSetStatus struct {
	// wanted is the count that has reached the ReplicaSet, and counted the pods in the controller's cache.
	wanted, counted int
	// cannotCreate is true while a quota or an admission rule refuses its new pods.
	cannotCreate bool
	rollingOut   bool
}

// hasNoSurplus reports whether the controller would delete nothing at that count, although it has made no spare.
func (s replicaSetStatus) hasNoSurplus(count int) bool {
	return s.counted <= count && (s.wanted <= count || s.cannotCreate)
}
