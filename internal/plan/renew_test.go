package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func renewalPolicy(withinDays time.Duration) plan.RenewalPolicy {
	const day = 24 * time.Hour
	return plan.RenewalPolicy{Within: withinDays * day, Lifetime: 365 * day}
}

func TestARenewalThatWouldBeDueAgainIsDecidedUpFront(t *testing.T) {
	c := scenario.Build("stacked 3", "inventory", "file cp1 /etc/kubernetes/admin.conf 365", "served cp1 365")
	policy := renewalPolicy(400)
	_, err := plan.RenewIntent(c.Snapshot(), []string{"cp1"}, policy, health.Options{})
	if err == nil || !strings.Contains(err.Error(), "365d") {
		t.Errorf("error %v, want a refusal that names the lifetime", err)
	}

	policy.AllowShort = true
	intent, err := plan.RenewIntent(c.Snapshot(), []string{"cp1"}, policy, health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, action := range []plan.Action{plan.Renew, plan.Restart, plan.EndRenewal} {
		intent.MarkDone(plan.Step{Action: action, Subject: "cp1"})
	}
	if steps, err := planner(t, intent, c).Remaining(); err != nil || len(steps) > 0 {
		t.Errorf("once it is allowed and done: steps %v, error %v", keys(steps), err)
	}
}

func TestNothingRestartsForACertificateOfAnExternalCA(t *testing.T) {
	s := scenario.Build("stacked 3", "inventory", "file cp1 /etc/kubernetes/admin.conf 10").Snapshot()
	s.Node("cp1").Certificates[1].ExternalCA = true
	_, err := plan.RenewIntent(s, []string{"cp1"}, renewalPolicy(30), health.Options{})
	if err == nil || !strings.Contains(err.Error(), "admin.conf on cp1") {
		t.Errorf("error %v, want a refusal that names the file", err)
	}
}
