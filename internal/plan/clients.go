package plan

// ClientUpdate is what the preflight checks have found out about the clients that name apiservers one by one: the
// workers' proxies, /etc/hosts, kubeconfigs and kubeadm's ConfigMaps. It names no node, so that a record stays
// small. The steps read every node again.
type ClientUpdate struct {
	// Needed is true if any client has to change.
	Needed bool `json:"needed,omitempty"`
	// EveryNode is true if each node has its own route to the API, so that one that is left out could lose it.
	EveryNode bool `json:"everyNode,omitempty"`
}

// ClientsParams belong to [UpdateClients] and [RestoreClients].
type ClientsParams struct {
	// Serving are the nodes that the clients are to use. All are ready. Where only one fits, the first is taken.
	Serving []Target
	// Removed are the nodes that they are to stop using.
	Removed []Target
	// EveryNode fails the step if a Ready node cannot be read.
	EveryNode bool
	// BestEffort turns every failure on a node into a note. A repair or a rollback must not be held up.
	BestEffort bool
}
