//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const clockFormat = "15:04:05.000"

// failure is a write that was not acknowledged.
type failure struct {
	name, origin string
	inFlight     period
	err          error
	// excuse names the event that made the failure unavoidable, if there was one.
	excuse string
}

func (f failure) String() string {
	took := f.inFlight.to.Sub(f.inFlight.from).Round(time.Millisecond)
	return fmt.Sprintf("%s at %s, after %s: %v", f.name, f.inFlight.from.Format(clockFormat), took, f.err)
}

// disruption is a kind of step during which a write can fail, however carefully the step is done.
// docs/balancer.md explains each.
type disruption struct {
	// title matches the step in the plugin's output, and cause matches the errors that the step can cause.
	title, cause *regexp.Regexp
	// limit is the most failures that one step excuses.
	limit int
	// lasts is how long after the step it can still cause them.
	lasts time.Duration
	// optional means that an operation may have no need of the step.
	optional bool
}

var (
	// etcd drops the writes that are on their way to the leader. Each fails at once, or hangs until etcd times out.
	// The limit is four because the four quick origins of writeEverywhere can all write at the same instant.
	leaderMove = disruption{
		title:    regexp.MustCompile(`leadership`),
		cause:    regexp.MustCompile(`etcdserver: request timed out|raft proposal dropped`),
		limit:    4,
		optional: true,
	}
	// In a rollout it is the controller that moves the leadership, just before it deletes the leader's Machine.
	leaderMoveByController = disruption{
		title:    regexp.MustCompile(`^Wait until the controller begins to delete`),
		cause:    leaderMove.cause,
		limit:    leaderMove.limit,
		optional: true,
	}
	// An apiserver rejects requests between the start of its shutdown and its GOAWAY. That hits only kept
	// connections to this one apiserver, of which the same four origins can each use one at that instant.
	apiServerStop = disruption{
		title: regexp.MustCompile(`^(Stop|Restart) .*apiserver`),
		cause: regexp.MustCompile(`HTTP 503: apiserver is shutting down`),
		limit: 4,
	}
	// A connection that reuses a source port can inherit a conntrack entry that leads to the stopped apiserver.
	serviceRefusal = disruption{
		title:    apiServerStop.title,
		cause:    regexp.MustCompile(regexp.QuoteMeta(lab.ServiceEndpoint) + `: connect: connection refused`),
		limit:    1,
		lasts:    15 * time.Second,
		optional: true,
	}
	// HAProxy closes a backend's idle connections, and a client may be sending on one just then.
	// Of the three kept connections that write opens, the limit allows two to be hit.
	backendDrain = disruption{
		title: regexp.MustCompile(`^(Drain|Disable|Close) .*(load balancer|backend)`),
		cause: regexp.MustCompile(`unexpected EOF`),
		limit: 2,
	}
)

// excuse marks the failures that were in flight during a step of this kind and have its error, up to the limit for
// each step. It reports whether there was such a step.
func (d disruption) excuse(failures []failure, steps []shownStep) (shown bool) {
	for _, step := range steps {
		if !d.title.MatchString(step.title) {
			continue
		}
		shown = true
		left, during := d.limit, step.period()
		during.to = during.to.Add(d.lasts)
		for i, f := range failures {
			matches := f.inFlight.overlaps(during) && d.cause.MatchString(f.err.Error())
			if matches && f.excuse == "" && left > 0 {
				failures[i].excuse = step.title
				left--
			}
		}
	}
	return shown
}

// steps returns the steps that the plugin has shown since the writers started.
func (w *writers) steps() []shownStep {
	return slices.DeleteFunc(w.timeline.all(), func(step shownStep) bool { return step.period().to.Before(w.began) })
}

// except excuses every failure of an origin that the test has cut off on purpose. The writers must have stopped.
func (w *writers) except(origin string) *writers {
	for i, f := range w.failures {
		if f.origin == origin {
			w.failures[i].excuse = "the test has cut " + origin + " off"
		}
	}
	return w
}

// noneDropped demands that every failed write has an excuse, which may be a step of one of the allowed kinds.
// It logs how many each step has excused.
func (w *writers) noneDropped(allowed ...disruption) {
	w.Helper()
	if slices.Contains(allowed, apiServerStop) {
		allowed = append(allowed, serviceRefusal)
	}
	for _, d := range allowed {
		shown := d.excuse(w.failures, w.steps())
		if !shown && !d.optional {
			w.Errorf("the plugin showed no step that matches %q", d.title)
		}
	}
	byExcuse := map[string][]failure{}
	for _, f := range w.failures {
		byExcuse[f.excuse] = append(byExcuse[f.excuse], f)
	}
	unexcused := byExcuse[""]
	delete(byExcuse, "")
	w.Logf("%d of %d writes failed, and %d of those are excused",
		len(w.failures), len(w.failures)+len(w.acknowledged), len(w.failures)-len(unexcused))
	for excuse, failures := range byExcuse {
		w.Logf("  %d excused by %q, such as %s", len(failures), excuse, failures[0])
	}
	if len(unexcused) == 0 {
		return
	}
	w.Errorf("%d writes failed with no excuse:\n%s", len(unexcused), firstLines(unexcused))
	w.logSteps()
}

// logSteps gives each step's times, so that a failed write can be traced to one.
func (w *writers) logSteps() {
	w.Helper()
	for _, step := range w.steps() {
		w.Logf("  %s to %s: %s", step.began.Format(clockFormat), step.ended.Format(clockFormat), step.title)
	}
}

func (w *writers) noneFailed() {
	w.Helper()
	w.noneDropped()
}

func TestExcusesMatchTheirStep(t *testing.T) {
	const (
		move     = "Move etcd's leadership away from cp1"
		stop     = "Stop the apiserver on cp1 gracefully"
		timedOut = "HTTP 500: etcdserver: request timed out"
		stopping = "HTTP 503: apiserver is shutting down"
		refused  = "dial tcp " + lab.ServiceEndpoint + ": connect: connection refused"
	)
	log := func(format string, args ...any) func(*timeline) {
		return func(steps *timeline) {
			reader := &progressReader{timeline: steps}
			for _, b := range fmt.Appendf(nil, format, args...) {
				_, _ = reader.Write([]byte{b})
			}
		}
	}
	finished := func(title string) func(*timeline) {
		return log("[   3s] start   %s\n[   3s] done    %[1]s (0s)\n", title)
	}
	killedTwice := log("[   3s] start   %s\n[   0s] start   %[1]s\n", stop)
	onScreen := func(steps *timeline) {
		reader := newScreenReader(steps)
		reader.read("✓ "+stop+" (34s)\n", time.Now())
		reader.read("✓ "+stop+" (34s)\n· "+move+"\n", time.Now())
	}
	for name, c := range map[string]struct {
		show func(*timeline)
		// Five writes begin so many seconds after the output, and fail ten seconds later.
		second  time.Duration
		cause   string
		excused int
	}{
		"in flight at a move":       {finished(move), -1, timedOut, leaderMove.limit},
		"long before a move":        {finished(move), -30, timedOut, 0},
		"long after a move":         {finished(move), 30, timedOut, 0},
		"another step's error":      {finished(move), -1, stopping, 0},
		"just after a stop":         {finished(stop), 10, refused, 1},
		"long after a stop":         {finished(stop), 30, refused, 0},
		"a harmless step":           {finished("Cordon cp1"), -1, timedOut, 0},
		"a step that outlives runs": {killedTwice, 30, stopping, apiServerStop.limit},
		"a step on the screen":      {onScreen, -30, stopping, apiServerStop.limit},
		"before that step":          {onScreen, -60, stopping, 0},
		"a step that is planned":    {onScreen, -1, timedOut, 0},
	} {
		w := &writers{rig: newRig(t, nil)}
		c.show(w.timeline)
		began := time.Now().Add(c.second * time.Second)
		failed := failure{inFlight: period{from: began, to: began.Add(10 * time.Second)}, err: errors.New(c.cause)}
		w.failures = slices.Repeat([]failure{failed}, 5)
		for _, d := range []disruption{leaderMove, apiServerStop, serviceRefusal} {
			d.excuse(w.failures, w.steps())
		}
		excused := len(slices.DeleteFunc(w.failures, func(f failure) bool { return f.excuse == "" }))
		if excused != c.excused {
			t.Errorf("%s: %d writes are excused, want %d", name, excused, c.excused)
		}
	}
}
