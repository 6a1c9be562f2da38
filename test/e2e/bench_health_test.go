//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkHealth times cp-health on three kubeadm nodes. docs/performance.md explains each figure.
func BenchmarkHealth(b *testing.B) {
	r := up(b, lab.FreshKubeadm)
	w := r.etcdAccess()
	r.diagnoses("", "Healthy")
	measure := func(name string, benchmark func(bench)) {
		b.Run(name, func(b *testing.B) { benchmark(newBench(b, r.lab)) })
	}
	measure("certificates", func(b bench) {
		times := interleave(51, b.timed("cp-health"+w.certificates), b.timed("get nodes"), b.timed("cp-health --help"))
		b.milliseconds("health", times[0])
		b.milliseconds("get-nodes", times[1])
		b.milliseconds("help", times[2])
		b.ratio("x-get-nodes", times[0], times[1])
		// The servers share this machine's cores. Elsewhere only the client's own work would.
		cpu := interleave(21, b.processorTime("cp-health"+w.certificates), b.processorTime("get nodes"))
		b.ratio("x-get-nodes-cpu", cpu[0], cpu[1])
	})
	measure("help", func(b bench) {
		itself := func() time.Duration {
			began := time.Now()
			b.must(b.command(context.Background(), "kubectl-cp_health", "--help").Run())
			return time.Since(began)
		}
		times := interleave(31, itself, b.timed("version --client"))
		b.milliseconds("help", times[0])
		b.milliseconds("kubectl-version", times[1])
		b.ratio("x-kubectl-version", times[0], times[1])
	})
	measure("kubeconfig", func(b bench) {
		nodes := controlPlaneNodes()
		times := interleave(21,
			b.timed("cp-health"), b.timed(checksByHand(nodes...)...), b.timed(furtherChecksByHand(nodes...)...))
		b.milliseconds("health", times[0])
		b.milliseconds("by-hand", times[1])
		b.ratio("x-faster", times[1], times[0])
		b.milliseconds("all-by-hand", times[1]+times[2])
		b.ratio("x-faster-than-all", times[1]+times[2], times[0])
	})
	measure("dropped/member", func(b bench) { b.dropped(w, "etcd.unreachable@cp3", 2379, 2380) })
	measure("dropped/host", func(b bench) { b.dropped(w, "node.down@cp3") })
	measure("large", func(b bench) { b.large(w) }) // Last, since it leaves its objects.
}

// BenchmarkHealthFleet times cp-health -A over Clusters that share one control plane of three nodes.
func BenchmarkHealthFleet(tb *testing.B) {
	const few, many = 20, 200
	b := newBench(tb, up(tb, lab.CAPI).lab)
	if b.get("get clusters -l clone -o name") == "" { // A lab that was kept has them.
		b.get("cp-scale wl --replicas 3 --yes")
		b.cloneCluster(few, many)
		time.Sleep(time.Minute) // Cluster API's controllers take the new objects in.
	}
	var peak int
	check := func(selector string, clusters int) func() time.Duration {
		return func() time.Duration {
			// The timeout is long because eight checks at once load one control plane, on the client's own cores.
			p := b.start("cp-health -A --probe-timeout 30s -l " + selector)
			peak = max(peak, p.peakKiB())
			return p.exits(0, fmt.Sprintf("%d Clusters: %[1]d healthy", clusters)).took
		}
	}
	// The small side runs ten times, so that both last long enough to meet the servers' periodic work.
	times := interleave(1, func() (total time.Duration) {
		for range many / few {
			total += check("clone=few", few)()
		}
		return total * few / many
	}, check("clone", many))
	b.milliseconds("20-clusters", times[0])
	b.milliseconds("200-clusters", times[1])
	b.ratio("x-linear", times[1], times[0]*many/few)
	b.metric(float64(peak)*1024/1e6, "peak-MB")
}

// furtherChecksByHand reads what cp-health reads about admission, the Service, the workers, kubeadm's configuration
// and the kubelets. It leaves out tokens, Secrets and whatever else each apiserver would have to be asked by itself.
func furtherChecksByHand(nodes ...string) []string {
	lines := []string{
		"get validatingwebhookconfigurations,mutatingwebhookconfigurations," +
			"validatingadmissionpolicybindings,apiservices",
		"run probe --image pause --dry-run=server",
		"get endpointslice kubernetes",
		"get leases -n kube-node-lease",
		"get configmap -n kube-system kubeadm-config",
	}
	for _, node := range nodes {
		for _, page := range []string{"configz", "metrics", "stats/summary"} {
			lines = append(lines, "get --raw /api/v1/nodes/"+node+"/proxy/"+page)
		}
	}
	return lines
}

// checksByHand asks whether each process is up, but for the schedulers and the controller managers.
func checksByHand(nodes ...string) []string {
	const pki = "/etc/kubernetes/pki/etcd/"
	const certificates = "--cacert " + pki + "ca.crt --cert " + pki + "server.crt --key " + pki + "server.key "
	lines := []string{
		"get nodes",
		"get pods -n kube-system -l tier=control-plane",
		"get leases -n kube-system kube-scheduler kube-controller-manager",
	}
	for _, node := range nodes {
		etcdctl := "exec -n kube-system etcd-" + node + " -- etcdctl " + certificates
		lines = append(lines,
			etcdctl+"endpoint status",
			etcdctl+"member list",
			"get --raw /api/v1/nodes/https:"+node+":6443/proxy/readyz",
			"get --raw /api/v1/nodes/"+node+"/proxy/healthz")
	}
	return lines
}

// restoreElectionTimeout gives etcd its default, since the lab's long one would be most of what is timed.
func (b bench) restoreElectionTimeout() {
	for _, host := range controlPlaneNodes() {
		b.on(host, "cd "+manifests+`; grep -q election-timeout etcd.yaml || exit 0
			old=$(pidof etcd)
			sed -i '/--election-timeout/d; /--heartbeat-interval/d' etcd.yaml
			while kill -0 $old; do sleep 1; done`)
		b.kubectl("cp-health --wait 3m").exits(0)
	}
}

// dropped cuts a host off, and reports the slowest run for each kind of access to etcd. The host is cut once as etcd's
// leader and once as a follower. The first run starts with the cut, while the balancer still sends requests to it.
func (b bench) dropped(w etcdAccess, fault string, ports ...int) {
	b.restoreElectionTimeout()
	want := "Unhealthy config.kubeadm@control-plane " + fault // kubeadm-config still has the lab's election timeout.
	host := b.lab.Host("cp3")
	for i, name := range []string{"certificates", "inventory", "kubeconfig"} {
		var slowest time.Duration
		for _, leader := range []string{"cp3", "cp1"} {
			b.get("cp-etcd move-leader --yes " + leader)
			b.must(host.Cut(ports...))
			for run := range 2 {
				report, p := b.report(w.each()[i])
				b.Logf("%s, %s leads, run %d: %s in %s", name, leader, run, summary(report), p.took)
				slowest = max(slowest, p.took)
				if summary(report) != want {
					b.Errorf("the verdict is %q, want %q", summary(report), want)
				}
			}
			b.must(host.Reconnect())
			b.kubectl("cp-health --wait 3m").exits(0)
		}
		b.milliseconds(name+"-worst", slowest)
	}
}

// large cannot interleave its two sides, so each is compared with a request whose cost is constant.
func (b bench) large(w etcdAccess) {
	// Nothing runs on the added Nodes, and their controllers would spend the machine on evicting the Pods.
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		const edit = "sed -i 's/--controllers=.*/--controllers=serviceaccount-controller/' "
		b.on(host, edit+manifests+"kube-controller-manager.yaml")
	}
	proxy, requests := b.countingProxy("cp1")
	measure := func(size string) []time.Duration {
		b.kubectl("cp-health --wait 3m").exits(0)
		time.Sleep(30 * time.Second) // Components have just started, or are loading the new objects.
		b.kubectl("cp-health --wait 3m").exits(0)
		requests.Store(0)
		b.get("cp-health --no-shortcuts" + w.certificates + proxy) // A shortcut would go round the proxy.
		b.metric(float64(requests.Load()), size+"-requests")
		times := interleave(31, b.timed("cp-health"+w.certificates), b.timed("get node cp1"))
		b.milliseconds(size, times[0])
		return times
	}
	small := measure("small")
	b.addFiller(5000, 20000)
	large := measure("large")
	b.ratio("x-small", large[0], small[0])
	b.metric(large[0].Seconds()/large[1].Seconds()/(small[0].Seconds()/small[1].Seconds()), "x-small-corrected")
}

// countingProxy returns the flags that lead through it. It serves an apiserver's own certificate,
// so that the kubeconfig works as it is.
func (b bench) countingProxy(host string) (flags string, requests *atomic.Int64) {
	pair := []byte(b.on(host, "cat /etc/kubernetes/pki/apiserver.crt /etc/kubernetes/pki/apiserver.key"))
	certificate, err := tls.X509KeyPair(pair, pair)
	b.must(err)
	listener, err := b.lab.Listen()
	b.must(err)
	proxy := b.apiProxy()
	requests = new(atomic.Int64)
	count := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		requests.Add(1)
		proxy.ServeHTTP(w, request)
	})
	front := &httptest.Server{
		Listener: listener,
		TLS:      &tls.Config{Certificates: []tls.Certificate{certificate}},
		Config:   &http.Server{Handler: count},
	}
	front.StartTLS()
	b.Cleanup(front.Close)
	return " --tls-server-name kubernetes --server " + front.URL, requests
}

// addFiller puts half of the Pods in kube-system, as a network plugin and kube-proxy would be.
func (b bench) addFiller(nodes, pods int) {
	b.create(nodes, func(i int) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Node,
			metadata: {name: worker-%d, labels: {kubernetes.io/hostname: worker-%[1]d}}}`, i)
	})
	b.create(pods, func(i int) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: pod-%d, namespace: %s, labels: {app: filler}},
			spec: {nodeName: worker-%d, automountServiceAccountToken: false,
				containers: [{name: main, image: pause}]}}`,
			i, []string{"default", "kube-system"}[i%2], i%nodes)
	})
}

// cloneCluster makes paused Clusters whose Secrets and Machines lead to the control plane of wl.
func (b bench) cloneCluster(few, many int) {
	b.create(many, func(i int) string {
		size := "many"
		if i < few {
			size = "few"
		}
		return fmt.Sprintf(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster,
			metadata: {name: c%d, namespace: default, labels: {clone: %s}},
			spec: {paused: true,
				controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: c%[1]d}}}`,
			i, size)
	})
	spec := b.get("get kcp wl -o jsonpath={.spec}")
	b.create(many, func(i int) string {
		return fmt.Sprintf(`{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane,
			metadata: {name: c%d, namespace: default}, spec: %s}`, i, spec)
	})
	for _, secret := range []string{"kubeconfig", "etcd"} {
		data := b.get("get secret wl-" + secret + " -o jsonpath={.data}")
		b.create(many, func(i int) string {
			return fmt.Sprintf(`{apiVersion: v1, kind: Secret,
				metadata: {name: c%d-%s, namespace: default}, data: %s}`, i, secret, data)
		})
	}
	for n, providerID := range strings.Fields(b.get("get machines -o jsonpath={.items[*].spec.providerID}")) {
		b.create(many, func(i int) string {
			return fmt.Sprintf(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine,
				metadata: {name: c%d-%d, namespace: default, labels: {cluster.x-k8s.io/control-plane: ""}},
				spec: {clusterName: c%[1]d, providerID: %[3]q, bootstrap: {dataSecretName: none},
					infrastructureRef: {apiGroup: %[4]s, kind: LabMachine, name: none}}}`,
				i, n, providerID, lab.InfrastructureGroup)
		})
	}
}

// create makes count objects, several at a time.
func (b bench) create(count int, manifest func(i int) string) {
	client, err := b.lab.Client(b.lab.Kubeconfig())
	b.must(err)
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error {
			var object unstructured.Unstructured
			if err := yaml.Unmarshal([]byte(strings.ReplaceAll(manifest(i), "\t", " ")), &object); err != nil {
				return err
			}
			kind := object.GroupVersionKind()
			resource := client.Resource(kind.GroupVersion().WithResource(strings.ToLower(kind.Kind) + "s"))
			_, err := resource.Namespace(object.GetNamespace()).Create(ctx, &object, metav1.CreateOptions{})
			return err
		})
	}
	b.must(group.Wait())
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakKiB waits for the process, and returns its largest resident size. The figure that wait(2)
// gives would include this test's own memory, which the child shared until its exec.
func (p *process) peakKiB() (peak int) {
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
		match := highWaterMark.FindSubmatch(status)
		if match != nil {
			peak, _ = strconv.Atoi(string(match[1]))
		}
		select {
		case <-p.done:
			return peak
		case <-time.After(20 * time.Millisecond):
		}
	}
}
