//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

func TestClusterAPI(t *testing.T) {
	r := up(t, lab.CAPI)
	// Both stories spend most of their time waiting for the controller.
	r.step("clusters", func(r rig) {
		for name, story := range map[string]func(rig){"plain": plainCluster, "ClusterClass": classCluster} {
			r.TB.(*testing.T).Run(name, func(t *testing.T) {
				t.Parallel()
				story(newRig(t, r.lab))
			})
		}
	})
	// This step runs alone, since the writers need a quiet machine.
	r.step("shrinks to the newest Machine through the balancer, and drops no write", shrinkUnderWriters)
	r.step("a CronJob replaces the expired Machines", rollsFromACronJob)
	r.step("every cluster at once", func(r rig) {
		soakOnly(r)
		report, _ := r.report("wl")
		r.must(r.lab.Host(report.Nodes[0].Name).Cut())
		r.eventually(time.Minute, func() error {
			p := r.kubectl("cp-health -A")
			rows := strings.Join(strings.Fields(p.stdout.String()), " ")
			onlyOneHealthy := strings.Contains(rows, "classy cc Healthy") &&
				!strings.Contains(rows, "default wl Healthy")
			if p.code == 0 || !onlyOneHealthy {
				return fmt.Errorf("want one healthy cluster and one that is not:\n%s", p)
			}
			p.logged()
			return nil
		})
		r.get("label cluster cc -n classy tier=gold")
		r.kubectl("cp-health -A -l tier=gold").exits(0, "1 Cluster: 1 healthy")
		r.must(r.lab.Host(report.Nodes[0].Name).Reconnect())
	})
}

// balancerSettings name the balancer of the cluster wl, as flags or as annotations by their prefix.
func balancerSettings(prefix string) string {
	backend := lab.Backend(lab.WorkloadPorts()[0])
	return prefix + "lb-host=root@" + lab.BalancerAddress() + " " + prefix + "lb-backend=" + backend
}

// byAge names a report's nodes, oldest first.
func byAge(report health.Report) []string {
	slices.SortFunc(report.Nodes, func(a, b health.NodeReport) int { return a.Created.Compare(b.Created) })
	return nodeNames(report)
}

func (r rig) machines(namespace string) []string {
	const list = "get machines -l cluster.x-k8s.io/control-plane --sort-by=.metadata.creationTimestamp"
	return strings.Fields(r.get(list + " -o jsonpath={.items[*].metadata.name} -n " + namespace))
}

// leavesNoTrace demands that no lock, mark or hook of ours is left.
func (r rig) leavesNoTrace(namespace string) {
	r.Helper()
	const fields = "jsonpath={range.items[*]}{.metadata.name}{.metadata.annotations}{end}"
	left := r.get("get leases,machines -o " + fields + " -n " + namespace)
	if strings.Contains(left, "kubectl-cp") {
		r.Fatalf("left behind: %s", left)
	}
}

func plainCluster(r rig) {
	r.step("healthy", func(r rig) {
		r.equal("route", r.diagnoses("wl --no-shortcuts", "Healthy").Etcd.Members[0].Via, "port-forward")
		r.healthyBy("wl", "port-forward")
		r.kubectl("cp-health nosuch").exits(2, `no Cluster "nosuch"`, "wl -n default")
		r.kubectl("cp-scale --replicas 1").exits(0, "Unchanged")
	})
	r.step("nothing changes without consent", func(r rig) {
		r.kubectl("cp-scale --replicas 3 --dry-run").exits(0, "Scale from 1 to 3", "dry run")
		r.kubectl("cp-scale --replicas 3").exits(1, "Scale from 1 to 3", "--yes")
		r.kubectl("cp-scale --replicas 2 --yes").exits(1, "even count")
		screen := r.terminal("cp-scale --replicas 3")
		screen.shows("Cluster default/wl", "0 before, 1 after", "Ctrl-C will not stop the controller", "Go ahead?")
		screen.press("Enter")
		screen.shows("Declined", "[exit 1]")
		r.equal("replicas", r.get("get kcp wl -o jsonpath={.spec.replicas}"), 1)
		r.leavesNoTrace("default")
	})
	r.step("grows, is interrupted, and is finished by the same command", func(r rig) {
		screen := r.terminal("cp-scale --replicas 3")
		screen.shows("Go ahead?")
		screen.press("y", "Enter")
		screen.shows("✓ Set spec.replicas", "has joined (")
		r.kubectl("cp-scale --replicas 3 --yes").exits(1, "is changing this cluster", "scale from 1 to 3")
		screen.press("C-c")
		screen.shows("Stopped: interrupted", "the controller goes on",
			"To finish: kubectl cp-scale wl -n default --replicas 3", "[exit 1]")
		r.kubectl("cp-health wl").exits(1, "was interrupted", "kubectl cp-scale wl -n default --replicas 3")
		r.kubectl("cp-scale --replicas 5 --yes").exits(1, "is unfinished")
		r.kubectl("cp-scale --replicas 3 --yes").exits(0, "did not finish", "Done").logged()
		report, _ := r.report("wl")
		r.equal("verdict", summary(report), "Healthy")
		r.equal("fault tolerance", report.FaultTolerance, 1)
		r.leavesNoTrace("default")
	})
	nodes := byAge(r.diagnoses("wl", "Healthy"))
	r.step("names the member that is cut off, and will not scale", func(r rig) {
		r.must(r.lab.Host(nodes[2]).Cut(2380))
		r.diagnoses("wl", "Unhealthy etcd.isolated@"+nodes[2])
		r.kubectl("cp-health wl").exits(1).logged()
		r.kubectl("cp-scale wl --replicas 1 --yes").exits(1, "not healthy", nodes[2], "--prefer-unhealthy").logged()
		r.kubectl("cp-scale wl --replicas 5 --yes").exits(1, "not healthy")
		r.equal("replicas", r.get("get kcp wl -o jsonpath={.spec.replicas}"), 3)
		r.must(r.lab.Host(nodes[2]).Reconnect())
		r.kubectl("cp-health wl --wait 3m").exits(0)
	})
	r.step("refuses what the controller or Git would spoil", func(r rig) {
		refuses := func(object, key, value string, phrases ...string) {
			r.get("annotate " + object + " " + key + "=" + value)
			r.kubectl("cp-scale wl --replicas 1 --yes").exits(1, phrases...)
			r.get("annotate " + object + " " + key + "-")
		}
		refuses("machine "+nodes[2], "cluster.x-k8s.io/delete-machine", "", "would take it first")
		refuses("kcp wl", "cluster.x-k8s.io/paused", "", "is paused")
		refuses("kcp wl", "argocd.argoproj.io/tracking-id", "x", "Argo CD owns spec.replicas", "--mark-only")
		r.leavesNoTrace("default")
	})
	r.step("only marks Machines, when replicas are set in Git", func(r rig) {
		r.kubectl("cp-scale wl --replicas 1 --mark-only --yes").
			exits(0, "set spec.replicas to 1 in KubeadmControlPlane wl")
		r.equal("replicas", r.get("get kcp wl -o jsonpath={.spec.replicas}"), 3)
		const marks = "get machines --sort-by=.metadata.creationTimestamp -o " +
			`jsonpath={range.items[*]}[{.metadata.annotations.cluster\.x-k8s\.io/delete-machine}]{end}`
		r.equal("marks", r.get(marks), "[kubectl-cp][kubectl-cp][]")
		r.get("annotate machines --all cluster.x-k8s.io/delete-machine-")
	})
	shrink := "cp-scale wl --replicas 1 --yes " + balancerSettings("--")
	r.step("takes its marks and hooks back when stopped before the write", func(r rig) {
		r.start(shrink).reaches("start   Mark").signal(syscall.SIGTERM).
			exits(1, "Take the hook off", "Nothing is left in flight").logged()
		r.equal("replicas", r.get("get kcp wl -o jsonpath={.spec.replicas}"), 3)
		r.leavesNoTrace("default")
	})
	r.step("reports the hooks of a killed run, and aborts it", func(r rig) {
		r.start(shrink).reaches("start   Mark").signal(syscall.SIGKILL)
		r.eventually(time.Minute, func() error {
			report, p := r.report("wl")
			if !strings.Contains(summary(report), "machine.hook@"+nodes[0]) {
				return fmt.Errorf("the hook is not reported:\n%s", p)
			}
			return nil
		})
		r.kubectl("cp-scale wl --abort --yes").exits(0, "Take the hook off").logged()
		r.leavesNoTrace("default")
	})
	r.step("takes a hook with no record off, and only with consent", func(r rig) {
		r.get("annotate machine "+nodes[0],
			"pre-terminate.delete.hook.machine.cluster.x-k8s.io/kubectl-cp=kubectl-cp")
		r.kubectl("cp-scale wl --replicas 3").exits(1, "Take the hook off", "--yes")
		r.kubectl("cp-health wl").exits(1, "left a hook", "cp-scale wl -n default --abort")
		r.kubectl("cp-rollout --expired --max-age 30d --yes").exits(0, "Take the hook off").logged()
		r.leavesNoTrace("default")
	})
	r.addWorkers("MachineDeployment", "pool") // The CronJob's step needs a worker that is some minutes old.
}

func shrinkUnderWriters(r rig) {
	nodes := byAge(r.diagnoses("wl", "Healthy"))
	r.get("annotate cluster wl " + balancerSettings("kubectl-cp/"))
	r.kubectl("cp-health -A").exits(3)
	r.kubectl("cp-scale wl --replicas 1 --yes").exits(1, "--lb-trust default/wl").logged()
	load := r.write(r.lab.WorkloadKubeconfig("default", "wl"))
	screen := r.terminal("cp-scale wl --replicas 1 --lb-trust default/wl")
	screen.shows("1 before, 0 after", "Type wl to go ahead")
	screen.press("y", "Enter")
	screen.shows("That does not match")
	screen.press("wl", "Enter")
	screen.shows("Done: scale from 3 to 1", "[exit 0]")
	load.settled().noneDropped(leaderMove, backendDrain)
	r.get("annotate cluster wl kubectl-cp/lb-host- kubectl-cp/lb-backend-")
	r.equal("Machines", r.machines("default"), nodes[2:])
	report, _ := r.report("wl")
	r.equal("verdict", summary(report), "Healthy")
	r.leavesNoTrace("default")
}

// classCluster is driven through v1beta1 alone.
func classCluster(r rig) {
	soakOnly(r)
	workload, err := r.lab.CreateCluster(context.Background(), lab.ClusterSpec{
		Namespace: "classy", Name: "cc", ClusterClass: true, FailureDomains: []string{"a", "b", "c"},
	})
	r.must(err)
	target := "cc -n classy --kubeconfig " + r.onlyV1beta1()
	const counts = "get cluster,kcp -n classy -o " +
		"jsonpath={.items[0].spec.topology.controlPlane.replicas},{.items[1].spec.replicas}"
	r.step("grows and keeps its replicas", func(r rig) {
		r.kubectl("cp-health --wait 3m " + target).exits(0)
		r.succeedsWithin(time.Minute, "cp-scale --replicas 3 --dry-run "+target) // Its controllers are still busy.
		load := r.write(workload)
		r.despiteKills("cp-scale --replicas 3 --yes "+target).
			exits(0, "spec.topology.controlPlane.replicas of Cluster cc").logged()
		load.settled().noneFailed()
		r.equal("counts", r.get(counts), "3,3")
		r.diagnoses("--kubeconfig "+workload, "Healthy")
	})
	r.step("replaces a Machine that is off", func(r rig) {
		replacesTheDead(r, "classy", "cc", target, "Delete the Machine")
	})
	nodes := byAge(r.diagnoses(target, "Healthy"))
	r.step("removes an unhealthy node first, even when killed halfway", func(r rig) {
		r.must(r.lab.Host(nodes[1]).Cut(2380))
		r.diagnoses(target, "Unhealthy etcd.isolated@"+nodes[1])
		load := r.write(workload)
		command := "cp-scale --replicas 1 --prefer-unhealthy --yes " + target
		r.start(command).reaches("done    Set ").signal(syscall.SIGKILL).logged()
		r.despiteKills(command).exits(0, "has stopped renewing its lock", "Done").logged()
		// The plugin is not told of this balancer, so writes may fail. None that was acknowledged may be lost.
		load.stop()
		r.equal("Machines", r.machines("classy"), nodes[2:])
		r.equal("counts", r.get(counts), "1,1")
		r.leavesNoTrace("classy")
	})
}

// apiProxy passes requests on to the lab's API, as its admin.
func (r rig) apiProxy() http.Handler {
	config, err := r.lab.RESTConfig(r.lab.Kubeconfig())
	r.must(err)
	config.NextProtos = []string{"http/1.1"} // HTTP/2 cannot be upgraded to a port-forward.
	server, err := url.Parse(config.Host)
	r.must(err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ErrorLog = log.New(io.Discard, "", 0) // The plugin cancels requests that it no longer needs.
	proxy.Transport, err = rest.TransportFor(config)
	r.must(err)
	return proxy
}

// onlyV1beta1 returns a kubeconfig for the management cluster as an older Cluster API would serve it.
func (r rig) onlyV1beta1() string {
	proxy := r.apiProxy()
	listener, err := r.lab.Listen()
	r.must(err)
	const group = `{"kind":"APIGroup","apiVersion":"v1","name":"cluster.x-k8s.io",
		"versions":[{"groupVersion":"cluster.x-k8s.io/v1beta1","version":"v1beta1"}]}`
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		path := request.URL.Path
		switch {
		case path == "/apis/cluster.x-k8s.io":
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, group)
		case strings.Contains(path, "/v1beta2"):
			r.Errorf("the plugin asked for %s", path)
			http.NotFound(w, request)
		default:
			proxy.ServeHTTP(w, request)
		}
	})
	front := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	front.Start()
	r.Cleanup(front.Close)
	path := filepath.Join(r.TempDir(), "kubeconfig")
	const kubeconfig = "{apiVersion: v1, kind: Config, current-context: old, " +
		"clusters: [{name: old, cluster: {server: %q}}], contexts: [{name: old, context: {cluster: old}}]}"
	r.must(os.WriteFile(path, fmt.Appendf(nil, kubeconfig, front.URL), 0o600))
	return path
}
