package hoststore

import (
	"errors"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
)

func TestLoadReturnsTheNewestCopyAndIgnoresADamagedOne(t *testing.T) {
	startedAt := func(seconds int64) *hostfacts.Facts {
		record := store.Record{Started: time.Unix(seconds, 0)}
		text, _ := record.Encode(&plan.Operation{Summary: "renew", Spec: &certs.Spec{}})
		return &hostfacts.Facts{Record: text}
	}
	facts := map[string]*hostfacts.Facts{"cp1": startedAt(2), "cp2": startedAt(1), "cp3": {Record: "{"}, "cp4": {}}
	hosts := New(&clients.Set{HostFacts: facts})
	seen, err := hosts.Load(t.Context())
	if err != nil || seen.Record.Started.Unix() != 2 {
		t.Errorf("%+v, %v", seen.Record, err)
	}
	facts["cp4"].Record = `{"version": 99}`
	_, err = hosts.Load(t.Context())
	if !errors.Is(err, store.ErrNewer) {
		t.Errorf("with a newer record: %v", err)
	}
}
