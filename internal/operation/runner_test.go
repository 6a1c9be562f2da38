package operation_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/etcdmaint"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestADryRunWritesNothing(t *testing.T) {
	m := shrink().model(t)
	result := m.start(t.Context(), operation.Request{Confirmation: operation.Confirmation{DryRun: true}})
	if result.Status != operation.Planned || len(result.Plan.Steps) == 0 || len(m.taken) > 0 || m.Text != "" {
		t.Errorf("%+v, after %v", result, m.taken)
	}
}

func TestAnotherRequestIsRefusedWhileOneIsUnfinished(t *testing.T) {
	m := shrink().model(t)
	m.killAt("after mark/cp1")
	_ = m.run(t.Context())
	result := m.start(t.Context(), operation.Request{Invocation: operation.Invocation{Verb: "rollout"}})
	if result.Status != operation.Refused || !strings.Contains(result.Hint, "--abort") || len(m.taken) != 1 {
		t.Errorf("%+v, after %v", result, m.taken)
	}
}

func TestOnlyAnAbortDeletesADamagedRecord(t *testing.T) {
	for abort, want := range map[bool]operation.Status{false: operation.Refused, true: operation.Aborted} {
		m := shrink().model(t)
		m.Text = `{"version": 2`
		result := m.start(t.Context(), operation.Request{Abort: abort})
		if result.Status != want || (m.Text == "") != abort || len(m.taken) > 0 {
			t.Errorf("abort %t: %+v, record %q", abort, result, m.Text)
		}
	}
}

func TestOnlyAnAPIThatIsSeenToBeDownExcusesTheLock(t *testing.T) {
	everyAPIServer := func(state cluster.State) func(*cluster.Snapshot) {
		return func(s *cluster.Snapshot) {
			s.Target.Name, s.API.Answer.State, s.API.Readyz.State = "", state, state
			for i := range s.Nodes {
				s.Nodes[i].APIServer.Probe.State = state
			}
		}
	}
	expired := func(s *cluster.Snapshot) {
		everyAPIServer(cluster.Unknown)(s)
		s.Nodes[0].Certificates[0].NotAfter = s.Time.Add(-time.Hour)
	}
	nothing := func(context.Context, *cluster.Snapshot) (*plan.Operation, error) {
		return &plan.Operation{Spec: &etcdmaint.RepairSpec{}}, nil
	}
	for name, test := range map[string]struct {
		lock          operation.LockMode
		missingRights string
		edit          func(*cluster.Snapshot)
		starts        bool
	}{
		"a denial":              {operation.Transient, "leases", everyAPIServer(cluster.Refused), false},
		"a timeout":             {operation.Transient, "", everyAPIServer(cluster.OK), false},
		"nothing but timeouts":  {operation.Transient, "", everyAPIServer(cluster.NoResponse), false},
		"no apiserver runs":     {operation.Transient, "", everyAPIServer(cluster.Refused), true},
		"a certificate expired": {operation.Transient, "", expired, true},
		"a repair is denied":    {operation.BestEffort, "leases", everyAPIServer(cluster.OK), true},
	} {
		m := newModel(t, scale.Request{}, "stacked 3", "inventory")
		m.Edit(test.edit)
		m.Err = &store.UnavailableError{Err: errors.New("failed"), MissingRights: test.missingRights}
		result := m.runner().Run(t.Context(), operation.Request{Lock: test.lock, Decide: nothing})
		if (result.Status == operation.Done) != test.starts {
			t.Errorf("%s: %+v", name, result)
		}
	}
}
