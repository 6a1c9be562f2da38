package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

func (t task) setCordon(ctx context.Context, on bool) error {
	return t.API.Conn().PatchNode(ctx, t.target.Name, t.target.NodeUID, nil, map[string]any{"unschedulable": on})
}

func (t task) cordon(ctx context.Context) error   { return t.setCordon(ctx, true) }
func (t task) uncordon(ctx context.Context) error { return t.setCordon(ctx, false) }

// handovers returns the runner of the observed cluster's handovers.
func (e *Executor) handovers() *handover.Runner {
	if e.runner == nil {
		e.runner = &handover.Runner{API: e.API, Identity: e.identity, Drain: e.Drain, Abort: e.AbortHandovers}
	}
	return e.runner
}

func (t task) listPods(ctx context.Context) (handover.NodePods, error) {
	ctx, cancel := interruptibleFor(ctx, time.Minute)
	defer cancel()
	listed, err := t.handovers().ListPods(ctx, t.target.Name, t.Drain)
	if errors.Is(err, kube.ErrUndrainable) {
		err = retry.Permanent(err)
	}
	return listed, err
}

func (t task) handOver(ctx context.Context) error {
	drain := t.nodeDrain()
	isSubject := func(s handover.Subject) bool { return string(s.Pod.UID) == t.step.Subject }
	if !slices.ContainsFunc(drain.handovers, isSubject) {
		listed, err := t.listPods(ctx)
		if err != nil {
			return err
		}
		drain.handovers = listed.Handovers
	}
	at := slices.IndexFunc(drain.handovers, isSubject)
	if at < 0 {
		return nil
	}
	err := t.advance(ctx, drain.handovers[at])
	if err != nil {
		return err
	}
	drain.handovers = nil
	return nil
}

// advance returns nil once the subject's handover has ended well.
func (t task) advance(ctx context.Context, subject handover.Subject) error {
	result, err := t.reconcile(ctx, subject)
	own := result.State != nil && result.Pod.UID == subject.Pod.UID
	switch {
	case err != nil:
		// Not wrapped: the API rejects a replica count that someone has just changed, and the next call handles that.
		return errors.New(err.Error())
	case result.State == nil:
		return nil
	case result.Stuck:
		return retry.Permanentf("the handover of %s is overdue and cannot be undone, so every pod is kept; "+
			"the same command goes on with it: %s", result.Subject, result.Progress())
	case !own:
		return retry.InProgress("the handover of %s comes first: %s", result.Subject, result.Progress())
	case result.Holder != "":
		return retry.InProgress("%s (by %s)", result.Progress(), result.Holder)
	case !result.Ended:
		return retry.InProgressError(result.Progress())
	case result.Failure != "" && (result.Lost || !t.AbortHandovers):
		return retry.Permanent(errors.New(result.Failure))
	}
	return nil
}

// reconcile goes on at once after a phase that has nothing to wait for. It returns within about a second if the
// handover allows, so that a stop is noticed and the cluster's health is checked.
func (t task) reconcile(ctx context.Context, subject handover.Subject) (handover.Result, error) {
	t.allowTimeFor(ctx, subject)
	for began := time.Now(); ; {
		result, err := t.handovers().Reconcile(ctx, subject)
		if err != nil || result.State == nil {
			return result, err
		}
		if result.Pod.UID != subject.Pod.UID {
			t.allowTimeFor(ctx, result.Subject)
			return result, nil
		}
		if !result.Advanced || result.Ended || time.Since(began) > time.Second {
			return result, nil
		}
		progress.Report(ctx, result.Progress())
	}
}

// drainNode takes one round, so that the cluster's health is checked between the rounds.
func (t task) drainNode(ctx context.Context) error {
	node := t.snapshot.Node(t.target.Name)
	if node != nil && !node.Cordoned {
		err := t.cordon(ctx)
		if err != nil {
			return err
		}
	}
	drain := t.nodeDrain()
	err := t.refresh(ctx, drain)
	if err != nil {
		return err
	}
	if len(drain.handovers) > 0 {
		subject := drain.handovers[0]
		var status retry.InProgressError
		err := t.advance(ctx, subject)
		if err == nil {
			drain.handovers, drain.pods = nil, nil
		} else if !errors.As(err, &status) {
			return fmt.Errorf("hand %s over: %w", subject, err)
		}
		return retry.InProgress("handing %s over: %s", subject, status)
	}
	if len(drain.pods) == 0 {
		for _, name := range drain.returned {
			t.op.Status.Notef("Pod %s came to %s despite the cordon, and was not evicted: it would only come back.",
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
		return retry.InProgress("%s, and %d more", waiting[0], len(waiting)-1)
	}
	return retry.InProgressError(waiting[0])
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
	listed, err := t.listPods(ctx)
	if err != nil {
		return err
	}
	drain.handovers = listed.Handovers
	drain.take(slices.DeleteFunc(listed.Rest, t.endsUnreported))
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
	ctx, release := progress.Interruptible(ctx)
	ctx, cancel := context.WithTimeout(ctx, limit)
	return ctx, func() {
		cancel()
		release()
	}
}
