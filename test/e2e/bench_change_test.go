//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkKubeadm goes from three nodes to five and back, which removes the etcd leader.
// It compares the procedure in kubeadm's documentation with cp-scale.
func BenchmarkKubeadm(tb *testing.B) {
	b := newBench(tb, up(tb, lab.FreshKubeadm).lab)
	all := []string{"cp1", "cp2", "cp3", "cp4", "cp5"}
	hosts := b.hosts(strings.Join(all, " "), "", "")
	// cycle returns how long it took to grow until the new nodes were ready.
	cycle := func(t *tally, grow func(spares []string), shrink func(oldest []string)) (growing time.Duration) {
		nodes := b.oldestFirst("")
		spares := slices.DeleteFunc(slices.Clone(all), func(host string) bool { return slices.Contains(nodes, host) })
		b.get("cp-etcd move-leader --yes " + nodes[0] + hosts)
		t.under(b.write(b.lab.Kubeconfig()), func() {
			began := time.Now()
			grow(spares)
			b.awaitReady(spares)
			growing = time.Since(began)
			shrink(nodes[:2])
		})
		return growing
	}
	var (
		theirs, ours        tally
		bareJoins, ourJoins time.Duration
	)
	for range theirRuns {
		bareJoins += cycle(&theirs, b.joinByHand, b.removeByHand)
	}
	b.get("cp-lb sync --prune --yes" + hosts)
	for range ourRuns {
		ourJoins += cycle(&ours,
			func([]string) {
				b.get("cp-scale --yes --replicas 5 --ignore-preflight-errors SystemVerification" + hosts)
			},
			func([]string) { b.kubectl("cp-scale --yes --replicas 3"+hosts).exits(0, "leadership away from") })
	}
	theirs.reportAs(b, "usual")
	ours.reportAs(b, "ours")
	b.milliseconds("kubeadm-grow", bareJoins/theirRuns)
	b.milliseconds("ours-grow", ourJoins/ourRuns)
	b.ratio("x-kubeadm-join", ourJoins/ourRuns, bareJoins/theirRuns)
}

// oldestFirst waits for a healthy control plane, and names its nodes.
func (b bench) oldestFirst(target string) []string {
	b.get("cp-health --wait 3m " + target)
	report, _ := b.report(target)
	return byAge(report)
}

func (b bench) awaitReady(nodes []string) {
	for _, node := range nodes {
		pods := fmt.Sprintf("pod/etcd-%s pod/kube-apiserver-%[1]s pod/kube-controller-manager-%[1]s "+
			"pod/kube-scheduler-%[1]s", node)
		b.succeedsWithin(3*time.Minute, "wait --for condition=Ready -n kube-system node/"+node+" "+pods)
	}
}

func (b bench) joinByHand(spares []string) {
	via := b.lab.Host(strings.Fields(b.nodes())[0])
	argv, err := b.lab.JoinCommand(context.Background(), via, lab.ControlPlane)
	b.must(err)
	for _, host := range spares {
		_, err := b.lab.Host(host).Exec(context.Background(), argv...)
		b.must(err)
	}
}

// removeByHand follows kubeadm's "Remove the node". Its own requests may be among those that fail.
func (b bench) removeByHand(nodes []string) {
	for _, node := range nodes {
		b.succeedsWithin(time.Minute, "drain --ignore-daemonsets "+node)
		b.on(node, "kubeadm reset --force")
		b.succeedsWithin(time.Minute, "delete node --ignore-not-found "+node)
		b.get("cp-health --wait 3m")
	}
}

// BenchmarkExternalEtcd goes from one member to three and back to the newest, under two apiservers.
func BenchmarkExternalEtcd(tb *testing.B) {
	b := newBench(tb, up(tb, lab.ExternalEtcdV4).lab)
	hosts := b.hosts("cp1 cp2", "", "e1 e2 e3")
	b.get("cp-lb sync --prune --yes" + hosts)
	var ours tally
	for range ourRuns {
		ours.under(b.write(b.lab.Kubeconfig()), func() {
			b.kubectl("cp-scale --yes --etcd"+hosts).exits(0, "from 1 to 3")
			b.kubectl("cp-scale --yes --etcd --replicas 1"+hosts).exits(0, "leadership away from")
		})
	}
	ours.reportAs(b, "ours")

	first := b.members(hosts)
	var theirs tally
	theirs.under(b.write(b.lab.Kubeconfig()), func() { b.replaceMemberByHand(first) })
	theirs.reportAs(b, "usual")
}

// replaceMemberByHand adds two members and removes the two oldest, as etcd's "Runtime reconfiguration" describes.
func (b bench) replaceMemberByHand(first string) {
	const etcdctl = "set -a; . /etc/etcd.env; etcdctl "
	members := []*lab.Host{b.lab.Host(first)}
	for _, name := range []string{"e1", "e2", "e3"} {
		if name == first {
			continue
		}
		joining := b.lab.Host(name)
		// etcd refuses a change for five seconds after the last.
		b.awaitOnHost(first, etcdctl+"member add "+name+" --peer-urls https://"+joining.Address+":2380")
		b.must(b.lab.JoinEtcd(b.Context(), lab.KubeKeyV4, joining, members...))
		members = append(members, joining)
	}
	b.setEtcdServersByHand(members)
	b.setEtcdServersByHand(members[2:])
	for _, leaving := range members[:2] {
		id := "$(etcdctl member list | grep -F " + leaving.Address + ":2380 | cut -d, -f1)"
		b.awaitOnHost(members[2].Name, etcdctl+"member remove "+id)
		b.on(leaving.Name, "systemctl disable --now etcd")
	}
}

func (b bench) setEtcdServersByHand(members []*lab.Host) {
	var urls []string
	for _, member := range members {
		urls = append(urls, "https://"+member.Address+":2379")
	}
	for _, node := range []string{"cp1", "cp2"} {
		b.editFlagByHand(node, "etcd-servers", strings.Join(urls, ","))
		b.awaitOwnAPIServer(node)
	}
}

// BenchmarkClusterAPI goes from three Machines to one, by setting replicas alone and by cp-scale.
func BenchmarkClusterAPI(tb *testing.B) {
	b := newBench(tb, up(tb, lab.CAPI).lab)
	workload := b.lab.WorkloadKubeconfig("default", "wl")
	shrink := func(t *tally, procedure func()) {
		b.get("cp-scale wl --replicas 3 --yes")
		b.get("cp-etcd move-leader --yes --capi-cluster wl " + b.oldestFirst("wl")[0])
		t.under(b.write(workload), procedure)
	}
	var theirs, ours tally
	shrink(&theirs, func() {
		b.get("scale kcp wl --replicas 1")
		b.get("wait kcp wl --for jsonpath={.status.replicas}=1 --timeout 5m")
	})
	// The controller may have left Nodes behind.
	nodes := b.get("get nodes -o jsonpath={.items[*].metadata.name} --kubeconfig " + workload)
	for node := range strings.FieldsSeq(nodes) {
		if !slices.Contains(b.machines("default"), node) {
			b.get("delete node --ignore-not-found " + node + " --kubeconfig " + workload)
		}
	}
	b.get("cp-health wl --wait 3m")
	b.get("annotate cluster wl " + balancerSettings("kubectl-cp/"))
	b.Setenv("KUBECTL_CP_LB_TRUST", "default/wl")
	for range ourRuns {
		shrink(&ours, func() { b.get("cp-scale wl --replicas 1 --yes") })
	}
	theirs.reportAs(b, "usual")
	ours.reportAs(b, "ours")
}
