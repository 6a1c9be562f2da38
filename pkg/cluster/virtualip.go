package cluster

import "slices"

// The programs that can manage a [VirtualIP].
const (
	Keepalived = "keepalived"
	KubeVIP    = "kube-vip"
)

// RunsAs says what starts a program on a host.
type RunsAs string

// The values of [RunsAs].
const (
	AsService   RunsAs = "Service"
	AsStaticPod RunsAs = "StaticPod"
	AsDaemonSet RunsAs = "DaemonSet"
)

// VirtualIP is an address of the API that moves between the control-plane hosts.
type VirtualIP struct {
	// Manager is [Keepalived] or [KubeVIP].
	Manager string `json:"manager"`
	Address string `json:"address"`
	Port    int    `json:"port"`
	// Proxied is true if a proxy on the holder spreads the connections over all apiservers.
	// Otherwise they all go to the holder's own.
	Proxied bool `json:"proxied,omitempty"`
	// Holders names the hosts that were seen to have the address. More than one is a fault.
	Holders []string `json:"holders,omitempty"`
	// Candidates are the hosts that are set up to hold it. Only hosts that were read over SSH are listed.
	Candidates []VIPCandidate `json:"candidates,omitempty"`
}

// VIPCandidate is the manager of a [VirtualIP] on one host.
type VIPCandidate struct {
	Host    string `json:"host"`
	RunsAs  RunsAs `json:"runsAs"`
	Running bool   `json:"running"`
	// Listening is true if something on the host listens on the port of the virtual IP.
	Listening bool `json:"listening"`
	// Released is true if kubectl-cp has stopped the manager, and has not started it again.
	Released bool `json:"released,omitempty"`
	// Priority is the one in keepalived's configuration.
	Priority int `json:"priority,omitempty"`
	// Unicast is true if keepalived's configuration lists its peers.
	Unicast bool `json:"unicast,omitempty"`
}

// HeldBy reports whether the host has the address. v may be nil.
func (v *VirtualIP) HeldBy(host string) bool { return v != nil && slices.Contains(v.Holders, host) }

// Candidate returns the manager on a host, or nil. v may be nil.
func (v *VirtualIP) Candidate(host string) *VIPCandidate {
	if v == nil {
		return nil
	}
	for i := range v.Candidates {
		if v.Candidates[i].Host == host {
			return &v.Candidates[i]
		}
	}
	return nil
}

// StandbyProblem says why a candidate could not serve the virtual IP now, and is empty if it could.
func (s *Snapshot) StandbyProblem(c VIPCandidate) string {
	node := s.Node(c.Host)
	switch {
	case !c.Running:
		return s.VirtualIP.Manager + " is not running"
	case s.VirtualIP.Proxied && !c.Listening:
		return "its proxy is not listening"
	case !s.VirtualIP.Proxied && (node == nil || !node.APIServer.Probe.OK()):
		return "its apiserver is not ready"
	}
	return ""
}
