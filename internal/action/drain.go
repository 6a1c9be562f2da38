package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

func (t task) setCordon(ctx context.Context, on bool) error {
	return t.API.Conn().PatchNode(ctx, t.target.Name, t.target.NodeUID, nil, map[string]any{"unschedulable": on})
}

func (t task) cordon(ctx context.Context) error   { return t.setCordon(ctx, true) }
func (t task) uncordon(ctx context.Context) error { return t.setCordon(ctx, false) }

// Handovers returns the runner of the observed cluster's handovers.
func (w *World) Handovers() *handover.Runner {
	if w.runner == nil {
		w.runner = &handover.Runner{API: w.API, Identity: w.Identity, Drain: w.Drain}
	}
	return w.runner
}

func (t task) load(ctx context.Context) (handover.NodePods, error) {
	ctx, cancel := interruptibleFor(ctx, time.Minute)
	defer cancel()
	load, err := t.Handovers().ListPods(ctx, t.target.Name, t.Drain)
	if errors.Is(err, kube.ErrUndrainable) {
		err = apply.Final{Err: err}
	}
	return load, err
}

func (t task) handOver(ctx context.Context) error {
	drain := t.nodeDrain()
	isSubject := func(s handover.Subject) bool { return string(s.Pod.UID) == t.subject }
	if !slices.ContainsFunc(drain.handovers, isSubject) {
		load, err := t.load(ctx)
		if err != nil {
			return err
		}
		drain.handovers = load.Handovers
	}
	at := slices.IndexFunc(drain.handovers, isSubject)
	if at < 0 {
		return nil
	}
	if err := t.advance(ctx, drain.handovers[at]); err != nil {
		return err
	}
	drain.handovers = nil
	return nil
}

// advance returns nil once the subject's handover has ended well.
func (t task) advance(ctx context.Context, subject handover.Subject) error {
	turn, err := t.takeTurns(ctx, subject)
	switch own := turn.State != nil && turn.Pod.UID == subject.Pod.UID; {
	case err != nil:
		// Not wrapped: the API turns a count down that someone has just changed, and the next turn deals with that.
		return errors.New(err.Error())
	case turn.State == nil:
		return nil
	case turn.Stuck:
		return apply.Final{Err: fmt.Errorf("the handover of %s is overdue and cannot be undone, so every pod is kept; the same command goes on with it: %s", turn.Subject, turn.Progress())}
	case !own:
		return apply.Pending(fmt.Sprintf("the handover of %s comes first: %s", turn.Subject, turn.Progress()))
	case turn.Holder != "":
		return apply.Pending(fmt.Sprintf("%s (by %s)", turn.Progress(), turn.Holder))
	case !turn.Ended:
		return apply.Pending(turn.Progress())
	case turn.Failure != "" && (turn.Lost || !t.Handovers().Abort):
		return apply.Final{Err: errors.New(turn.Failure)}
	}
	return nil
}

// takeTurns goes on at once after a turn that has nothing to wait for. It returns within about a second if the
// turns allow, so that a stop is noticed and the cluster's health is checked.
func (t task) takeTurns(ctx context.Context, subject handover.Subject) (handover.Result, error) {
	t.allowTimeFor(ctx, subject)
	for began := time.Now(); ; {
		turn, err := t.Handovers().Reconcile(ctx, subject)
		if err != nil || turn.State == nil {
			return turn, err
		}
		if turn.Pod.UID != subject.Pod.UID {
			t.allowTimeFor(ctx, turn.Subject)
			return turn, nil
		}
		if !turn.Advanced || turn.Ended || time.Since(began) > time.Second {
			return turn, nil
		}
		apply.Report(ctx, turn.Progress())
	}
}

// drain takes one round, so that the cluster's health is checked between the rounds.
func (t task) drain(ctx context.Context) error {
	node := t.snapshot.Node(t.target.Name)
	if node != nil && !node.Cordoned {
		if err := t.cordon(ctx); err != nil {
			return err
		}
	}
	drain := t.nodeDrain()
	if err := t.refresh(ctx, drain); err != nil {
		return err
	}
	if len(drain.handovers) > 0 {
		subject := drain.handovers[0]
		var progress apply.Pending
		err := t.advance(ctx, subject)
		if err == nil {
			drain.handovers, drain.pods = nil, nil
		} else if !errors.As(err, &progress) {
			return fmt.Errorf("hand %s over: %w", subject, err)
		}
		return apply.Pending(fmt.Sprintf("handing %s over: %s", subject, progress))
	}
	if len(drain.pods) == 0 {
		for _, name := range drain.returned {
			t.intent.Trace("Pod %s came to %s despite the cordon, and was not evicted: it would only come back.",
				name, t.target.Name)
		}
		delete(t.drains, t.target.Name)
		return nil
	}
	ctx, cancel := interruptibleFor(ctx, time.Minute)
	defer cancel()
	waiting, err := t.API.Conn().Evict(ctx, drain.pods, t.Drain)
	switch {
	case err != nil:
		return err
	case len(waiting) > 1:
		return apply.Pending(fmt.Sprintf("%s, and %d more", waiting[0], len(waiting)-1))
	}
	return apply.Pending(waiting[0])
}

// refresh brings what is left to do up to date. The node's pods are listed only when the known ones have gone.
func (t task) refresh(ctx context.Context, drain *nodeDrain) error {
	if len(drain.handovers) > 0 {
		return nil
	}
	ctx, cancel := interruptibleFor(ctx, time.Minute)
	defer cancel()
	pods, err := t.API.Conn().RefreshPods(ctx, drain.pods)
	if err != nil {
		return err
	}
	drain.pods = slices.DeleteFunc(pods, t.endsUnreported)
	if len(drain.pods) > 0 {
		return nil
	}
	load, err := t.load(ctx)
	if err != nil {
		return err
	}
	drain.handovers = load.Handovers
	drain.take(slices.DeleteFunc(load.Rest, t.endsUnreported))
	return nil
}

// endsUnreported reports whether a pod has been evicted, and its kubelet will never confirm its end, or need not.
func (t task) endsUnreported(pod corev1.Pod) bool {
	if pod.DeletionTimestamp == nil {
		return false
	}
	node := t.snapshot.Node(t.target.Name)
	switch {
	case t.Drain.SkipsWaitFor(&pod, t.API.Now()):
		return true
	case node == nil:
		return t.target.Unhealthy
	case !node.Kubelet.OK():
		return true
	case node.APIServer.Probe.OK():
		return false
	}
	// The kubelet may or may not depend on its node's broken apiserver. If it does, the Node turns
	// NotReady. Until then the pod gets its grace period, which its deletion timestamp includes.
	return node.NotReady != "" || t.snapshot.Time.After(pod.DeletionTimestamp.Time)
}

func interruptibleFor(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, release := apply.Interruptible(ctx)
	ctx, cancel := context.WithTimeout(ctx, limit)
	return ctx, func() {
		cancel()
		release()
	}
}
