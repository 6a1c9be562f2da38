package live

import (
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
)

func TestAHostFindsItsOwnEntryInAnUnfinishedRenewal(t *testing.T) {
	record, err := store.Record{}.Encode(&plan.Operation{Summary: "renew", Spec: &certs.Spec{Renewing: []certs.Node{
		{Target: plan.Target{Name: "cp1", MachineID: "cloned", Address: "192.0.2.1"}},
		{Target: plan.Target{Name: "cp2", MachineID: "cloned", Address: "192.0.2.2"}, BackendWasEnabled: true},
		{Target: plan.Target{Name: "cp3", MachineID: "own", Address: "192.0.2.3"}, BackendWasEnabled: true},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	clone := func(address string) hostfacts.Facts {
		return hostfacts.Facts{Record: record, MachineID: "cloned", Addresses: []string{address}}
	}
	for name, c := range map[string]struct {
		facts hostfacts.Facts
		want  bool
	}{
		"the first clone":  {clone("192.0.2.1"), false},
		"the second clone": {clone("192.0.2.2"), true},
		"behind NAT":       {hostfacts.Facts{Record: record, MachineID: "own"}, true},
		"another machine":  {hostfacts.Facts{Record: record, MachineID: "other"}, false},
		"an old note":      {hostfacts.Facts{RenewalNote: "pooled"}, true},
	} {
		live := &Cluster{Set: &clients.Set{HostFacts: map[string]*hostfacts.Facts{"host": &c.facts}}}
		got := live.unfinishedRenewal("host").BackendWasEnabled
		if got != c.want {
			t.Errorf("%s: its backend was enabled: %t, want %t", name, got, c.want)
		}
	}
}
