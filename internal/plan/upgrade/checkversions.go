package upgrade

import (
	"fmt"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

const (
	// kubeletSkew is how many minor releases a kubelet or kube-proxy may be older than the apiserver.
	kubeletSkew = 3
	// firstWithPhases is the first release whose kubeadm upgrade apply can be run phase by phase.
	firstWithPhases = "1.32"
)

// outOfSkew returns the hosts whose version is unknown, is newer than the target, or would be too far behind it.
func (j *judge) outOfSkew() (unknown, newer, behind grouping) {
	for _, h := range j.hosts {
		for _, running := range h.kubernetes() {
			if isOlder(j.To, running) {
				newer.add(h.Name, "it runs %s, which is newer than %s", running, j.To)
			}
		}
		for _, running := range h.controlPlane() {
			if h.Role == RoleControlPlane && parse(running) == nil {
				unknown.add(h.Name, "the version of its control plane cannot be told from its pods")
			}
		}
		if minorsBehind(h.Kubelet, j.To) > kubeletSkew {
			behind.add(h.Name, "its kubelet, %s, would be more than three minor releases behind", h.Kubelet)
		}
	}
	return unknown, newer, behind
}

func (j *judge) skew() string {
	oldest, _ := span(j.hosts, HostVersion.controlPlane)
	unknown, newer, behind := j.outOfSkew()
	for _, addon := range j.survey.Addons {
		if addon.Name == KubeProxy && minorsBehind(addon.Version, j.To) > kubeletSkew {
			behind.add(KubeProxy, "%s would be more than three minor releases behind", addon.Version)
		}
	}
	j.failEach(unknown, "Give each component an image whose tag is its version.")
	j.failEach(newer, "Kubernetes has no downgrade. To go back, restore a backup from before the upgrade.")
	j.failEach(behind, "Bring it up to date first: "+j.hints.CommandLine("upgrade", "--to", oldest))
	switch {
	case oldest == "" && len(unknown.facts) == 0:
		j.fail("control-plane", "", "no node of the control plane can be seen")
	case minorsBehind(oldest, j.To) > 1:
		next := fmt.Sprintf("v%d.%d.PATCH", parse(oldest).Major(), parse(oldest).Minor()+1)
		j.fail("control-plane", "Go there first: "+j.hints.CommandLine("upgrade", "--to", next),
			"%s to %s would skip a minor release", oldest, j.To)
	case isOlder(j.To, firstWithPhases) && j.snapshot.ControlPlane == nil:
		j.fail("control-plane", "Follow kubeadm's own procedure up to "+firstWithPhases+".",
			"the kubeadm of %s cannot upgrade in phases", j.To)
	}
	if isAt(oldest, j.To) {
		return "the control plane is at " + j.To + " already"
	}
	return fmt.Sprintf("%s to %s skips no minor release, and leaves no kubelet too far behind", oldest, j.To)
}

func (j *judge) etcd() string {
	external := j.snapshot.Etcd.External
	target := etcdTarget(j.Request, j.survey, external)
	oldest, newest := span(j.hosts, HostVersion.etcd)
	switch {
	case target == "" && external:
		return "the external etcd stays at " + oldest
	case target == "":
		j.say(plan.CheckSkipped, "only the kubeadm of %s knows which etcd it brings", j.To)
	case isOlder(j.Etcd, newest):
		j.fail(Etcd, "To go back, restore a backup.", "a member runs %s, which is newer than %s", newest, j.Etcd)
	case j.Etcd == "" && j.survey.EtcdPin != "" && minorsBehind(j.survey.EtcdPin, kubeadmsEtcd(j.To)) > 0:
		j.say(plan.CheckWarns, "etcd.local.imageTag in kubeadm-config keeps etcd at %s, although %s comes with %s",
			target, j.To, kubeadmsEtcd(j.To))
	}
	for _, h := range j.hosts {
		if h.Etcd == unknownVersion || h.Role == RoleControlPlane && !external && h.Etcd == "" {
			j.fail(h.Name, "See why: "+j.hints.CommandLine("health"), "the version of its etcd member is not known")
		}
	}
	if rule := CheckEtcd(oldest, target); rule != nil {
		hint := "Take that detour: " + j.hints.CommandLine("upgrade", "--etcd-version", rule.Detour)
		if j.snapshot.ControlPlane != nil {
			hint = "Set clusterConfiguration.etcd.local.imageTag of the control plane to " + EtcdTag(rule.Detour) +
				", let it roll out, and remove the tag again."
		}
		j.fail(Etcd, hint, "%s", rule.Reason)
	}
	if minorsBehind(oldest, target) > 0 {
		return fmt.Sprintf("%s may go to %s; once all members have, only a restore goes back", oldest, minorOf(target))
	}
	return "it stays within " + minorOf(oldest)
}

func (j *judge) apis() string {
	if oldest, _ := span(j.hosts, HostVersion.controlPlane); minorsBehind(oldest, j.To) <= 0 {
		return "no API is removed within a minor release"
	}
	var unread, removed grouping
	for _, usage := range j.survey.Usage {
		if usage.Unread != "" {
			unread.add(usage.Node, "its apiserver's metrics cannot be read: %s", usage.Unread)
		}
		for _, api := range usage.APIs {
			if parse(api.RemovedIn) != nil && minorsBehind(api.RemovedIn, j.To) >= 0 {
				removed.add(usage.Node, "a client has asked for %s, which %s removes", api.Name, api.RemovedIn)
			}
		}
	}
	j.failEach(unread, "It takes the right to get /metrics, and a route to each apiserver.")
	j.failEach(removed, "Update that client. The audit log names it, under k8s.io/removed-release. "+
		"An apiserver remembers the request until it restarts.")
	return fmt.Sprintf("since they started, none of the %d apiservers was asked for an API that %s removes",
		len(j.survey.Usage), minorOf(j.To))
}

func (j *judge) flags() string {
	var ofKubernetes, ofEtcd []removal
	if j.To != "" {
		ofKubernetes = removalsUpTo(j.To)
	}
	if target := etcdTarget(j.Request, j.survey, j.snapshot.Etcd.External); parse(target) != nil {
		ofEtcd = removalsUpTo(target)
	}
	var used grouping
	for _, c := range j.survey.Commands {
		removals := ofKubernetes
		if c.Component == Etcd {
			removals = ofEtcd
		}
		for _, r := range removals {
			for _, objection := range r.objections(c) {
				used.add(c.Host, "%s has %s", c.Component, objection)
			}
		}
	}
	j.failEach(used, "Take it out first, since the new program would not start. "+
		"For the control plane: "+j.hints.CommandLine("rollout", "--unset", "COMPONENT.FLAG"))
	if j.To != "" && (!tablesCover(j.To) || isOlder(j.To, firstKnown)) {
		j.say(plan.CheckSkipped, "this release knows what %s to %s remove; read the changelog of %s",
			firstKnown, lastKnown, minorOf(j.To))
	}
	return "no flag or feature gate in use is removed"
}
