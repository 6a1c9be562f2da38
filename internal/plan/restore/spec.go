// Package restore plans the operations that give etcd other data while the whole control plane is stopped:
// a restore from a backup, its undoing, a rebuild on fresh hosts, and the recovery from a lost quorum.
//
// They are one sequence. Each member's new data directory is made on the operator's machine and staged beside the old
// one. Everything stops, the directories change places, and everything starts as a new etcd cluster. They differ in
// where the data comes from, and in which hosts take part.
package restore

import (
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Kind names [Spec] in records.
const Kind plan.Kind = "restore"

// Role is what becomes of a host's apiserver, or of its member.
type Role string

// The roles. The zero value is for a host that has no such thing.
const (
	// Stays is stopped and started again. A member gets the new data.
	Stays Role = "stays"
	// New is first set up from the files in the backup.
	New Role = "new"
	// Retires is stopped for good, and its data and keys are set aside.
	Retires Role = "retires"
	// Untouched runs throughout.
	Untouched Role = "untouched"
)

// Serves reports whether it is part of the cluster afterwards.
func (r Role) Serves() bool { return r != "" && r != Retires }

// Host is a host that could be reached when the operation was confirmed.
type Host struct {
	plan.Target
	APIServer Role `json:"apiServer,omitempty"`
	Member    Role `json:"etcd,omitempty"`
	// WasStopped is true if an earlier operation had left it stopped. A rollback does not start it.
	WasStopped bool `json:"wasStopped,omitempty"`
}

// GetsData reports whether its member begins again on the new data.
func (h Host) GetsData() bool { return h.Member == Stays || h.Member == New }

func (h Host) stops() bool { return h.APIServer != Untouched && h.Member != Untouched }

// Lost is a host that the cluster, or the backup, knows and that is no longer there.
type Lost struct {
	plan.Target
	// Node is true if it had an apiserver. One that had a member has PeerURLs.
	Node bool `json:"node,omitempty"`
}

// Source is where the new data comes from. It is empty if the operation only retires hosts.
type Source struct {
	// Location is a backup's path or URL, and SHA256 that of the snapshot in it.
	Location string `json:"location,omitempty"`
	SHA256   string `json:"sha256,omitempty"`
	// Host names the member whose own folder it is. KeptBy is empty for its present data.
	Host   string `json:"host,omitempty"`
	KeptBy string `json:"keptBy,omitempty"`
	// Version is the release of etcd that wrote the data, if that is known.
	Version string `json:"version,omitempty"`
}

// IsPresentData is true for a recovery, whose source can be copied only once it has stopped.
func (s Source) IsPresentData() bool { return s.Host != "" && s.KeptBy == "" }

// Spec is a confirmed restore or recovery.
type Spec struct {
	// ID names the folders that it leaves on the hosts. It is the time of its confirmation.
	ID     string `json:"id"`
	Source Source `json:"source"`
	// MinRevision is above every revision that a client can have seen.
	MinRevision int64  `json:"minRevision,omitempty"`
	Hosts       []Host `json:"hosts"`
	Lost        []Lost `json:"lost,omitempty"`
	// CA is the fingerprint of the cluster's CA.
	CA string `json:"ca,omitempty"`
	// External is true if the apiservers name etcd's members one by one.
	External bool `json:"external,omitempty"`
	// ClusterAPI is true if a controller owns the hosts. Pause is false if somebody else has paused it already.
	ClusterAPI bool `json:"clusterAPI,omitempty"`
	Pause      bool `json:"pause,omitempty"`
}

// idFormat sorts by time, and is plain in a file's name.
const idFormat = "20060102T150405Z"

// Confirmed is the time in ID.
func (s *Spec) Confirmed() time.Time {
	confirmed, _ := time.Parse(idFormat, s.ID)
	return confirmed
}

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return Kind }

// Scope implements [plan.Spec].
func (s *Spec) Scope() plan.Scope {
	return plan.Scope{
		Targets:     plan.Targets{Leaving: s.LeavingNodes()},
		Restarting:  s.InProgress(nil),
		Destructive: true,
	}
}

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner { return planner{State: state, spec: s} }

// InProgress returns the hosts that keep the record, which are all that take part.
func (s *Spec) InProgress(*plan.Status) []plan.Target { return Targets(s.Hosts) }

// Targets returns the hosts as targets.
func Targets(hosts []Host) []plan.Target {
	var targets []plan.Target
	for _, h := range hosts {
		targets = append(targets, h.Target)
	}
	return targets
}

// Host returns the host of that name, which must be one of Hosts.
func (s *Spec) Host(name string) Host {
	return s.Hosts[slices.IndexFunc(s.Hosts, func(h Host) bool { return h.Name == name })]
}

// Members returns the hosts whose members get the new data.
func (s *Spec) Members() []Host { return plan.Filter(s.Hosts, Host.GetsData) }

// Nodes returns the hosts that have an apiserver afterwards.
func (s *Spec) Nodes() []Host {
	return plan.Filter(s.Hosts, func(h Host) bool { return h.APIServer.Serves() })
}

// NewNodes returns those of Nodes that are built from the backup.
func (s *Spec) NewNodes() []Host {
	return plan.Filter(s.Hosts, func(h Host) bool { return h.APIServer == New })
}

// LeavingNodes returns the control-plane nodes that are lost or retire.
func (s *Spec) LeavingNodes() []plan.Target {
	leaving := Targets(plan.Filter(s.Hosts, func(h Host) bool { return h.APIServer == Retires }))
	for _, lost := range s.Lost {
		if lost.Node {
			leaving = append(leaving, lost.Target)
		}
	}
	return leaving
}

// LeavingMembers returns the peer URLs of the members that are lost or retire.
func (s *Spec) LeavingMembers() []string {
	var urls []string
	for _, h := range s.Hosts {
		if h.Member == Retires {
			urls = append(urls, h.PeerURLs...)
		}
	}
	for _, lost := range s.Lost {
		urls = append(urls, lost.PeerURLs...)
	}
	return urls
}

// VacatedAddresses returns those of LeavingNodes whose address no node has afterwards.
func (s *Spec) VacatedAddresses() []plan.Target {
	return plan.Filter(s.LeavingNodes(), func(t plan.Target) bool {
		return t.Address != "" && !slices.ContainsFunc(s.Nodes(), func(h Host) bool { return h.Address == t.Address })
	})
}

// HasStarted reports whether a member may have run on the new data. From then on the only way is forward.
func (s *Spec) HasStarted(status *plan.Status) bool {
	retiring := func(h Host) bool { return status.HasBegun(h.Name, plan.RetireHost) }
	return status.HasBegun("", plan.StartAll) || slices.ContainsFunc(s.Hosts, retiring)
}

// IsFinished reports whether only the record is left.
func (s *Spec) IsFinished(status *plan.Status) bool {
	return status.IsDone(plan.VerifyRestore, "") && (!s.Pause || status.IsDone(plan.ResumeCluster, ""))
}

// HostsParams belong to the steps that act on several hosts at once.
type HostsParams struct {
	Hosts []Host
	// EtcdServers, if set, is what the apiservers are to be started with.
	EtcdServers []string
}
