package cluster

import (
	"fmt"
	"strconv"
)

// DefaultQuota is the quota of an etcd member that is given none.
const DefaultQuota = 2 << 30

// ID is an etcd member or cluster ID. It is written in hex, as etcdctl's tables show it, because
// JSON tools round 64-bit numbers.
type ID uint64

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText writes the ID in hex.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads an ID in hex.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil {
		return fmt.Errorf("etcd ID %q is not a 64-bit hex number", text)
	}
	*id = ID(n)
	return nil
}

// Etcd holds the result of probing each address at which a member should run.
type Etcd struct {
	// External is true when the members are not static pods of the control-plane nodes.
	External bool `json:"external,omitempty"`
	// Access says which credentials were chosen.
	Access    string     `json:"access,omitempty"`
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// KubeadmEndpoints are the external endpoints in the kubeadm-config ConfigMap, which new apiservers get.
	KubeadmEndpoints []string `json:"kubeadmEndpoints,omitempty"`
	// Deep is true when the members were asked to hash their data.
	Deep bool `json:"deep,omitempty"`
}

// Endpoint is one address that was probed, and the member's own view if one responded there.
type Endpoint struct {
	// Host is the node or inventory host that was asked. It is empty for a bare URL.
	Host string `json:"host,omitempty"`
	URL  string `json:"url,omitempty"`
	// UserSpecified is true when the operator named the URL.
	UserSpecified bool `json:"given,omitempty"`
	// Route is how the member was reached, and Via describes that for people.
	Route Route  `json:"route,omitzero"`
	Via   string `json:"via,omitempty"`
	// Answer is the outcome of the Status call. The fields below it are set when it is OK.
	Answer ProbeResult `json:"answer"`

	ID        ID     `json:"id,omitempty"`
	ClusterID ID     `json:"clusterID,omitempty"`
	Leader    ID     `json:"leader,omitempty"`
	Learner   bool   `json:"learner,omitempty"`
	Version   string `json:"version,omitempty"`

	Term         uint64 `json:"term,omitempty"`
	CommitIndex  uint64 `json:"commitIndex,omitempty"`
	AppliedIndex uint64 `json:"appliedIndex,omitempty"`
	Revision     int64  `json:"revision,omitempty"`

	DBSize  int64 `json:"dbSize,omitempty"`
	DBInUse int64 `json:"dbInUse,omitempty"`
	// Quota is 0 when it could not be found out, and negative when the member has none.
	Quota  int64   `json:"quota,omitempty"`
	Alarms []Alarm `json:"alarms,omitempty"`

	// Quorum is the outcome of a linearizable read through this member. A learner serves none.
	Quorum ProbeResult `json:"quorum"`
	// Members is this member's own list, ordered by ID.
	Members []Member `json:"members,omitempty"`
	// Hash is set by a deep observation.
	Hash *Hash `json:"hash,omitempty"`
	// Certificate is the one that the member served.
	Certificate *Certificate `json:"certificate,omitempty"`
}

// Name returns the endpoint's host, or else its URL.
func (e *Endpoint) Name() string {
	if e.Host != "" {
		return e.Host
	}
	return e.URL
}

// Member is an entry in a member list.
type Member struct {
	ID ID `json:"id"`
	// Name is empty until the member has started.
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs,omitempty"`
	Learner    bool     `json:"learner,omitempty"`
}

// Started reports whether the member has ever joined. One that was only added has no client URL.
func (m Member) Started() bool { return len(m.ClientURLs) > 0 }

// Alarm is an etcd alarm, such as NOSPACE, and the member that raised it.
type Alarm struct {
	Member ID     `json:"member"`
	Type   string `json:"type"`
}

// Hash is a digest of a member's keys. Two are comparable when both revisions are equal.
type Hash struct {
	Answer          ProbeResult `json:"answer"`
	Value           uint32      `json:"value"`
	Revision        int64       `json:"revision"`
	CompactRevision int64       `json:"compactRevision"`
	// Behind is true, and there is no Value, when the member lacks that revision even after a quorum read.
	Behind bool `json:"short,omitempty"`
}
