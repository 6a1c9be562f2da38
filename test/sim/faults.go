package sim

import (
	"errors"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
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
	sickness := fault{"sick host", (*process).sicken}
	return []fault{
		crash, crash, crash, interrupt, interrupt, sickness, sickness, sickness,
		{lostCall, func(_ *process, at moment) bool { return at == withinStep }},
		{"API cut", func(p *process, _ moment) bool { p.apiCut = p.someWhile(); return true }},
		{"balancer cut", func(p *process, _ moment) bool { p.poolCut = p.someWhile(); return p.pool != nil }},
		{"blocked drain", func(p *process, _ moment) bool { p.drainBlocked = p.someWhile(); return p.kind.name == plan.ScaleNodes }},
		{"lagging learner", func(p *process, _ moment) bool { p.lagging = p.someWhile(); return true }},
		{"failing join", func(p *process, _ moment) bool {
			p.joinFailsAt = 1 + p.random.IntN(joinStages)
			return p.kind.name == plan.ScaleNodes
		}},
		spoiledJoin(),
		{"leader change", func(p *process, _ moment) bool { return p.etcd.MoveLeader(pick(p.world, p.etcd.Members).ID) == nil }},
		{"stale read", func(p *process, _ moment) bool { p.staleReads = 1 + p.random.IntN(2); return true }},
		{"lost Lease", (*process).loseLease},
		{"second operator", (*process).secondOperator},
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
		f = spoiledJoin() // Chance alone would seldom hit this moment.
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

// someWhile ends within the engine's patience, after it, or only when all faults do.
func (w *world) someWhile() time.Time {
	return w.now.Add(pick(w, []time.Duration{15 * time.Second, 2 * time.Minute, 24 * time.Hour}))
}

func (w *world) ailmentsOf(h *host) []string {
	ailments := []string{off}
	if w.plane == nil {
		ailments = append(ailments, noSSH)
	}
	if h.joined {
		ailments = append(ailments, unready, crashing)
	}
	if h.runsAs != 0 {
		ailments = append(ailments, etcdDown, cut)
	}
	return ailments
}

func (w *world) afflict(h *host, ailment string, mends time.Time) {
	h.ailment, h.mends, h.knows, h.fell = ailment, mends, w.memberList(), w.now
}

func (p *process) sicken(moment) bool {
	h := pick(p.world, p.hostsWhere(func(h *host) bool { return p.inUse(h) || h.joined || h.installed }))
	if h.ailment != "" {
		return false
	}
	if p.afflict(h, pick(p.world, p.ailmentsOf(h)), p.someWhile()); h.ailment == off && p.oneIn(2) {
		h.mends = never()
	}
	p.logf("%s: %s", h.name, h.ailment)
	return true
}

func spoiledJoin() fault { return fault{"sickness that fails a join", (*process).spoilJoin} }

// spoilJoin calls for a rollback at a time when the cluster may rest on the new node.
func (p *process) spoilJoin(at moment) bool {
	if p.hostWhere(func(h *host) bool { return h.join.stage > 0 }) == nil || p.plane != nil {
		return false
	}
	if oldest := p.hostWhere(p.ready); oldest != nil && oldest.ailment == "" && p.oneIn(2) {
		p.afflict(oldest, unready, p.someWhile())
		p.logf("%s: %s", oldest.name, oldest.ailment)
	} else if !p.sicken(at) {
		return false
	}
	p.joinFailsAt = joinStages
	return true
}

// loseLease freezes the process until its lock lapses, and has a colleague take the operation over.
// Nothing can fence a step that has passed its last check of the lock, so this strikes only before that.
func (p *process) loseLease(at moment) bool {
	if at != betweenSteps || p.errand || p.holder != p {
		return false
	}
	p.logf("the run freezes")
	p.advance(leaseDuration)
	began := p.now
	_ = p.operate(pick(p.world, []command{p.command, p.command, {words: "--abort", abort: true}}))
	p.started = p.started.Add(p.now.Sub(began))
	return true
}

// secondOperator runs a repair, which no lock holds back.
func (p *process) secondOperator(moment) bool {
	if p.errand {
		return false
	}
	id, remove := pick(p.world, p.etcd.Members).ID.String(), !p.oneIn(3)
	_ = p.operate(command{words: "a repair of member " + id, errand: true, decide: func(s *cluster.Snapshot) (intent *plan.Intent, err error) {
		if repairs := plan.RepairsFor(s, health.Options{}); remove {
			intent, _, err = repairs.Remove(id, false)
		} else {
			intent, _, err = repairs.MoveLeader(id)
		}
		return intent, err
	}})
	return true
}

func (p *process) edit(moment) bool {
	h := pick(p.world, p.hosts)
	switch choice := p.random.IntN(3); {
	case p.plane != nil && choice == 0:
		p.plane.Replicas = pick(p.world, []int{1, 3, 5})
		p.logf("someone sets the count to %d", p.plane.Replicas)
	case p.plane != nil && h.machine != nil && !h.machine.MarkedForDeletion:
		h.machine.MarkedForDeletion = true
		p.logf("someone marks %s", h.name)
	case p.plane != nil:
		return false
	case choice == 0:
		p.logf("someone reinstalls %s", h.name)
		h.wipe()
		h.machineID, h.installed, h.runsAs, h.writtenOff = p.unique("id-"), false, 0, true
	default:
		if _, err := p.etcd.AddLearner(h.peerURL(), p.now); err != nil {
			return false
		}
		p.logf("someone adds a learner at %s", h.name)
	}
	p.edited = true
	return true
}

// calm ends every fault that is not for good, and waits for what is under way.
func (w *world) calm() {
	w.logf("the faults stop")
	w.faultsLeft, w.staleReads, w.joinFailsAt = 0, 0, 0
	w.advance(48 * time.Hour)
	for range 200 {
		w.advance(time.Minute)
	}
}
