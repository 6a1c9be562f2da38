package cluster

// State is the outcome of asking something a question.
type State string

// "Could not look" is the zero State, so a question that was never asked cannot pass for a good answer.
const (
	// Unknown means that the question did not reach its addressee. It says nothing about health.
	Unknown State = ""
	// NoResponse means that the question was sent and nothing came back. In a Snapshot from the observer,
	// a second try or a peer has confirmed that; an answer that was merely late is Unseen.
	NoResponse State = "silent"
	// Refused means that the host answered, and nothing listens on the port.
	Refused State = "refused"
	// Failed means that the addressee answered with an error.
	Failed State = "failed"
	// OK means that it answered well.
	OK State = "ok"
)

// Reason tells programs why an answer is not OK. It is empty when none of the known reasons applies.
type Reason string

// The reasons.
const (
	// ReasonTimeout means that a deadline passed, ours or the server's.
	ReasonTimeout Reason = "Timeout"
	// ReasonNoRoute means that the network reported the host to be unreachable.
	ReasonNoRoute Reason = "NoRoute"
	// ReasonInterrupted means that the connection was closed, or etcd's leader changed, before the reply.
	ReasonInterrupted Reason = "Interrupted"
	// ReasonThrottled means that the server has too many requests, and turned ours down.
	ReasonThrottled Reason = "Throttled"
	// ReasonUnauthenticated means that the kubeconfig yields no credentials, or that the API rejects them.
	ReasonUnauthenticated Reason = "Unauthenticated"
	// ReasonTLS means that one side did not accept the other's certificate.
	ReasonTLS Reason = "TLS"
	// ReasonCheckFailed means that the program named health checks of its own that fail.
	ReasonCheckFailed Reason = "CheckFailed"
	// ReasonEtcdCheckFailed is ReasonCheckFailed where one of those checks is of etcd.
	ReasonEtcdCheckFailed Reason = "EtcdCheckFailed"
)

// ProbeResult is a State with its cause.
type ProbeResult struct {
	State  State  `json:"state,omitempty"`
	Reason Reason `json:"reason,omitempty"`
	// Cause is for people, and its wording may change.
	Cause string `json:"cause,omitempty"`
	// Denied is the right that was missing, as a verb and a resource: "create pods/exec in kube-system".
	Denied string `json:"denied,omitempty"`
}

// OK reports whether the answer was good.
func (a ProbeResult) OK() bool { return a.State == OK }

// Unhealthy reports whether the question was put and the outcome was bad.
// An Unseen answer is neither OK nor Unhealthy.
func (a ProbeResult) Unhealthy() bool { return a.State != OK && a.State != Unknown }
