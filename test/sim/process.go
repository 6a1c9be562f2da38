package sim

import (
	"context"
	"errors"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/operationtest"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	runTimeout = time.Hour
	// longestSleep lets a wait in which nothing moves take few passes.
	longestSleep = 40 * time.Second
)

var (
	errKilled      = errors.New("killed")
	errUnreachable = errors.New("no connection")
	errTimeout     = errors.New("not finished within --timeout")
)

// command is a command line.
type command struct {
	words  string
	remove []string
	decide func(*cluster.Snapshot) (*plan.Operation, error)
	lock   operation.LockMode
	abort  bool
}

func abortCommand() command { return command{words: "--abort", abort: true} }

// process is one run of the plugin: the Runner's Observer, Executor, Prompter and Clock.
type process struct {
	*world
	operationtest.Prompter
	// oneShot is true if it keeps no record.
	oneShot, abort bool
	// running is true once it has confirmed its plan. Faults strike only from then on.
	running, exited bool
	stop            context.CancelCauseFunc
	started         time.Time
	pause           time.Duration
	// saw is the world's count of changes at its last observation.
	saw int
}

// run runs a command through the product's own Runner.
func (w *world) run(c command) (err error) {
	w.logf("$ %s", c.words)
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	p := &process{world: w, oneShot: c.lock != operation.Exclusive, abort: c.abort, stop: stop, started: w.now}
	runner := &operation.Runner{
		Observer: p,
		Executor: p,
		Prompter: p,
		Clock:    p,
		Lease:    func() store.Exclusive { return lease{p} },
		Hints:    operationtest.Hints,
	}
	err = untilKilled(func() error { return runner.Run(ctx, c.request()).Err })
	p.exited = true
	w.logf("exit: %v", err)
	return err
}

func (c command) request() operation.Request {
	return operation.Request{
		Invocation: operation.Invocation{Verb: c.words},
		Decide:     func(_ context.Context, s *cluster.Snapshot) (*plan.Operation, error) { return c.decide(s) },
		Lock:       c.lock,
		Abort:      c.abort,
	}
}

// untilKilled turns the panic of a crash into an error.
func untilKilled(run func() error) (err error) {
	defer func() {
		value := recover()
		cause, _ := value.(error)
		if errors.Is(cause, errKilled) {
			err = errKilled
		} else if value != nil {
			panic(value)
		}
	}()
	return run()
}

func (p *process) Follow(ctx context.Context, work operation.Work) error {
	p.running = true
	p.abandoned = p.abandoned || p.abort
	return p.Prompter.Follow(ctx, work)
}

func (*process) HandoverTime() time.Duration { return 0 }

func (p *process) Now() time.Time { return p.now }

func (p *process) Sleep(_ context.Context, d time.Duration) {
	p.pause = min(max(2*p.pause, d), longestSleep)
	p.spend(p.pause)
}

// spend lets time pass while the process lives, and so renews its lock.
func (p *process) spend(d time.Duration) {
	p.advance(d)
	if p.holder == p && p.storeInReach() {
		p.renewed = p.now
	}
	if p.now.Sub(p.started) > runTimeout {
		p.stop(errTimeout)
	}
	p.require(p.now.Sub(p.started) < 2*runTimeout, "the run never ends")
}

func (p *process) Observe(_ context.Context, view operation.View) *cluster.Snapshot {
	// Such a view reads the Nodes from etcd. A plan is bound to what it shows, whereas steps must bear stale Nodes too.
	if view.Fresh && !p.running {
		p.staleReads = 0
	}
	s := p.snapshot()
	p.saw = p.changes
	if p.running {
		_ = p.hazard(betweenSteps)
	}
	return s
}
