//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// hosts returns the flags for an inventory with these groups, behind the lab's HAProxy.
func (r rig) hosts(controlPlane, workers, etcd string) string {
	dir, err := os.MkdirTemp(r.lab.StateDir(), "inventory")
	r.must(err)
	// KubeKey's work directory lies beside its inventory.
	r.must(os.Symlink(filepath.Join(r.lab.StateDir(), "kubekey"), filepath.Join(dir, "kubekey")))
	path := filepath.Join(dir, "inventory.yaml")
	r.must(r.lab.WriteInventory(path, strings.Fields(controlPlane), strings.Fields(workers), strings.Fields(etcd)))
	return " -i " + path + " --lb-host lb"
}

// joinFlags are what kubeadm needs on the lab's hosts.
const joinFlags = " --ignore-preflight-errors SystemVerification --patches /etc/kubeadm-patches"

// pool is the enabled and disabled servers in HAProxy's file, as "cp1 cp2 (cp3)".
func (r rig) pool() string {
	var servers []string
	for line := range strings.Lines(r.on("lb", "cat /etc/haproxy/haproxy.cfg")) {
		words := strings.Fields(line)
		switch {
		case len(words) <= 2 || words[0] != "server":
		case strings.Contains(line, "disabled"):
			servers = append(servers, "("+words[1]+")")
		default:
			servers = append(servers, words[1])
		}
	}
	return strings.Join(servers, " ")
}

// nodes lists the Nodes, but for the two workers that some profiles come with.
func (r rig) nodes() string {
	r.Helper()
	names := strings.Fields(r.get("get nodes -o jsonpath={.items[*].metadata.name}"))
	if r.lab.Profile() != lab.Workers {
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(lab.WorkerNames(), name) })
	}
	return strings.Join(names, " ")
}

func (r rig) members(args string) string {
	r.Helper()
	report, _ := r.report(args)
	var hosts []string
	for _, member := range report.Etcd.Members {
		hosts = append(hosts, member.Host)
	}
	return strings.Join(hosts, " ")
}

// leavesNothingBehind demands that no lock, token, cordon or drain of ours is left.
func (r rig) leavesNothingBehind() {
	r.Helper()
	const fields = "{.metadata.name}{.metadata.annotations}{.spec.unschedulable}{.data.description}"
	left := r.get("get leases,secrets,nodes -n kube-system -o jsonpath={range.items[*]}" + fields + "{end}")
	for _, trace := range []string{"kubectl-cp", "a3ViZWN0bC1jc", "}true"} { // The second is the first in base64.
		if strings.Contains(left, trace) {
			r.Fatalf("%q is left behind: %s", trace, left)
		}
	}
}
