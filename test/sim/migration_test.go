package sim

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/test/sim/membership"
)

// killedRun is a run of the last release that wrote records of version 1, killed in that release's own simulation.
type killedRun struct {
	Killed string
	// Record is what that release had stored, and Remaining the keys of the steps that it would have taken next.
	Record    json.RawMessage
	Remaining string

	Now, RolloutAfter    time.Time
	Target, MinAvailable int
	Remove               []string
	External, Remediates bool
	ControlPlane         *cluster.ControlPlane
	Balancer             *cluster.Balancer
	KubeadmServers       []string
	Members              []*membership.Member
	Leader               cluster.ID
	Hosts                []savedHost
	Group                cluster.Group
}

type savedHost struct {
	Name, Address, MachineID, Fault                     string
	ForNodes, ForEtcd                                   bool
	Keys, Joined, Stopped, StaleFiles, Token, Installed bool
	Created, ReadyAt, FailedAt                          time.Time
	EtcdServers                                         []string
	JoinOperation, JoinOutcome                          string
	JoinStage                                           int
	Member                                              cluster.ID
	KnownMembers                                        []cluster.Member
	Machine                                             *cluster.Machine
	Node                                                *struct {
		UID                              string
		Cordoned, Drained, DrainedByUser bool
	}
}

func (s savedHost) restore() *host {
	h := &host{
		name: s.Name, address: s.Address, machineID: s.MachineID, created: s.Created,
		forNodes: s.ForNodes, forEtcd: s.ForEtcd, failure: s.Fault, failedAt: s.FailedAt, knownMembers: s.KnownMembers,
		keys: s.Keys, joined: s.Joined, stopped: s.Stopped, staleFiles: s.StaleFiles, token: s.Token,
		readyAt: s.ReadyAt, servers: s.EtcdServers, machine: s.Machine, installed: s.Installed, runsAs: s.Member,
		join: join{operation: s.JoinOperation, stage: s.JoinStage, outcome: s.JoinOutcome},
	}
	if s.Node != nil {
		h.node = &node{
			uid: s.Node.UID, machineID: s.MachineID,
			cordoned: s.Node.Cordoned, drained: s.Node.Drained, drainedByUser: s.Node.DrainedByUser,
		}
	}
	return h
}

func (r killedRun) restore(w *world) {
	w.target, w.external, w.plane, w.kubeadmServers = r.Target, r.External, r.ControlPlane, r.KubeadmServers
	w.rolloutAfter, w.remediates = r.RolloutAfter, r.Remediates
	w.etcd = membership.Cluster{Members: r.Members, LastID: 100}
	w.etcd.Leader = w.etcd.Member(r.Leader)
	for _, saved := range r.Hosts {
		w.hosts = append(w.hosts, saved.restore())
	}
	if r.Balancer != nil {
		w.pool = &pool{monitored: r.Balancer.Monitor != nil}
		for _, b := range r.Balancer.Backends {
			w.pool.backends = append(w.pool.backends, &backend{Backend: b, agreed: r.Now})
		}
	}
}

// forEachKilledRun gives each test an empty world at the time of the kill, and the migrated record.
func forEachKilledRun(t *testing.T, kind plan.Kind, test func(*world, killedRun, *store.Record)) {
	var runs []killedRun
	text, err := os.ReadFile("testdata/v1/" + string(kind) + ".json")
	if err == nil {
		err = json.Unmarshal(text, &runs)
	}
	if err != nil || len(runs) == 0 {
		t.Fatalf("%d runs: %v", len(runs), err)
	}
	for _, run := range runs {
		t.Run(string(kind)+" "+run.Killed, func(t *testing.T) {
			record, err := store.Decode(string(run.Record))
			if err != nil {
				t.Fatal(err)
			}
			w := newWorld(0, Tally{})
			w.now, w.made, w.tracing = run.Now, 1000, true
			defer w.report(t)
			test(w, run, record)
		})
	}
}

// report is deferred, and turns a broken invariant into the test's failure.
func (w *world) report(t *testing.T) {
	broken := recover()
	if broken != nil {
		t.Errorf("%v\n%s", broken, strings.Join(w.trace, "\n"))
	}
}

func (w *world) requireRemaining(op *plan.Operation, s *cluster.Snapshot, want string) {
	steps, err := plan.For(op, s, health.Options{}).Remaining()
	var keys []string
	for _, step := range steps {
		keys = append(keys, step.Key())
	}
	got := strings.Join(keys, " ")
	w.require(err == nil && got == want, "the steps are\n%s\nand were\n%s\n%v", got, want, err)
}

func TestARecordOfVersion1ResumesToItsEnd(t *testing.T) {
	ofVersion1 := []plan.Kind{"ScaleNodes", "ScaleEtcd", "ScaleMachines", "ReplaceMachines"}
	for _, k := range plan.Filter(kinds(), func(k kind) bool { return slices.Contains(ofVersion1, k.name) }) {
		forEachKilledRun(t, k.name, func(w *world, run killedRun, record *store.Record) {
			run.restore(w)
			w.kind, w.record = k, record
			op := record.Operation
			w.requireRemaining(op, w.snapshot(), run.Remaining)
			w.confirm(op, false)
			for _, joiner := range op.Spec.Scope().Joining {
				w.latest.attempted[w.host(joiner.Name)] = true
			}
			w.advance(leaseDuration)
			err := w.run(command{words: record.Request[0]})
			w.command.remove = run.Remove
			w.require(err == nil && w.missed() == "", "it ends with %v: %s", err, w.missed())
			w.requireNoTraces()
		})
	}
}

func TestAWorkersRecordOfVersion1ResumesToItsEnd(t *testing.T) {
	healthy := scenario.Build("capi 1").Snapshot()
	forEachKilledRun(t, "ReplaceWorkers", func(w *world, run killedRun, record *store.Record) {
		w.command.words = "rollout"
		m := &machineSet{world: w, Group: run.Group, healthy: healthy, count: run.Target, least: run.MinAvailable}
		// The old simulation stored no request for workers.
		m.stored.Text = strings.Replace(string(run.Record), `"request":null`, `"request":["rollout"]`, 1)
		s := *healthy
		s.Time, s.Groups = run.Now, []cluster.Group{run.Group}
		w.requireRemaining(record.Operation, &s, run.Remaining)
		m.tick(rollout.Policy{}, false)
		for _, leaver := range record.Operation.Spec.Scope().Leaving {
			w.require(m.Machine(leaver.MachineUID) == nil, "%s is left", leaver.Name)
		}
		w.require(m.stored.Text == "" && m.Replicas == run.Target, "%d replicas, record %s", m.Replicas, m.stored.Text)
	})
}
