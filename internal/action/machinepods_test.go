package action

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/workers"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// executorWithPod has one Node, which runs one pod of a StatefulSet. It counts the writes to either cluster.
func executorWithPod(t *testing.T, policy string) (*Executor, *atomic.Int32) {
	const pod = `{"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "w1"},
		"metadata": {"name": "db-0", "namespace": "ns", "uid": "db-0", "labels": {"app": "db"},
		"ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet",
"name": "db", "uid": "db", "controller": true}]}}`
	writes := &atomic.Int32{}
	w := executorAnswering(t, func(r *http.Request) string {
		path := r.URL.Path
		switch {
		case r.Method != http.MethodGet:
			writes.Add(1)
		case strings.HasSuffix(path, "/nodes/w1"):
			return `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w1", "uid": "node"},
				"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`
		case strings.HasSuffix(path, "/pods"):
			return `{"apiVersion": "v1", "kind": "PodList", "items": [` + pod + `]}`
		case strings.HasSuffix(path, "/leases"):
			return `{"apiVersion": "coordination.k8s.io/v1", "kind": "LeaseList"}`
		case strings.HasSuffix(path, "/statefulsets/db"):
			return fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "StatefulSet",
				"metadata": {"name": "db", "uid": "db", "annotations": {"kubectl-cp/handover": %q}},
				"spec": {"replicas": 1, "selector": {"matchLabels": {"app": "db"}}}}`, policy)
		case strings.Contains(path, "/configmaps/"):
			return `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml":
				"apiVersion: kubectl-cp/v1\nkind: HandoverPolicy\ngateOnly: true\nsafe: {command: [check]}\n"}}`
		case strings.HasSuffix(path, "s"):
			return `{"apiVersion": "v1", "kind": "List", "items": []}`
		}
		return `{"apiVersion": "test/v1", "kind": "Any"}`
	})
	w.Cluster = &capi.Cluster{Management: &capi.Management{API: w.API, Version: "v1beta2"}, Namespace: "ns"}
	return w, writes
}

func TestNoControllerIsToldWhileAPodAwaitsItsHandover(t *testing.T) {
	field := cluster.Field{Kind: cluster.KindMachineDeployment, Name: "md", Path: "spec.replicas"}
	replicas := plan.ReplicasParams{Field: field}
	for action, params := range map[plan.Action]any{
		plan.SetReplicas: replicas, plan.FinishSurge: replicas, plan.CancelSurge: replicas,
		plan.SetRolloutAfter: plan.RolloutParams{Field: field}, plan.DeleteMachine: nil, plan.Remediate: nil,
	} {
		step := plan.Step{
			Action: action,
			Params: params,
			Target: &plan.Target{Name: "m1", Machine: "m1", MachineUID: "m1"},
			Drains: []cluster.Machine{{Name: "m1", UID: "m1", Node: "w1"}},
		}
		op := &plan.Operation{Spec: &workers.Spec{}}
		executor, writes := executorWithPod(t, "")
		err := executor.Do(t.Context(), op, step, &cluster.Snapshot{})
		if writes.Load() != 1 {
			t.Errorf("%s, for a pod that has not opted in: %d writes, %v", action, writes.Load(), err)
		}
		executor, writes = executorWithPod(t, "policy")
		err = executor.Do(t.Context(), op, step, &cluster.Snapshot{})
		postponed := retry.IsInProgress(err) && len(op.Status.PodHandovers) == 1
		if writes.Load() != 0 || postponed == (action == plan.CancelSurge) {
			t.Errorf("%s: %d writes, handovers %+v: %v", action, writes.Load(), op.Status.PodHandovers, err)
		}
	}
}
