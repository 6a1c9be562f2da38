// Package plan turns a confirmed intent and a fresh Snapshot into the steps that remain.
//
// It is pure. Nothing remembers a position in a plan: every step is derived again from what the
// cluster shows, which is why a run that was killed is finished by running it again.
package plan

import (
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Action is what a step does.
type Action string

// Wait changes nothing. The step lasts until the plan no longer holds it.
const Wait Action = "wait"

// Step is one thing to do, as data.
type Step struct {
	Action  Action `json:"action"`
	Subject string `json:"subject,omitempty"`
	Title   string `json:"title"`
	// Waiting is what a Wait step waits for at this moment.
	Waiting string `json:"-"`
	// Commits marks a step that cannot be taken back. If its outcome is unknown, nothing is undone.
	Commits bool `json:"pointOfNoReturn,omitempty"`
}

// Key identifies a step across plans.
func (s Step) Key() string { return string(s.Action) + "/" + s.Subject }

// Verifies reports whether the step is an operation's last, which only waits for health.
func (s Step) Verifies() bool { return s.Action == Wait && s.Subject == verification }

const verification = "verify"

// Planner derives one operation's steps from one Snapshot.
type Planner interface {
	// Remaining returns the steps yet to take, and none when the operation is complete.
	// An error means that the cluster is no longer the one for which it was confirmed.
	Remaining() ([]Step, error)
	// Gate returns a [*health.Refusal] if the step is not safe now.
	Gate(Step) error
	// Unwind returns the steps that bring a stopped operation to a state that is safe to leave.
	Unwind() []Step
	// InFlight says what goes on, or stays half done, once we stop. It is empty if nothing does.
	InFlight() string
}

// For returns the planner of an intent.
func For(intent *Intent, s *cluster.Snapshot, options health.Options) (Planner, error) {
	b := base{Intent: intent, Snapshot: s, Options: options, report: health.Judge(s, options), members: s.Membership()}
	if intent.Kind == ScaleMachines {
		return machines{b}, nil
	}
	return nil, fmt.Errorf("the recorded operation is of kind %q, which this release does not know; upgrade kubectl-cp", intent.Kind)
}

// base is what every planner works from.
type base struct {
	*Intent
	*cluster.Snapshot
	health.Options
	report  health.Report
	members cluster.Membership
}

func (b base) done(action Action, subject string) bool {
	return slices.Contains(b.Done, Step{Action: action, Subject: subject}.Key())
}

func wait(subject, title, waiting string) Step {
	return Step{Action: Wait, Subject: subject, Title: title, Waiting: waiting}
}

// Blind is the whole plan while too little can be seen to say what remains.
func Blind(why string) Step { return wait("sight", "Read the cluster's state", why) }

func refuse(hint, format string, args ...any) error {
	return &health.Refusal{Reason: fmt.Sprintf(format, args...), Hint: hint}
}

func blocked(findings []health.Finding) error {
	if len(findings) == 0 {
		return nil
	}
	return &health.Refusal{Reason: "the rest of the control plane is not healthy", Findings: findings}
}

// firstFault describes the gravest of the findings, for a progress line.
func firstFault(findings []health.Finding) string {
	if len(findings) == 0 {
		return ""
	}
	return findings[0].Subject + ": " + findings[0].Message
}

// faultOf describes a host's gravest fault, and is empty when it has none.
func (b base) faultOf(host string) string {
	for _, finding := range b.report.Blockers() {
		if finding.Subject == host {
			return finding.Message
		}
	}
	if seat := b.members.On(host); seat != nil && seat.Learner {
		return "its etcd member is still a learner"
	}
	return ""
}
