package preflight

import (
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
)

func TestForceNewClusterIsRefusedUnlessTheMemberStaysAlone(t *testing.T) {
	forced := &hostfacts.Facts{Etcd: &etcdservice.Service{Env: etcdservice.ParseEnv("ETCD_FORCE_NEW_CLUSTER=true\n")}}
	in := inspect.Inspector{
		Clients:  &clients.Set{HostFacts: map[string]*hostfacts.Facts{"e1": forced}},
		Snapshot: scenario.Build("external 1 3").Snapshot(),
	}
	for size, refused := range map[int]bool{1: false, 2: true} {
		in.Targets.Staying = []plan.Target{{Name: "e1"}, {Name: "e2"}}[:size]
		_, err := Etcd(t.Context(), in)
		if (err != nil) != refused {
			t.Errorf("with %d members: %v", size, err)
		}
	}
}

func TestFindingsAboutAJoinerLeaveTheCallersTargetsAlone(t *testing.T) {
	in := inspect.Inspector{Targets: plan.Targets{Joining: []plan.Target{{Name: "e4"}}}}
	for _, move := range []bool{false, true} {
		in.MoveStaleFiles = move
		c := newChecker(in)
		c.checkStaleFiles(&c.Targets.Joining[0], inspect.Answers{"holds=/a": {"yes"}}, []string{"/a", "/b"})
		found := c.result().Targets.Joining[0].StaleFiles
		if !slices.Equal(found, []string{"/a"}) || in.Targets.Joining[0].StaleFiles != nil ||
			(c.verdict() == nil) != move {
			t.Errorf("move %t: found %v, verdict %v, the caller has %+v", move, found, c.verdict(), in.Targets)
		}
	}
}

func TestUnknownFreeSpaceIsNotedAndNotRefused(t *testing.T) {
	in := inspect.Inspector{Clients: &clients.Set{}, Snapshot: scenario.Build("stacked 3").Snapshot()}
	notes, err := Defragmentation(t.Context(), in, false)
	if err != nil || len(notes) != 1 || !strings.Contains(notes[0], "cp1, cp2, cp3") {
		t.Errorf("notes %q, error %v", notes, err)
	}
}
