// Package sim runs the real planners and the real Runner against a model of a control plane,
// under a fake clock. A seed makes a cluster, a command and the faults that strike it.
//
// A new kind of operation needs an entry in [kinds], and a case in [task.take] for each new action.
package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// traceLines is how much of a failed seed's history is printed.
const traceLines = 60

// Tally counts, by name, the faults, steps and endings that seeds have met.
type Tally map[string]int

// violation is the panic that ends a seed.
type violation string

// Run plays one seed, on one of the kinds. Its error names the invariant that broke, with the events that led there.
func Run(kinds []kind, seed uint64, tally Tally) error {
	if newWorld(seed, tally).play(kinds) == "" {
		return nil
	}
	w := newWorld(seed, Tally{})
	w.tracing = true // Tracing is slow, and a seed always plays the same.
	broken := w.play(kinds)
	extra := len(w.trace) - traceLines
	if extra > 1 {
		w.trace = append([]string{w.trace[0], "…"}, w.trace[extra:]...)
	}
	return fmt.Errorf("seed %d: %s\n%s", seed, broken, strings.Join(w.trace, "\n"))
}

func newWorld(seed uint64, tally Tally) *world {
	return &world{random: rand.New(rand.NewPCG(seed, 0)), tally: tally, now: epoch(), consents: map[string]*consent{}}
}

func epoch() time.Time { return time.Date(2030, time.June, 1, 0, 0, 0, 0, time.UTC) }

func (w *world) play(kinds []kind) (broken violation) {
	defer func() {
		r := recover()
		if r != nil {
			broken = violation(fmt.Sprint(r))
		}
	}()
	w.kind = pick(w, kinds)
	w.kind.build(w)
	w.settle()
	w.logf("%s", w)
	w.faultsLeft, w.faultOdds = w.random.IntN(5), pick(w, []int{8, 20, 50})
	for range 3 {
		if w.run(w.command) == nil {
			break
		}
		w.meanwhile()
	}
	w.endFaults()
	w.converge()
	return ""
}

// meanwhile is what people do while an operation lies unfinished.
func (w *world) meanwhile() {
	w.advance(leaseDuration)
	switch w.random.IntN(8) {
	case 0:
		_ = w.run(abortCommand())
	case 1, 2:
		if w.pool != nil {
			_ = w.run(w.poolCommand())
		}
	}
}

// converge holds the product to its promise for when the faults have stopped.
func (w *world) converge() {
	err := w.run(w.command)
	if errors.Is(err, errJoinFailed) { // An earlier run did not live to report it.
		err = w.run(w.command)
	}
	if errors.As(err, new(*health.Refusal)) && w.restartAsHinted() {
		err = w.run(w.command)
	}
	// An abort or a user has left a node out of the balancer, and the hint says to promote it.
	out := w.hostsWhere(func(h *host) bool { return h.awaitsSync || h.node != nil && h.node.drainedByUser })
	if w.pool != nil && len(out) > 0 && errors.As(err, new(*health.Refusal)) {
		for _, h := range out {
			_ = w.run(promotion(h.name))
		}
		err = w.run(w.command)
	}
	w.checkEnding(err)
}

// restartAsHinted starts each apiserver that an abort has left stopped, if cp-health names the command for that.
func (w *world) restartAsHinted() (restarted bool) {
	if !w.abandoned {
		return false
	}
	for _, f := range health.Evaluate(w.snapshot(), health.Options{}).Findings {
		if strings.Contains(f.Hint, "rollout --restart --node "+f.Subject) {
			w.logf("someone restarts %s", f.Subject)
			w.host(f.Subject).stopped, restarted = false, true
		}
	}
	w.settle()
	return restarted
}

func (w *world) checkEnding(err error) {
	if w.strays() && w.record == nil && w.pool != nil {
		_ = w.run(syncPool())
	}
	if err == nil || w.record == nil && w.missed() == "" {
		w.tally["end: reached"]++
		w.require(w.missed() == "" ||
			w.edited(editedReplicas|editedMarks|editedHosts), "it reported success, but %s", w.missed())
		w.requireNoTraces()
		// Nobody removes the backend of a Machine that the controller has taken on someone else's word.
		// After an abort, a sync keeps such a backend too if a user has drained all the others.
		excused := w.edited(editedHosts|editedMarks|editedReplicas) || w.strays() && w.edited(editedBackends)
		if err == nil && !excused {
			w.requireInSync()
		}
		return
	}
	w.tally["end: refused"]++
	w.require(w.excused(errors.As(err, new(*operation.StoppedError))), "nothing is wrong, and it stopped: %v", err)
	if w.record != nil {
		err = w.run(abortCommand())
	}
	if w.apiUp() && !w.controllerStalled() {
		w.require(w.record == nil, "it cannot be aborted: %v", err)
		w.requireNoTraces()
	}
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) logf(format string, args ...any) {
	if w.tracing {
		w.trace = append(w.trace, fmt.Sprintf("%7s  ", w.now.Sub(epoch()))+fmt.Sprintf(format, args...))
	}
}

func (w *world) require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

func (w *world) String() string {
	var hosts []string
	for _, h := range w.hosts {
		if w.inUse(h) {
			hosts = append(hosts, strings.TrimSuffix(h.name+":"+h.failure, ":"))
		}
	}
	return fmt.Sprintf("%s on %v, external etcd: %t, balancer: %t", w.kind.name, hosts, w.external, w.pool != nil)
}
