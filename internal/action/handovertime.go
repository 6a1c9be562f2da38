package action

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

// handoverTime holds the time limit of each handover that a run has met, by the pod's UID.
type handoverTime struct {
	mu     sync.Mutex
	limits map[types.UID]time.Duration
}

// HandoverTime is how long the policies allow for the handovers that have been met so far. Any goroutine may ask.
func (w *World) HandoverTime() time.Duration {
	w.handoverTime.mu.Lock()
	defer w.handoverTime.mu.Unlock()
	var sum time.Duration
	for _, limit := range w.handoverTime.limits {
		sum = handover.AddLimits(sum, limit)
	}
	return sum
}

// allowTimeFor keeps a default time limit from cutting short a handover that its policy gives longer.
func (t task) allowTimeFor(ctx context.Context, subject handover.Subject) {
	if _, known := t.handoverTime.limits[subject.Pod.UID]; known { // Only this goroutine writes.
		return
	}
	ctx, cancel := interruptibleFor(ctx, 30*time.Second)
	defer cancel()
	policy, err := t.Handovers().Policy(ctx, subject)
	if err != nil {
		return // The turn reports it, and the next call reads the policy again.
	}
	t.handoverTime.mu.Lock()
	defer t.handoverTime.mu.Unlock()
	if t.handoverTime.limits == nil {
		t.handoverTime.limits = map[types.UID]time.Duration{}
	}
	t.handoverTime.limits[subject.Pod.UID] = policy.TimeLimit()
	if t.intent.DrainLimitGrows {
		t.intent.DrainLimit = handover.AddLimits(t.intent.DrainLimit, policy.TimeLimit())
	}
}
