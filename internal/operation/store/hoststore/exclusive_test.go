package hoststore

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
)

func TestOnlyOneRunHoldsTheHosts(t *testing.T) {
	hosts, _, _ := renewalOnThisMachine(t)
	lockFile := filepath.Join(t.TempDir(), "held")
	// cp2 could not be read, and is in no inventory: touching it would panic.
	op := &plan.Operation{Summary: "restore", Spec: &restore.Spec{Hosts: []restore.Host{
		{Target: plan.Target{Name: "cp1", Host: "cp1"}}, {Target: plan.Target{Name: "cp2", Host: "cp2"}},
	}}}
	acquire := func(identity, seen string) (store.Lock, error) {
		s := &Exclusive{Store: hosts, LockFile: lockFile, Identity: identity, Seen: map[string]string{"cp1": seen}}
		return s.Acquire(t.Context(), store.State{}, &store.Record{Operation: op})
	}
	refused := func(err error, phrase string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got %v, want %q", err, phrase)
		}
	}

	first, err := acquire("ana", "")
	if err := errors.Join(err, first.Save(t.Context(), op)); err != nil {
		t.Fatal(err)
	}
	record, _ := os.ReadFile(hosts.File)
	_, err = acquire("ben", strings.TrimSpace(string(record)))
	refused(err, "ana is restoring or recovering cp1")

	// Her connection is lost, and nobody comes in between.
	lose := func() {
		held := first.(*exclusiveLock).holds[0]
		held.stop()
		<-held.done
	}
	lose()
	if err := first.Save(t.Context(), op); err != nil {
		t.Fatal(err)
	}

	lose()
	_, err = acquire("ben", "")
	refused(err, "another run has worked on cp1")
	second, err := acquire("ben", strings.TrimSpace(string(record)))
	if err := errors.Join(err, second.Save(t.Context(), op), second.Release(t.Context(), true)); err != nil {
		t.Fatal(err)
	}
	if err := first.Save(t.Context(), op); !errors.Is(err, store.ErrLost) {
		t.Errorf("the run that was taken over goes on: %v", err)
	}
	if _, err := os.Stat(hosts.File); err == nil {
		t.Error("the record is left")
	}
}
