package sim

import (
	"errors"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/etcdmaint"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// moment is where in the engine's loop a fault strikes.
type moment bool

const (
	betweenSteps moment = false
	withinStep   moment = true
)

type fault struct {
	name string
	// strike reports whether the fault applies here.
	strike func(*process, moment) bool
}

const lostCall = "lost request or reply"

func faults() []fault {
	crash := fault{"crash", func(*process, moment) bool { return true }}
	interrupt := fault{"Ctrl-C", func(p *process, _ moment) bool { p.stop(errors.New("interrupted")); return true }}
	hostFailure := fault{"failing host", (*process).failHost}
	return []fault{
		crash, crash, crash, interrupt, interrupt, hostFailure, hostFailure, hostFailure,
		{lostCall, func(_ *process, at moment) bool { return at == withinStep }},
		{"API cut", func(p *process, _ moment) bool { p.apiCut = p.someWhile(); return true }},
		{"balancer cut", func(p *process, _ moment) bool { p.poolCut = p.someWhile(); return p.pool != nil }},
		{"blocked drain", func(p *process, _ moment) bool {
			p.drainBlocked = p.someWhile()
			return p.kind.name == "ScaleNodes" || p.kind.name == "Reboot" || p.upgrading != nil
		}},
		{"lagging learner", func(p *process, _ moment) bool { p.lagging = p.someWhile(); return true }},
		{"failing join", func(p *process, _ moment) bool {
			p.joinFailsAt = 1 + p.random.IntN(joinStages)
			return p.kind.name == "ScaleNodes"
		}},
		brokenJoin(),
		{"leader change", func(p *process, _ moment) bool {
			return p.etcd.MoveLeader(pick(p.world, p.etcd.Members).ID) == nil
		}},
		{"stale read", func(p *process, _ moment) bool { p.staleReads = 1 + p.random.IntN(2); return true }},
		{"lost Lease", (*process).loseLease},
		{"second user", (*process).secondUser},
		{"outside edit", (*process).edit},
	}
}

// hazard may let a fault strike. Its error fails the call at hand.
func (p *process) hazard(at moment) error {
	if p.atHazard != nil {
		p.atHazard(p)
	}
	if p.faultsLeft == 0 || !p.oneIn(p.faultOdds) {
		return nil
	}
	p.faultsLeft--
	f := pick(p.world, faults())
	if p.hostWhere(func(h *host) bool { return h.join.stage == joinStages }) != nil && p.oneIn(2) {
		f = brokenJoin() // Chance alone would seldom hit this moment.
	}
	if !f.strike(p, at) {
		p.faultsLeft++
		return nil
	}
	p.tally["fault: "+f.name]++
	p.logf("! %s", f.name)
	if p.oneIn(2) { // Trouble comes in bursts, so that some strikes while a run is undoing.
		p.faultOdds = 8
	}
	switch f.name {
	case "crash":
		panic(errKilled)
	case lostCall:
		return errUnreachable
	}
	p.changes++
	p.settle()
	return nil
}

func never() time.Time { return time.Time{} }

// someWhile ends within the Runner's retries, after it, or only when all faults do.
func (w *world) someWhile() time.Time {
	return w.now.Add(pick(w, []time.Duration{15 * time.Second, 2 * time.Minute, 24 * time.Hour}))
}

func (w *world) failuresOf(h *host) []string {
	failures := []string{off}
	if w.plane == nil {
		failures = append(failures, noSSH)
	}
	if h.joined {
		failures = append(failures, unready, crashing)
	}
	if h.runsAs != 0 {
		failures = append(failures, etcdDown, cut)
	}
	return failures
}

func (w *world) fail(h *host, failure string, recoversAt time.Time) {
	h.failure, h.recoversAt, h.knownMembers, h.failedAt = failure, recoversAt, w.memberList(), w.now
}

func (p *process) failHost(moment) bool {
	h := pick(p.world, p.hostsWhere(func(h *host) bool { return p.inUse(h) || h.joined || h.installed }))
	if h.failure != "" {
		return false
	}
	p.fail(h, pick(p.world, p.failuresOf(h)), p.someWhile())
	if h.failure == off && p.oneIn(2) {
		h.recoversAt = never()
	}
	p.logf("%s: %s", h.name, h.failure)
	return true
}

func brokenJoin() fault { return fault{"failure that breaks a join", (*process).breakJoin} }

// breakJoin calls for a rollback at a time when the cluster may rest on the new node.
func (p *process) breakJoin(at moment) bool {
	if p.hostWhere(func(h *host) bool { return h.join.stage > 0 }) == nil || p.plane != nil {
		return false
	}
	oldest := p.hostWhere(p.ready)
	if oldest != nil && oldest.failure == "" && p.oneIn(2) {
		p.fail(oldest, unready, p.someWhile())
		p.logf("%s: %s", oldest.name, oldest.failure)
	} else if !p.failHost(at) {
		return false
	}
	p.joinFailsAt = joinStages
	return true
}

// loseLease freezes the process until its lock expires, and has a colleague take the operation over.
// Nothing can fence a step that has passed its last check of the lock, so this strikes only before that.
func (p *process) loseLease(at moment) bool {
	if at != betweenSteps || p.oneShot || p.holder != p {
		return false
	}
	p.logf("the run freezes")
	p.advance(leaseDuration)
	began := p.now
	_ = p.run(pick(p.world, []command{p.command, p.command, abortCommand()}))
	p.started = p.started.Add(p.now.Sub(began))
	return true
}

// secondUser runs a repair, which no lock holds back.
func (p *process) secondUser(moment) bool {
	if p.oneShot {
		return false
	}
	id, remove := pick(p.world, p.etcd.Members).ID.String(), !p.oneIn(3)
	decide := func(s *cluster.Snapshot) (*plan.Operation, error) {
		if remove {
			return etcdmaint.Remove(s, id, false, health.Options{})
		}
		return etcdmaint.MoveLeader(s, id, health.Options{})
	}
	_ = p.run(command{words: "a repair of member " + id, lock: operation.BestEffort, decide: decide})
	return true
}

func (p *process) edit(moment) bool {
	h := pick(p.world, p.hosts)
	choice := p.random.IntN(3)
	switch {
	case p.plane != nil && choice == 0:
		p.plane.Replicas = pick(p.world, []int{1, 3, 5})
		p.edits |= editedReplicas
		p.logf("someone sets replicas to %d", p.plane.Replicas)
	case p.plane != nil && h.machine != nil && !h.machine.MarkedForDeletion:
		h.machine.MarkedForDeletion = true
		p.edits |= editedMarks
		p.logf("someone marks %s", h.name)
	case p.plane != nil:
		return false
	case choice == 0:
		p.edits |= editedHosts
		p.logf("someone reinstalls %s", h.name)
		h.wipe()
		h.manager = noManager
		h.machineID, h.installed, h.runsAs, h.writtenOff = p.unique("id-"), false, 0, true
	default:
		_, err := p.etcd.AddLearner(h.peerURL(), p.now)
		if err != nil {
			return false
		}
		p.edits |= editedHosts
		p.logf("someone adds a learner at %s", h.name)
	}
	return true
}

// endFaults ends every fault that is not for good, and waits for what is under way.
func (w *world) endFaults() {
	w.logf("the faults stop")
	w.faultsLeft, w.staleReads, w.joinFailsAt = 0, 0, 0
	w.advance(48 * time.Hour)
	for range 200 {
		w.advance(time.Minute)
	}
}
