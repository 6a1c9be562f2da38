package cluster

// State is the outcome of asking something a question.
type State string

// "Could not look" is the zero State, so a question that was never asked cannot pass for a good answer.
const (
	// Unseen means that the question did not reach its addressee. It says nothing about health.
	Unseen State = ""
	// Silent means that the question was sent and nothing came back.
	Silent State = "silent"
	// Refused means that the host answered, and nothing listens on the port.
	Refused State = "refused"
	// Failed means that the addressee answered with an error.
	Failed State = "failed"
	// OK means that it answered well.
	OK State = "ok"
)

// Answer is a State with its cause.
type Answer struct {
	State State  `json:"state,omitempty"`
	Cause string `json:"cause,omitempty"`
	// Denied is the right that was missing, as a verb and a resource: "create pods/exec in kube-system".
	Denied string `json:"denied,omitempty"`
}

// OK reports whether the answer was good.
func (a Answer) OK() bool { return a.State == OK }

// Broken reports whether the question was put and the outcome was bad.
// An Unseen answer is neither OK nor Broken.
func (a Answer) Broken() bool { return a.State != OK && a.State != Unseen }
