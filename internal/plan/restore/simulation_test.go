package restore_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/operationtest"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// TestKilledAnywhere runs the real Runner, planner and record on a model of the hosts. Between any two changes to a
// host the run may be killed or interrupted, or a step may fail.
func TestKilledAnywhere(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(500) {
		w := newWorld(t, seed)
		outcomes[w.play()]++
		if t.Failed() {
			t.Fatalf("seed %d: %v", seed, w.history)
		}
	}
	for _, outcome := range []string{"restored", "restored after kills", "as before"} {
		if outcomes[outcome] < 30 {
			t.Errorf("too few runs end as %q: %v", outcome, outcomes)
		}
	}
}

const oldData, newData = "old", "new"

type modelHost struct {
	restore.Host
	data, staged, kept string
	// started is true while its processes run, or would after a reboot.
	started, retired bool
	record           string
}

type killed struct{}

type world struct {
	t      *testing.T
	random *rand.Rand
	// confirmed is the record that a run begins with if the hosts have none.
	confirmed string
	spec      *restore.Spec
	hosts     []*modelHost
	paused    bool
	done      []plan.Action
	now       time.Time

	faults, kills int
	interrupt     func()
	record        *store.Record
	history       []string
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 20)), now: scenario.Now()}
	shapes := []string{"stacked 1", "stacked 3", "stacked 5", "external 2 3", "external 1 5", "capi 3", "capi 5"}
	c := scenario.Build(shapes[w.random.IntN(len(shapes))])
	members := plan.Filter(c.Hosts, func(h *scenario.Host) bool { return h.Member })
	b, lost := new(backupOf(c)), w.random.IntN(len(members))
	if lost >= cluster.Majority(len(members)) {
		b = nil
	}
	var request restore.Request
	for _, i := range w.random.Perm(len(members))[:lost] {
		members[i].Off = true
		request.Fenced = append(request.Fenced, members[i].Name)
	}
	op, err := decide(c, withDisks(c), request, b)
	if err != nil {
		t.Fatalf("seed %d: %v", seed, err)
	}
	w.spec = op.Spec.(*restore.Spec)
	w.confirmed, _ = store.Record{}.Encode(op)
	for _, h := range w.spec.Hosts {
		w.hosts = append(w.hosts, &modelHost{Host: h, data: oldData, started: true})
	}
	w.faults = w.random.IntN(8)
	return w
}

// play runs the command until no host has a record, and then checks the outcome.
func (w *world) play() string {
	for range 20 {
		status := w.run()
		hasRecord := slices.ContainsFunc(w.hosts, func(h *modelHost) bool { return h.record != "" })
		if status != "" && !hasRecord {
			return w.checkEnd(status)
		}
		if status == operation.Done {
			w.t.Error("it is done, and a host still has the record")
		}
	}
	w.t.Error("it never ends")
	return ""
}

// run returns no status if it was killed.
func (w *world) run() operation.Status {
	defer func() {
		if cause := recover(); cause != nil && cause != (killed{}) {
			panic(cause)
		}
	}()
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	w.interrupt = cancel
	runner := &operation.Runner{
		Observer: w, Executor: w, Clock: w, Hosts: w, Prompter: operationtest.Prompter{}, Hints: operationtest.Hints,
	}
	request := operation.Request{Lock: operation.NoLock, RecordOnHosts: true, Resumable: true, Decide: w.decide}
	result := runner.Run(ctx, request)
	w.history = append(w.history, string(result.Status)+": "+result.Message)
	return result.Status
}

func (w *world) decide(_ context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
	copies := map[string]*plan.Operation{}
	for _, h := range w.hosts {
		if record, err := store.Decode(h.record); err == nil {
			copies[h.Host.Host] = record.Operation
		}
	}
	if op := copies[restore.Unfinished(s, copies)]; op != nil {
		return op, nil
	}
	halfDone := slices.ContainsFunc(w.hosts, func(h *modelHost) bool { return !h.started || h.data != oldData })
	if (halfDone || w.paused) && !w.isComplete() {
		w.t.Error("no record is found of an operation that is half done")
	}
	if w.isComplete() {
		return nil, plan.NothingToDo("it had finished")
	}
	record, err := store.Decode(w.confirmed)
	return record.Operation, err
}

// change is one atomic change to the world, before which anything may happen.
func (w *world) change(what string, apply func()) error {
	fault := -1
	if w.faults > 0 && w.random.IntN(25) == 0 {
		w.faults--
		fault = w.random.IntN(8)
	}
	w.history = append(w.history, fmt.Sprint(what, "#", fault))
	switch fault {
	case 0:
		w.interrupt()
	case 1:
		return errors.New("the connection was lost")
	case 2:
		return retry.Permanentf("the script failed")
	case 3, 4, 5, 6, 7:
		w.kills++
		panic(killed{})
	}
	apply()
	w.checkInvariants()
	return nil
}

func (w *world) checkInvariants() {
	var running []string
	for _, h := range w.hosts {
		if h.Member != "" && h.data != oldData && h.kept != oldData {
			w.t.Errorf("%s has lost its old data", h.Name)
		}
		if h.started && h.Member != "" && !slices.Contains(running, h.data) {
			running = append(running, h.data)
		}
		if w.spec.Pause && !w.paused && !h.started && !h.retired {
			w.t.Errorf("%s is stopped while Cluster API may replace it", h.Name)
		}
	}
	if len(running) > 1 {
		w.t.Errorf("members run on %q at once", running)
	}
}

func (w *world) isComplete() bool {
	return !w.paused && slices.Contains(w.done, plan.VerifyRestore)
}

func (w *world) checkEnd(status operation.Status) string {
	want := oldData
	if status.Succeeded() {
		want = newData
	}
	for _, h := range w.hosts {
		retires := want == newData && h.Member == restore.Retires
		switch {
		case retires && (h.started || !h.retired):
			w.t.Errorf("%s has not retired", h.Name)
		case !retires && (!h.started || h.staged != "" || h.Member != "" && h.data != want):
			w.t.Errorf("the run is %s, and %s is %+v", status, h.Name, *h)
		}
	}
	switch {
	case w.paused:
		w.t.Error("the Cluster stays paused")
	case want == oldData:
		return "as before"
	case !w.isComplete() || !slices.Contains(w.done, plan.ReconcileNodes):
		w.t.Errorf("it is done after only %v", w.done)
	case w.kills > 0:
		return "restored after kills"
	}
	return "restored"
}

func (w *world) Observe(context.Context, operation.View) *cluster.Snapshot {
	s := &cluster.Snapshot{Time: w.now}
	ok := cluster.ProbeResult{State: cluster.OK}
	idIf := func(has bool) []string { return map[bool][]string{true: {w.spec.ID}}[has] }
	for _, h := range w.hosts {
		disk := &cluster.Disk{Stopped: !h.started, ControllersRun: h.started}
		if h.Member != "" {
			disk.Member = &cluster.MemberDisk{
				Running: h.started, Staged: idIf(h.staged != ""), Kept: idIf(h.kept != ""),
			}
		}
		if h.data == newData {
			disk.Member.RestoredBy = w.spec.ID
		}
		s.Hosts = append(s.Hosts, cluster.Host{
			Name: h.Name, InventoryName: h.Host.Host, MachineID: h.MachineID, SSH: ok, Disk: disk,
		})
		if h.started && h.data == newData {
			members := make([]cluster.Member, len(w.spec.Members()))
			s.Etcd.Endpoints = append(s.Etcd.Endpoints,
				cluster.Endpoint{Host: h.Name, Answer: ok, Quorum: ok, Members: members})
		}
		if h.started && h.APIServer != "" {
			s.Nodes = append(s.Nodes, cluster.Node{Name: h.Name, APIServer: cluster.Component{Probe: ok}})
		}
	}
	return s
}

func (w *world) host(name string) *modelHost {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *modelHost) bool { return h.Name == name })]
}

// Do makes the changes that member.sh makes, in the same order.
func (w *world) Do(_ context.Context, _ *plan.Operation, step plan.Step, _ *cluster.Snapshot) error {
	var changes []func()
	switch step.Action {
	case plan.StopAll, plan.StartAll, plan.StartAgain:
		for _, h := range step.Params.(restore.HostsParams).Hosts {
			changes = append(changes, func() { w.host(h.Name).started = step.Action != plan.StopAll })
		}
	case plan.PauseCluster, plan.ResumeCluster:
		changes = append(changes, func() { w.paused = step.Action == plan.PauseCluster })
	case plan.StageData, plan.SwapData, plan.PutDataBack, plan.RetireHost:
		changes = w.dataChanges(step.Action, w.host(step.Subject))
	default:
		changes = append(changes, func() { w.done = append(w.done, step.Action) })
	}
	// The last stands for a reply that may be lost.
	for _, apply := range append(changes, func() {}) {
		if err := w.change(step.Key(), apply); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) dataChanges(action plan.Action, h *modelHost) []func() {
	move := func(from, to *string) func() {
		return func() {
			if h.started {
				w.t.Errorf("the data of %s is moved while it runs", h.Name)
			}
			if *to == "" {
				*to, *from = *from, ""
			}
		}
	}
	switch {
	case action == plan.StageData:
		if h.started && w.spec.Source.IsPresentData() {
			w.t.Errorf("the data of %s is copied while it runs", h.Name)
		}
		return []func(){func() { h.staged = newData }}
	case action == plan.SwapData:
		return []func(){move(&h.data, &h.kept), move(&h.staged, &h.data)}
	case action == plan.RetireHost:
		return []func(){func() { h.retired = true }}
	case h.kept != "":
		return []func(){move(&h.data, &h.staged), move(&h.kept, &h.data), func() { h.staged = "" }}
	}
	return []func(){func() { h.staged = "" }}
}

func (*world) HandoverTime() time.Duration                { return 0 }
func (w *world) Now() time.Time                           { return w.now }
func (w *world) Sleep(_ context.Context, d time.Duration) { w.now = w.now.Add(d) }
func (*world) Load(context.Context) (store.State, error)  { return store.State{}, nil }

func (w *world) Acquire(_ context.Context, _ store.State, record *store.Record) (store.Lock, error) {
	w.record = record
	return w, nil
}

func (w *world) Save(_ context.Context, op *plan.Operation) error {
	text, err := w.record.Encode(op)
	w.writeRecords(text)
	return err
}

func (w *world) Release(_ context.Context, finished bool) error {
	if finished {
		w.writeRecords("")
	}
	return nil
}

func (w *world) writeRecords(text string) {
	for _, h := range w.hosts {
		for h.record != text {
			_ = w.change("record/"+h.Name, func() { h.record = text })
		}
	}
}
