package action

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// worldWithPod has one Node, which runs one pod of a StatefulSet. It counts the writes to either cluster.
func worldWithPod(t *testing.T, policy string) (*World, *atomic.Int32) {
	const pod = `{"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "w1"},
		"metadata": {"name": "db-0", "namespace": "ns", "uid": "db-0", "labels": {"app": "db"},
		"ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet",
"name": "db", "uid": "db", "controller": true}]}}`
	writes := &atomic.Int32{}
	w := worldAnswering(t, func(r *http.Request) string {
		switch path := r.URL.Path; {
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
	s := &cluster.Snapshot{Groups: []cluster.Group{{
		UID: "md", Field: field, Rollout: &cluster.Rollout{Field: field},
		Machines: []cluster.Machine{{Name: "m1", UID: "m1", Node: "w1", MarkedForDeletion: true}},
	}}}
	target := plan.Target{Name: "m1", Machine: "m1", MachineUID: "m1"}
	for _, action := range []plan.Action{
		plan.SetCount, plan.SetRollout, plan.LowerCount, plan.DeleteMachine, plan.Remediate, plan.RetractCount,
	} {
		for _, policy := range []string{"", "policy"} {
			w, writes := worldWithPod(t, policy)
			intent := &plan.Intent{Group: "md", Field: &field, Leaving: []plan.Target{target}}
			err := w.Do(t.Context(), intent, plan.Step{Action: action, On: &target}, s)
			switch {
			case policy == "":
				if writes.Load() != 1 {
					t.Errorf("%s, for a pod that has not opted in: %d writes, %v", action, writes.Load(), err)
				}
			case writes.Load() != 0:
				t.Errorf("%s was written", action)
			case action == plan.RetractCount:
				if !errors.As(err, &apply.Final{}) {
					t.Errorf("%s: %v", action, err)
				}
			case !errors.As(err, new(apply.Pending)) || len(intent.PodHandovers) != 1:
				t.Errorf("%s: the handovers are %+v: %v", action, intent.PodHandovers, err)
			}
		}
	}
}
