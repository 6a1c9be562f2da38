package apply

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// tracker turns a series of plans into progress: a step that a plan no longer holds is finished.
type tracker struct {
	clock Clock
	show  func([]plan.Progress)
	// past only grows. ahead begins with the running step.
	past, ahead []plan.Progress
}

func (t *tracker) update(steps []plan.Step) {
	now := t.clock.Now()
	ahead := make([]plan.Progress, len(steps))
	for i, step := range steps {
		ahead[i].Step = step
	}
	for _, old := range t.ahead {
		if i := slices.IndexFunc(steps, func(s plan.Step) bool { return s.Key() == old.Key() }); i >= 0 {
			ahead[i].Started = old.Started
			if i == 0 && steps[i].Action != plan.Wait { // An action's status stands until it gives another.
				ahead[i].Waiting = cmp.Or(steps[i].Waiting, old.Waiting)
			}
		} else if !blind(steps) {
			old.State, old.Ended, old.Waiting = plan.Finished, now, ""
			if old.Started.IsZero() {
				old.Started = now
			}
			t.past = append(t.past, old)
		}
	}
	if blind(steps) && len(t.ahead) > 0 {
		t.waiting(steps[0].Waiting)
		return
	}
	if len(ahead) > 0 {
		ahead[0].State = plan.Running
		if ahead[0].Started.IsZero() {
			ahead[0].Started = now
		}
	}
	t.ahead = ahead
	t.publish()
}

// blind reports whether the planner could not see enough to plan, which finishes nothing.
func blind(steps []plan.Step) bool { return len(steps) == 1 && steps[0].Key() == plan.Blind("").Key() }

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
	current.State, current.Ended = plan.Abandoned, t.clock.Now()
	t.past, t.ahead = append(t.past, current), nil
	t.publish()
}

func (t *tracker) publish() {
	if t.show != nil {
		t.show(slices.Concat(t.past, t.ahead))
	}
}
