package handover

import (
	"context"
	"slices"
	"time"
)

// What the state machine sees of a workload, and what it acts through.

// pod is one of the workload's pods, as it is now.
type pod struct {
	PodRef
	node string
	// unready says why it is not Ready.
	unready string
	// leaving is true once it is being deleted, or has ended.
	leaving bool
	// retried is when its eviction was last asked for.
	retried time.Time
}

// view is a workload at one moment.
type view struct {
	replicas int
	removal  Removal
	pods     []pod
	// changing says which change of its own the workload has yet to finish.
	changing string
}

// live returns the party's pod, or nil if it has gone or is going.
func (v *view) live(party PodRef) *pod {
	if i := slices.IndexFunc(v.pods, func(p pod) bool { return p.UID == party.UID && !p.leaving }); i >= 0 {
		return &v.pods[i]
	}
	return nil
}

// unsettled names a pod, other than the one that is to go, that is not serving.
func (v *view) unsettled(but PodRef) string {
	for _, p := range v.pods {
		if p.unready != "" && p.UID != but.UID && !p.leaving {
			return "pod " + p.Name + " is not ready: " + p.unready
		}
	}
	return ""
}

// site is a workload in the cluster. Each change is harmless to make twice.
type site interface {
	// rival names whatever would fight a change of the count.
	rival(ctx context.Context) (string, error)
	// scale fails unless the count still is from.
	scale(ctx context.Context, from, to int) error
	// hold keeps evictions from these pods, should no guard be there to.
	hold(ctx context.Context, pods ...PodRef) error
	annotate(ctx context.Context, pod PodRef, key, value string) error
	// evict returns what keeps the pod from going, if anything does.
	evict(ctx context.Context, pod PodRef) (blocker string, err error)
	// remove takes a ReplicaSet's surplus pod away. Like a fall of the count, it asks no budget if it may.
	remove(ctx context.Context, pod PodRef) (blocker string, err error)
	// markCheapest gives the pod the lowest deletion cost, and reports whether it was still Pending by then.
	markCheapest(ctx context.Context, pod PodRef) (pending bool, err error)
	replicaSetStatus(ctx context.Context) (replicaSetStatus, error)
	// lookAgain reads the workload anew, after a moment.
	lookAgain(ctx context.Context) (*view, error)
	// tidy takes away all that the methods above have left.
	tidy(ctx context.Context) error
}

// cast is the pods that a step concerns. peers are the ready ones, but for from.
type cast struct {
	from, to PodRef
	peers    []PodRef
}

// application takes a policy's steps. An error means "not yet", and says why.
type application interface {
	identify(ctx context.Context, c cast) (string, error)
	take(ctx context.Context, phase Phase, c cast) error
}
