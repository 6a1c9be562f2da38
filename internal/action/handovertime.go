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
func (e *Executor) HandoverTime() time.Duration {
	e.handoverTime.mu.Lock()
	defer e.handoverTime.mu.Unlock()
	var sum time.Duration
	for _, limit := range e.handoverTime.limits {
		sum = handover.AddLimits(sum, limit)
	}
	return sum
}

// allowTimeFor keeps a default time limit from cutting short a handover that its policy gives longer.
func (t task) allowTimeFor(ctx context.Context, subject handover.Subject) {
	_, known := t.handoverTime.limits[subject.Pod.UID]
	if known { // Only this goroutine writes.
		return
	}
	ctx, cancel := interruptibleFor(ctx, 30*time.Second)
	defer cancel()
	policy, err := t.handovers().Policy(ctx, subject)
	if err != nil {
		return // The handover reports it, and the next call reads the policy again.
	}
	t.handoverTime.mu.Lock()
	defer t.handoverTime.mu.Unlock()
	if t.handoverTime.limits == nil {
		t.handoverTime.limits = map[types.UID]time.Duration{}
	}
	t.handoverTime.limits[subject.Pod.UID] = policy.TimeLimit()
	t.op.Status.HandoverTime = handover.AddLimits(t.op.Status.HandoverTime, policy.TimeLimit())
}
