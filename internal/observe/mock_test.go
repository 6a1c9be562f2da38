package observe

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/kubetest"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const never = time.Hour

// mockAPI has the nodes cp1 to cp3, whose kubelets and apiservers answer through its proxy. It has no
// pods, so the best verdict is Unknown, and tests look for errors and at single answers.
//
// Requests go by short names: nodes, pods, leases, readyz, "node cp1", and "cp1 kubelet",
// "cp1 apiserver" and "cp1 port" for what the proxy relays.
type mockAPI struct {
	// delay says how long the nth request of that name takes, counting from 1.
	delay func(name string, nth int) time.Duration
	// etcdCheckFails is how long after the start every /readyz says so.
	etcdCheckFails time.Duration
	// garbled names a request that gets a proxy's error page the first time.
	garbled string
	// forbidden is how many lists of Nodes get 403.
	forbidden int
	// notReady names a Node that is not Ready, and deleted one that only the cache still has.
	notReady, deleted string
	// unrouted names a node to which the proxy finds no route.
	unrouted string

	started  time.Time
	mu       sync.Mutex
	requests map[string]int
	// uncached counts the lists that etcd would have to serve.
	uncached int
}

func nameOf(r *http.Request) string {
	node, relayed := strings.CutPrefix(r.URL.Path, "/api/v1/nodes/")
	switch {
	case strings.Contains(r.URL.Path, "/leases/"):
		return "leases"
	case !relayed:
		return path.Base(r.URL.Path)
	case !strings.Contains(node, "/proxy/"):
		return "node " + node
	case strings.HasPrefix(node, "https:"):
		return strings.Split(node, ":")[1] + " apiserver"
	case strings.Contains(node, ":"):
		return strings.Split(node, ":")[0] + " port"
	}
	return strings.Split(node, "/")[0] + " kubelet"
}

func (m *mockAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := nameOf(r)
	m.mu.Lock()
	m.requests[name]++
	nth := m.requests[name]
	if (name == "nodes" || name == "pods") && r.URL.Query().Get("resourceVersion") != "0" {
		m.uncached++
	}
	m.mu.Unlock()
	if name == m.garbled && nth == 1 {
		http.Error(w, "Bad Gateway", http.StatusBadGateway)
		return
	}
	if m.delay != nil && !kubetest.Delay(r, m.delay(name, nth)) {
		return
	}
	w.Header().Set("Content-Type", "application/json")
	status := func(code int, reason, message string) {
		w.WriteHeader(code)
		const format = `{"apiVersion": "v1", "kind": "Status", "status": "Failure",
			"code": %d, "reason": %q, "message": %q}`
		_, _ = fmt.Fprintf(w, format, code, reason, message)
	}
	switch {
	case name == "nodes" && nth <= m.forbidden:
		status(http.StatusForbidden, "Forbidden", "forbidden")
	case name == "nodes":
		_ = json.NewEncoder(w).Encode(corev1.NodeList{
			Items: []corev1.Node{m.node("cp1"), m.node("cp2"), m.node("cp3")},
		})
	case name == "pods":
		_ = json.NewEncoder(w).Encode(corev1.PodList{})
	case name == "leases", name == "node "+m.deleted:
		status(http.StatusNotFound, "NotFound", "not found")
	case strings.HasPrefix(name, "node "):
		node := m.node(strings.TrimPrefix(name, "node "))
		node.Spec.Unschedulable = true // The cache has yet to see this.
		_ = json.NewEncoder(w).Encode(node)
	case m.unrouted != "" && strings.HasPrefix(name, m.unrouted):
		status(http.StatusServiceUnavailable, "ServiceUnavailable", "error trying to reach service: no route to host")
	case strings.HasSuffix(name, " port"):
		status(http.StatusServiceUnavailable, "ServiceUnavailable", "error trying to reach service: connection refused")
	case (name == "readyz" || strings.HasSuffix(name, " apiserver")) && time.Since(m.started) < m.etcdCheckFails:
		http.Error(w, "[-]etcd failed: reason withheld", http.StatusInternalServerError)
	default:
		_, _ = io.WriteString(w, "ok")
	}
}

func (m *mockAPI) node(name string) corev1.Node {
	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
	if name == m.notReady {
		ready.Status = corev1.ConditionUnknown
	}
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid", Labels: map[string]string{kube.ControlPlaneRole: ""}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{ready}},
	}
}

func (m *mockAPI) count(name string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests[name]
}

func (m *mockAPI) observer(t *testing.T) *Observer {
	m.started = time.Now()
	m.requests = map[string]int{}
	api, err := kube.New(kubetest.Serve(t, m))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return &Observer{Clients: &clients.Set{API: api, Timeout: clients.DefaultTimeout}}
}

// taking delays the requests that have one of the names.
func taking(d time.Duration, names ...string) func(string, int) time.Duration {
	return func(name string, _ int) time.Duration {
		if slices.Contains(names, name) {
			return d
		}
		return 0
	}
}

// errorsIn lists the findings that make a Snapshot Unhealthy, as check@subject.
func errorsIn(s *cluster.Snapshot) string {
	var found []string
	for _, f := range health.Evaluate(s, health.Options{}).Findings {
		if f.Severity == health.SeverityError {
			found = append(found, f.Check+"@"+f.Subject)
		}
	}
	return strings.Join(found, " ")
}
