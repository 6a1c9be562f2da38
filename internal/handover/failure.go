package handover

import "cmp"

// This file has what the state machine does when a deadline passes or a pod is lost.

// fail undoes the handover if that is possible. If it is not, every pod is kept and the phase goes on retrying.
func (m *stateMachine) fail(reason string) error {
	switch {
	case m.Phase == Unregister:
		m.Failure = cmp.Or(m.Failure, reason)
		m.Gone = nil
		return nil
	case m.Phase == Safe, m.Phase == Return, m.policy.GateOnly:
		m.Failure = reason
		return m.enter(Finish)
	case m.Direction != Out, m.Lowered, m.gone(m.From):
		m.Stuck = true
		return nil
	}
	m.Failure = reason
	if m.gone(m.To) {
		return m.dropReplacement()
	}
	return m.reverse(Undo)
}

// reverse moves the data in the other direction.
func (m *stateMachine) reverse(direction Direction) error {
	m.Direction = direction
	m.From, m.To = m.To, m.From
	return m.enter(Transfer)
}

// dropReplacement undoes a handover that has no data to move back.
func (m *stateMachine) dropReplacement() error {
	m.Direction = Undo
	m.From = PodRef{}
	m.To = PodRef{}
	return m.enter(Lower)
}

func (m *stateMachine) toIsGone() bool { return m.To.UID != "" && m.gone(m.To) }

// keepFrom is called when To is gone and From is not. From stays, since it may have the only copy that is left.
func (m *stateMachine) keepFrom() error {
	if m.Direction == Undo { // The old pod is gone, so the replacement stays after all.
		return m.reverse(Out)
	}
	m.loseTo()
	return m.enter(Replace)
}

// loseFrom records that the pod which was to give its data is gone too early.
func (m *stateMachine) loseFrom() {
	m.recordLoss("pod " + m.From.Name + " was lost before its data had moved")
	m.Gone = append(m.Gone, m.From)
}

// loseTo records that the pod which was to keep the data is gone.
func (m *stateMachine) loseTo() {
	m.recordLoss("pod " + m.To.Name + " was lost with the data that it had received")
	m.Gone = append(m.Gone, m.To)
	m.To = PodRef{}
}

// recordLoss appends the first loss to the failure, whose earlier reason may be a harmless one.
func (m *stateMachine) recordLoss(loss string) {
	if m.Lost {
		return
	}
	if m.Failure != "" {
		m.Failure += "; then "
	}
	m.Failure += loss
	m.Lost = true
}

// checkSurvivors fails the handover unless every pod that was to stay is still there.
func (m *stateMachine) checkSurvivors() {
	if m.toIsGone() {
		m.loseTo()
	}
	for _, uid := range m.Peers {
		wasToStay := uid != m.Pod.UID || m.Direction == Undo
		if wasToStay && m.gone(PodRef{UID: uid}) {
			m.recordLoss("the workload's pod with the UID " + string(uid) + " was lost meanwhile, with no handover")
		}
	}
}
