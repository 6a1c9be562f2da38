package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// stoppedClusters is how many clusters each test below stops a run on, at every point of that run.
const stoppedClusters = 40

// atEveryPoint runs a Cluster API operation again and again, and has stop strike one point later each time.
// The points lie before, within and after each step, and at each observation of the cluster.
func atEveryPoint(t *testing.T, stop func(*process), then func(*world)) {
	tally, runs := Tally{}, 0
	for seed := *first; seed < *first+stoppedClusters; seed++ {
		for point := 1; ; point++ {
			w := newWorld(seed, tally)
			struck, broken := w.stopAt(point, stop, then)
			if broken != nil {
				w = newWorld(seed, tally)
				w.tracing = true // Tracing is slow, and a seed always plays the same.
				_, _ = w.stopAt(point, stop, then)
				t.Fatalf("seed %d: point %d: %v\n%s", seed, point, broken, strings.Join(w.trace, "\n"))
			}
			if !struck {
				break
			}
			runs++
		}
	}
	t.Logf("%d runs were stopped", runs)
	for _, action := range []plan.Action{
		plan.AddPreTerminateHook, plan.AddPreDrainHook, plan.SetRolloutAfter, plan.SetReplicas, plan.AddDisabled,
		plan.PromoteBackend, plan.DrainBackend, plan.CloseConnections,
		plan.RemovePreTerminateHook, plan.RemoveBackend, plan.EnableBackend, plan.DeleteMachine, plan.Remediate,
	} {
		if tally["step: "+string(action)] == 0 {
			t.Errorf("no run took the step %s, which proves little", action)
		}
	}
}

func (w *world) stopAt(point int, stop func(*process), then func(*world)) (struck bool, broken any) {
	defer func() { broken = recover() }()
	replaces := !w.oneIn(3)
	w.kind = kinds()[slices.IndexFunc(kinds(), func(k kind) bool {
		return replaces && k.name == "ReplaceMachines" || !replaces && k.name == "ScaleMachines"
	})]
	w.kind.build(w)
	w.settle()
	w.logf("%s", w)
	w.atHazard = func(p *process) {
		point--
		if point == 0 {
			struck = true
			w.logf("! the run is stopped")
			stop(p)
		}
	}
	_ = w.run(w.command)
	w.atHazard = nil
	if struck {
		then(w)
	}
	return struck, nil
}

// scheduledRun stands in for cp-rollout --expired, as far as that deals with an abandoned operation.
func (w *world) scheduledRun(own bool) {
	if w.record == nil {
		return
	}
	switch machines.Recover(w.record.Operation, w.snapshot(), own) {
	case machines.Finish:
		nothing := func(*cluster.Snapshot) (*plan.Operation, error) { return nil, plan.NothingToDo("") }
		_ = w.run(command{words: w.command.words, decide: nothing})
	case machines.Abort:
		_ = w.run(abortCommand())
	case machines.LeaveAlone:
	}
}

func (w *world) hooked() *host {
	return w.hostWhere(func(h *host) bool {
		return h.machine != nil && (h.machine.HasPreTerminateHook || h.machine.HasPreDrainHook)
	})
}

// leftDisabled describes a backend that is needed and that no user has disabled, or returns "".
func (w *world) leftDisabled() string {
	for _, h := range w.hosts {
		b := w.backendOf(h)
		if b == nil || b.Enabled || h.node != nil && h.node.drainedByUser {
			continue
		}
		inService := h.machine != nil && !h.machine.Deleting
		// An empty slot takes the next Machine that gets its address, if a monitor lets it stay enabled.
		slot := b.Name != h.name && w.pool.monitored && w.latest != nil && w.latest.machines[h.machineID]
		if inService || slot {
			return fmt.Sprintf("the backend of %s is left disabled", h.name)
		}
	}
	return ""
}

func (w *world) requireNoHookAndNothingDisabled() {
	w.require(w.hooked() == nil, "a hook is left")
	w.require(w.leftDisabled() == "", "%s", w.leftDisabled())
}

func TestTheNextScheduledRunClearsUpAfterAKillAtEveryStep(t *testing.T) {
	for name, own := range map[string]bool{"of its own": true, "of another command": false} {
		t.Run(name, func(t *testing.T) {
			atEveryPoint(t, func(*process) { panic(errKilled) }, func(w *world) {
				for range pick(w, []int{1, 60}) { // The controller goes on meanwhile.
					w.advance(time.Minute)
				}
				w.scheduledRun(own)
				w.requireNoHookAndNothingDisabled()
				w.require(w.record == nil || w.excused(true), "the record is left")
			})
		})
	}
}

func TestASignalAtEveryStepLeavesNoHookAndNothingDisabled(t *testing.T) {
	atEveryPoint(t, func(p *process) { p.stop(errors.New("interrupted")) }, (*world).requireNoHookAndNothingDisabled)
}

func TestAHookStaysWhileTheBalancerCannotBeRestored(t *testing.T) {
	var hooked *host
	atEveryPoint(t, func(p *process) {
		hooked = p.hostWhere(func(h *host) bool { return h.machine != nil && h.machine.HasPreTerminateHook })
		if hooked != nil && p.record.Operation.Status.IsInDoubt(plan.RemovePreTerminateHook, hooked.name) {
			hooked = nil // That step was let through while all was well.
		}
		p.poolCut = p.now.Add(30 * time.Minute)
		p.stop(errors.New("interrupted"))
	}, func(w *world) {
		disabled := w.leftDisabled()
		if disabled != "" {
			w.require(w.record != nil, "%s, and the record is gone", disabled)
			kept := hooked == nil || hooked.machine != nil && hooked.machine.HasPreTerminateHook
			w.require(kept, "%s, and the hook is off", disabled)
		}
		w.advance(time.Hour)
		w.scheduledRun(false)
		w.requireNoHookAndNothingDisabled()
	})
}
