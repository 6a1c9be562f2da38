package upgrade

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

const (
	// A worker keeps two copies of its programs for a while. A control-plane node gets four images as well.
	workerSpace       = 600 << 20
	controlPlaneSpace = 1500 << 20

	// From these releases on, the kubelet refuses cgroup v1, and a runtime that does not name its cgroup driver.
	firstWithoutCgroupV1 = "1.35"
	firstWithoutFallback = "1.38"
)

const leaveHint = "Fix that, or leave workers for later with --skip-nodes or --control-plane-only."

func (j *judge) readHosts() []Host {
	return plan.Filter(j.survey.Hosts, func(h Host) bool { return h.Unread == "" })
}

func (j *judge) nodes() string {
	var unfit grouping
	for _, name := range j.SkipNodes {
		isNamed := func(n NodeInfo) bool { return n.Name == name }
		if j.snapshot.Node(name) != nil || !slices.ContainsFunc(j.survey.Nodes, isNamed) {
			j.fail(name, "Check the names in --skip-nodes.", "it is not a worker of this cluster")
		}
	}
	for _, node := range plan.Filter(j.survey.Nodes, j.isUpgraded) {
		switch {
		case node.OS != "linux":
			unfit.add(node.Name, "it runs %s, and only Linux is upgraded", node.OS)
		case !node.Ready:
			unfit.add(node.Name, "its Node is not Ready")
		}
	}
	for _, h := range j.survey.Hosts {
		if h.Unread != "" {
			unfit.add(h.Name, "it cannot be read over SSH: %s", h.Unread)
		}
	}
	j.failEach(unfit, leaveHint)
	return fmt.Sprintf("all %d hosts answer over SSH", len(j.survey.Hosts))
}

func (j *judge) programs() string {
	var unfit, unpackaged, overwritten grouping
	managers := map[string]bool{}
	for _, h := range j.readHosts() {
		for _, problem := range h.ProgramProblems {
			unfit.add(h.Name, "%s", problem)
		}
		switch {
		case !j.needsPrograms(h.Name):
		case !j.FromDir && h.PackageManager == "":
			unpackaged.add(h.Name, "its kubelet belongs to no package of apt or dnf")
		case j.FromDir && h.PackageManager != "":
			overwritten.add(h.Name, "--from-dir replaces files that belong to packages of %s", h.PackageManager)
		default:
			managers[h.PackageManager] = true
		}
	}
	const fromDir = "Put the release's programs for each architecture in a directory, and give it as --from-dir."
	j.failEach(unfit, fromDir)
	j.failEach(unpackaged, fromDir)
	j.sayEach(overwritten, plan.CheckWarns)
	switch {
	case j.FromDir:
		return "those in the directory fit every host"
	case j.To == "":
		return "only etcd's image is needed"
	}
	return fmt.Sprintf("they come from %s, whose repository is switched to %s",
		strings.Join(slices.Sorted(maps.Keys(managers)), " and "), minorOf(j.To))
}

// needsPrograms reports whether anything of Kubernetes on the host is behind.
func (j *judge) needsPrograms(name string) bool {
	i := slices.IndexFunc(j.hosts, func(h HostVersion) bool { return h.Name == name })
	isBehind := func(running string) bool { return running != "" && !isAt(running, j.To) }
	return j.To != "" && i >= 0 && slices.ContainsFunc(j.hosts[i].kubernetes(), isBehind)
}

func (j *judge) cgroups() string {
	if j.snapshot.ControlPlane != nil {
		j.say(plan.CheckSkipped, "the new Machines' image decides; from %s on it needs cgroup v2", firstWithoutCgroupV1)
	}
	var refused, ageing grouping
	for _, h := range j.readHosts() {
		switch {
		case !h.CgroupV1:
		case isOlder(j.To, firstWithoutCgroupV1):
			ageing.add(h.Name, "cgroup v1, which the kubelet refuses from %s on", firstWithoutCgroupV1)
		case h.KeepsCgroupV1:
			ageing.add(h.Name, "cgroup v1, for which kubeadm needs --ignore-preflight-errors SystemVerification")
		default:
			refused.add(h.Name, "it has cgroup v1, on which the kubelet of %s does not start", minorOf(j.To))
		}
	}
	j.failEach(refused, "Boot it with cgroup v2, or set failCgroupV1: false in the kubelet's configuration.")
	j.sayEach(ageing, plan.CheckWarns)
	return "every node has cgroup v2"
}

func (j *judge) runtime() string {
	var refused, ageing grouping
	runtimes := map[string]bool{}
	for _, node := range plan.Filter(j.survey.Nodes, j.isUpgraded) {
		name, release, _ := strings.Cut(node.Runtime, "://")
		runtime := name + " " + release
		runtimes[runtime] = true
		oldContainerd := name == "containerd" && isOlder(release, "2.0")
		switch {
		case oldContainerd && !isOlder(j.To, firstWithoutFallback) && j.snapshot.ControlPlane == nil:
			refused.add(node.Name, "%s does not tell the kubelet its cgroup driver, which %s needs",
				runtime, minorOf(j.To))
		case oldContainerd && !isOlder(j.To, firstWithoutCgroupV1):
			ageing.add(node.Name, "%s does not tell the kubelet its cgroup driver, which %s will need",
				runtime, firstWithoutFallback)
		case name == "cri-o" && minorsBehind(release, j.To) > 0:
			ageing.add(node.Name, "%s follows Kubernetes' minor releases, and is not upgraded here", runtime)
		}
	}
	j.failEach(refused, "Upgrade containerd to 2.0 or later first.")
	j.sayEach(ageing, plan.CheckWarns)
	if len(runtimes) == 0 {
		return "no kubelet changes"
	}
	return prose.ShortList(slices.Sorted(maps.Keys(runtimes))) + " can run " + minorOf(j.To)
}

func (j *judge) edits() string {
	var kept, unread grouping
	for _, h := range j.readHosts() {
		for _, component := range slices.Sorted(maps.Keys(h.Edits)) {
			if len(h.Edits[component]) > 0 {
				kept.add(h.Name, "%s keeps what kubeadm would drop: %s",
					component, strings.Join(h.Edits[component], ", "))
			}
		}
		if h.EditsUnread != "" {
			unread.add(h.Name, "its edits are kept, and cannot be listed before the new kubeadm is there: %s",
				h.EditsUnread)
		}
	}
	j.sayEach(kept, plan.CheckPassed)
	j.sayEach(unread, plan.CheckSkipped)
	return "every manifest and kubelet is as kubeadm would make it"
}

func (j *judge) budgets() string {
	for _, budget := range j.survey.Budgets {
		drained := plan.Filter(budget.Nodes, func(name string) bool {
			isDrained := func(n NodeInfo) bool { return n.Name == name && j.isUpgraded(n) }
			return slices.ContainsFunc(j.survey.Nodes, isDrained)
		})
		if len(drained) > 0 {
			j.fail(prose.ShortList(drained), "Add a replica, relax the budget, or have the pod handed over.",
				"the PodDisruptionBudget %s allows no eviction, and would block the drain", budget.Name)
		}
	}
	return "no PodDisruptionBudget would block a drain now"
}

func (j *judge) disk() string {
	var full, unknown grouping
	for _, h := range j.readHosts() {
		needed := int64(workerSpace)
		if j.snapshot.Node(h.Name) != nil {
			needed = controlPlaneSpace
		}
		switch {
		case h.FreeBytes < 0:
			unknown.add(h.Name, "df gave no answer")
		case h.FreeBytes < needed:
			full.add(h.Name, "it has %d MiB free under /var/lib, and needs %d", h.FreeBytes>>20, needed>>20)
		}
	}
	j.failEach(full, "Free some space, for example with crictl rmi --prune.")
	j.sayEach(unknown, plan.CheckSkipped)
	return "every host has room for the programs and images"
}
