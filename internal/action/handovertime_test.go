package action

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

func executorAnswering(t *testing.T, reply func(*http.Request) string) *Executor {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, reply(r))
	}))
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{
		Host: server.URL, ContentConfig: rest.ContentConfig{ContentType: "application/json"},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return &Executor{Set: &clients.Set{API: api}}
}

func TestAHandoverAddsItsPolicysDeadlinesOnce(t *testing.T) {
	const policy = "apiVersion: kubectl-cp/v1\nkind: HandoverPolicy\ntransferred: {command: [x], deadline: 6h}"
	// The data may move twice, and each of the eleven other phases has ten minutes.
	const allowed = 12*time.Hour + 110*time.Minute
	executor := executorAnswering(t, func(*http.Request) string {
		return fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml": %q}}`, policy)
	})
	attempt := task{Executor: executor, op: &plan.Operation{}}
	for range 2 {
		attempt.allowTimeFor(t.Context(), handover.Subject{Namespace: "shop", Policy: "slow"})
	}
	if attempt.op.Status.HandoverTime != allowed || executor.HandoverTime() != allowed {
		t.Errorf("the drain gets %s, and the run %s", attempt.op.Status.HandoverTime, executor.HandoverTime())
	}
}
