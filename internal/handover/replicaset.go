package handover

import (
	"cmp"
	"context"
	"slices"
)

// A ReplicaSet that is scaled down deletes a pod of its own choosing: one that is Pending, else one that is not Ready,
// else the one with the lowest deletion cost, else the newest. It chooses from a cache, so neither a cost that was just
// set nor the readiness that we see decides which. We therefore never scale down while every pod holds data. We delete
// the emptied pod first, the ReplicaSet creates a spare, and we scale down while that spare is Pending.
//
// The spare proves that the controller has seen the deletion. It gets the lowest cost before it starts, so any state
// of the controller's cache shows it as Pending, or as the cheapest.

// maxSparePolls bounds how often one reconcile polls for the spare.
const maxSparePolls = 20

// lowerReplicaSet restores the replica count of a Deployment or a ReplicaSet.
func (m *stateMachine) lowerReplicaSet(ctx context.Context) error {
	notReady := m.view.firstNotReady(m.stays)
	if notReady != "" {
		return m.wait(notReady)
	}
	status, err := m.client.replicaSetStatus(ctx)
	if err != nil {
		return err
	}
	if status.rollingOut {
		return m.wait(cmp.Or(m.view.changing, "it is rolling out"))
	}
	empty := m.view.live(m.From)
	spare := m.spare()
	switch {
	case empty != nil && m.view.changing != "":
		return m.wait(m.view.changing)
	case empty == nil && spare != nil:
		lowered, err := m.lowerIfPending(ctx, spare)
		if lowered || err != nil {
			return err
		}
		empty = spare // It has started, so it is deleted to get a Pending one.
	case empty == nil && status.hasNoSurplus(len(m.Peers)):
		return m.scaleDown(ctx)
	}
	if empty != nil {
		blocker, err := m.client.remove(ctx, empty.PodRef)
		if err != nil {
			return err
		}
		if blocker != "" {
			return m.wait(blocker)
		}
	}
	return m.awaitSpare(ctx)
}

// awaitSpare polls within this reconcile, because the spare could have started by the next.
func (m *stateMachine) awaitSpare(ctx context.Context) error {
	for range maxSparePolls {
		view, err := m.client.refresh(ctx)
		if err != nil {
			return err
		}
		m.view = view
		spare := m.spare()
		if spare == nil || !m.gone(m.From) {
			continue
		}
		lowered, err := m.lowerIfPending(ctx, spare)
		if lowered || err != nil {
			return err
		}
		return m.wait("the spare pod " + spare.Name + " started before the scale-down")
	}
	return m.wait("its ReplicaSet has not yet created the spare pod that the scale-down removes")
}

func (m *stateMachine) lowerIfPending(ctx context.Context, spare *podView) (lowered bool, err error) {
	pending, err := m.client.markCheapest(ctx, spare.PodRef)
	if err != nil || !pending {
		return false, err
	}
	return true, m.scaleDown(ctx)
}

// removeSurplus runs after the scale-down, and reports whether the ReplicaSet has no pod left to delete.
// Until then it deletes each spare itself, so that none becomes Ready before a slow controller has chosen.
func (m *stateMachine) removeSurplus(ctx context.Context) (settled bool, err error) {
	if !m.atOriginalScale() {
		return true, nil // Something else has scaled the workload, and the pods that it added are not spares.
	}
	status, err := m.client.replicaSetStatus(ctx)
	if err != nil || status.rollingOut {
		return status.rollingOut, err
	}
	spare := m.spare()
	if spare == nil && max(status.desired, status.current) <= len(m.Peers) {
		return true, nil
	}
	if spare != nil {
		if _, err := m.client.markCheapest(ctx, spare.PodRef); err != nil {
			return false, err
		}
	}
	// If an operator never passes the replica count on, we must not delete a pod every second for ever.
	if spare != nil && !m.Stuck {
		if _, err := m.client.remove(ctx, spare.PodRef); err != nil {
			return false, err
		}
	}
	return false, m.wait("its ReplicaSet has not scaled down yet")
}

// spare returns a surplus pod that has received no data, or nil. It prefers one that is not Ready.
func (m *stateMachine) spare() *podView {
	if m.view.liveCount() <= len(m.Peers) {
		return nil
	}
	var found *podView
	for i, p := range m.view.pods {
		isSpare := !p.terminating && !m.stays(p) && p.UID != m.From.UID
		if isSpare && (found == nil || p.notReady != "") {
			found = &m.view.pods[i]
		}
	}
	return found
}

// stays reports whether the pod holds data and is to stay.
func (m *stateMachine) stays(p podView) bool {
	return p.UID != m.From.UID && (p.UID == m.To.UID || slices.Contains(m.Peers, p.UID))
}

// replicaSetStatus is what the ReplicaSet controller has reported of a workload.
type replicaSetStatus struct {
	// desired is the ReplicaSet's spec.replicas, and current the number of pods in the controller's cache.
	desired, current int
	// cannotCreate is true while a quota or an admission rule refuses its new pods.
	cannotCreate bool
	rollingOut   bool
}

// hasNoSurplus reports whether the controller would delete nothing at that scale, although it has created no spare.
func (s replicaSetStatus) hasNoSurplus(replicas int) bool {
	return s.current <= replicas && (s.desired <= replicas || s.cannotCreate)
}
