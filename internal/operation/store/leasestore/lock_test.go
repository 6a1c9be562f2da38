package leasestore

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scalenodes"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func (s *leaseServer) free() store.State {
	s.t.Helper()
	seen, err := s.store().Load(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	return seen
}

// acquire stops the renewals, so that only the test writes.
func (s *leaseServer) acquire(identity string, record *store.Record) store.Lock {
	s.t.Helper()
	st := s.store()
	st.Identity = identity
	held, err := st.Acquire(s.t.Context(), s.free(), record)
	if err != nil {
		s.t.Fatal(err)
	}
	held.(*lock).stopRenewing()
	return held
}

func scaling() *store.Record {
	return &store.Record{
		Actor: "ana", Operation: &plan.Operation{Spec: &scalenodes.Spec{}, Summary: "scale from 3 to 5"},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, text string) {
	t.Helper()
	_, ok := errors.AsType[*health.Refusal](err)
	if !ok || !strings.Contains(err.Error(), text) {
		t.Errorf("error %v, want a refusal with %q", err, text)
	}
}

func TestTheSecondRunIsRefusedAndNamesTheFirst(t *testing.T) {
	s := newLeaseServer(t)
	before := s.free()
	s.acquire("first", scaling())
	_, err := s.store().Acquire(t.Context(), before, scaling())
	wantRefusal(t, err, "first")

	s.with(func() { s.onRead = s.bump })
	_, err = s.store().Load(t.Context())
	wantRefusal(t, err, "first")
	wantRefusal(t, err, "scale from 3 to 5")
}

func TestAPlanMadeBeforeAnotherRunIsRefused(t *testing.T) {
	s := newLeaseServer(t)
	before := s.free()
	must(t, s.acquire("first", scaling()).Release(t.Context(), false))
	_, err := s.store().Acquire(t.Context(), before, scaling())
	wantRefusal(t, err, "another run")
}

func TestAnExpiredLockIsTakenOverWithItsRecord(t *testing.T) {
	s := newLeaseServer(t)
	first := s.acquire("first", scaling())
	marked := scaling().Operation
	marked.Status.MarkDone(plan.MarkForDeletion, "cp1")
	must(t, first.Save(t.Context(), marked))
	for _, ahead := range []time.Duration{0, time.Minute} {
		s.with(func() { s.ahead = ahead })
		op, err := s.store().Operation(t.Context())
		if err != nil || op.Running != (ahead == 0) {
			t.Fatalf("after %s: %+v, %v", ahead, op, err)
		}
	}
	record := s.free().Record
	if len(record.Operation.Status.Done) != 1 {
		t.Fatalf("record %+v", record)
	}
	second := s.acquire("second", record)
	err := first.Save(t.Context(), scaling().Operation)
	if !errors.Is(err, store.ErrLost) {
		t.Errorf("the first run's Save: %v", err)
	}
	_ = first.Release(t.Context(), true) // It must leave the other's Lease alone.
	must(t, second.Save(t.Context(), scaling().Operation))
}

func TestALostReplyIsNoFailure(t *testing.T) {
	for _, finished := range []bool{true, false} {
		s := newLeaseServer(t)
		lose := func() { s.loseReply = true }
		s.with(lose)
		lock := s.acquire("first", scaling())
		s.with(lose)
		must(t, lock.Save(t.Context(), scaling().Operation))
		s.with(lose)
		err := lock.Release(t.Context(), finished)
		if err != nil {
			t.Errorf("Release(%t): %v", finished, err)
		}
		kept := s.free().Record != nil
		if kept == finished {
			t.Errorf("finished: %t, record kept: %t", finished, kept)
		}
	}
}

func TestARepairKeepsTheUnfinishedRecord(t *testing.T) {
	s := newLeaseServer(t)
	must(t, s.acquire("first", scaling()).Release(t.Context(), false))
	must(t, s.acquire("repair", nil).Release(t.Context(), true))
	if s.free().Record == nil {
		t.Error("the record is gone")
	}
}

// The engine changes its operation while renewals run, so they must not read the same memory.
func TestTheLockKeepsItsOwnCopyOfTheRecord(t *testing.T) {
	s, record := newLeaseServer(t), scaling()
	lock := s.acquire("first", record)
	record.Operation.Status.MarkDone(plan.MarkForDeletion, "cp1")
	must(t, lock.Release(t.Context(), false))
	done := s.free().Record.Operation.Status.Done
	if len(done) > 0 {
		t.Errorf("stored %v, which was never given to Save", done)
	}
}

func TestADamagedRecordCanBeDiscarded(t *testing.T) {
	s := newLeaseServer(t)
	must(t, s.acquire("first", scaling()).Release(t.Context(), false))
	s.with(func() { s.lease.Annotations[annotation] = `{"version": 1` })
	seen, err := s.store().Load(t.Context())
	if !errors.Is(err, store.ErrDamaged) {
		t.Fatalf("error %v", err)
	}
	must(t, s.store().Discard(t.Context(), seen))
	if s.lease != nil {
		t.Error("the Lease is still there")
	}
}
