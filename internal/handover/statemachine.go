package handover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// controllerGrace is how long a controller gets to delete a pod after a scale-down, before we evict the pod.
	controllerGrace = 15 * time.Second
	// minStepTimeout gives a step that starts just before its phase's deadline a chance to pass.
	minStepTimeout = 10 * time.Second

	noPodYet = "its controller has made no pod yet"
)

// stateMachine reconciles a handover once. One reconcile either changes the cluster or enters another phase. It never
// enters a phase and then acts on it, so the phase that allows a change is always stored before the change is made.
//
// Methods that only change the state return a nil error, so that a phase's handler can end with them.
type stateMachine struct {
	*State
	view   *workloadView
	policy *Policy
	client workloadClient
	app    application
	now    func() time.Time
}

// reconcile reports whether the handover has ended. An error comes from the cluster, and the caller should retry.
func (m *stateMachine) reconcile(ctx context.Context) (ended bool, err error) {
	if m.Phase == Finish {
		return true, m.finish(ctx)
	}
	protected := []PodRef{m.From, m.To}
	removingFrom := m.Phase == Evict || m.Phase == Lower && m.view.removal == removesCheapest
	if removingFrom {
		protected = []PodRef{m.To}
	}
	if err := m.client.protect(ctx, protected...); err != nil {
		return false, err
	}
	handle := map[Phase]func(context.Context) error{
		Safe:        m.checkSafe,
		Raise:       m.raise,
		Replace:     m.awaitReplacement,
		Transfer:    m.transfer,
		Transferred: m.transfer,
		Lower:       m.lower,
		Evict:       m.evict,
		Unregister:  m.unregister,
		Return:      m.awaitReturn,
	}[m.Phase]
	if handle == nil {
		return false, fmt.Errorf("the phase %q is unknown to this release; upgrade kubectl-cp", m.Phase)
	}
	return false, handle(ctx)
}

func (m *stateMachine) enter(phase Phase) error {
	m.Phase = phase
	m.Since = m.now()
	m.Waiting = ""
	m.Stuck = false
	return nil
}

// wait records what the phase waits for, and fails the handover once the phase is past its deadline.
func (m *stateMachine) wait(reason string) error {
	m.Waiting = reason
	deadline := m.policy.deadline(m.Phase)
	if m.now().Sub(m.Since) > deadline {
		return m.fail(fmt.Sprintf("after %s, still %s", deadline, m.Progress()))
	}
	return nil
}

func (m *stateMachine) gone(pod PodRef) bool { return m.view.live(pod) == nil }

func (m *stateMachine) participants(from PodRef) participants {
	pods := participants{from: from, to: m.To}
	for _, p := range m.view.pods {
		if p.UID != from.UID && p.notReady == "" && !p.terminating {
			pods.peers = append(pods.peers, p.PodRef)
		}
	}
	return pods
}

// runStep runs the policy's step of that phase, within what is left of its deadline.
func (m *stateMachine) runStep(ctx context.Context, phase Phase, from PodRef) error {
	timeout := m.policy.deadline(phase)
	if !m.Stuck && phase == m.Phase {
		timeout = max(timeout-m.now().Sub(m.Since), minStepTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return m.app.run(ctx, phase, m.participants(from))
}

func (m *stateMachine) checkSafe(ctx context.Context) (err error) {
	old := m.view.live(m.Pod)
	if old == nil {
		return m.enter(Finish)
	}
	drainerStopped := !m.Requested.IsZero() && m.now().Sub(old.evictionRetried) > RequestTTL
	if drainerStopped {
		return m.enter(Finish)
	}
	if !m.policy.GateOnly && !m.policy.IgnoreScalers {
		scaler, err := m.client.competingScaler(ctx)
		if err != nil {
			return err
		}
		if scaler != "" {
			return m.fail(scaler + " would revert the replica count, and could delete a pod that holds data; " +
				"make it ignore the replica count, and set ignoreScalers in the policy")
		}
	}
	m.From = old.PodRef
	terminating := m.view.find(func(p podView) bool { return p.terminating })
	if terminating != nil {
		return m.wait("pod " + terminating.Name + " is terminating")
	}
	blocker := cmp.Or(m.view.changing, m.view.firstNotReady(func(p podView) bool { return p.UID != m.Pod.UID }))
	if blocker != "" {
		return m.wait(blocker)
	}
	m.From.ID, err = m.app.identify(ctx, m.participants(m.From))
	if err == nil {
		err = m.runStep(ctx, Safe, m.From)
	}
	if err != nil {
		return m.wait(err.Error())
	}
	m.OriginalReplicas = m.view.replicas
	m.Peers = nil
	for _, p := range m.view.pods {
		m.Peers = append(m.Peers, p.UID)
	}
	if m.policy.GateOnly {
		return m.enter(Evict)
	}
	return m.enter(Raise)
}

func (m *stateMachine) scaleUp(ctx context.Context) error {
	return m.client.scale(ctx, m.OriginalReplicas, m.OriginalReplicas+1)
}

func (m *stateMachine) scaleDown(ctx context.Context) error {
	return m.client.scale(ctx, m.OriginalReplicas+1, m.OriginalReplicas)
}

func (m *stateMachine) scaledUp() bool { return m.view.replicas == m.OriginalReplicas+1 }

func (m *stateMachine) atOriginalScale() bool { return m.view.replicas == m.OriginalReplicas }

func (m *stateMachine) scaledByOtherMessage() string {
	return fmt.Sprintf("something else has scaled the workload to %d replicas", m.view.replicas)
}

func (m *stateMachine) raise(ctx context.Context) error {
	switch {
	case m.atOriginalScale():
		return m.scaleUp(ctx)
	case m.scaledUp():
		return m.enter(Replace)
	}
	m.Failure = m.scaledByOtherMessage()
	return m.enter(Finish)
}

// newPod returns a pod that was created after the handover began and has no role in it yet, or nil. It prefers the
// one that has the old pod's name.
func (m *stateMachine) newPod() *podView {
	var found *podView
	for i, p := range m.view.pods {
		hasRole := slices.Contains(m.Peers, p.UID) || p.UID == m.From.UID || p.UID == m.To.UID
		if !p.terminating && !hasRole && (found == nil || p.Name == m.Pod.Name) {
			found = &m.view.pods[i]
		}
	}
	return found
}

func (m *stateMachine) awaitReplacement(ctx context.Context) error {
	next := m.newPod()
	outward := m.Direction == Out
	peerGone := slices.ContainsFunc(m.Peers, func(uid types.UID) bool { return m.gone(PodRef{UID: uid}) })
	switch {
	case m.gone(m.From):
		m.loseFrom()
		if outward && m.view.removal != RemovesLast {
			return m.dropReplacement()
		}
		// No pod has data to give, and the scale-down removes the extra pod because it is the last.
		m.Direction = Back
		m.From = PodRef{}
		return m.enter(Lower)
	case outward && !m.scaledUp():
		return m.fail(m.scaledByOtherMessage())
	case outward && peerGone:
		// Its successor cannot be told from the replacement, so the scale-down could remove the wrong one.
		return m.fail("another of the workload's pods has gone meanwhile")
	case next == nil:
		return m.wait(noPodYet)
	case m.Direction == Back && next.Name != m.Pod.Name && m.Workload.Kind == kindStatefulSet:
		return m.wait("its controller has not recreated it yet")
	case outward && next.node == m.Node:
		return m.fail("the replacement was scheduled to " + m.Node + " too; cordon that node first")
	case next.notReady != "":
		return m.wait(next.notReadyMessage())
	}
	id, err := m.app.identify(ctx, m.participants(next.PodRef))
	if err != nil {
		return m.wait(err.Error())
	}
	if err := m.markSuccessor(ctx); err != nil {
		return err
	}
	m.To = next.PodRef
	m.To.ID = id
	return m.enter(Transfer)
}

func (m *stateMachine) markSuccessor(ctx context.Context) error {
	successor := m.view.find(func(p podView) bool { return p.Name == m.Pod.Name && p.UID != m.Pod.UID })
	if successor == nil {
		return nil
	}
	return m.client.annotate(ctx, successor.PodRef, SuccessorAnnotation, string(m.Pod.UID))
}

func (m *stateMachine) transfer(ctx context.Context) error {
	switch {
	case m.gone(m.From):
		m.loseFrom()
		m.From.ID = ""
		return m.endTransfer()
	case m.toIsGone():
		return m.keepFrom()
	}
	if err := m.runStep(ctx, m.Phase, m.From); err != nil {
		return m.wait(err.Error())
	}
	if m.Phase == Transfer {
		return m.enter(Transferred)
	}
	return m.endTransfer()
}

// endTransfer goes on once From has no more data to give.
func (m *stateMachine) endTransfer() error {
	if m.Direction == Out && m.view.removal == RemovesLast { // A scale-down would remove the replacement.
		return m.enter(Evict)
	}
	return m.enter(Lower)
}

// lower restores the replica count, unless something else has changed it.
func (m *stateMachine) lower(ctx context.Context) error {
	switch {
	case !m.scaledUp():
		m.Lowered = true
		return m.enter(Evict)
	case m.toIsGone() && !m.gone(m.From):
		return m.keepFrom()
	case m.view.removal == removesCheapest:
		return m.lowerReplicaSet(ctx)
	}
	spare := m.newPod()
	if m.view.removal == RemovesNone && m.gone(m.From) && spare != nil {
		m.removeInstead(spare)
		return nil
	}
	return m.scaleDown(ctx)
}

// removeInstead picks another pod to remove after From has gone. That pod holds nothing: it is a replacement that got
// no data, or the successor of a pod that was lost.
func (m *stateMachine) removeInstead(spare *podView) {
	m.queueUnregister()
	m.From = spare.PodRef
}

// queueUnregister queues From for the step unregister, if the application can have known it.
func (m *stateMachine) queueUnregister() {
	known := m.From.UID == m.Pod.UID || m.From.ID != "" || m.To.UID != ""
	queued := slices.ContainsFunc(m.Gone, func(p PodRef) bool { return p.UID == m.From.UID })
	if known && m.From.UID != "" && !queued {
		m.Gone = append(m.Gone, m.From)
	}
}

func (m *stateMachine) evict(ctx context.Context) error {
	controllerDeletesIt := m.Lowered && m.view.removal != RemovesNone
	switch {
	case m.gone(m.From):
		return m.awaitDeletion(ctx)
	case m.toIsGone() && !m.Lowered:
		return m.keepFrom()
	case m.toIsGone() && m.view.removal != RemovesLast: // The replica count is right, with From in the place of To.
		m.loseTo()
		return m.enter(Unregister)
	case controllerDeletesIt && m.now().Sub(m.Since) < controllerGrace:
		return m.wait("its controller has not deleted it yet")
	}
	if m.policy.GateOnly {
		// A budget may have delayed the eviction for long, so the gate is checked again.
		if err := m.runStep(ctx, Safe, m.From); err != nil {
			annotateErr := m.client.annotate(ctx, m.From, ReleasedAnnotation, "")
			protectErr := m.client.protect(ctx, m.From)
			return cmp.Or(annotateErr, protectErr, m.wait(err.Error()))
		}
	}
	blocker, err := m.client.evict(ctx, m.From)
	if err != nil {
		return err
	}
	return m.wait(cmp.Or(blocker, "it is terminating"))
}

// awaitDeletion ends the phase Evict once the API no longer lists From.
func (m *stateMachine) awaitDeletion(ctx context.Context) error {
	if m.view.removal == removesCheapest {
		settled, err := m.removeSurplus(ctx)
		if !settled {
			return err
		}
	}
	if m.view.find(func(p podView) bool { return p.UID == m.From.UID }) != nil {
		return m.wait("it is terminating")
	}
	if m.policy.GateOnly {
		return m.enter(Return)
	}
	m.queueUnregister()
	return m.enter(Unregister)
}

func (m *stateMachine) unregister(ctx context.Context) error {
	if m.Lowered && m.toIsGone() {
		m.loseTo()
	}
	if len(m.Gone) > 0 {
		if err := m.runStep(ctx, Unregister, m.Gone[0]); err != nil {
			return m.wait(err.Error())
		}
		m.Gone = m.Gone[1:]
		return nil
	}
	if m.Lowered {
		return m.enter(Finish)
	}
	// The workload is still scaled up, so the data moves back from the extra pod once the old one is recreated.
	m.Direction = Back
	m.From = m.To
	m.To = PodRef{}
	return m.enter(Replace)
}

func (m *stateMachine) awaitReturn(ctx context.Context) error {
	if err := m.markSuccessor(ctx); err != nil {
		return err
	}
	ready := m.participants(PodRef{}).peers
	if len(ready) < len(m.Peers) {
		return m.wait(cmp.Or(m.view.firstNotReady(func(podView) bool { return true }), noPodYet))
	}
	return m.enter(Finish)
}

func (m *stateMachine) finish(ctx context.Context) error {
	if !m.policy.GateOnly {
		m.checkSurvivors()
	}
	err := m.client.cleanUp(ctx)
	if err != nil || m.gone(m.Pod) {
		return err
	}
	failure := ""
	if m.Failure != "" {
		failure = m.now().UTC().Format(time.RFC3339) + " " + m.Failure
	}
	return m.client.annotate(ctx, m.Pod, FailedAnnotation, failure)
}
