package act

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
		w.runner = &handover.Runner{API: w.API, Identity: w.Identity}
	}
	return w.runner
}

func (t task) load(ctx context.Context) (handover.Load, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	load, err := t.Handovers().Survey(ctx, t.target.Name, t.Drain)
	if errors.Is(err, kube.ErrUndrainable) {
		err = apply.Final{Err: err}
	}
	return load, err
}

func (t task) handOver(ctx context.Context) error {
	load, err := t.load(ctx)
	at := slices.IndexFunc(load.Handovers, func(s handover.Subject) bool { return string(s.Pod.UID) == t.subject })
	if err != nil || at < 0 {
		return err
	}
	return t.advance(ctx, load.Handovers[at])
}

// advance returns nil once the subject's handover has ended well.
func (t task) advance(ctx context.Context, subject handover.Subject) error {
	turn, err := t.Handovers().Advance(ctx, subject)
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
	case turn.Failure != "" && !t.Handovers().Abort:
		return apply.Final{Err: errors.New(turn.Failure)}
	}
	return nil
}

// drain takes one round, so that the cluster's health is checked between the rounds.
func (t task) drain(ctx context.Context) error {
	node := t.snapshot.Node(t.target.Name)
	if node != nil && !node.Cordoned {
		if err := t.cordon(ctx); err != nil {
			return err
		}
	}
	load, err := t.load(ctx)
	if err != nil {
		return err
	}
	if len(load.Handovers) > 0 {
		subject := load.Handovers[0]
		var progress apply.Pending
		if err := t.advance(ctx, subject); err != nil && !errors.As(err, &progress) {
			return fmt.Errorf("hand %s over: %w", subject, err)
		}
		return apply.Pending(fmt.Sprintf("handing %s over: %s", subject, progress))
	}
	if node == nil && t.target.Unhealthy || node != nil && (!node.Kubelet.OK() || !node.APIServer.Live.OK()) { // Its kubelet will never report that they have ended.
		load.Rest = slices.DeleteFunc(load.Rest, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	waiting, err := t.API.Conn().Evict(ctx, load.Rest)
	switch {
	case err != nil || len(waiting) == 0:
		return err
	case len(waiting) > 1:
		return apply.Pending(fmt.Sprintf("%s, and %d more", waiting[0], len(waiting)-1))
	}
	return apply.Pending(waiting[0])
}
