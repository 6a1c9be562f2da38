// Package plan turns a confirmed intent and a fresh Snapshot into the steps that remain.
//
// It is pure. Nothing remembers a position in a plan: every step is derived again from what the
// cluster shows, which is why a run that was killed is finished by running it again.
package plan

import (
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Step is one thing to do, as data.
type Step struct {
	Action  Action `json:"action"`
	Subject string `json:"subject,omitempty"`
	Title   string `json:"title"`
	// Commands are what a handover runs in pods. Only a dry run lists them.
	Commands []Command `json:"commands,omitempty"`
	// Waiting is what a Wait step waits for at this moment.
	Waiting string `json:"-"`
	// Commits marks a step that cannot be taken back. If its outcome is unknown, nothing is undone.
	Commits bool `json:"pointOfNoReturn,omitempty"`
	// On is the target that the step is about, if any.
	On *Target `json:"-"`
	// Limit, if set, stops the operation when the step has been under way for longer.
	Limit time.Duration `json:"-"`
	// Optional marks a wait that an unwinding gives up in time, since it may never end.
	Optional bool `json:"-"`
}

func (s Step) within(limit time.Duration) Step { s.Limit = limit; return s }
func (s Step) optional() Step                  { s.Optional = true; return s }
func (s Step) committing() Step                { s.Commits = true; return s }

// do makes a step on a target. The title has one %s, for its name.
func do(action Action, t Target, title string) Step {
	return Step{Action: action, Subject: t.Name, Title: fmt.Sprintf(title, t.Name), On: &t}
}

// await is [do] for a Wait. what tells the waits on one target apart.
func await(what string, t Target, title, waiting string) Step {
	step := do(Wait, t, title)
	step.Subject, step.Waiting = what+"/"+t.Name, waiting
	return step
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
	b := newBase(intent, s, options)
	switch intent.Kind {
	case ScaleMachines:
		return machines{b}, nil
	case ScaleNodes:
		return nodes{b}, nil
	case ScaleEtcd:
		return etcdHosts{b}, nil
	case ReplaceMachines:
		return planeRoll{machines{b}}, nil
	case ReplaceWorkers:
		return workerRoll{b, s.Group(intent.Group)}, nil
	case RemoveHooks:
		return hookRemoval{machines{b}}, nil
	case RenewCertificates:
		return renewal{b}, nil
	case DrainNode:
		return nodeDrain{b}, nil
	case RepairEtcd:
		return etcdRepair{b}, nil
	case ChangePool:
		return pool{b}, nil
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

func newBase(intent *Intent, s *cluster.Snapshot, options health.Options) base {
	s = intent.WithoutOutcasts(s)
	return base{Intent: intent, Snapshot: s, Options: options, report: health.Evaluate(s, options), members: s.Membership()}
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

// verify ends a plan that has other steps, and otherwise lasts for as long as something is amiss.
func verify(steps []Step, title, amiss string) []Step {
	if len(steps) == 0 && amiss == "" {
		return nil
	}
	return append(steps, wait(verification, title, amiss))
}

// faultOf describes a host's gravest fault, and is empty when it has none.
func (b base) faultOf(host string) string {
	for _, finding := range b.report.Blockers() {
		if finding.Subject == host {
			return finding.Message
		}
	}
	if seat := b.members.OnHost(host); seat != nil && seat.Learner {
		return "its etcd member is still a learner"
	}
	return ""
}
