// Package upgrade judges whether a cluster is ready for a new version of Kubernetes or etcd, and plans the upgrade of
// one that kubeadm has made. That of a Cluster API cluster is in package machines.
package upgrade

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// The names of the components and add-ons.
const (
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"

	Etcd      = "etcd"
	Kubelet   = "kubelet"
	KubeProxy = "kube-proxy"
	CoreDNS   = "coredns"
)

// Request is what the user asks for.
type Request struct {
	// To is the new version of Kubernetes, such as v1.34.3. It is empty if only etcd is to change.
	To string
	// Etcd is the new version of etcd, or the tag of its image. If it is empty, kubeadm chooses that of a stacked etcd.
	Etcd             string
	ControlPlaneOnly bool
	// SkipNodes are workers that stay as they are.
	SkipNodes []string
	// FromDir is true if the programs come from a directory, and not from packages.
	FromDir bool
	// IgnoreChecks are among [IgnorableChecks].
	IgnoreChecks []string
}

// Survey is what an upgrade has to know that a Snapshot does not hold.
type Survey struct {
	// Configured is the version in kubeadm-config, and EtcdPin the tag that it sets for etcd, if any.
	Configured, EtcdPin string
	// Nodes holds every Node, workers too.
	Nodes  []NodeInfo
	Addons []Addon

	// The rest is read only for a given version.

	Usage    []APIUsage
	Commands []Command
	// Hosts is empty under Cluster API, whose hosts are replaced.
	Hosts   []Host
	Budgets []Budget
}

// NodeInfo is what a Node reports.
type NodeInfo struct {
	Name    string
	Kubelet string
	// Runtime is such as containerd://1.7.27.
	Runtime string
	OS      string
	Ready   bool
}

// Addon is CoreDNS or kube-proxy.
type Addon struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Manager names whatever keeps it in place of kubeadm.
	Manager string `json:"manager,omitempty"`
}

// APIUsage is the deprecated APIs that one apiserver has been asked for since it started.
type APIUsage struct {
	Node string
	APIs []DeprecatedAPI
	// Unread says why the apiserver could not be asked.
	Unread string
}

// DeprecatedAPI is a resource in one version of its group.
type DeprecatedAPI struct {
	Name string
	// RemovedIn is a minor release, such as 1.32, and empty if none is planned.
	RemovedIn string
}

// Command is how one program is started on one host.
type Command struct {
	Host, Component string
	// Flags are named without dashes. Their values may be secret.
	Flags map[string]string
	// FeatureGates are those of its flag and of its configuration file.
	FeatureGates map[string]bool
}

// Host is what SSH shows of a node or of an etcd host.
type Host struct {
	Name string
	// Unread says why it could not be read. The other fields are then empty.
	Unread string
	// PackageManager is apt or dnf, and empty if no package owns the kubelet.
	PackageManager string
	// ProgramProblems say why the programs at hand do not fit it.
	ProgramProblems []string
	// CgroupV1 is true if it lacks cgroup v2, and KeepsCgroupV1 if its kubelet has failCgroupV1: false.
	CgroupV1, KeepsCgroupV1 bool
	// FreeBytes is negative if it is not known.
	FreeBytes int64
	// Edits names, by component, what kubeadm would not write. EditsUnread says why that is not known.
	Edits       map[string][]string
	EditsUnread string
}

// Budget is a PodDisruptionBudget that allows no eviction now.
type Budget struct {
	Name string
	// Nodes run the pods that it holds.
	Nodes []string
}

// Upgraded returns those of the workers that the request means, and that are not yet at its version.
func (s Survey) Upgraded(r Request, workers []plan.Target) []plan.Target {
	if r.To == "" || r.ControlPlaneOnly {
		return nil
	}
	return plan.Filter(workers, func(t plan.Target) bool {
		isBehind := func(n NodeInfo) bool { return n.Name == t.Name && !isAt(n.Kubelet, r.To) }
		return !slices.Contains(r.SkipNodes, t.Name) && slices.ContainsFunc(s.Nodes, isBehind)
	})
}

// parse returns nil for text that is not a version. It ignores a suffix, which in an image's tag counts its builds.
func parse(text string) *version.Version {
	parsed, err := version.ParseGeneric(text)
	if err != nil {
		return nil
	}
	return parsed
}

// isOlder is false unless both are versions.
func isOlder(a, b string) bool {
	first, second := parse(a), parse(b)
	return first != nil && second != nil && first.LessThan(second)
}

// IsAhead reports whether what runs is of a later release than what an upgrade would give it.
func IsAhead(running, wanted string) bool { return isOlder(wanted, running) }

// isAt tells a release candidate from its release, and ignores a vendor's build.
func isAt(running, wanted string) bool {
	first, err := version.ParseSemantic(running)
	if err != nil {
		return running == wanted
	}
	order, err := first.Compare(wanted)
	return err == nil && order == 0
}

// minorsBehind is 0 unless both are versions.
func minorsBehind(a, b string) int {
	first, second := parse(a), parse(b)
	if first == nil || second == nil {
		return 0
	}
	const minorsInMajor = 1000
	return (int(second.Major())-int(first.Major()))*minorsInMajor + int(second.Minor()) - int(first.Minor())
}

// minorOf returns, for example, 1.34 for v1.34.3.
func minorOf(text string) string {
	parsed := parse(text)
	if parsed == nil {
		return text
	}
	return version.MajorMinor(parsed.Major(), parsed.Minor()).String()
}
