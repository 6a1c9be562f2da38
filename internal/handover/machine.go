package handover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// controllerGrace is how long a controller gets to remove a pod after its count has fallen.
const controllerGrace = 15 * time.Second

// machine takes one turn. A turn either acts or moves to another phase, never the one after the
// other, so the phase that allows a change is always stored before the change is made.
type machine struct {
	*State
	*view
	policy *Policy
	site   site
	app    application
	now    func() time.Time
}

// turn reports whether the handover has ended. An error is the cluster's, and the turn is to be taken again.
func (m *machine) turn(ctx context.Context) (ended bool, err error) {
	if m.Phase == Finish {
		return true, m.finish(ctx)
	}
	held := []PodRef{m.From, m.To}
	if m.Phase == Evict || m.Phase == Lower && m.removal == removesCheapest {
		held = held[1:]
	}
	if err := m.site.hold(ctx, held...); err != nil {
		return false, err
	}
	step := map[Phase]func(context.Context) error{
		Safe: m.safe, Raise: m.raise, Replace: m.replace, Transfer: m.transfer, Transferred: m.transfer,
		Lower: m.lower, Evict: m.evict, Unregister: m.unregister, Return: m.awaitReturn,
	}[m.Phase]
	if step == nil {
		return false, fmt.Errorf("the phase %q is unknown to this release; upgrade kubectl-cp", m.Phase)
	}
	return false, step(ctx)
}

func (m *machine) enter(phase Phase) error {
	m.Phase, m.Since, m.Waiting, m.Stuck = phase, m.now(), "", false
	return nil
}

// wait gives up at the phase's deadline.
func (m *machine) wait(why string) error {
	m.Waiting = why
	if limit := m.policy.deadline(m.Phase); m.now().Sub(m.Since) > limit {
		return m.giveUp(fmt.Sprintf("after %s, still %s", limit, m.Progress()))
	}
	return nil
}

// giveUp undoes what can be undone. Where the only way is forward, it keeps every pod and keeps trying.
func (m *machine) giveUp(why string) error {
	switch {
	case m.Phase == Unregister:
		m.Failure, m.Gone = cmp.Or(m.Failure, why), nil
	case m.Phase == Safe, m.Phase == Return, m.policy.GateOnly:
		m.Failure = why
		return m.enter(Finish)
	case m.Direction != Out || m.Lowered || m.live(m.From) == nil:
		m.Stuck = true
	case m.live(m.To) == nil:
		m.Failure = why
		return m.dropReplacement()
	default:
		m.Failure, m.Direction, m.From, m.To = why, Undo, m.To, m.From
		return m.enter(Transfer)
	}
	return nil
}

// dropReplacement is the way back while no data has moved.
func (m *machine) dropReplacement() error {
	m.Direction, m.From, m.To = Undo, PodRef{}, PodRef{}
	return m.enter(Lower)
}

func (m *machine) cast(from PodRef) cast {
	c := cast{from: from, to: m.To}
	for _, p := range m.pods {
		if p.UID != from.UID && p.unready == "" && !p.leaving {
			c.peers = append(c.peers, p.PodRef)
		}
	}
	return c
}

// ask bounds a step of the application by what is left of its deadline.
func (m *machine) ask(ctx context.Context, phase Phase, from PodRef) error {
	limit := m.policy.deadline(phase)
	if !m.Stuck && phase == m.Phase {
		limit = max(limit-m.now().Sub(m.Since), 10*time.Second)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return m.app.take(ctx, phase, m.cast(from))
}

func (m *machine) safe(ctx context.Context) (err error) {
	old := m.live(m.Pod)
	if old == nil || !m.Requested.IsZero() && m.now().Sub(old.retried) > RequestLife {
		return m.enter(Finish)
	}
	if !m.policy.GateOnly && !m.policy.IgnoreScalers {
		if rival, err := m.site.rival(ctx); err != nil {
			return err
		} else if rival != "" {
			return m.giveUp(rival + " would put the count back, and could delete a pod that holds data; stop that, and set ignoreScalers in the policy")
		}
	}
	m.From = old.PodRef
	if at := slices.IndexFunc(m.pods, func(p pod) bool { return p.leaving }); at >= 0 {
		return m.wait("pod " + m.pods[at].Name + " is terminating")
	}
	if why := cmp.Or(m.changing, m.unsettled(m.Pod)); why != "" {
		return m.wait(why)
	}
	if m.From.ID, err = m.app.identify(ctx, m.cast(m.From)); err == nil {
		err = m.ask(ctx, Safe, m.From)
	}
	if err != nil {
		return m.wait(err.Error())
	}
	m.Replicas, m.Peers = m.replicas, nil
	for _, p := range m.pods {
		m.Peers = append(m.Peers, p.UID)
	}
	if m.policy.GateOnly {
		return m.enter(Evict)
	}
	return m.enter(Raise)
}

func (m *machine) raise(ctx context.Context) error {
	switch m.replicas {
	case m.Replicas:
		return m.site.scale(ctx, m.Replicas, m.Replicas+1)
	case m.Replicas + 1:
		return m.enter(Replace)
	}
	m.Failure = fmt.Sprintf("someone has set the count to %d", m.replicas)
	return m.enter(Finish)
}

// newcomer returns a pod that has come since the handover began and plays no part in it, or nil.
func (m *machine) newcomer() *pod {
	var found *pod
	for i, p := range m.pods {
		if !p.leaving && !slices.Contains(m.Peers, p.UID) && p.UID != m.From.UID && p.UID != m.To.UID && (found == nil || p.Name == m.Pod.Name) {
			found = &m.pods[i]
		}
	}
	return found
}

func (m *machine) replace(ctx context.Context) error {
	next := m.newcomer()
	switch {
	case m.live(m.From) == nil:
		m.lose()
		if m.Direction == Out && m.removal != RemovesLast {
			return m.dropReplacement()
		}
		m.Direction, m.From = Back, PodRef{} // No pod has anything to give, and the extra one is the last.
		return m.enter(Lower)
	case m.replicas != m.Replicas+1 && m.Direction == Out:
		return m.giveUp(fmt.Sprintf("someone has set the count to %d", m.replicas))
	case m.Direction == Out && slices.ContainsFunc(m.Peers, func(uid types.UID) bool { return m.live(PodRef{UID: uid}) == nil }):
		// Its successor could not be told from the replacement, and lowering the count could take the wrong one.
		return m.giveUp("another of the workload's pods has gone meanwhile")
	case next == nil:
		return m.wait("its controller has made no pod yet")
	case m.Direction == Back && next.Name != m.Pod.Name && m.Workload.Kind == kindStatefulSet:
		return m.wait("its controller has yet to make it")
	case next.node == m.Node && m.Direction == Out:
		return m.giveUp("the replacement was put on " + m.Node + " too; cordon that node first")
	case next.unready != "":
		return m.wait("pod " + next.Name + " is not ready: " + next.unready)
	}
	id, err := m.app.identify(ctx, m.cast(next.PodRef))
	if err != nil {
		return m.wait(err.Error())
	}
	if err := m.markSuccessor(ctx); err != nil {
		return err
	}
	m.To, m.To.ID = next.PodRef, id
	return m.enter(Transfer)
}

func (m *machine) markSuccessor(ctx context.Context) error {
	if at := slices.IndexFunc(m.pods, func(p pod) bool { return p.Name == m.Pod.Name && p.UID != m.Pod.UID }); at >= 0 {
		return m.site.annotate(ctx, m.pods[at].PodRef, Successor, string(m.Pod.UID))
	}
	return nil
}

// lose notes that the pod which was to give its data has gone without.
func (m *machine) lose() {
	m.noteLoss("pod " + m.From.Name + " went before its data had moved")
	m.Gone = append(m.Gone, m.From)
}

// loseTo notes that the pod which was to keep the data has gone.
func (m *machine) loseTo() {
	m.noteLoss("pod " + m.To.Name + " went with what it had taken")
	m.Gone, m.To = append(m.Gone, m.To), PodRef{}
}

// noteLoss adds the first loss to the failure, since an earlier reason may be a harmless one.
func (m *machine) noteLoss(what string) {
	if m.Lost {
		return
	}
	if m.Failure != "" {
		what = m.Failure + "; then " + what
	}
	m.Failure, m.Lost = what, true
}

func (m *machine) toHasGone() bool { return m.To.UID != "" && m.live(m.To) == nil }

// keepFrom turns back when To has gone and From is still there, since From may have the only copy that is left.
func (m *machine) keepFrom() error {
	if m.Direction == Undo { // The pod that was to be kept is gone, so the replacement stays after all.
		m.Direction, m.From, m.To = Out, m.To, m.From
		return m.enter(Transfer)
	}
	m.loseTo()
	return m.enter(Replace)
}

func (m *machine) transfer(ctx context.Context) error {
	switch {
	case m.live(m.From) == nil:
		m.lose()
		m.From.ID = ""
		return m.emptied()
	case m.toHasGone():
		return m.keepFrom()
	}
	if err := m.ask(ctx, m.Phase, m.From); err != nil {
		return m.wait(err.Error())
	}
	if m.Phase == Transfer {
		return m.enter(Transferred)
	}
	return m.emptied()
}

// emptied goes on once From has nothing more to give.
func (m *machine) emptied() error {
	if m.Direction == Out && m.removal == RemovesLast { // Lowering the count would take the replacement.
		return m.enter(Evict)
	}
	return m.enter(Lower)
}

// lower restores the count. A count that someone else has set stands.
func (m *machine) lower(ctx context.Context) error {
	if m.replicas != m.Replicas+1 {
		m.Lowered = true
		return m.enter(Evict)
	}
	if m.toHasGone() && m.live(m.From) != nil {
		return m.keepFrom()
	}
	if m.removal == removesCheapest {
		return m.lowerReplicaSet(ctx)
	}
	if m.removal == RemovesNone && m.live(m.From) == nil {
		// The pod to go is whichever holds nothing: the replacement that got no data, or the successor of one that was lost.
		if spare := m.newcomer(); spare != nil {
			m.forget()
			m.From = spare.PodRef
			return nil
		}
	}
	return m.site.scale(ctx, m.Replicas+1, m.Replicas)
}

// forget queues From for unregistering, if the application ever knew it.
func (m *machine) forget() {
	known := m.From.UID == m.Pod.UID || m.From.ID != "" || m.To.UID != ""
	if known && m.From.UID != "" && !slices.ContainsFunc(m.Gone, func(p PodRef) bool { return p.UID == m.From.UID }) {
		m.Gone = append(m.Gone, m.From)
	}
}

func (m *machine) evict(ctx context.Context) error {
	if m.live(m.From) == nil {
		if m.removal == removesCheapest {
			if settled, err := m.removeSurplus(ctx); !settled {
				return err
			}
		}
		if slices.ContainsFunc(m.pods, func(p pod) bool { return p.UID == m.From.UID }) {
			return m.wait("it is terminating")
		}
		if m.policy.GateOnly {
			return m.enter(Return)
		}
		m.forget()
		return m.enter(Unregister)
	}
	switch {
	case m.toHasGone() && !m.Lowered:
		return m.keepFrom()
	case m.toHasGone() && m.removal != RemovesLast: // The count is right as it is, with From in the place of To.
		m.loseTo()
		return m.enter(Unregister)
	}
	if m.Lowered && m.removal != RemovesNone && m.now().Sub(m.Since) < controllerGrace {
		return m.wait("its controller has yet to delete it")
	}
	if m.policy.GateOnly { // A budget may have kept it for long.
		if err := m.ask(ctx, Safe, m.From); err != nil {
			return cmp.Or(m.site.annotate(ctx, m.From, Released, ""), m.site.hold(ctx, m.From), m.wait(err.Error()))
		}
	}
	blocker, err := m.site.evict(ctx, m.From)
	if err != nil {
		return err
	}
	return m.wait(cmp.Or(blocker, "it is terminating"))
}

func (m *machine) unregister(ctx context.Context) error {
	if m.Lowered && m.toHasGone() {
		m.loseTo()
	}
	if len(m.Gone) > 0 {
		if err := m.ask(ctx, Unregister, m.Gone[0]); err != nil {
			return m.wait(err.Error())
		}
		m.Gone = m.Gone[1:]
		return nil
	}
	if m.Lowered {
		return m.enter(Finish)
	}
	m.Direction, m.From, m.To = Back, m.To, PodRef{}
	return m.enter(Replace)
}

func (m *machine) awaitReturn(ctx context.Context) error {
	if err := m.markSuccessor(ctx); err != nil {
		return err
	}
	if len(m.cast(PodRef{}).peers) < len(m.Peers) {
		return m.wait(cmp.Or(m.unsettled(PodRef{}), "its controller has made no pod yet"))
	}
	return m.enter(Finish)
}

// checkSurvivors keeps a handover from ending well unless every pod that was to stay is there.
func (m *machine) checkSurvivors() {
	if m.toHasGone() {
		m.loseTo()
	}
	for _, uid := range m.Peers {
		wasToStay := uid != m.Pod.UID || m.Direction == Undo
		if wasToStay && m.live(PodRef{UID: uid}) == nil {
			m.noteLoss("the workload's pod with the UID " + string(uid) + " went meanwhile, with no handover")
		}
	}
}

func (m *machine) finish(ctx context.Context) error {
	if !m.policy.GateOnly {
		m.checkSurvivors()
	}
	if err := m.site.tidy(ctx); err != nil || m.live(m.Pod) == nil {
		return err
	}
	note := ""
	if m.Failure != "" {
		note = m.now().UTC().Format(time.RFC3339) + " " + m.Failure
	}
	return m.site.annotate(ctx, m.Pod, Failed, note)
}
