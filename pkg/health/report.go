// Package health judges a [cluster.Snapshot]: what is wrong, where, and what to do next.
//
// It is pure: the same Snapshot always gives the same [Report]. Its structs gain fields between
// releases, so build them with field names.
package health

import (
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// APIVersion versions every JSON document that kubectl-cp prints.
const APIVersion = "kubectl-cp/v1"

// Status is the verdict on a control plane.
type Status string

// The verdicts.
const (
	// Healthy allows warnings.
	Healthy   Status = "Healthy"
	Unhealthy Status = "Unhealthy"
	// Unknown means that nothing was found broken, but something could not be seen.
	Unknown Status = "Unknown"
)

// Severity says what a finding does to the verdict.
type Severity string

// The severities, most severe first.
const (
	SeverityError   Severity = "error"
	SeverityUnknown Severity = "unknown"
	SeverityWarning Severity = "warning"
)

// Report is the verdict on one control plane, with its evidence.
type Report struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Target     cluster.Target `json:"target"`
	Time       time.Time      `json:"time"`
	Status     Status         `json:"status"`
	// FaultTolerance is how many more hosts can fail before the API stops serving writes.
	// It counts only what answered, so it is a lower bound when something was not seen.
	FaultTolerance int `json:"faultTolerance"`
	// Findings are ordered by severity, and causes before their possible effects.
	Findings []Finding    `json:"findings"`
	Nodes    []NodeReport `json:"nodes"`
	Etcd     EtcdReport   `json:"etcd"`
	// API is nil when no Kubernetes API was configured.
	API       *cluster.API       `json:"api,omitempty"`
	Operation *cluster.Operation `json:"operation,omitempty"`
	// VirtualIP is nil unless keepalived or kube-vip was found on the nodes.
	VirtualIP *cluster.VirtualIP `json:"virtualIP,omitempty"`
	// Backups is nil unless cp-etcd backup has recorded a run in the cluster.
	Backups *cluster.Backups `json:"backups,omitempty"`
	// Distribution is nil for a control plane that kubeadm made.
	Distribution *DistributionReport `json:"distribution,omitempty"`
	// NotRead lists the certificates whose expiry this report does not cover.
	NotRead []string `json:"notRead,omitempty"`
	// NotChecked lists the checks that were left out, and why. They do not count towards the verdict.
	NotChecked []cluster.NotChecked `json:"notChecked,omitempty"`
}

// Finding is one fault.
type Finding struct {
	// Check is a stable name, such as etcd.member-list.
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Subject is a node, a host or a member, or else "etcd", "api" or "control-plane".
	Subject string `json:"subject"`
	Message string `json:"message"`
	// Effect is what the cluster's users notice.
	Effect string `json:"effect,omitempty"`
	// Hint is the next step.
	Hint string `json:"hint"`
	// Symptoms are what else is wrong because of this fault, and has no finding of its own.
	Symptoms []string `json:"symptoms,omitempty"`
	// Nodes are the nodes at fault, if Subject is not the one.
	Nodes []string `json:"nodes,omitempty"`
	// Narrow is true for a finding that forbids only the changes in Blocks. Any other error forbids them all.
	Narrow bool     `json:"narrow,omitempty"`
	Blocks []Change `json:"blocks,omitempty"`
}

// Result is the outcome of one check on one node.
type Result string

// The results. A check that does not apply to a node has the empty Result.
const (
	ResultOK      Result = "ok"
	ResultFailed  Result = "failed"
	ResultUnknown Result = "unknown"
)

// NodeReport is one control-plane node.
type NodeReport struct {
	Name    string    `json:"name"`
	Machine string    `json:"machine,omitempty"`
	Created time.Time `json:"created,omitzero"`
	Address string    `json:"address,omitempty"`
	Zone    string    `json:"zone,omitempty"`
	Version string    `json:"version,omitempty"`
	// EtcdRole is the [MemberReport.Role] of its member, if it has one.
	EtcdRole          string `json:"etcdRole,omitempty"`
	Etcd              Result `json:"etcd,omitempty"`
	APIServer         Result `json:"apiServer"`
	ControllerManager Result `json:"controllerManager"`
	Scheduler         Result `json:"scheduler"`
	Kubelet           Result `json:"kubelet"`
	// Certificate is the first to expire among those that were read.
	Certificate *cluster.Certificate `json:"certificate,omitempty"`
}

// EtcdReport is the etcd cluster.
type EtcdReport struct {
	External bool `json:"external"`
	// Access says which credentials were used.
	Access     string         `json:"access,omitempty"`
	Voters     int            `json:"voters"`
	LiveVoters int            `json:"liveVoters"`
	Members    []MemberReport `json:"members"`
	// Resources are the largest of those that it stores. They are read with --deep, and once it is half full.
	Resources []cluster.ResourceUsage `json:"resources,omitempty"`
	// Views holds each distinct member list, when there is more than one.
	Views []cluster.View `json:"views,omitempty"`
}

// MemberReport is one etcd member.
type MemberReport struct {
	cluster.Member
	// Host is the node or inventory host that runs it, if known.
	Host string `json:"host,omitempty"`
	// Role is leader, follower, learner or unstarted, or voter when it did not answer.
	Role    string `json:"role"`
	Result  Result `json:"result"`
	Via     string `json:"via,omitempty"`
	Version string `json:"version,omitempty"`
	DBSize  int64  `json:"dbSize,omitempty"`
	DBInUse int64  `json:"dbInUse,omitempty"`
	// Quota is 0 for a member that has none. If QuotaGuessed is true, it is merely etcd's default.
	Quota        int64                `json:"quota,omitempty"`
	QuotaGuessed bool                 `json:"quotaGuessed,omitempty"`
	Certificate  *cluster.Certificate `json:"certificate,omitempty"`
}
