package hoststore

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
)

func TestLoadIgnoresADamagedCopyAndRefusesANewerOne(t *testing.T) {
	text, _ := store.Record{}.Encode(&plan.Operation{Summary: "renew", Spec: &certs.Spec{}})
	facts := map[string]*hostfacts.Facts{"cp1": {Record: text}, "cp2": {Record: "{"}, "cp3": {}}
	hosts := New(&clients.Set{HostFacts: facts})
	_, err := hosts.Load(t.Context())
	if err != nil {
		t.Errorf("with a damaged record: %v", err)
	}
	facts["cp3"].Record = `{"version": 99}`
	_, err = hosts.Load(t.Context())
	if !errors.Is(err, store.ErrNewer) {
		t.Errorf("with a newer record: %v", err)
	}
}

// renewalOnThisMachine returns the store, the operation and the lock of a renewal of the local host cp1.
func renewalOnThisMachine(t *testing.T) (Store, *plan.Operation, store.Lock) {
	dir := t.TempDir()
	hosts := Store{File: filepath.Join(dir, "state", "operation.json"),
		Clients: &clients.Set{Hosts: &inventory.Connections{
			Inventory: &inventory.Inventory{Hosts: []inventory.Host{{Name: "cp1", SSH: host.Target{Local: true}}}},
			Pool:      host.NewPool(host.Options{LockFile: filepath.Join(dir, "lock")}),
		}}}
	node := certs.Node{Target: plan.Target{Name: "cp1", Host: "cp1"}, BackendWasEnabled: true}
	op := &plan.Operation{Summary: "renew", Spec: &certs.Spec{Renewing: []certs.Node{node}}}
	lock, err := hosts.Acquire(t.Context(), store.State{}, &store.Record{Operation: op})
	if err != nil {
		t.Fatal(err)
	}
	return hosts, op, lock
}

func TestAHostHasTheRecordExactlyWhileItsRenewalIsUnfinished(t *testing.T) {
	hosts, op, lock := renewalOnThisMachine(t)
	check := func(when string, err error, want bool) {
		t.Helper()
		text, _ := os.ReadFile(hosts.File)
		record, _ := store.Decode(string(text))
		has := record != nil && record.Operation.Spec.(*certs.Spec).Renewing[0].BackendWasEnabled
		if err != nil || has != want {
			t.Errorf("%s: the host has %q: %v", when, text, err)
		}
	}
	check("before the first step", lock.Save(t.Context(), op), false)
	op.Status.Begin(plan.Do(plan.RenewCertificates, plan.Target{Name: "cp1"}, "%s"))
	check("once it has begun", lock.Save(t.Context(), op), true)
	check("after a stop", lock.Release(t.Context(), false), true)
	op.Status.MarkDone(plan.EndRenewal, "cp1")
	check("at the end", lock.Save(t.Context(), op), false)
}

func TestAHostThatHasFailedIsNotWaitedForAgain(t *testing.T) {
	hosts, op, lock := renewalOnThisMachine(t)
	dir := filepath.Dir(hosts.File)
	begin := func(action plan.Action) error {
		op.Status.Begin(plan.Step{Action: action, Subject: "cp1"})
		return lock.Save(t.Context(), op)
	}
	err := errors.Join(
		begin(plan.RenewCertificates),
		os.Rename(dir, dir+".away"), os.WriteFile(dir, nil, 0o600),
		begin(plan.DrainBackend),
		os.Remove(dir), os.Rename(dir+".away", dir),
		begin(plan.RestartControlPlane),
	)
	if err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(hosts.File)
	record, err := store.Decode(string(text))
	if err != nil || len(record.Operation.Status.Begun) != 1 {
		t.Errorf("want the first copy, and the host has %q: %v", text, err)
	}
}
