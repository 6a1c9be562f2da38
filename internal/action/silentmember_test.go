package action

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// failuresAfter gives the leader's count of failed sends, some time after the first attempt at a step.
type failuresAfter func(time.Duration) (int, error)

// heldBackFor tries a step on cp3 every second, and returns when it may be taken.
func heldBackFor(t *testing.T, action plan.Action, fault string, failures failuresAfter) time.Duration {
	s := scenario.Build("stacked 3", fault).Snapshot()
	target := plan.Bind(s, "cp3")
	peer := target.MemberIn(s.Membership()).ID
	began := time.Now()
	read := func(_ context.Context, member cluster.MemberStatus, names ...string) (metrics.Page, error) {
		if member.ID != s.Membership().Leader().ID {
			t.Errorf("%s was asked, which does not lead", member.DisplayName())
		}
		count, err := failures(time.Since(began))
		if err != nil {
			return nil, err
		}
		text := fmt.Sprintf("%s{To=%q} %d\n", etcd.SendFailuresMetric, peer, count)
		return metrics.Parse(strings.NewReader(text), names...)
	}
	attempt := task{
		Executor: New(&clients.Set{MemberMetrics: read}, Options{}, ""),
		scope:    plan.Scope{Targets: plan.Targets{Leaving: []plan.Target{target}}},
		step:     plan.Step{Action: action},
		target:   &target,
		snapshot: s,
	}
	for ; ; time.Sleep(time.Second) {
		err := attempt.awaitSilentMembers(t.Context())
		if err == nil {
			return time.Since(began)
		}
		if !errors.As(err, new(retry.InProgressError)) || !strings.Contains(err.Error(), "cp3") {
			t.Fatal(err)
		}
	}
}

func TestARemovalWaitsUntilTheLeaderHasGivenUpOnASilentMember(t *testing.T) {
	givesUp := func(after time.Duration) (int, error) { return 10 * int(max(after.Seconds()-19, 0)), nil }
	neverGivesUp := func(time.Duration) (int, error) { return 0, nil }
	unreadable := func(time.Duration) (int, error) { return 0, io.EOF }
	brieflyUnreadable := func(after time.Duration) (int, error) {
		if after == 5*time.Second {
			return unreadable(after)
		}
		return givesUp(after)
	}
	for name, c := range map[string]struct {
		action   plan.Action
		fault    string
		failures failuresAfter
		want     time.Duration
	}{
		"by us":                       {plan.RemoveMember, "off cp3", givesUp, 30 * time.Second},
		"by deleting its Machine":     {plan.DeleteMachine, "off cp3", givesUp, 30 * time.Second},
		"by remediation":              {plan.Remediate, "off cp3", givesUp, 30 * time.Second},
		"by fewer replicas":           {plan.SetReplicas, "off cp3", givesUp, 30 * time.Second},
		"through a failed read":       {plan.RemoveMember, "off cp3", brieflyUnreadable, 30 * time.Second},
		"but not for ever":            {plan.RemoveMember, "off cp3", neverGivesUp, plan.SilentMemberTimeout},
		"not without metrics":         {plan.RemoveMember, "off cp3", unreadable, 0},
		"not for a healthy member":    {plan.RemoveMember, "inventory", neverGivesUp, 0},
		"not for a stopped member":    {plan.RemoveMember, "stop cp3 etcd", neverGivesUp, 0},
		"not before some other steps": {plan.DeleteNode, "off cp3", neverGivesUp, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if got := heldBackFor(t, c.action, c.fault, c.failures); got != c.want {
					t.Errorf("it waited %s, want %s", got, c.want)
				}
			})
		})
	}
}
