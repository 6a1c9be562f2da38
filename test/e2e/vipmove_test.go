//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// cp-scale behind a virtual IP, as steps of TestKeepalived.

const (
	keepalivedConf = "/etc/keepalived/keepalived.conf"
	moveStep       = "Move the virtual IP away from "
)

// A client may be sending just when its connection is closed, or reach the loser of two standbys that take the address
// at the same moment. Stopping keepalived by hand fails one write on each of the six connections that are kept.
var vipMove = disruption{
	title: regexp.MustCompile(`^` + moveStep),
	cause: regexp.MustCompile(`connection reset|EOF|broken pipe|connection lost|closed|connection refused`),
	limit: 5,
}

func (r rig) sshFlags() string { return " --ssh --ssh-config " + r.lab.SSHConfig() }

// dumpVIPOnFailure logs what each host shows of the virtual IP, if the test fails.
func (r rig) dumpVIPOnFailure() {
	const script = `ip -brief address show eth0; iptables -S INPUT; ss -ltn | grep 443
ls /etc/kubernetes/manifests /var/lib/kubectl-cp/*; grep '^ *server' /etc/haproxy/haproxy.cfg
grep -v auth_pass ` + keepalivedConf + ` | xargs; journalctl -o short-precise -n 12 -u keepalived
tail -qn 5 /var/log/pods/*haproxy*/*/*.log /var/log/pods/*kube-vip*/*/*.log`
	r.Cleanup(func() {
		for _, name := range []string{"cp1", "cp2", "cp3", "cp4"} {
			if r.Failed() {
				out, _ := r.lab.Host(name).Shell(context.Background(), "(set +e; "+script+") 2>&1 || true")
				r.Logf("on %s:\n%s", name, out)
			}
		}
	})
}

// watchGap opens a connection every 50 ms. The function that it returns gives the longest time in which none opened.
func (r rig) watchGap(endpoint string) (stop func() time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	var longest time.Duration
	var probing sync.WaitGroup
	probing.Go(func() {
		for last := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			attempt, end := context.WithTimeout(ctx, 50*time.Millisecond)
			conn, err := r.lab.DialContext(attempt, "tcp", endpoint)
			end()
			longest = max(longest, time.Since(last))
			if err == nil {
				_ = conn.Close()
				last = time.Now()
			}
		}
	})
	stop = func() time.Duration {
		cancel()
		probing.Wait()
		return longest.Round(10 * time.Millisecond)
	}
	r.Cleanup(func() { stop() })
	return stop
}

// failedDuringMoves counts the failed writes that were in flight during a move of the virtual IP.
func (w *writers) failedDuringMoves() int {
	count := 0
	for _, f := range w.failures {
		during := func(s shownStep) bool {
			return vipMove.title.MatchString(s.title) && f.inFlight.overlaps(s.period())
		}
		if slices.ContainsFunc(w.steps(), during) {
			count++
		}
	}
	return count
}

func (r rig) startReplacement(old, replacement string) *process {
	add := r.lab.Host(replacement).Address
	return r.start("cp-scale --yes --replicas 3 --remove " + old + " --add " + add + r.sshFlags() + joinFlags)
}

// replacesTheHolder compares its failed writes with byHand, those of stopping keepalived on the holder.
func replacesTheHolder(r rig, byHand int) {
	r.dumpVIPOnFailure()
	r.kubectl("cp-health -o wide"+r.sshFlags()).says(0, "Virtual IP: "+lab.VIP+" (keepalived) is on cp1")
	r.on("cp4", "systemd-run --unit squatter socat TCP-LISTEN:8443,fork /dev/null; "+
		"until ss -ltn | grep :8443; do sleep 0.1; done")
	r.startReplacement("cp1", "cp4").says(1, "port 8443 is in use", "nothing was changed")
	r.on("cp4", "systemctl stop squatter")

	load := r.writeThroughVIP().awaitAllWriters()
	scaling := r.startReplacement("cp1", "cp4").reaches("start   Drain the pods of cp1")
	gap := r.watchGap(lab.VIPEndpoint)
	scaling.reaches("start   Stop the apiserver on cp1")
	r.Logf("no new connection opened for %s", gap())
	scaling.says(0, "cp1 holds the virtual IP", "A moving address breaks the connections").logged()

	load.settled().noneDropped(vipMove, leaderMove, apiServerStop)
	r.Logf("%d writes failed in the move and %d in all, against %d from stopping keepalived",
		load.failedDuringMoves(), len(load.failures), byHand)
	if load.failedDuringMoves() >= byHand {
		r.Error("the move was no better than stopping keepalived")
	}
	r.hasReplaced("cp1", "cp2", "cp3", "cp4")
}

// hasReplaced demands that the nodes are alike, and that the host that left runs nothing of the endpoint.
func (r rig) hasReplaced(old string, nodes ...string) {
	r.Helper()
	r.equal("nodes", r.nodes(), strings.Join(nodes, " "))
	for _, node := range nodes {
		backends := r.on(node, `awk '$1 == "server" { print $2 ($NF == "disabled" ? "-disabled" : "") }' `+
			"/etc/haproxy/haproxy.cfg | sort | xargs")
		r.equal("the backends on "+node, strings.TrimSpace(backends), strings.Join(nodes, " "))
		r.holds(node, "systemctl is-active keepalived && systemctl is-enabled keepalived && "+
			"/etc/keepalived/check_apiserver.sh && grep 'router_id "+node+"' "+keepalivedConf)
	}
	r.holds(old, "! pgrep -x 'keepalived|haproxy' && ! systemctl is-enabled keepalived && "+
		"! ip address | grep -F "+lab.VIP+" && ! iptables -S INPUT | grep 8443")
	r.diagnoses(r.sshFlags(), "Healthy")
	r.leavesNothingBehind()
}

// replacesTheOthers does so with unicast peers, and with hosts that have been nodes before.
func replacesTheOthers(r rig) {
	soakOnly(r)
	r.dumpVIPOnFailure()
	nodes := []string{"cp2", "cp3", "cp4"}
	peersOf := func(node string) (addresses []string) {
		for _, peer := range nodes {
			if peer != node {
				addresses = append(addresses, r.lab.Host(peer).Address)
			}
		}
		return addresses
	}
	for _, node := range nodes {
		r.on(node, fmt.Sprintf(`sed -i 's/interface eth0/&\n unicast_src_ip %s\n unicast_peer {\n%s\n }/' %s`,
			r.lab.Host(node).Address, strings.Join(peersOf(node), `\n`), keepalivedConf))
	}
	for _, node := range nodes {
		r.on(node, "systemctl reload keepalived")
	}
	for _, swap := range [][2]string{{"cp2", "cp1"}, {"cp3", "cp2"}} {
		old, replacement := swap[0], swap[1]
		holder := r.holderOf(lab.VIP, "")
		load := r.writeThroughVIP().awaitAllWriters()
		r.startReplacement(old, replacement).exits(0).logged()
		allowed := []disruption{leaderMove, apiServerStop}
		if holder == old {
			allowed = append(allowed, vipMove)
		} else {
			r.equal("the holder", r.holderOf(lab.VIP, ""), holder)
		}
		load.settled().noneDropped(allowed...)

		nodes[slices.Index(nodes, old)] = replacement
		slices.Sort(nodes)
		r.hasReplaced(old, nodes...)
		for _, node := range nodes {
			listed := r.on(node, "sed -n '/unicast_peer/,/}/p' "+keepalivedConf+" | grep -o '10[.0-9]*' | sort")
			r.equal("the peers of "+node, strings.Fields(listed), peersOf(node))
		}
	}
}

// removesADeadNode must not wait for that node's HAProxy.
func removesADeadNode(r rig) {
	soakOnly(r)
	r.dumpVIPOnFailure()
	holder := r.holderOf(lab.VIP, "")
	dead := slices.DeleteFunc(strings.Fields(r.nodes()), func(node string) bool { return node == holder })[0]
	r.must(r.lab.Host(dead).Stop())
	r.awaitOutput(2*time.Minute, "cp-health"+r.sshFlags(), "[node.down]")
	r.kubectl("cp-scale --yes --replicas 2 --remove "+dead+r.sshFlags()).logged().
		says(0, "Remove "+dead+" from the load balancer", "its keepalived may take the virtual IP")
	r.holds(holder, "! grep -w "+r.lab.Host(dead).Address+" /etc/haproxy/haproxy.cfg "+keepalivedConf)
}

// startRemoval returns once the removal of the virtual IP's holder has begun to move the address.
func (r rig) startRemoval(holder, flags string) *process {
	r.Helper()
	return r.start("cp-scale --yes --no-snapshot --replicas 2 --allow-even --remove " + holder + r.sshFlags() + flags).
		reaches("closing its connections")
}

// survivesAKillAndRollsBack moves the address off the node of the highest priority, and then leaves it where it is.
func survivesAKillAndRollsBack(r rig) {
	soakOnly(r)
	r.dumpVIPOnFailure()
	holder := r.holderOf(lab.VIP, "")
	r.on(holder, "sed -i 's/priority .*/priority 101/' "+keepalivedConf+"; systemctl reload keepalived")
	before := r.on(holder, "sha256sum "+keepalivedConf)
	killed := r.startRemoval(holder, "")
	r.eventually(time.Minute, func() error {
		_, err := r.lab.Host(holder).Shell(r.Context(), "test -d /var/lib/kubectl-cp/vip-released.v1")
		return err
	})
	killed.signal(os.Kill).logged()
	r.freeLocks(killed.line)
	successor := r.holderOf(lab.VIP, holder)
	r.awaitOutput(time.Minute, "cp-health"+r.sshFlags(), "[vip.standby]")

	r.kubectl("cp-scale --abort --yes"+r.sshFlags()).logged().says(0, "runs with the priority 100")
	r.equal("the file", r.on(holder, "sha256sum "+keepalivedConf), before)
	r.holds(holder, "systemctl is-active keepalived && ! iptables -S INPUT | grep 8443")
	// A higher priority would take the address after three advertisements.
	time.Sleep(5 * time.Second)
	r.equal("the holder", r.holderOf(lab.VIP, ""), successor)
	r.diagnoses(r.sshFlags(), "Healthy")
	r.leavesNothingBehind()
}

// kubeconfigAt returns a copy of the lab's kubeconfig with another server, which no certificate need name.
func (r rig) kubeconfigAt(endpoint string) string {
	r.Helper()
	path := filepath.Join(r.TempDir(), "kubeconfig")
	r.must(os.WriteFile(path, []byte(r.get("config view --raw --minify")), 0o600))
	r.get("config set-cluster kubernetes --tls-server-name kubernetes --server https://" + endpoint +
		" --kubeconfig " + path)
	return path
}

// movesKubeVIP uses the stand-in: as a static pod in a renewal, and as a DaemonSet in a removal that is interrupted.
func movesKubeVIP(r rig) {
	soakOnly(r)
	r.dumpVIPOnFailure()
	nodes := strings.Fields(r.nodes())
	kubeconfig := r.kubeconfigAt(lab.KubeVIP + ":6443")
	through := " --kubeconfig " + kubeconfig
	r.must(r.lab.StartKubeVIP(r.Context(), nodes...))
	holder := r.holderOf(lab.KubeVIP, "")
	r.awaitOutput(time.Minute, "cp-health -o wide"+through, "(kube-vip) is on "+holder)

	r.shortenCertificate(holder, "/etc/kubernetes/pki/apiserver.crt", 48*time.Hour)
	load := r.write(kubeconfig).awaitAllWriters()
	gap := r.watchGap(lab.KubeVIP + ":6443")
	r.kubectl("cp-rollout --expired --certs-within 30d --yes"+r.sshFlags()+through).logged().
		says(0, moveStep+holder, "Start kube-vip on "+holder+" again")
	r.Logf("no new connection opened for %s", gap())
	load.settled().noneDropped(vipMove)
	r.holderOf(lab.KubeVIP, holder)
	r.holds(holder, "pgrep -x kube-vip && test -e /etc/kubernetes/manifests/kube-vip.yaml")

	r.makeKubeVIPADaemonSet(nodes)
	holder = r.holderOf(lab.KubeVIP, "")
	load = r.write(kubeconfig).awaitAllWriters()
	// The move finishes although the run stops in it, which holderOf shows below.
	r.startRemoval(holder, through).signal(os.Interrupt).logged().says(1, "Nothing is left in flight")
	load.settled().noneDropped(vipMove)
	r.holderOf(lab.KubeVIP, holder)
	r.get("delete daemonset kube-vip-ds -n kube-system")
}

func (r rig) makeKubeVIPADaemonSet(nodes []string) {
	r.Helper()
	const manifest = "/etc/kubernetes/manifests/kube-vip.yaml"
	var pod corev1.Pod
	r.must(yaml.Unmarshal([]byte(r.on(nodes[0], "cat "+manifest)), &pod))
	for _, node := range nodes {
		r.on(node, "rm "+manifest+"; while pgrep -x kube-vip; do sleep 0.2; done")
	}
	pod.Spec.NodeSelector = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	type object = map[string]any
	labels := object{"app": "kube-vip"}
	text, err := yaml.Marshal(object{
		"apiVersion": "apps/v1",
		"kind":       "DaemonSet",
		"metadata":   object{"name": "kube-vip-ds", "namespace": "kube-system"},
		"spec": object{
			"selector": object{"matchLabels": labels},
			"template": object{"metadata": object{"labels": labels}, "spec": pod.Spec},
		},
	})
	r.must(err)
	path := filepath.Join(r.TempDir(), "daemonset.yaml")
	r.must(os.WriteFile(path, text, 0o600))
	r.get("create -f " + path)
	r.get("rollout status daemonset/kube-vip-ds -n kube-system --timeout 2m")
}

// BenchmarkVIPMove compares stopping keepalived on the holder with cp-scale's move, after which it is interrupted.
func BenchmarkVIPMove(tb *testing.B) {
	b := newBench(tb, up(tb, lab.Keepalived).lab)
	const runs = 3
	for _, side := range []struct {
		name string
		move func(holder string)
	}{
		{"plugin", func(holder string) { b.startRemoval(holder, "").signal(os.Interrupt).exits(1) }},
		{"by-hand", func(holder string) {
			b.on(holder, "systemctl stop keepalived")
			b.holderOf(lab.VIP, holder)
		}},
	} {
		var failed int
		var longestGap, slowest time.Duration
		for range runs {
			holder := b.holderOf(lab.VIP, "")
			load := b.writeThroughVIP().awaitAllWriters()
			gap := b.watchGap(lab.VIPEndpoint)
			side.move(holder)
			failed += len(load.awaitAllWriters().stop().failures)
			longestGap = max(longestGap, gap())
			slowest = max(slowest, load.slowest)
			// With equal priorities the address stays where it is.
			b.on(holder, "sed -i 's/priority .*/priority 100/; s/MASTER/BACKUP/' "+keepalivedConf+
				"; systemctl start keepalived")
		}
		b.metric(float64(failed)/float64(runs), side.name+"-failed/move")
		b.milliseconds(side.name+"-gap", longestGap)
		b.milliseconds(side.name+"-slowest", slowest)
	}
}
