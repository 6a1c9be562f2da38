//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// hosts returns the flags for an inventory with these groups, behind the lab's HAProxy.
func (r rig) hosts(controlPlane, workers, etcd string) string {
	dir, err := os.MkdirTemp(r.lab.StateDir(), "inventory")
	r.must(err)
	// KubeKey's work folder lies beside its inventory.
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
		if words := strings.Fields(line); len(words) > 2 && words[0] == "server" && strings.Contains(line, "disabled") {
			servers = append(servers, "("+words[1]+")")
		} else if len(words) > 2 && words[0] == "server" {
			servers = append(servers, words[1])
		}
	}
	return strings.Join(servers, " ")
}

func (r rig) nodes() string { return r.get("get nodes -o jsonpath={.items[*].metadata.name}") }

func (r rig) members(args string) string {
	r.Helper()
	report, _ := r.report(args)
	var hosts []string
	for _, member := range report.Etcd.Members {
		hosts = append(hosts, member.Host)
	}
	return strings.Join(hosts, " ")
}

// tidy demands that no lock, token, cordon or drain of ours is left.
func (r rig) tidy() {
	r.Helper()
	left := r.get("get leases,secrets,nodes -n kube-system -o jsonpath={range.items[*]}{.metadata.name}{.metadata.annotations}{.spec.unschedulable}{.data.description}{end}")
	for _, trace := range []string{"kubectl-cp", "a3ViZWN0bC1jc", "}true"} { // The second is the first in base64.
		if strings.Contains(left, trace) {
			r.Fatalf("%q is left behind: %s", trace, left)
		}
	}
}

// noneDropped is noneFailed, but for a loss that is etcd's own: it drops a proposal that is on its
// way to the leader at the instant when leadership moves. Each writer has one write under way at most.
func (w *writers) noneDropped(leaderMoves int) {
	w.Helper()
	var others []string
	for _, failure := range w.failures {
		if !strings.Contains(failure, "etcdserver: request timed out") && !strings.Contains(failure, "raft proposal dropped") {
			others = append(others, failure)
		}
	}
	if lost := len(w.failures) - len(others); lost <= leaderMoves*writerCount {
		if lost > 0 {
			w.Logf("etcd dropped %d writes as its leadership moved: %v", lost, w.failures)
		}
		w.failures = others
	}
	w.noneFailed()
}

// settled gives the balancer's monitor and the writers a moment to show a late effect.
func (w *writers) settled() *writers {
	w.Helper()
	time.Sleep(2 * time.Second)
	return w.stop()
}
