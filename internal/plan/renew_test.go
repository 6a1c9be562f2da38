package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func renewal(withinDays time.Duration, nodes ...string) certs.Request {
	const day = 24 * time.Hour
	return certs.Request{Nodes: nodes, Within: withinDays * day, Lifetime: 365 * day}
}

func TestARenewalThatWouldBeDueAgainIsDecidedUpFront(t *testing.T) {
	c := scenario.Build("stacked 3", "inventory", "file cp1 /etc/kubernetes/admin.conf 365", "served cp1 365")
	policy := renewal(400, "cp1")
	_, err := certs.Renew(c.Snapshot(), policy, health.Options{})
	if err == nil || !strings.Contains(err.Error(), "365d") {
		t.Errorf("error %v, want a refusal that names the lifetime", err)
	}

	policy.AllowShort = true
	op, err := certs.Renew(c.Snapshot(), policy, health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, action := range []plan.Action{plan.RenewCertificates, plan.RestartControlPlane, plan.EndRenewal} {
		op.Status.MarkDone(action, "cp1")
	}
	steps, err := planner(op, c).Remaining()
	if err != nil || len(steps) > 0 {
		t.Errorf("once it is allowed and done: steps %v, error %v", keys(steps), err)
	}
}

func TestNothingRestartsForACertificateOfAnExternalCA(t *testing.T) {
	s := scenario.Build("stacked 3", "inventory", "file cp1 /etc/kubernetes/admin.conf 10").Snapshot()
	s.Node("cp1").Certificates[1].ExternalCA = true
	_, err := certs.Renew(s, renewal(30, "cp1"), health.Options{})
	if err == nil || !strings.Contains(err.Error(), "admin.conf on cp1") {
		t.Errorf("error %v, want a refusal that names the file", err)
	}
}

func TestAnUnfinishedRenewalEnablesTheBackendThatItDisabled(t *testing.T) {
	for _, wasEnabled := range []bool{true, false} {
		c := scenario.Build("stacked 3", "inventory", "balancer", "backend cp1 down").Edit(func(s *cluster.Snapshot) {
			s.Node("cp1").BackendDrained = true
		})
		request := renewal(30, "cp1")
		request.Unfinished = map[string]certs.Node{"cp1": {BackendWasEnabled: wasEnabled}}
		op, err := certs.Renew(c.Snapshot(), request, health.Options{})
		if err != nil {
			t.Fatal(err)
		}
		p, steps := plannerOn(t, op, c.Snapshot())
		got := keys(steps)
		if slices.Contains(got, "lb-promote/cp1") != wasEnabled || p.Incomplete() == "" {
			t.Errorf("it was enabled: %t; steps %v, incomplete: %q", wasEnabled, got, p.Incomplete())
		}
	}
}

func TestARenewalSparesTheNodesThatKnowOnlyOneAPIServer(t *testing.T) {
	c := scenario.Build("stacked 3", "inventory", "file cp1 /etc/kubernetes/admin.conf 10")
	request := renewal(30, "cp1")
	request.Unfinished = map[string]certs.Node{"cp1": {Target: plan.Target{Pinned: true}}}
	op, err := certs.Renew(c.Snapshot(), request, health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	p, steps := plannerOn(t, op, c.Snapshot())
	const want = "renew/cp1 divert-clients/cp1 restart/cp1 wait/renewed/cp1 return-clients/cp1 end-renewal/cp1"
	if got := strings.Join(keys(steps), " "); got != want {
		t.Errorf("the steps are %s, want %s", got, want)
	}
	// The run that was killed may have diverted them.
	if got := keys(p.Rollback()); !slices.Equal(got, []string{"return-clients/cp1"}) {
		t.Errorf("the rollback is %v", got)
	}
}
