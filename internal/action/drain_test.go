package action

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/drain"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// drainedNode is an API with one cordoned node, whose one pod takes a number of rounds to end.
type drainedNode struct {
	// comesBack has the pod's controller put a successor on the node.
	comesBack   bool
	tolerations []corev1.Toleration
	roundsToEnd int

	mu                          sync.Mutex
	pod                         *corev1.Pod
	made, evictions, lists, age int
}

func (n *drainedNode) makePod() {
	n.made++
	name := fmt.Sprint("operator-", n.made)
	n.age = 0
	n.pod = &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "network", Name: name, UID: types.UID(name),
			OwnerReferences: []metav1.OwnerReference{{Kind: "Operator", Name: "o", UID: "o", Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: "cp1", Tolerations: n.tolerations},
	}
}

func (n *drainedNode) tick() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pod == nil || n.pod.DeletionTimestamp == nil {
		return
	}
	n.age++
	if n.age < n.roundsToEnd {
		return
	}
	n.pod = nil
	if n.comesBack {
		n.makePod()
	}
}

func (n *drainedNode) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	var reply any = struct{}{}
	path := r.URL.Path
	switch {
	case path == "/api/v1/pods":
		n.lists++
		list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
		if n.pod != nil {
			list.Items = append(list.Items, *n.pod)
		}
		reply = list
	case strings.HasSuffix(path, "/leases"):
	case strings.HasSuffix(path, "/eviction"):
		n.evictions++
		n.pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(time.Hour)))
	case n.pod != nil && strings.HasSuffix(path, "/pods/"+n.pod.Name):
		reply = n.pod
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// drainNode takes rounds until the drain ends, and returns its notes.
func (n *drainedNode) drain(t *testing.T, node cluster.Node) string {
	t.Helper()
	n.makePod()
	server := httptest.NewServer(n)
	defer server.Close()
	api, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	defer api.Close()
	executor, op := New(&clients.Set{API: api}, Options{}, "test"), &plan.Operation{Spec: &drain.Spec{}}
	step := plan.Step{Action: plan.DrainNode, Target: &plan.Target{Name: node.Name}}
	for range 50 {
		err := executor.Do(t.Context(), op, step, &cluster.Snapshot{Time: time.Now(), Nodes: []cluster.Node{node}})
		if err == nil {
			return strings.Join(op.Status.Notes, "\n")
		}
		if !retry.IsInProgress(err) {
			t.Fatal(err)
		}
		n.tick()
	}
	t.Fatalf("the drain has not ended after %d evictions", n.evictions)
	return ""
}

func healthyNode() cluster.Node {
	ok := cluster.ProbeResult{State: cluster.OK}
	return cluster.Node{Name: "cp1", Cordoned: true, Kubelet: ok, APIServer: cluster.Component{Probe: ok}}
}

func TestAPodThatToleratesTheCordonIsEvictedOnceAndNamed(t *testing.T) {
	n := &drainedNode{comesBack: true, tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}
	notes := n.drain(t, healthyNode())
	if n.evictions != 1 || !strings.Contains(notes, "network/operator-2") {
		t.Errorf("%d evictions, notes %q", n.evictions, notes)
	}
}

func TestAPodThatBypassesTheSchedulerDoesNotKeepTheDrainGoing(t *testing.T) {
	n := &drainedNode{comesBack: true}
	notes := n.drain(t, healthyNode())
	if n.evictions != 2 || !strings.Contains(notes, "network/operator-3") {
		t.Errorf("%d evictions, notes %q", n.evictions, notes)
	}
}

func TestADrainListsPodsOnlyAtItsStartAndEnd(t *testing.T) {
	n := &drainedNode{roundsToEnd: 20}
	n.drain(t, healthyNode())
	if n.lists != 2 || n.pod != nil {
		t.Errorf("%d lists, pod left: %t", n.lists, n.pod != nil)
	}
}

func TestABrokenAPIServerCutsADrainShortOnlyIfTheKubeletDependsOnIt(t *testing.T) {
	for notReady, waits := range map[string]bool{"": true, "Kubelet stopped posting node status.": false} {
		node := healthyNode()
		node.APIServer.Probe.State, node.NotReady = cluster.Refused, notReady
		n := &drainedNode{roundsToEnd: 20}
		n.drain(t, node)
		if (n.pod == nil) != waits {
			t.Errorf("NotReady %q: the pod had ended: %t", notReady, n.pod == nil)
		}
	}
}
