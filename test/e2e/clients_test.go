//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// The stories of clusters whose workers name the apiservers one by one.

// nginx's old connections are closed between requests, and a client may be sending on one just then.
// Of the four kept connections that writeFromWorkers opens, the limit allows two to be hit.
var proxyReload = disruption{
	title: regexp.MustCompile(`the API's clients`),
	cause: regexp.MustCompile(`EOF|connection reset by peer|broken pipe`),
	limit: 2,
}

// hostsIn names the lab's hosts whose addresses are in the text.
func (r rig) hostsIn(text string) string {
	var names []string
	for _, address := range regexp.MustCompile(`[0-9]+(\.[0-9]+){3}`).FindAllString(text, -1) {
		name := address
		for _, host := range r.lab.Hosts() {
			if host.Address == address {
				name = host.Name
			}
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (r rig) resolvesEndpointTo(node, hosts string) {
	r.Helper()
	block := r.on(node, "sed -n '/control_plane_endpoint BEGIN/,/control_plane_endpoint END/p' /etc/hosts")
	r.equal("KubeKey's block on "+node, r.hostsIn(block), hosts)
}

func (r rig) proxiesList(hosts string) {
	r.Helper()
	for _, worker := range lab.WorkerNames() {
		r.equal("nginx's servers on "+worker, r.hostsIn(r.on(worker, "grep 'server 10' "+lab.NginxConfig)), hosts)
	}
}

// dumpOnFailure logs what a failed step has left on the hosts.
func (r rig) dumpOnFailure() {
	const script = `set +e; cat /etc/hosts; grep -s 'server[: ]' /etc/kubernetes/*.conf /etc/nginx/nginx.conf
		ls /etc/kubernetes /etc/kubernetes/manifests; iptables -S INPUT; tail -n 15 /var/lib/kubectl-cp/join.log
		journalctl -q -n 8 -u kubectl-cp-hold; tail -q -n 12 /var/log/containers/nginx-proxy*; true`
	if !r.Failed() {
		return
	}
	for _, host := range r.lab.Hosts() {
		out, err := host.Shell(r.Context(), script)
		r.Logf("%s: %v\n%s", host.Name, err, out)
	}
}

// kubesprayStory replaces nodes together with their etcd members. Each host that has left is the next one's spare.
type kubesprayStory struct {
	hosts string
	// add names the spare, where no inventory does.
	add string
}

func replacesEveryNode(r rig) {
	s := kubesprayStory{hosts: " -i " + r.lab.Inventory()}
	const nginxProcesses = "pgrep -f '^nginx: master'"
	before := r.on("w1", nginxProcesses)
	workers := r.watchWorkers()
	r.step("replaces the first node and its member", s.replacesTheFirstNode)
	r.step("replaces the second, although killed among the workers", s.replacesTheSecondNode)
	r.step("replaces the third, after an interruption has given it back to the workers", s.replacesTheThirdNode)
	r.step("replaces a node and its member with no inventory", replacesANodeWithNoInventory)
	r.equal("nginx's master process", r.on("w1", nginxProcesses), before)
	workers.stayedReady()
}

func (s kubesprayStory) swap(r rig, node string) *process {
	return r.start("cp-scale --yes --replicas 3 --remove " + node + s.hosts + s.add + joinFlags)
}

// replace runs swap, which exchanges the node, and then exchanges its member, with writers behind the proxies.
func (s kubesprayStory) replace(r rig, node, afterwards string, swap func()) {
	defer r.dumpOnFailure()
	staying := slices.DeleteFunc(strings.Fields(r.nodes()), func(name string) bool { return name == node })
	r.must(r.lab.PointKubeconfigAt(r.lab.Host(staying[len(staying)-1])))
	load := r.writeFromWorkers(lab.LocalProxyEndpoint).awaitAllWriters()
	swap()
	r.proxiesList(afterwards)
	r.kubectl("cp-scale --yes --etcd --replicas 3 --remove "+node+s.hosts+s.add).says(0, "Done").logged()
	load.awaitAllWriters().stop().noneDropped(leaderMove, apiServerStop, proxyReload)

	r.equal("Nodes", r.nodes(), afterwards)
	r.equal("members", r.members(s.hosts), afterwards)
	r.holds(node, "! grep -rls 'PRIVATE KEY' /etc/ssl/etcd "+secretDirs+" | grep .")
	address := r.lab.Host(node).Address + ":6443"
	for _, host := range strings.Fields(afterwards) {
		r.holds(host, "! grep -F //"+address+" /etc/kubernetes/*.conf | grep .")
		r.holds(host, "kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /readyz")
		r.holds(host, "! iptables -S INPUT | grep 6443")
	}
	if strings.Contains(r.get("get configmaps -A -o yaml --field-selector metadata.namespace=kube-system")+
		r.get("get configmap cluster-info -n kube-public -o yaml"), address) {
		r.Errorf("a ConfigMap still names %s", address)
	}
	r.leavesNothingBehind()
}

func (s kubesprayStory) replacesTheFirstNode(r rig) {
	s.swap(r, "cp1").says(1, "which is cp1 itself")
	oldPods := pinToFirstNode(r)
	s.replace(r, "cp1", "cp2 cp3 cp4", func() {
		s.swap(r, "cp1").says(0,
			"On w1, w2, /etc/nginx/nginx.conf is edited, and nginx is reloaded",
			"cp2, /etc/kubernetes/kubelet.conf gets another server",
			"kube-proxy's pods are restarted",
		).logged()
	})
	r.namesEndpoint("kubeadm-config -n kube-system", "controlPlaneEndpoint: "+r.lab.Host("cp4").Address+":6443")
	for pod := range strings.FieldsSeq(oldPods) {
		r.kubectl("get -n kube-system "+pod).exits(1, "not found")
	}
	r.get("delete daemonset kube-proxy -n kube-system")
}

// pinToFirstNode makes kube-proxy and cp2's kubelet name cp1, as kubeadm does before 1.33 when Kubespray does not
// correct it. The lab's kube-proxy runs under systemd, so pods that do nothing stand in for it. It returns those.
func pinToFirstNode(r rig) string {
	repoint := "'s#server: .*#server: https://" + r.lab.Host("cp1").Address + ":6443#'"
	const daemonSet = `{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "kube-proxy"}, "spec": {
		"selector": {"matchLabels": {"k8s-app": "kube-proxy"}},
		"template": {"metadata": {"labels": {"k8s-app": "kube-proxy"}},
			"spec": {"hostNetwork": true, "containers": [{"name": "kube-proxy", "image": %q}],
				"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
					{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["w1", "w2"]}]}
				]}}}}}}}`
	r.on("cp2", "export KUBECONFIG=/etc/kubernetes/admin.conf; sed -i "+repoint+" /etc/kubernetes/kubelet.conf\n"+
		"kubectl get configmap -n kube-system kube-proxy -o yaml | sed "+repoint+" | kubectl replace -f -\n"+
		"echo '"+fmt.Sprintf(daemonSet, r.pauseImage("cp1"))+"' | kubectl create -n kube-system -f -")
	r.get("rollout status daemonset kube-proxy -n kube-system --timeout 1m")
	pods := r.get("get pods -n kube-system -l k8s-app=kube-proxy -o name")
	r.equal("the number of kube-proxy's pods", len(strings.Fields(pods)), 2)
	return pods
}

func (s kubesprayStory) replacesTheSecondNode(r rig) {
	soakOnly(r)
	s.replace(r, "cp2", r.nodesAfterSwap("cp2"), func() {
		s.swap(r, "cp2").reaches("updating w").signal(syscall.SIGKILL)
		s.swap(r, "cp2").says(0, "did not finish", "Point the API's clients").logged()
	})
}

func (s kubesprayStory) replacesTheThirdNode(r rig) {
	soakOnly(r)
	s.replace(r, "cp3", r.nodesAfterSwap("cp3"), func() {
		s.swap(r, "cp3").reaches("done    Point the API's clients").signal(syscall.SIGINT).
			says(1, "Give cp3 back to the API's clients").logged()
		r.proxiesList("cp1 cp2 cp3 cp4")
		s.swap(r, "cp3").says(0, "Point the API's clients").logged()
	})
}

func replacesANodeWithNoInventory(r rig) {
	soakOnly(r)
	nodes := strings.Fields(r.nodes())
	leaver := nodes[1]
	afterwards := r.nodesAfterSwap(leaver)
	spare := slices.DeleteFunc(strings.Fields(afterwards), func(name string) bool {
		return slices.Contains(nodes, name)
	})[0]
	s := kubesprayStory{hosts: r.sshFlags(), add: " --add " + r.lab.Host(spare).Address}
	s.replace(r, leaver, afterwards, func() { s.swap(r, leaver).says(0, "Point the API's clients").logged() })
}

// nodesAfterSwap relies on the profile's four hosts, of which one is always spare.
func (r rig) nodesAfterSwap(leaver string) string {
	return strings.Join(slices.DeleteFunc([]string{"cp1", "cp2", "cp3", "cp4"}, func(name string) bool {
		return name == leaver
	}), " ")
}

// growsFromWorkersAndShrinksBack is KubeKey's example, in which all three hosts are in the workers' group.
func growsFromWorkersAndShrinksBack(r rig) {
	const all, endpoint = "cp1 w1 w2", lab.EndpointName + ":6443"
	hosts := strings.TrimSuffix(r.hosts(all, all, all), " --lb-host lb")
	scale := func(r rig, args string) *process { return r.kubectl("cp-scale --yes " + args + hosts) }
	controlPlane := func(r rig) string {
		return r.get("get nodes -l node-role.kubernetes.io/control-plane -o jsonpath={.items[*].metadata.name}")
	}
	r.get("run resident --image "+r.pauseImage("cp1"), "--overrides", `{"spec":{"nodeName":"w1","hostNetwork":true}}`)
	r.get("wait pod resident --for condition=Ready --timeout 1m")
	identities := func() string {
		const fields = "{.items[*].metadata.uid}{.items[*].spec.taints}{.items[*].status.containerStatuses[0].state}"
		return r.get("get node/w1 node/w2 pod/resident -o jsonpath="+fields) + r.on("w1", "pidof kubelet")
	}
	before := identities()
	workers := r.watchWorkers()

	r.step("grows to three members and three nodes", func(r rig) {
		defer r.dumpOnFailure()
		scale(r, "--etcd").says(0, "Scale etcd from 1 to 3").logged()
		load := r.writeFromWorkers(endpoint).awaitAllWriters()
		scale(r, "--replicas 3"+joinFlags).says(0, "w1 is a worker. It keeps its Node").logged()
		load.awaitAllWriters().stop().noneFailed()
		r.equal("control-plane Nodes", controlPlane(r), all)
		r.equal("members", r.members(hosts), all)
		r.resolvesEndpointTo("w2", "127.0.0.1")
	})
	r.step("shrinks to one, and keeps the others as workers", func(r rig) {
		defer r.dumpOnFailure()
		load := r.writeFromWorkers(endpoint).awaitAllWriters()
		scale(r, "--replicas 1 --remove w1,w2").says(0, "w1 stays a worker").logged()
		load.awaitAllWriters().stop().noneDropped(apiServerStop)
		scale(r, "--etcd --remove w1,w2").says(0, "Scale etcd from 3 to 1").logged()
		r.equal("control-plane Nodes", controlPlane(r), "cp1")
		r.equal("members", r.members(hosts), "cp1")
		r.isPlainWorker("w1")
		r.isPlainWorker("w2")
		r.leavesNothingBehind()
	})
	r.step("a worker whose promotion fails is left as it was", func(r rig) {
		defer r.dumpOnFailure()
		const patch = `[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--no-such-flag"}]`
		r.on("w1", "mkdir /root/patches; echo '"+patch+"' >/root/patches/kube-apiserver+json.json")
		scale(r, "--replicas 2 --ignore-preflight-errors SystemVerification --patches /root/patches").
			says(1, "unknown flag: --no-such-flag", "Nothing is left in flight").logged()
		r.isPlainWorker("w1")
	})
	r.equal("the workers' Nodes, pod and kubelet", identities(), before)
	workers.stayedReady()
}

func (r rig) isPlainWorker(name string) {
	r.Helper()
	r.resolvesEndpointTo(name, "cp1")
	const dirs = "/etc/kubernetes/ /etc/ssl/etcd /var/lib/kubectl-cp"
	r.holds(name, "! grep -rlsE 'PRIVATE KEY|client-key-data' "+dirs+" | grep .")
	r.holds(name, "! pidof etcd kube-apiserver kube-scheduler")
	r.holds(name, "test -s /etc/kubernetes/pki/ca.crt; systemctl is-active kubelet")
	labels := r.get("get node " + name + " -o jsonpath={.metadata.labels}")
	if strings.Contains(labels, "control-plane") || strings.Contains(labels, "exclude-from") {
		r.Errorf("%s has the labels %s", name, labels)
	}
}
