package health_test

import (
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestTheSameClusterIsNotAssumedWithoutProof(t *testing.T) {
	withoutHostCAs := func(s *cluster.Snapshot) {
		for i := range s.Hosts {
			s.Hosts[i].CA = ""
		}
	}
	for name, test := range map[string]struct {
		edit                func(*cluster.Snapshot)
		machineIDs, blocked bool
	}{
		"no CA on the hosts":      {edit: withoutHostCAs, blocked: true},
		"no CA in the kubeconfig": {edit: func(s *cluster.Snapshot) { s.API.CAs = nil }, blocked: true},
		"one host lacks its CA":   {edit: func(s *cluster.Snapshot) { s.Hosts[0].CA = "" }},
		"the machine IDs agree":   {edit: withoutHostCAs, machineIDs: true},
	} {
		s := scenario.Build("stacked 3", "inventory").Snapshot()
		test.edit(s)
		for i, node := range s.Nodes {
			s.Host(node.Name).MachineID, s.Nodes[i].MachineID = node.Name, ""
			if test.machineIDs {
				s.Nodes[i].MachineID = node.Name
			}
		}
		report := health.Evaluate(s, health.Options{})
		blocked := slices.ContainsFunc(report.Blockers(), func(f health.Finding) bool {
			return f.Check == health.CheckInventory
		})
		if blocked != test.blocked {
			t.Errorf("%s: findings %v", name, report.Findings)
		}
	}
}
