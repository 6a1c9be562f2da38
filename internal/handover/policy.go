// Package handover moves a pod's data to a replacement before the pod goes.
//
// A handover is a state machine whose state is kept in a Lease beside the workload, so that
// whichever process holds that Lease can take the next step.
package handover

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// PolicyKey is the policy's key in its ConfigMap.
	PolicyKey     = "policy.yaml"
	policyVersion = "kubectl-cp/v1"
	policyKind    = "HandoverPolicy"
	policyLimit   = 64 << 10
	// defaultDeadline holds for every wait that a policy does not bound itself.
	defaultDeadline = 10 * time.Minute
)

// Policy says how one application hands its data over.
type Policy struct {
	APIVersion string
	Kind       string
	// GateOnly starts no replacement: the pod goes as soon as Safe passes.
	GateOnly bool
	Replicas *Replicas
	// IgnoreScalers goes ahead although an autoscaler or a GitOps tool has a claim on the count.
	IgnoreScalers bool
	// PodDeadline bounds each wait for a pod to come or go.
	PodDeadline metav1.Duration

	// Humio stands for all the steps.
	Humio       *Humio
	Identify    *Step
	Safe        *Step
	Transfer    *Step
	Transferred *Step
	Unregister  *Step
}

// Replicas names the count of a custom resource that owns the pods, directly or not.
type Replicas struct {
	Kind  string
	Field string
	// Removes is needed where the operator makes the pods itself.
	Removes Removal
}

// Removal is which pod goes when the count falls.
type Removal string

// The removals.
const (
	// RemovesLast is the pod that the raised count added, as in a StatefulSet.
	RemovesLast Removal = "last"
	// RemovesNone leaves it to us to evict one.
	RemovesNone Removal = "none"
	// removesCheapest is a ReplicaSet's, which goes by the pods' deletion cost.
	removesCheapest Removal = "cheapest"
)

// Step is a command or an HTTP call, in the workload's own pods. It is tried until it passes.
type Step struct {
	// In is from, to, peer or peers.
	In        string
	Container string
	Command   []string
	HTTP      *Call
	// Expect is a regular expression that the output must match as well.
	Expect   string
	Deadline metav1.Duration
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

// deadline is that of the step, which may be nil.
func (s *Step) deadline() time.Duration {
	if s == nil {
		return defaultDeadline
	}
	return cmp.Or(s.Deadline.Duration, defaultDeadline)
}

func (p *Policy) deadline(phase Phase) time.Duration {
	switch phase {
	case Safe:
		return p.Safe.deadline()
	case Transfer:
		return p.Transfer.deadline()
	case Transferred:
		if p.Humio != nil {
			return cmp.Or(p.Humio.Deadline.Duration, humioDeadline)
		}
		return p.Transferred.deadline()
	case Unregister:
		return p.Unregister.deadline()
	}
	return cmp.Or(p.PodDeadline.Duration, defaultDeadline)
}
