package live

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// lostMonitor stands for Octavia under CAPO. test/balancer asks the real one what it has to restore.
type lostMonitor struct {
	lb.Balancer
	chosen *cluster.Monitor
	err    error
}

func (l lostMonitor) MonitorToRestore(context.Context) (*cluster.Monitor, error) {
	return l.chosen, l.err
}

func TestSyncRestoresTheChosenMonitor(t *testing.T) {
	const inSync, oneMissing = "stacked 3; balancer", "stacked 2; balancer; join cp3"
	lost := lostMonitor{chosen: &cluster.Monitor{Type: "HTTPS", URLPath: "/readyz"}}
	unreadable := lostMonitor{err: errors.New("no route")}
	for name, c := range map[string]struct {
		lines    string
		balancer lostMonitor
		want     string
	}{
		"nothing is lost":                 {inSync, lostMonitor{}, "the pool needs no change"},
		"the monitor alone":               {inSync, lost, "lb-monitor"},
		"after the backends":              {oneMissing, lost, "lb-promote lb-monitor"},
		"an error holds up no backend":    {oneMissing, unreadable, "lb-promote"},
		"an error is not taken for quiet": {inSync, unreadable, "no route"},
	} {
		hints := func(cluster.Target) health.Options { return health.Options{} }
		s := scenario.Build(strings.Split(c.lines, "; ")...).Snapshot()
		request := New(&clients.Set{Balancer: c.balancer}, nil, hints).SyncPool(lb.Policy{})
		op, err := request.Decide(t.Context(), s)
		var got []string
		if err != nil {
			got = append(got, err.Error())
		} else {
			steps, _ := plan.For(op, s, health.Options{}).Remaining()
			for _, step := range steps {
				got = append(got, string(step.Action))
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
