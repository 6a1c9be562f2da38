package operation

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// tracker turns a series of plans into progress: a step that a plan no longer holds is finished.
type tracker struct {
	clock Clock
	show  func([]Progress)
	// past only grows. ahead begins with the running step.
	past, ahead []Progress
}

func (t *tracker) update(steps []plan.Step) {
	if plan.IsWaitForState(steps) && len(t.ahead) > 0 { // A plan that cannot be made finishes nothing.
		t.waiting(steps[0].Waiting)
		return
	}
	now := t.clock.Now()
	ahead := make([]Progress, len(steps))
	for i, step := range steps {
		ahead[i].Step = step
	}
	for _, old := range t.ahead {
		i := slices.IndexFunc(steps, func(s plan.Step) bool {
			return s.Action == old.Action && s.Subject == old.Subject && s.Round == old.Round
		})
		if i < 0 && old.Round != t.ahead[0].Round && slices.ContainsFunc(steps, inRoundOf(old.Step)) {
			continue // A later round is planned from the present state, so its steps come and go.
		}
		if i < 0 {
			old.Waiting = ""
			finished := Progress{Step: old.Step, State: StepFinished, Started: cmp.Or(old.Started, now), Ended: now}
			t.past = append(t.past, finished)
			continue
		}
		ahead[i].Started = old.Started
		if i == 0 && old.Action != plan.Wait { // An action's status stands until it gives another.
			ahead[i].Waiting = cmp.Or(steps[i].Waiting, old.Waiting)
		}
	}
	if len(ahead) > 0 {
		ahead[0].State = StepRunning
		ahead[0].Started = cmp.Or(ahead[0].Started, now)
	}
	t.ahead = ahead
	t.publish()
}

func inRoundOf(step plan.Step) func(plan.Step) bool {
	return func(other plan.Step) bool { return other.Round == step.Round }
}

func (t *tracker) waiting(text string) {
	if len(t.ahead) > 0 {
		t.ahead[0].Waiting = text
		t.publish()
	}
}

// status is what the running step is waiting for, if it has said.
func (t *tracker) status() string {
	if len(t.ahead) == 0 {
		return ""
	}
	return t.ahead[0].Waiting
}

// withStatus adds what the running step was waiting for to the cause of a stop, which says nothing of that.
func (t *tracker) withStatus(cause error) error {
	if t.status() == "" {
		return cause
	}
	return fmt.Errorf("%w, during %q: %s", cause, t.ahead[0].Title, t.status())
}

func (t *tracker) abandon() {
	if len(t.ahead) == 0 {
		return
	}
	current := t.ahead[0]
	current.State, current.Ended = StepAbandoned, t.clock.Now()
	t.past, t.ahead = append(t.past, current), nil
	t.publish()
}

func (t *tracker) publish() {
	if t.show != nil {
		t.show(slices.Concat(t.past, t.ahead))
	}
}
