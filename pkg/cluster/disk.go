package cluster

import (
	"cmp"
	"time"
)

// Disk is what a host has of a control plane, whether or not that runs. Only a restore and a recovery read it.
type Disk struct {
	// APIServer is true if the host has an apiserver's manifest, even one that kubectl-cp has moved away.
	APIServer bool `json:"apiServer,omitempty"`
	// EtcdServers is that manifest's --etcd-servers, and Version its image's tag.
	EtcdServers []string `json:"etcdServers,omitempty"`
	Version     string   `json:"version,omitempty"`
	// EncryptionKeys are the keys in its encryption configuration, as PROVIDER:NAME.
	EncryptionKeys []string `json:"encryptionKeys,omitempty"`
	// Expired names a certificate of the control plane that has expired, if any.
	Expired string `json:"expired,omitempty"`

	// Stopped is true if neither an apiserver nor the member runs, and a reboot would start neither.
	Stopped bool `json:"stopped,omitempty"`
	// ControllersRun is true if both the controller manager and the scheduler have a process.
	ControllersRun bool `json:"controllersRun,omitempty"`
	KubeletActive  bool `json:"kubeletActive,omitempty"`
	// Kubeadm is the version of kubeadm, and empty unless both it and a kubelet are installed.
	Kubeadm string `json:"kubeadm,omitempty"`

	// Member is nil unless a manifest or etcd.service describes one.
	Member *MemberDisk `json:"member,omitempty"`
}

// MemberDisk is an etcd member as its host's files describe it.
type MemberDisk struct {
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs"`
	// Service is true under systemd, and false for a static pod.
	Service bool `json:"service,omitempty"`
	// Version is that of the etcd that would start, and empty if it cannot be told.
	Version string `json:"version,omitempty"`
	Running bool   `json:"running,omitempty"`
	// ManifestMoved is true if kubectl-cp has taken its manifest away from the kubelet.
	ManifestMoved bool `json:"manifestMoved,omitempty"`
	// ForcesNewCluster is true if it is configured to evict every other member whenever it starts.
	ForcesNewCluster bool `json:"forcesNewCluster,omitempty"`

	DataDir string `json:"dataDir"`
	// Immovable names a folder of its data that is a mount point or a link, and so cannot be set aside.
	Immovable string `json:"immovable,omitempty"`
	// Size is that of its database, and Free is the room beside it.
	Size int64 `json:"size,omitempty"`
	Free int64 `json:"free,omitempty"`
	// RestoredBy is the restore that made its present data, which began at RestoredRevision.
	RestoredBy       string `json:"restoredBy,omitempty"`
	RestoredRevision int64  `json:"restoredRevision,omitempty"`
	// Staged lists the restores whose data waits beside the present data.
	// Kept lists those that have set earlier data aside, the oldest first.
	Staged []string `json:"staged,omitempty"`
	Kept   []string `json:"kept,omitempty"`

	// Log is read only while a survivor is being chosen. LogError says why it could not be.
	Log      *RaftLog `json:"log,omitempty"`
	LogError string   `json:"logError,omitempty"`
}

// RaftLog says how far a member's write-ahead log goes.
type RaftLog struct {
	ClusterID ID `json:"clusterID"`
	MemberID  ID `json:"memberID"`
	// LastTerm and LastIndex are those of its last entry. It knows the entries up to Commit to be committed.
	LastTerm  uint64    `json:"lastTerm"`
	LastIndex uint64    `json:"lastIndex"`
	Commit    uint64    `json:"commit"`
	Written   time.Time `json:"written,omitzero"`
	// Alone is true if the log shows a cluster that has no other member. A first node that loses its data founds such
	// a cluster, with the IDs that it had before.
	Alone bool `json:"alone,omitempty"`
}

// Compare orders two logs of one cluster as Raft does in an election: the greater is the more up to date.
func (l *RaftLog) Compare(other *RaftLog) int {
	return cmp.Or(cmp.Compare(l.LastTerm, other.LastTerm), cmp.Compare(l.LastIndex, other.LastIndex))
}
