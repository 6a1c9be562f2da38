// Package handover moves a pod's data to a replacement before the pod goes.
//
// A handover is a state machine whose state is kept in a Lease beside the workload, so that
// whichever process holds that Lease can take the next step. Start at [Runner.Reconcile];
// statemachine.go has the phases.
package handover

import (
	"cmp"
	"fmt"
	"time"
)

const (
	// PolicyKey is the policy's key in its ConfigMap.
	PolicyKey     = "policy.yaml"
	policyVersion = "kubectl-cp/v1"
	policyKind    = "HandoverPolicy"
	maxPolicySize = 64 << 10
	// defaultDeadline holds for every wait that a policy does not bound itself.
	defaultDeadline = 10 * time.Minute
)

// Policy says how one application hands its data over.
type Policy struct {
	// GateOnly starts no replacement: the pod goes as soon as Safe passes.
	GateOnly bool
	Replicas *Replicas
	// IgnoreScalers goes ahead although an autoscaler or a GitOps tool manages the replica count.
	IgnoreScalers bool
	// PodDeadline bounds each wait for a pod to come or go.
	PodDeadline time.Duration

	// Humio replaces all the steps.
	Humio       *Humio
	Identify    *Step
	Safe        *Step
	Transfer    *Step
	Transferred *Step
	Unregister  *Step
}

// Replicas names the replica count of a custom resource that owns the pods, directly or not.
type Replicas struct {
	Kind  string
	Field string
	// Removes is needed where the operator makes the pods itself.
	Removes Removal
}

// Removal says which pod a controller deletes on a scale-down.
type Removal string

// The removals.
const (
	// RemovesLast is the pod that the scale-up added, as in a StatefulSet.
	RemovesLast Removal = "last"
	// RemovesNone deletes none, so we evict one.
	RemovesNone Removal = "none"
	// removesCheapest is a ReplicaSet's, which goes by the pods' deletion cost.
	removesCheapest Removal = "cheapest"
)

// Step is a command or an HTTP call, in the workload's own pods. It is retried until it passes.
type Step struct {
	// In is from, to, peer or peers.
	In        string
	Container string
	Command   []string
	HTTP      *Call
	// Expect is a regular expression that the output must match as well.
	Expect   string
	Deadline time.Duration
}

// Endpoint is a port of a pod.
type Endpoint struct {
	Port   int
	Scheme string
	// Token is sent as a bearer token.
	Token *SecretKey
}

// SecretKey is a value in a Secret of the policy's namespace.
type SecretKey struct {
	Secret string
	Key    string
}

// Call is an HTTP request, which passes with a status of 2xx.
type Call struct {
	Endpoint
	Method      string
	Path        string
	Body        string
	ContentType string
}

// url is the request's URL as the pod itself would write it.
func (c Call) url() string { return fmt.Sprintf("%s://localhost:%d%s", c.Scheme, c.Port, c.Path) }

// step returns nil if the phase runs no step of this policy.
func (p *Policy) step(phase Phase) *Step {
	return map[Phase]*Step{
		Safe:        p.Safe,
		Transfer:    p.Transfer,
		Transferred: p.Transferred,
		Unregister:  p.Unregister,
	}[phase]
}

func (p *Policy) deadline(phase Phase) time.Duration {
	step := p.step(phase)
	switch {
	case phase == Transferred && p.Humio != nil:
		return cmp.Or(p.Humio.Deadline, humioDeadline)
	case step != nil:
		return cmp.Or(step.Deadline, defaultDeadline)
	case phase == Safe, phase == Transfer, phase == Transferred, phase == Unregister:
		return defaultDeadline
	}
	return cmp.Or(p.PodDeadline, defaultDeadline)
}
