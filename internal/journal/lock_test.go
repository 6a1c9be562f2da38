package journal

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func (s *leaseServer) free() State {
	s.t.Helper()
	seen, err := s.store().AwaitFree(s.t.Context(), func(string) {})
	if err != nil {
		s.t.Fatal(err)
	}
	return seen
}

// acquire stops the renewals, so that only the test writes.
func (s *leaseServer) acquire(identity string, record *Record) *Lock {
	s.t.Helper()
	lock, err := s.store().Acquire(s.t.Context(), s.free(), identity, record)
	if err != nil {
		s.t.Fatal(err)
	}
	lock.stop()
	return lock
}

func scaling() *Record {
	return &Record{Actor: "ana", Intent: plan.Intent{Kind: plan.ScaleNodes, Summary: "scale from 3 to 5"}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, text string) {
	t.Helper()
	if _, ok := errors.AsType[*health.Refusal](err); !ok || !strings.Contains(err.Error(), text) {
		t.Errorf("error %v, want a refusal with %q", err, text)
	}
}

func TestTheSecondRunIsRefusedAndNamesTheFirst(t *testing.T) {
	s := newLeaseServer(t)
	before := s.free()
	s.acquire("first", scaling())
	_, err := s.store().Acquire(t.Context(), before, "second", scaling())
	wantRefusal(t, err, "first")

	s.with(func() { s.onRead = s.bump })
	_, err = s.store().AwaitFree(t.Context(), func(string) {})
	wantRefusal(t, err, "first")
	wantRefusal(t, err, "scale from 3 to 5")
}

func TestAPlanMadeBeforeAnotherRunIsRefused(t *testing.T) {
	s := newLeaseServer(t)
	before := s.free()
	must(t, s.acquire("first", scaling()).Release(t.Context(), false))
	_, err := s.store().Acquire(t.Context(), before, "second", scaling())
	wantRefusal(t, err, "another run")
}

func TestALapsedLockIsTakenOverWithItsRecord(t *testing.T) {
	s := newLeaseServer(t)
	first := s.acquire("first", scaling())
	must(t, first.Hold(t.Context(), &plan.Intent{Kind: plan.ScaleNodes, Done: []string{"mark/cp1"}}))
	for _, ahead := range []time.Duration{0, time.Minute} {
		s.with(func() { s.ahead = ahead })
		if op, err := s.store().Operation(t.Context()); err != nil || op.Running != (ahead == 0) {
			t.Fatalf("after %s: %+v, %v", ahead, op, err)
		}
	}
	record := s.free().Record
	if len(record.Intent.Done) != 1 {
		t.Fatalf("record %+v", record)
	}
	second := s.acquire("second", record)
	if err := first.Hold(t.Context(), nil); !errors.Is(err, ErrLost) {
		t.Errorf("the first run's Hold: %v", err)
	}
	_ = first.Release(t.Context(), true) // It must leave the other's Lease alone.
	must(t, second.Hold(t.Context(), nil))
}

func TestALostReplyIsNoFailure(t *testing.T) {
	for _, finished := range []bool{true, false} {
		s := newLeaseServer(t)
		lose := func() { s.loseReply = true }
		s.with(lose)
		lock := s.acquire("first", scaling())
		s.with(lose)
		must(t, lock.Hold(t.Context(), nil))
		s.with(lose)
		if err := lock.Release(t.Context(), finished); err != nil {
			t.Errorf("Release(%t): %v", finished, err)
		}
		if kept := s.free().Record != nil; kept == finished {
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

// The engine changes its intent while renewals run, so they must not read the same memory.
func TestTheLockKeepsItsOwnCopyOfTheRecord(t *testing.T) {
	s, record := newLeaseServer(t), scaling()
	lock := s.acquire("first", record)
	record.Intent.MarkDone(plan.Step{Action: plan.Mark})
	must(t, lock.Release(t.Context(), false))
	if done := s.free().Record.Intent.Done; len(done) > 0 {
		t.Errorf("stored %v, which was never given to Hold", done)
	}
}

func TestADamagedRecordCanBeDiscarded(t *testing.T) {
	s := newLeaseServer(t)
	must(t, s.acquire("first", scaling()).Release(t.Context(), false))
	s.with(func() { s.lease.Annotations[annotation] = `{"version": 1` })
	seen, err := s.store().AwaitFree(t.Context(), func(string) {})
	if !errors.Is(err, ErrDamaged) {
		t.Fatalf("error %v", err)
	}
	must(t, s.store().Discard(t.Context(), seen, "second"))
	if s.free().lease != nil {
		t.Error("the Lease is still there")
	}
}
