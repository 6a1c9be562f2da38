package operation_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

type job struct {
	name    string
	lines   []string
	request scale.Request
	removed []string
}

func shrink() job {
	return job{"shrink", []string{"capi 3"}, scale.Request{Replicas: 1}, []string{"cp1", "cp2"}}
}

func shrinkUnhealthy() job {
	return job{
		"shrink with an unhealthy node", []string{"capi 3", "cut cp3"},
		scale.Request{Replicas: 1, PreferUnhealthy: true}, []string{"cp3", "cp1"},
	}
}

func (j job) model(t *testing.T) *model { return newModel(t, j.request, j.lines...) }

func (j job) wantDone(m *model) {
	m.t.Helper()
	if !slices.Equal(m.removed, j.removed) || len(m.Hosts) != j.request.Replicas {
		m.t.Errorf("removed %v and left %d nodes, want %v and %d", m.removed, len(m.Hosts), j.removed,
			j.request.Replicas)
	}
	m.wantNoTraces()
}

// atEveryPoint runs each job once for each point of its undisturbed run, with disturb called there.
// then judges what the run returned.
func atEveryPoint(t *testing.T, disturb func(context.CancelFunc) error, then func(job, *model, error)) {
	jobs := []job{
		shrink(), shrinkUnhealthy(),
		{
			"named nodes", []string{"capi 5"}, scale.Request{Replicas: 3, Remove: []string{"cp4", "cp5"}},
			[]string{"cp4", "cp5"},
		},
		{"grow", []string{"capi 1"}, scale.Request{Replicas: 3}, nil},
	}
	for _, j := range jobs {
		for _, eager := range []bool{false, true} {
			for n, reached := 1, true; reached; n++ {
				t.Run(fmt.Sprintf("%s/eager=%t/%d", j.name, eager, n), func(t *testing.T) {
					m := j.model(t)
					m.eager, reached = eager, false
					then(j, m, m.runUntil(n, func(cancel context.CancelFunc) error {
						reached = true
						return disturb(cancel)
					}))
				})
			}
		}
	}
}

// runUntil calls disturb at the nth point of a run.
func (m *model) runUntil(n int, disturb func(context.CancelFunc) error) error {
	ctx, cancel := context.WithCancel(m.t.Context())
	defer cancel()
	m.at = func(point string) error {
		n--
		if n != 0 {
			return nil
		}
		m.t.Log("disturbed at", point)
		return disturb(cancel)
	}
	return m.run(ctx)
}

func finish(j job, m *model, err error) {
	m.settle()
	if err != nil {
		err := m.run(m.t.Context())
		if err != nil {
			m.t.Fatalf("the second run: %v", err)
		}
	}
	j.wantDone(m)
}

func TestAKilledRunIsFinishedByTheNext(t *testing.T) {
	atEveryPoint(t, func(context.CancelFunc) error { panic(killed{}) }, finish)
}

func TestAStoppedRunIsUndoneOrCanBeFinished(t *testing.T) {
	atEveryPoint(t, func(cancel context.CancelFunc) error { cancel(); return nil }, func(j job, m *model, err error) {
		stopped, ok := errors.AsType[*operation.StoppedError](err)
		if !ok || stopped.Incomplete != "" {
			finish(j, m, err)
			return
		}
		m.settle()
		m.wantNoTraces()
		if len(m.removed) > 0 || slices.Contains(m.taken, "set-count/") {
			m.t.Errorf("nothing is said to be in flight, after %v", m.taken)
		}
	})
}

func TestALostRequestOrReplyRepeatsNoStep(t *testing.T) {
	atEveryPoint(t, func(context.CancelFunc) error { return errors.New("connection reset") },
		func(j job, m *model, err error) {
			if err != nil {
				m.t.Fatal(err)
			}
			j.wantDone(m)
			if len(slices.Compact(slices.Clone(m.taken))) != len(m.taken) {
				m.t.Errorf("steps taken: %v", m.taken)
			}
		})
}

func TestALostLockEndsAllWriting(t *testing.T) {
	m := shrink().model(t)
	m.at = func(point string) error {
		if point == "lock" && len(m.taken) > 0 {
			return store.ErrLost
		}
		return nil
	}
	err := m.run(t.Context())
	if !errors.Is(err, store.ErrLost) || len(m.taken) != 1 || m.Text == "" {
		t.Errorf("error %v, steps %v, record kept: %t", err, m.taken, m.Text != "")
	}
}

func TestAStepWhoseBeginningCannotBeStoredHasNotBegun(t *testing.T) {
	m := shrink().model(t)
	ctx, cancel := context.WithCancel(t.Context())
	var previous, duringRollback string
	m.at = func(point string) error {
		defer func() { previous = point }()
		switch {
		case ctx.Err() == nil && previous == "observe" && point == "lock":
			cancel()
			return errors.New("connection reset")
		case ctx.Err() != nil && point == "observe":
			duringRollback = m.Text
		}
		return nil
	}
	_ = m.run(ctx)
	if duringRollback == "" || strings.Contains(duringRollback, `"begun"`) {
		t.Errorf("the record during the rollback: %q", duringRollback)
	}
}

// on makes the lines true at a point.
func (m *model) on(point string, lines ...string) {
	m.at = func(p string) error {
		if p == point {
			m.Apply(lines...)
		}
		return nil
	}
}

func TestAGateThatStaysClosedUndoesTheMarks(t *testing.T) {
	m := shrink().model(t)
	m.on("after mark/cp2", "off cp3")
	err := m.run(t.Context())
	refusal, ok := errors.AsType[*health.Refusal](err)
	if !ok || refusal.Findings[0].Subject != "cp3" {
		t.Errorf("error %v, want a refusal that names cp3", err)
	}
	m.wantNoTraces()
	if m.ControlPlane.Replicas != 3 {
		t.Errorf("replicas was written: %v", m.taken)
	}
}

func TestAGateThatOpensInTimeIsWaitedFor(t *testing.T) {
	m := shrink().model(t)
	m.at = func(string) error {
		m.Host("cp3").Partitioned = m.now.Before(scenario.Now().Add(time.Minute))
		if m.Host("cp3").Partitioned && len(m.taken) > 0 {
			t.Fatalf("took %v through a closed gate", m.taken)
		}
		return nil
	}
	err := m.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	shrink().wantDone(m)
}

func TestAFailingWriteOfReplicasIsUndoneOnlyIfItWasRejected(t *testing.T) {
	for failure, undone := range map[error]bool{retry.Permanentf("denied"): true, errors.New("timeout"): false} {
		m := shrink().model(t)
		m.at = func(point string) error { return map[string]error{"before set-count/": failure}[point] }
		err := m.run(t.Context())
		if !errors.Is(err, failure) || m.Host("cp1").Machine.MarkedForDeletion == undone || (m.Text == "") != undone {
			t.Errorf("%v: error %v, steps %v, record kept: %t", failure, err, m.taken, m.Text != "")
		}
	}
}

func TestARevertIsReportedAndNotFought(t *testing.T) {
	for _, reply := range []error{nil, errors.New("connection reset")} {
		m := shrink().model(t)
		m.frozen, m.at = true, func(point string) error {
			if m.now.After(scenario.Now().Add(10 * time.Second)) {
				m.ControlPlane.Replicas = 3
			}
			return map[string]error{"after set-count/": reply}[point]
		}
		err := m.run(t.Context())
		if err == nil || strings.Count(fmt.Sprint(m.taken), "set-count") != 1 {
			t.Errorf("reply %v: error %v, steps %v", reply, err, m.taken)
		}
		m.wantNoTraces()
	}
}

func TestAbortLeavesNothingOfOursWithoutARecord(t *testing.T) {
	for name, test := range map[string]struct {
		killedAt string
		lines    []string
	}{
		"before replicas is set":       {killedAt: "after mark/cp3"},
		"before the controller chose":  {killedAt: "after set-count/"},
		"after the controller chose":   {killedAt: "before mark/cp1"},
		"with the Machines unreadable": {"after mark/cp3", []string{"machines-unread"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := shrinkUnhealthy().model(t)
			m.killAt(test.killedAt)
			err := m.run(t.Context())
			if !errors.Is(err, killed{}) {
				t.Fatal(err)
			}
			m.on("")
			m.Apply(test.lines...)
			result := m.start(t.Context(), operation.Request{Abort: true})
			if result.Status == operation.Aborted || m.Text == "" {
				m.settle()
				m.wantNoTraces()
			} else if len(test.lines) == 0 {
				t.Errorf("it could not be aborted: %v", result.Err)
			}
		})
	}
}

func (m *model) killAt(point string) {
	m.at = func(p string) error {
		if p == point {
			panic(killed{})
		}
		return nil
	}
}
