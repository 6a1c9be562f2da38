package cluster

import "time"

// Balancer is the load balancer in front of the apiservers.
type Balancer struct {
	// Kind is haproxy, octavia or exec.
	Kind string `json:"kind"`
	// Name says which balancer and pool it is, for display.
	Name string `json:"name,omitempty"`
	// Answer says whether it could be read. The fields below are set when it is OK.
	Answer   ProbeResult `json:"answer"`
	Backends []Backend   `json:"backends"`
	// Monitor is nil when the balancer checks nothing.
	Monitor *Monitor `json:"monitor,omitempty"`
}

// Backend is a member of the balancer's pool. "Member" alone always means etcd's.
type Backend struct {
	Name string `json:"name"`
	// Address is an IP address or a host name, without the port.
	Address string `json:"address"`
	Port    int    `json:"port"`
	// Enabled is the administrative state: a disabled backend gets no new connections.
	Enabled bool `json:"enabled"`
	// Partial is true when the balancer is several hosts or pools, and they disagree about this
	// backend. Enabled is then true if any of them has it enabled.
	Partial bool `json:"partial,omitempty"`
	// Health is the monitor's verdict: OK, Failed, or Unknown when it has none.
	Health State `json:"health,omitempty"`
	// Connections counts those that are open, and is nil when the balancer cannot tell.
	Connections *int `json:"connections,omitempty"`
}

// Monitor is the balancer's own health check.
type Monitor struct {
	// Type is TCP or HTTPS, or the balancer's own word for another kind.
	Type    string        `json:"type"`
	Delay   time.Duration `json:"delay"`
	Timeout time.Duration `json:"timeout"`
	// MaxRetries good checks bring a backend up, and MaxRetriesDown bad ones take it down.
	MaxRetries     int    `json:"maxRetries"`
	MaxRetriesDown int    `json:"maxRetriesDown"`
	URLPath        string `json:"urlPath,omitempty"`
	ExpectedCodes  string `json:"expectedCodes,omitempty"`
}
