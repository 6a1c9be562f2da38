package cluster

// State is the outcome of a probe.
type State string

// Unknown is the zero State, so a probe that never ran cannot pass for a success.
const (
	// Unknown means that the probe did not reach its target. It says nothing about health.
	Unknown State = ""
	// NoResponse means that the request was sent and nothing came back. In a Snapshot from the observer, a retry
	// or a peer has confirmed that. A response that was merely late is Unknown.
	NoResponse State = "silent"
	// Refused means that the host answered, and nothing listens on the port.
	Refused State = "refused"
	// Failed means that the target responded with an error.
	Failed State = "failed"
	// OK means that the probe succeeded.
	OK State = "ok"
)

// Reason tells programs why a result is not OK. It is empty when none of the known reasons applies.
type Reason string

// The reasons.
const (
	// ReasonTimeout means that a deadline passed, ours or the server's.
	ReasonTimeout Reason = "Timeout"
	// ReasonNoRoute means that the network reported the host to be unreachable.
	ReasonNoRoute Reason = "NoRoute"
	// ReasonInterrupted means that the connection was closed, or etcd's leader changed, before the reply.
	ReasonInterrupted Reason = "Interrupted"
	// ReasonThrottled means that the server has too many requests, and rejected ours.
	ReasonThrottled Reason = "Throttled"
	// ReasonUnauthenticated means that the kubeconfig yields no credentials, or that the API rejects them.
	ReasonUnauthenticated Reason = "Unauthenticated"
	// ReasonTLS means that one side did not accept the other's certificate.
	ReasonTLS Reason = "TLS"
	// ReasonCheckFailed means that the component reported that some of its own health checks fail.
	ReasonCheckFailed Reason = "CheckFailed"
	// ReasonEtcdCheckFailed is ReasonCheckFailed where one of those checks is of etcd.
	ReasonEtcdCheckFailed Reason = "EtcdCheckFailed"
	// ReasonDisabled means that the cluster is set up not to allow that way of asking, whoever asks.
	ReasonDisabled Reason = "Disabled"
	// ReasonKubeletRejected means that a kubelet turned down the apiserver that relayed the request.
	ReasonKubeletRejected Reason = "KubeletRejected"
	// ReasonUndecodable means that an apiserver cannot decrypt or decode an object in etcd.
	ReasonUndecodable Reason = "Undecodable"
)

// ProbeResult is a State with its cause.
type ProbeResult struct {
	State  State  `json:"state,omitempty"`
	Reason Reason `json:"reason,omitempty"`
	// Cause is for people, and its wording may change.
	Cause string `json:"cause,omitempty"`
	// Denied is the missing permission, as a verb and a resource: "create pods/exec in kube-system".
	Denied string `json:"denied,omitempty"`
}

// OK reports whether the probe succeeded.
func (a ProbeResult) OK() bool { return a.State == OK }

// Responded reports whether the host answered at all, if only with a refusal or an error.
func (a ProbeResult) Responded() bool { return a.State != Unknown && a.State != NoResponse }

// Unhealthy reports whether the probe ran and failed. An Unknown result is neither OK nor Unhealthy.
func (a ProbeResult) Unhealthy() bool { return a.State != OK && a.State != Unknown }
