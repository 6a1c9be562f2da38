package handover

import (
	"context"
	"slices"
	"time"
)

// This file has what the state machine sees of a workload, and the interfaces that it acts through.

// podView is one of the workload's pods at one moment.
type podView struct {
	PodRef
	node string
	// notReady says why the pod is not Ready. It is empty if the pod is Ready.
	notReady    string
	terminating bool
	// evictionRetried is when a drainer last asked to evict the pod.
	evictionRetried time.Time
}

func (p podView) notReadyMessage() string { return "pod " + p.Name + " is not ready: " + p.notReady }

// workloadView is a workload at one moment.
type workloadView struct {
	replicas int
	removal  Removal
	pods     []podView
	// changing describes a rollout or a scaling that the workload's controller has not finished, if there is one.
	changing string
}

// find returns the first pod that matches, or nil.
func (v *workloadView) find(match func(podView) bool) *podView {
	i := slices.IndexFunc(v.pods, match)
	if i < 0 {
		return nil
	}
	return &v.pods[i]
}

// live returns the pod, or nil if it is gone or terminating.
func (v *workloadView) live(ref PodRef) *podView {
	return v.find(func(p podView) bool { return p.UID == ref.UID && !p.terminating })
}

func (v *workloadView) liveCount() int {
	count := 0
	for _, p := range v.pods {
		if !p.terminating {
			count++
		}
	}
	return count
}

// firstNotReady describes the first live pod that matches and is not Ready, or returns "".
func (v *workloadView) firstNotReady(match func(podView) bool) string {
	p := v.find(func(p podView) bool { return p.notReady != "" && !p.terminating && match(p) })
	if p == nil {
		return ""
	}
	return p.notReadyMessage()
}

// workloadClient changes a workload in the cluster. Every method is idempotent.
type workloadClient interface {
	// competingScaler names whatever would revert a change of the replica count, or returns "".
	competingScaler(ctx context.Context) (string, error)
	// scale fails unless the replica count still is from.
	scale(ctx context.Context, from, to int) error
	// protect puts the pods under a PodDisruptionBudget that allows no eviction, in case no guard is running.
	protect(ctx context.Context, pods ...PodRef) error
	annotate(ctx context.Context, pod PodRef, key, value string) error
	// evict returns why the pod is still there, if it is.
	evict(ctx context.Context, pod PodRef) (blocker string, err error)
	// remove deletes a ReplicaSet's surplus pod. Like a scale-down it bypasses budgets, if RBAC allows that.
	remove(ctx context.Context, pod PodRef) (blocker string, err error)
	// markCheapest gives the pod the lowest deletion cost, and reports whether it was still Pending by then.
	markCheapest(ctx context.Context, pod PodRef) (pending bool, err error)
	replicaSetStatus(ctx context.Context) (replicaSetStatus, error)
	// refresh pauses briefly and reads the workload again.
	refresh(ctx context.Context) (*workloadView, error)
	// cleanUp removes the budget, labels and annotations that the other methods have added.
	cleanUp(ctx context.Context) error
}

// participants are the pods that a policy's step concerns.
type participants struct {
	from, to PodRef
	// peers are the Ready pods other than from.
	peers []PodRef
}

// application runs a policy's steps. An error means that the step has not passed yet, and says why.
type application interface {
	// identify returns the application's own name for the pod from.
	identify(ctx context.Context, pods participants) (string, error)
	run(ctx context.Context, phase Phase, pods participants) error
}
