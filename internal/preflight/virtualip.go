package preflight

import (
	"context"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/vip"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkVIPSetup returns what a joining host is to get of keepalived and HAProxy, or nil if it gets neither.
func (c *checker) checkVIPSetup(ctx context.Context, t plan.Target) *vip.Setup {
	v := c.Snapshot.VirtualIP
	own := v.Candidate(t.Name)
	if v == nil || v.Manager != cluster.Keepalived || own != nil && own.Running {
		return nil
	}
	setup, err := c.VIPSetup(ctx, t)
	if err != nil {
		c.fail("vip", t.Name, "Fix that, and run it again.", "could not make its keepalived like its peers': %v", err)
		return nil
	}
	for _, obstacle := range setup.Obstacles {
		c.fail("vip", t.Name, obstacle.Hint, "%s", obstacle.Fact)
	}
	programs := "keepalived"
	if setup.HasProxy() {
		programs = "HAProxy and keepalived"
	}
	c.note("Once it is ready, %s gets %s as on %s, with the priority %d, which takes the virtual IP from no node.",
		t.Name, programs, setup.Model, setup.Priority)
	return setup
}

// checkVIPSurvives refuses to remove every node that can hold the virtual IP, unless a new one takes their place.
func (c *checker) checkVIPSurvives() {
	v := c.Snapshot.VirtualIP
	if v == nil || len(v.Candidates) == 0 {
		return
	}
	runsAndStays := func(candidate cluster.VIPCandidate) bool {
		return candidate.Running && !plan.Includes(c.Targets.Leaving, candidate.Host)
	}
	if len(c.Targets.Joining) == 0 && !slices.ContainsFunc(v.Candidates, runsAndStays) {
		c.fail("vip", "control-plane", "Start "+v.Manager+" on a node that stays, or let another leave with --remove.",
			"%s runs on no node that stays, so nothing would hold the virtual IP %s", v.Manager, v.Address)
	}
}
