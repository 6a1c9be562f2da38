package plan

import (
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// HealthTimeout is how long a host may take to become healthy.
	HealthTimeout = 10 * time.Minute
	// ReconfigureTimeout is how long etcd may keep rejecting a change of membership.
	ReconfigureTimeout = 2 * time.Minute
	// SilentMemberTimeout is how long a removal waits for etcd's leader to give up on a member that has fallen silent.
	// On an idle cluster that takes about 500 heartbeats, and installers send one every 100 or 250 ms.
	SilentMemberTimeout = 3 * time.Minute

	// The subjects of the two waits that any plan may have.
	verificationSubject = "verify"
	stateSubject        = "sight"
)

// Step is one thing to do, as data.
type Step struct {
	Action  Action `json:"action"`
	Subject string `json:"subject,omitempty"`
	Title   string `json:"title"`
	// Commands are what a handover runs in pods. Only a dry run lists them.
	Commands []Command `json:"commands,omitempty"`
	// Irreversible marks a step that cannot be taken back. While its outcome is unknown, nothing is rolled back.
	Irreversible bool `json:"pointOfNoReturn,omitempty"`

	// Target is the host or Machine that the step is about, if any.
	Target *Target `json:"-"`
	// Params is what the action needs besides its target. Its types are in params.go.
	Params any `json:"-"`
	// Drains lists the Machines whose pods a Cluster API controller evicts once the step is taken.
	Drains []cluster.Machine `json:"-"`
	// Waiting says what the step waits for at this moment.
	Waiting string `json:"-"`
	// Timeout, if set, stops the operation when the step has been first in the plan for longer. It covers all
	// attempts, each of which has its own deadline in package action.
	Timeout time.Duration `json:"-"`
	// Round tells apart the steps that a plan takes more than once on the same subject.
	Round string `json:"-"`
	// Optional marks a wait that a rollback skips after a while, since it may never end.
	Optional bool `json:"-"`
}

// Do makes a step on a target. The title has one %s, for the target's name.
func Do(action Action, t Target, title string) Step {
	return Step{Action: action, Subject: t.Name, Title: fmt.Sprintf(title, t.Name), Target: &t}
}

// WaitOn is [Do] for a [Wait]. The condition is one word, which tells the waits on one target apart.
func WaitOn(condition string, t Target, title, waiting string) Step {
	step := Do(Wait, t, title)
	step.Subject = condition + "/" + t.Name
	step.Waiting = waiting
	return step
}

// WaitFor makes a [Wait] that has no target.
func WaitFor(subject, title, waiting string) Step {
	return Step{Action: Wait, Subject: subject, Title: title, Waiting: waiting}
}

// WaitForState is the whole plan while too little can be observed to say what remains.
func WaitForState(why string) []Step {
	return []Step{WaitFor(stateSubject, "Read the cluster's state", why)}
}

// IsWaitForState reports whether the plan is that of [WaitForState].
func IsWaitForState(steps []Step) bool {
	return len(steps) == 1 && steps[0].Action == Wait && steps[0].Subject == stateSubject
}

// ThenVerify ends a plan with a wait for health. Once no other step remains, it lasts as long as there is a problem.
func ThenVerify(steps []Step, title, problem string) []Step {
	if len(steps) == 0 && problem == "" {
		return nil
	}
	return append(steps, WaitFor(verificationSubject, title, problem))
}

// IsVerification reports whether the step is that of [ThenVerify].
func (s Step) IsVerification() bool { return s.Action == Wait && s.Subject == verificationSubject }

// Key identifies a step across plans.
func (s Step) Key() string { return key(s.Action, s.Subject) }

func key(action Action, subject string) string { return string(action) + "/" + subject }

// Within returns the step with a [Step.Timeout].
func (s Step) Within(timeout time.Duration) Step {
	s.Timeout = timeout
	return s
}

// With returns the step with [Step.Params].
func (s Step) With(params any) Step {
	s.Params = params
	return s
}

// AsOptional returns the step as [Step.Optional].
func (s Step) AsOptional() Step {
	s.Optional = true
	return s
}

// AsIrreversible returns the step as [Step.Irreversible].
func (s Step) AsIrreversible() Step {
	s.Irreversible = true
	return s
}

// WithoutWaits returns the steps that change something.
func WithoutWaits(steps []Step) []Step {
	return Filter(steps, func(s Step) bool { return s.Action != Wait })
}

// ForEach joins the steps that plan returns for each item.
func ForEach[T any](items []T, plan func(T) []Step) []Step {
	var steps []Step
	for _, item := range items {
		steps = append(steps, plan(item)...)
	}
	return steps
}

// Filter returns the items that match, in a new slice.
func Filter[T any](items []T, match func(T) bool) []T {
	var matching []T
	for _, item := range items {
		if match(item) {
			matching = append(matching, item)
		}
	}
	return matching
}
