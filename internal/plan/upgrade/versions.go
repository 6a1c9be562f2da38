package upgrade

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Overview is the version of everything in a cluster, and what could come next.
type Overview struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Target     cluster.Target `json:"target"`
	// Configured is the version in kubeadm-config.
	Configured string        `json:"configured,omitempty"`
	Hosts      []HostVersion `json:"hosts"`
	Addons     []Addon       `json:"addons,omitempty"`
	Next       []Option      `json:"next,omitempty"`
}

// HostVersion is what one node or etcd host runs. A field is empty if it has no such program, or that was not seen.
type HostVersion struct {
	Name              string `json:"name"`
	Role              string `json:"role"`
	APIServer         string `json:"apiServer,omitempty"`
	ControllerManager string `json:"controllerManager,omitempty"`
	Scheduler         string `json:"scheduler,omitempty"`
	Etcd              string `json:"etcd,omitempty"`
	Kubelet           string `json:"kubelet,omitempty"`
	Runtime           string `json:"runtime,omitempty"`
}

// unknownVersion stands for that of an etcd member that does not answer.
const unknownVersion = "unknown"

// The roles of a [HostVersion].
const (
	RoleControlPlane = "control-plane"
	RoleEtcd         = "etcd"
	RoleWorker       = "worker"
)

// Option is an upgrade that could come next.
type Option struct {
	Summary string `json:"summary"`
	// Command has PATCH where the user has to choose a patch release. No registry is asked which there are.
	Command string `json:"command"`
}

// Describe returns the overview of a cluster.
func Describe(s *cluster.Snapshot, survey Survey, hints health.Options) Overview {
	o := Overview{
		APIVersion: health.APIVersion,
		Kind:       "Versions",
		Target:     s.Target,
		Configured: survey.Configured,
		Hosts:      hostVersions(s, survey),
		Addons:     survey.Addons,
	}
	o.Next = o.options(s.Etcd.External, survey, hints)
	return o
}

func tagOf(c cluster.Component) string {
	if c.Pod == nil {
		return ""
	}
	return c.Pod.Version
}

func hostVersions(s *cluster.Snapshot, survey Survey) []HostVersion {
	hosts := []HostVersion{}
	row := func(name, role string) *HostVersion {
		i := slices.IndexFunc(hosts, func(h HostVersion) bool { return h.Name == name })
		if i < 0 {
			i = len(hosts)
			hosts = append(hosts, HostVersion{Name: name, Role: role})
		}
		return &hosts[i]
	}
	for _, node := range s.Nodes {
		h := row(node.Name, RoleControlPlane)
		h.APIServer = tagOf(node.APIServer)
		h.ControllerManager = tagOf(node.ControllerManager)
		h.Scheduler = tagOf(node.Scheduler)
		h.Kubelet = node.KubeletVersion
	}
	for _, member := range s.Membership().Members {
		row(member.DisplayName(), RoleEtcd).Etcd = cmp.Or(memberVersion(&member), unknownVersion)
	}
	for _, node := range survey.Nodes {
		h := row(node.Name, RoleWorker)
		h.Kubelet, h.Runtime = node.Kubelet, node.Runtime
	}
	return hosts
}

// span returns the oldest and the newest of the versions that pick takes from the hosts.
func span(hosts []HostVersion, pick func(HostVersion) []string) (oldest, newest string) {
	for _, h := range hosts {
		for _, found := range pick(h) {
			if parse(found) == nil {
				continue
			}
			if oldest == "" || isOlder(found, oldest) {
				oldest = found
			}
			if newest == "" || isOlder(newest, found) {
				newest = found
			}
		}
	}
	return oldest, newest
}

func (h HostVersion) controlPlane() []string {
	return []string{h.APIServer, h.ControllerManager, h.Scheduler}
}

func (h HostVersion) kubernetes() []string { return append(h.controlPlane(), h.Kubelet) }

func (h HostVersion) etcd() []string { return []string{h.Etcd} }

func (o Overview) options(external bool, survey Survey, hints health.Options) []Option {
	command := func(args ...string) string { return hints.CommandLine("upgrade", args...) }
	oldestPlane, newest := span(o.Hosts, HostVersion.controlPlane)
	if newest == "" {
		return nil
	}
	var options []Option
	if oldest, _ := span(o.Hosts, HostVersion.kubernetes); isOlder(oldest, newest) {
		options = append(options, Option{"Finish the upgrade to " + newest, command("--to", newest)})
	}
	if minorsBehind(oldestPlane, newest) > 0 {
		return options
	}
	minor := minorOf(newest)
	next := fmt.Sprintf("%d.%d", parse(newest).Major(), parse(newest).Minor()+1)
	options = append(options, Option{"A later patch release of " + minor, command("--to", "v"+minor+".PATCH")})
	summary := "The next minor release, " + next
	member, _ := span(o.Hosts, HostVersion.etcd)
	if etcd := etcdTarget(Request{To: next}, survey, external); minorsBehind(member, etcd) > 0 {
		summary += ", which brings etcd " + minorOf(etcd)
		if rule := CheckEtcd(member, etcd); rule != nil && o.Target.Name == "" {
			options = append(options,
				Option{"etcd " + rule.Detour + ", before " + next, command("--etcd-version", rule.Detour)})
		} else if rule != nil {
			summary += ", and so needs etcd " + rule.Detour + " first"
		}
	}
	return append(options, Option{summary, command("--to", "v"+next+".PATCH")})
}
