package plan

// Command is one thing that a handover's policy runs in a pod: a program, or an HTTP call.
type Command struct {
	// Step is the policy's name for it, and In the pod: from, to, peer or peers.
	Step      string   `json:"step"`
	In        string   `json:"in"`
	Container string   `json:"container,omitempty"`
	Args      []string `json:"command,omitempty"`

	Method string `json:"method,omitempty"`
	URL    string `json:"url,omitempty"`
	Body   string `json:"body,omitempty"`
	// TokenFrom is SECRET/KEY.
	TokenFrom string `json:"tokenFrom,omitempty"`

	// Expect is a regular expression that the output must match.
	Expect string `json:"expect,omitempty"`
}
