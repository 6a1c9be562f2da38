package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Status is the only part of an [Operation] that changes while it runs.
type Status struct {
	// Done holds the keys of the steps that were seen to succeed. It matters only for steps whose
	// effect cannot be read from the cluster.
	Done []string `json:"done,omitempty"`
	// Begun holds the keys of the steps that were started and not seen to succeed.
	// They may have had any part of their effect. A step that succeeds moves from here to Done.
	Begun []string `json:"begun,omitempty"`
	// Notes tell the user what the steps so far have left, and where.
	Notes []string `json:"notes,omitempty"`
	// PodHandovers must end before Cluster API is told to delete the Machines of their pods.
	// The list grows when such a pod arrives during the run.
	PodHandovers []PodHandover `json:"podHandovers,omitempty"`
	// HandoverTime is how long the policies allow for the handovers that drains have met so far.
	HandoverTime time.Duration `json:"handoverTime,omitempty"`
	// Interrupted is true when this run stops for a signal or its timeout, and not for a failure or an abort.
	Interrupted bool `json:"-"`
	// Aborted is true when this run rolls back for the last time, since the record is then deleted.
	Aborted bool `json:"-"`
}

// Clone returns a copy whose steps do not change with the original's.
func (s *Status) Clone() Status {
	clone := *s
	clone.Done, clone.Begun = slices.Clone(s.Done), slices.Clone(s.Begun)
	return clone
}

// Begin records that a step is about to be taken. The steps that it undoes are forgotten now: it may take
// effect although its reply is lost, and a later run must then take those steps again.
func (s *Status) Begin(step Step) {
	s.supersede(step.Action, step.Subject)
	s.Begun = append(s.Begun, step.Key())
}

// MarkDone records that an action has succeeded.
func (s *Status) MarkDone(action Action, subject string) {
	s.supersede(action, subject)
	s.Done = append(s.Done, key(action, subject))
}

// supersede forgets the earlier attempts at an action, and the actions that it undoes.
func (s *Status) supersede(action Action, subject string) {
	for _, undone := range action.undoes() {
		s.Forget(undone, subject)
		if action == UpdateClients || action == RestoreClients { // Whatever their subjects, they write the same lists.
			s.forgetWhere(func(k string) bool { return strings.HasPrefix(k, key(undone, "")) })
		}
	}
	s.Forget(action, subject)
}

// Forget records that an action has had no effect, or that its effect is gone.
func (s *Status) Forget(action Action, subject string) {
	forgotten := key(action, subject)
	s.forgetWhere(func(key string) bool { return key == forgotten })
}

func (s *Status) forgetWhere(matches func(key string) bool) {
	s.Done = slices.DeleteFunc(s.Done, matches)
	s.Begun = slices.DeleteFunc(s.Begun, matches)
}

// IsDone reports whether the action was seen to succeed.
func (s *Status) IsDone(action Action, subject string) bool {
	return slices.Contains(s.Done, key(action, subject))
}

// IsInDoubt reports whether the action was started and not seen to succeed.
func (s *Status) IsInDoubt(action Action, subject string) bool {
	return slices.Contains(s.Begun, key(action, subject))
}

// HasBegun reports whether any of the actions may have had an effect on the subject.
func (s *Status) HasBegun(subject string, actions ...Action) bool {
	return slices.ContainsFunc(actions, func(a Action) bool { return s.IsDone(a, subject) || s.IsInDoubt(a, subject) })
}

// Touched reports whether any action may have had an effect on the subject.
func (s *Status) Touched(subject string) bool {
	isOn := func(key string) bool { return strings.HasSuffix(key, "/"+subject) }
	return slices.ContainsFunc(s.Done, isOn) || slices.ContainsFunc(s.Begun, isOn)
}

// Notef adds to [Status.Notes], unless a retried step has said the same before.
func (s *Status) Notef(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if !slices.Contains(s.Notes, text) {
		s.Notes = append(s.Notes, text)
	}
}
