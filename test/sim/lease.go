package sim

import (
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const leaseDuration = 20 * time.Second

func (w *world) locked() bool { return w.holder != nil && w.now.Sub(w.renewed) < leaseDuration }

// lease is one process's view of the Lease.
type lease struct{ *process }

func (lease) String() string { return "Lease" }

func (l lease) Reachable(context.Context) bool { return l.storeInReach() }

// Load goes through the record's stored form, so that a new process knows no more than that holds.
func (l lease) Load(context.Context) (store.State, error) {
	if l.locked() && l.holder.exited {
		l.advance(leaseDuration)
	}
	switch {
	case !l.storeInReach():
		return store.State{}, errUnreachable
	case l.locked():
		return store.State{}, plan.Refuse("", "another run holds the lock")
	case l.record == nil:
		return store.State{}, nil
	}
	stored, err := l.record.Encode(l.record.Operation)
	l.require(err == nil, "the record cannot be stored: %v", err)
	record, err := store.Decode(stored)
	l.require(err == nil, "the record cannot be read: %v", err)
	return store.State{Record: record}, nil
}

func (l lease) Acquire(ctx context.Context, _ store.State, record *store.Record) (store.Lock, error) {
	l.holder, l.renewed = l.process, l.now
	if record == nil {
		return l, nil
	}
	l.confirm(record.Operation, false)
	l.record = new(*record)
	return l, l.Save(ctx, record.Operation)
}

func (l lease) Discard(context.Context, store.State) error {
	l.record = nil
	return nil
}

func (l lease) Save(_ context.Context, op *plan.Operation) error {
	switch {
	case !l.storeInReach():
		return errUnreachable
	case l.holder != l.process:
		return store.ErrLost
	}
	l.renewed = l.now
	if l.oneShot {
		return nil
	}
	saved := *op
	saved.Status.Done = slices.Clone(op.Status.Done)
	saved.Status.Begun = slices.Clone(op.Status.Begun)
	l.record.Operation = &saved
	for _, t := range op.Spec.Scope().Joining { // An attempt counts once it is stored, even if it never gets further.
		if op.Status.IsInDoubt(plan.Join, t.Name) || op.Status.IsInDoubt(plan.AddLearner, t.Name) {
			l.consents[op.ID].attempted[l.host(t.Name)] = true
		}
	}
	return nil
}

func (l lease) Release(_ context.Context, finished bool) error {
	if l.holder != l.process {
		return nil
	}
	if l.hazard(withinStep) != nil || !l.storeInReach() {
		return errUnreachable
	}
	l.holder = nil
	if finished && !l.oneShot {
		l.writeOff(l.record.Operation)
		l.record = nil
	}
	return nil
}

// writeOff notes what an operation that ends now cannot clean up.
func (p *process) writeOff(op *plan.Operation) {
	unhealthy := slices.ContainsFunc(p.hosts, func(h *host) bool { return h.failure != "" && p.inUse(h) })
	total, up := p.etcd.Voters()
	for _, h := range p.hosts {
		removed := !p.inUse(h) || h.installed && p.memberOn(h) == nil
		h.writtenOff = h.writtenOff || h.failure == off && (p.abort || removed)
		h.awaitsSync = h.awaitsSync || p.abort && !p.ready(h)
		h.missedByAbort = h.missedByAbort || p.abort && !p.overSSH(h)
		// The cluster may depend on a node that has half joined, which then cannot be rolled back.
		neededForQuorum := p.votes(h) && (up-1 < cluster.Majority(total-1) || p.edited(editedHosts))
		if p.abort && (unhealthy && p.ready(h) || neededForQuorum) && op.Status.IsInDoubt(plan.Join, h.name) {
			h.writtenOff = true
			p.edits |= editedHosts
		}
	}
}
