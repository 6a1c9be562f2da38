package handover

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// humioOperator plays the operator, by its ensurePodsExist and processDownscaling, and LogScale. The cluster logs has
// one pod of its own, one in the pool web and two in the pool store. The first of those, on the node old, is to go.
type humioOperator struct {
	fakeCluster
	logScale   *logScale
	cluster    *unstructured.Unstructured
	downscales bool
	// unschedulable keeps new pods from a node, and jammed keeps the segments on the old pod.
	unschedulable, jammed bool
	made                  int
	// chose names the pods that the operator picked for a downscaling itself.
	chose []string
}

const (
	oldPod   = "logs-store-core-3"
	oldVhost = 3
)

func newHumioOperator(t *testing.T, downscales bool, clusterLabels string) *humioOperator {
	h := &humioOperator{fakeCluster: newFakeCluster(t), downscales: downscales}
	h.logScale = &logScale{nodes: map[int]*logScaleNode{}}
	h.policy("humio", examples(t)["humio"])
	h.cluster = h.create(`{apiVersion: core.humio.com/v1alpha1, kind: HumioCluster, status: {state: Running},
		metadata: {name: logs, labels: {%s}, annotations: {kubectl-cp/handover: humio}},
		spec: {featureFlags: {enableDownscalingFeature: %t}, nodeCount: 1,
			nodePools: [{name: web, spec: {nodeCount: 1}}, {name: store, spec: {nodeCount: 2}}]}}`,
		clusterLabels, downscales)
	h.makePod("logs", "n1")
	h.makePod("logs-web", "n2")
	h.makePod("logs-store", "old")
	h.makePod("logs-store", "n3")
	h.logScale.nodes[oldVhost].segments, h.logScale.nodes[oldVhost].cached = 6, 6
	return h
}

func (h *humioOperator) makePod(pool, node string) {
	h.made++
	name := fmt.Sprint(pool, "-core-", h.made)
	h.pod(h.cluster, name, node, humioPoolLabel+": "+pool)
	if node != "" {
		h.logScale.nodes[h.made] = &logScaleNode{pod: name, alive: true}
	}
}

func (h *humioOperator) patch(patch string) {
	client := h.api.Conn().Dynamic.Resource(resourceOf(h.cluster)).Namespace("shop")
	var err error
	h.cluster, err = client.Patch(h.Context(), "logs", types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	h.must(err)
}

func (h *humioOperator) counts() map[string]int64 {
	h.patch("[]")
	counts := map[string]int64{}
	counts["logs"], _, _ = unstructured.NestedInt64(h.cluster.Object, "spec", "nodeCount")
	pools, _, _ := unstructured.NestedSlice(h.cluster.Object, "spec", "nodePools")
	for _, pool := range pools {
		fields := pool.(map[string]any)
		counts[fmt.Sprint("logs-", fields["name"])], _, _ = unstructured.NestedInt64(fields, "spec", "nodeCount")
	}
	return counts
}

func (h *humioOperator) vhostOf(p corev1.Pod) int {
	vhost, _ := strconv.Atoi(p.Name[strings.LastIndex(p.Name, "-")+1:])
	return vhost
}

func (h *humioOperator) reconcile() {
	pods := h.pods("")
	for vhost, node := range h.logScale.nodes {
		node.alive = slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Name == node.pod })
		if node.alive && node.evicted && node.segments > 0 && (!h.jammed || vhost != oldVhost) {
			node.segments--
		}
		node.cached = node.segments
	}
	for pool, count := range h.counts() {
		inPool := h.pods(humioPoolLabel + "=" + pool)
		switch {
		case len(inPool) < int(count) && h.unschedulable:
			h.makePod(pool, "")
		case len(inPool) < int(count):
			h.makePod(pool, "new")
		case h.downscales:
			h.downscale(inPool, int(count))
		}
	}
}

func (h *humioOperator) downscale(pods []corev1.Pod, count int) {
	marked := 0
	for _, p := range pods {
		node := h.logScale.nodes[h.vhostOf(p)]
		switch {
		case markedForEviction(&p):
			marked++
			if node != nil && node.segments == 0 && p.Annotations[humioVhostAnnotation] == strconv.Itoa(h.vhostOf(p)) {
				h.deletePod(p.Name)
				delete(h.logScale.nodes, h.vhostOf(p))
			}
		case node != nil && node.evicted:
			marked++
			vhost := map[string]string{humioVhostAnnotation: strconv.Itoa(h.vhostOf(p))}
			h.must(PatchPod(h.Context(), h.api.Conn(), &p, map[string]string{humioEvictionLabel: "true"}, vhost))
		}
	}
	if marked == 0 && len(pods) > count {
		h.chose = append(h.chose, pods[0].Name)
	}
}

// handOver runs the old pod's handover to its end. After each step it calls between, and then the operator reconciles.
func (h *humioOperator) handOver(between func(*Runner, *State)) (failure string) {
	h.Helper()
	subject := h.subjectOn("old")
	runner := &Runner{API: h.api, Identity: "test", podClient: h.logScale}
	var result Result
	for range 100 {
		var err error
		result, err = runner.Reconcile(h.Context(), subject)
		h.must(err)
		if result.Ended {
			return result.Failure
		}
		if between != nil {
			between(runner, result.State)
		}
		h.reconcile()
	}
	h.Fatalf("it does not end: %s", result.Progress())
	return ""
}

// settled demands that the counts are as they were, and that these are the pods and the nodes of the pool store.
func (h *humioOperator) settled(suffixes ...string) {
	h.Helper()
	h.reconcile()
	var pods, nodes []string
	for _, p := range h.pods(humioPoolLabel + "=logs-store") {
		pods = append(pods, strings.TrimPrefix(p.Name, "logs-store-core-"))
		if markedForEviction(&p) {
			h.Errorf("pod %s is still marked for eviction", p.Name)
		}
	}
	for vhost, node := range h.logScale.nodes {
		if vhost >= oldVhost {
			nodes = append(nodes, strconv.Itoa(vhost))
		}
		if node.evicted {
			h.Errorf("node %d is still being evicted", vhost)
		}
	}
	slices.Sort(nodes)
	if !slices.Equal(pods, suffixes) || !slices.Equal(nodes, suffixes) || len(h.pods("")) != 4 {
		h.Errorf("the pool has the pods %v and the nodes %v, want %v; there are %d pods",
			pods, nodes, suffixes, len(h.pods("")))
	}
	counts := fmt.Sprint(h.counts())
	if counts != "map[logs:1 logs-store:2 logs-web:1]" {
		h.Errorf("the counts are %s", counts)
	}
	if len(h.chose) > 0 {
		h.Errorf("the operator chose to remove %v", h.chose)
	}
}

func withAndWithoutDownscaling(t *testing.T, test func(h *humioOperator)) {
	for _, downscales := range []bool{false, true} {
		t.Run(fmt.Sprint("downscaling=", downscales), func(t *testing.T) { test(newHumioOperator(t, downscales, "")) })
	}
}

func TestAHumioPodIsReplacedWithinItsPool(t *testing.T) {
	withAndWithoutDownscaling(t, func(h *humioOperator) {
		_, err := (&Runner{API: h.api}).ListPods(h.Context(), "old", kube.DrainOptions{})
		h.must(err) // Its emptyDir is no obstacle, since its data moves.
		old := h.logScale.nodes[oldVhost]
		failure := h.handOver(nil)
		if failure != "" || old.segments > 0 {
			h.Errorf("%d segments were left: %s", old.segments, failure)
		}
		h.settled("4", "5")
	})
}

func TestAHumioPodThatHoldsNothingIsReplaced(t *testing.T) {
	withAndWithoutDownscaling(t, func(h *humioOperator) {
		h.logScale.nodes[oldVhost].segments = 0
		failure := h.handOver(nil)
		if failure != "" {
			h.Error(failure)
		}
		h.settled("4", "5")
	})
}

func TestTheOperatorFinishesADownscalingWhileNobodyRunsTheHandover(t *testing.T) {
	h := newHumioOperator(t, true, "")
	failure := h.handOver(func(_ *Runner, state *State) {
		for i := 0; i < 10 && state.Phase == Transferred && state.Waiting != ""; i++ {
			h.reconcile()
		}
	})
	if failure != "" {
		t.Error(failure)
	}
	h.settled("4", "5")
}

func TestAHumioPodThatIsLostIsReported(t *testing.T) {
	withAndWithoutDownscaling(t, func(h *humioOperator) {
		old := h.logScale.nodes[oldVhost]
		failure := h.handOver(func(_ *Runner, state *State) {
			if state.Phase == Transferred && state.Waiting != "" && old.alive {
				h.deletePod(oldPod)
			}
			if state.Phase == Unregister {
				old.segments = 0
			}
		})
		if !strings.Contains(failure, "before its data had moved") {
			h.Errorf("the failure is %q", failure)
		}
		h.settled("4", "5")
	})
}

func TestAnAbortedHumioHandoverKeepsTheOldPod(t *testing.T) {
	withAndWithoutDownscaling(t, func(h *humioOperator) {
		h.jammed = true
		h.handOver(func(runner *Runner, state *State) {
			runner.Abort = runner.Abort || state.Phase == Transferred && state.Waiting != ""
		})
		h.settled("3", "4")
	})
}

func TestAHumioReplacementThatCannotBeScheduledGoes(t *testing.T) {
	withAndWithoutDownscaling(t, func(h *humioOperator) {
		h.unschedulable = true
		h.handOver(func(runner *Runner, state *State) {
			runner.Abort = runner.Abort || state.Phase == Replace && state.Waiting != ""
		})
		h.settled("3", "4")
	})
}

func TestAHumioPodWhoseReplacementIsLostIsNoLongerEvicted(t *testing.T) {
	withAndWithoutDownscaling(t, func(h *humioOperator) {
		h.jammed = true
		h.handOver(func(_ *Runner, state *State) {
			if state.Phase == Transferred && state.Waiting != "" && !h.unschedulable {
				h.deletePod(state.To.Name)
				h.unschedulable = true
			}
			if state.Phase == Replace && state.Waiting != "" && h.unschedulable {
				h.expire()
			}
		})
		h.settled("3", "4")
	})
}

// expire has each wait for a pod miss its deadline, if the pod is not there at once.
func (h *humioOperator) expire() {
	patch := fmt.Sprintf(`{"data": {"policy.yaml": %q}}`, examples(h)["humio"]+"podDeadline: 1ns\n")
	_, err := h.api.Conn().CoreV1().ConfigMaps("shop").
		Patch(h.Context(), "humio", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	h.must(err)
}

func TestAHumioReplacementOnAUsedVolumeStays(t *testing.T) {
	h := newHumioOperator(t, false, "")
	failure := h.handOver(func(_ *Runner, state *State) {
		if state.Phase == Transfer { // It has the identity, and the flag, of a node that was handed over earlier.
			h.logScale.nodes[5].evicted = true
		}
	})
	if failure != "" {
		t.Error(failure)
	}
	h.settled("4", "5")
}

const (
	trackedByArgo = "argocd.argoproj.io/instance: logs"
	countInGit    = `[{"op": "replace", "path": "/spec/nodePools/1/spec/nodeCount", "value": 2}]`
)

func TestAHumioCountThatGitPutsBackCostsNoPod(t *testing.T) {
	for name, abort := range map[string]bool{"to the end": false, "aborted": true} {
		t.Run(name, func(t *testing.T) {
			h := newHumioOperator(t, false, trackedByArgo)
			h.unschedulable = abort
			rounds := 0
			failure := h.handOver(func(runner *Runner, state *State) {
				rounds++
				if rounds > 2 { // The first time, Git is quicker than the operator.
					h.reconcile()
				}
				h.patch(countInGit)
				runner.Abort = runner.Abort || abort && state.Phase == Replace && state.Waiting != ""
			})
			if abort {
				h.settled("3", "4")
				return
			}
			if failure != "" {
				t.Error(failure)
			}
			h.settled("4", "5")
		})
	}
}

func TestAHumioCountInGitIsRefusedWhereTheOperatorDownscales(t *testing.T) {
	h := newHumioOperator(t, true, trackedByArgo)
	failure := h.handOver(nil)
	if !strings.Contains(failure, "Argo CD") {
		t.Errorf("the failure is %q", failure)
	}
	h.settled("3", "4")
}

func TestAHumioHandoverWaitsForTheWholeCluster(t *testing.T) {
	for want, change := range map[string]func(*humioOperator){
		`in the state "Upgrading"`: func(h *humioOperator) {
			h.patch(`[{"op": "replace", "path": "/status/state", "value": "Upgrading"}]`)
		},
		"logs-web-core-5 is not ready":    func(h *humioOperator) { h.makePod("logs-web", "") },
		"has 3 pods and a nodeCount of 2": func(h *humioOperator) { h.makePod("logs-store", "n4") },
		"removes pod logs-web-core-gone": func(h *humioOperator) {
			h.pod(h.cluster, "logs-web-core-gone", "n4", humioEvictionLabel+`: "true"`)
		},
	} {
		h := newHumioOperator(t, true, "")
		change(h)
		runner := &Runner{API: h.api, Identity: "test", podClient: h.logScale}
		result, err := runner.Reconcile(t.Context(), h.subjectOn("old"))
		if err != nil || result.Phase != Safe || !strings.Contains(result.Waiting, want) {
			t.Errorf("%s, %v; want %s", result.Progress(), err, want)
		}
	}
}
