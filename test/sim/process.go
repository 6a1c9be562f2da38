package sim

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	leaseDuration = 20 * time.Second
	runTimeout    = time.Hour
	// longestSleep lets a wait in which nothing moves take few turns.
	longestSleep = 40 * time.Second
)

var (
	errKilled      = errors.New("killed")
	errUnreachable = errors.New("no connection")
	errBusy        = errors.New("another run holds the lock")
	errUnfinished  = errors.New("another operation is unfinished")
	errTimeout     = errors.New("not finished within --timeout")
)

// command is a command line.
type command struct {
	words  string
	remove []string
	// decide returns no intent when there is nothing to do.
	decide func(*cluster.Snapshot) (*plan.Intent, error)
	// An errand keeps no record, and needs no lock.
	errand, abort bool
}

// process is one run of the plugin: the engine's World, Lock and Clock.
type process struct {
	*world
	errand, abort bool
	stop          context.CancelCauseFunc
	started       time.Time
	pause         time.Duration
	// saw is the world's count of changes at its last observation.
	saw int
}

func planFor(intent *plan.Intent, s *cluster.Snapshot) (plan.Planner, error) {
	return plan.For(intent, s, health.Options{})
}

func (w *world) locked() bool { return w.holder != nil && w.now.Sub(w.renewed) < leaseDuration }

// operate stands in for internal/cli, up to the point where that starts the engine.
func (w *world) operate(c command) (err error) {
	w.logf("$ %s", c.words)
	defer func() {
		if r := recover(); r == errKilled { //nolint:errorlint // It is a panic's value.
			err = errKilled
		} else if r != nil {
			panic(r)
		}
		w.logf("exit: %v", err)
	}()
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	p := &process{world: w, errand: c.errand, abort: c.abort, stop: stop, started: w.now}
	intent, err := p.choose(c)
	if intent == nil {
		return err
	}
	if !c.errand {
		w.holder, w.renewed, w.record = p, w.now, &journal.Record{Version: journal.Version, Intent: intent.Clone()}
	}
	engine := &apply.Engine{World: p, Lock: p, Clock: p, Plan: planFor}
	if c.abort {
		w.abandoned = true
		return engine.Abort(ctx, intent)
	}
	return engine.Run(ctx, intent)
}

func (p *process) choose(c command) (*plan.Intent, error) {
	s := p.snapshot()
	switch {
	case c.errand:
	case !p.storeInReach():
		return nil, errUnreachable
	case p.locked():
		return nil, errBusy
	case p.record != nil:
		intent := p.load()
		if same := intent.Request[0] == c.words; c.abort || same && !obsolete(intent, s) {
			return intent, nil
		} else if !same {
			return nil, errUnfinished
		}
	}
	if c.abort {
		return nil, nil
	}
	intent, err := c.decide(s)
	if intent != nil {
		intent.Request, intent.ID = []string{c.words}, p.unique("operation-")
		p.confirm(intent, c.errand)
	}
	return intent, err
}

func obsolete(intent *plan.Intent, s *cluster.Snapshot) bool {
	planner, _ := planFor(intent, s)
	_, err := planner.Remaining()
	return err != nil && planner.InFlight() == "" && len(planner.Unwind()) == 0
}

// load goes through the record's stored form, so that a new process knows no more than that holds.
func (p *process) load() *plan.Intent {
	stored, err := json.Marshal(p.record)
	p.require(err == nil, "the record cannot be stored: %v", err)
	record, err := journal.Decode(string(stored))
	p.require(err == nil, "the record cannot be read: %v", err)
	return &record.Intent
}

func (p *process) Now() time.Time { return p.now }

func (p *process) Sleep(_ context.Context, d time.Duration) {
	p.pause = min(max(2*p.pause, d), longestSleep)
	p.spend(p.pause)
}

// spend lets time pass while the process lives, and so renews its lock.
func (p *process) spend(d time.Duration) {
	if p.advance(d); p.holder == p && p.storeInReach() {
		p.renewed = p.now
	}
	if p.now.Sub(p.started) > runTimeout {
		p.stop(errTimeout)
	}
	p.require(p.now.Sub(p.started) < 2*runTimeout, "the run never ends")
}

func (p *process) Observe(context.Context) *cluster.Snapshot {
	s := p.snapshot()
	p.saw = p.changes
	_ = p.hazard(betweenSteps)
	return s
}

func (p *process) Hold(_ context.Context, intent *plan.Intent) error {
	switch {
	case p.errand:
		return nil
	case !p.storeInReach():
		return errUnreachable
	case p.holder != p:
		return journal.ErrLost
	}
	if p.renewed = p.now; intent != nil {
		p.record.Intent = intent.Clone()
		for _, t := range intent.Joining { // It has set out once that is stored, even if it never gets further.
			if slices.Contains(intent.Begun, string(plan.Join)+"/"+t.Name) || slices.Contains(intent.Begun, string(plan.AddLearner)+"/"+t.Name) {
				p.consents[intent.ID].attempted[p.host(t.Name)] = true
			}
		}
	}
	return nil
}

func (p *process) Release(_ context.Context, finished bool) error {
	if p.errand || p.holder != p {
		return nil
	}
	if err := p.hazard(withinStep); err != nil || !p.storeInReach() {
		return errUnreachable
	}
	if p.holder = nil; finished {
		p.writeOff(&p.record.Intent)
		p.record = nil
	}
	return nil
}

// writeOff notes what an operation that ends now cannot tidy up.
func (p *process) writeOff(intent *plan.Intent) {
	sick := slices.ContainsFunc(p.hosts, func(h *host) bool { return h.ailment != "" && p.inUse(h) })
	for _, h := range p.hosts {
		h.writtenOff = h.writtenOff || h.ailment == off && (p.abort || !p.inUse(h) || h.installed && p.memberOn(h) == nil)
		h.awaitsSync = h.awaitsSync || p.abort && !p.ready(h)
		// The cluster rests on a node that has half joined, so that it cannot be rolled back.
		total, up := p.etcd.Voters()
		carriesQuorum := p.votes(h) && up-1 < cluster.Majority(total-1)
		if p.abort && (sick && p.ready(h) || carriesQuorum || p.edited && p.votes(h)) && slices.Contains(intent.Begun, plan.Step{Action: plan.Join, Subject: h.name}.Key()) {
			h.writtenOff, p.edited = true, true
		}
	}
}
