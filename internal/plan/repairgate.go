package plan

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// etcdRepair plans a [RepairEtcd].
type etcdRepair struct{ base }

func (r etcdRepair) Remaining() ([]Step, error) {
	// A removal whose reply was lost shows in the list.
	return slices.DeleteFunc(r.errands(), func(s Step) bool {
		return s.Action == RemoveMember && r.requireQuorum() == nil && r.seat(*s.On) == nil
	}), nil
}

func (etcdRepair) Unwind() []Step   { return nil }
func (etcdRepair) InFlight() string { return "" }

func (r etcdRepair) Gate(step Step) error {
	if step.Action == Save {
		return nil
	}
	if err := r.requireQuorum(); err != nil {
		return err
	}
	if r.restored() {
		return refuse("", "etcd is not the cluster that was confirmed")
	}
	switch step.Action {
	case RemoveMember, MoveLeader:
		return cmp.Or(r.requireLifeless(r.seat(*step.On)), r.gateQuorum(step))
	case TakeLead:
		if seat := r.seat(*step.On); seat == nil || !seat.Live() {
			return refuse("Choose another.", "%s is no live voter", step.On.Name)
		}
	case Defragment:
		return r.requireAllLive()
	case Disarm:
		return r.requireCausesGone()
	}
	return nil
}

// requireLifeless passes a member that is known to be dead and has no node, and a learner that no run is waiting for.
func (r etcdRepair) requireLifeless(seat *cluster.Seat) error {
	if seat == nil {
		return nil
	}
	properly := r.Spell("scale", "--replicas", "N", "--remove", seat.Label())
	if r.Etcd.External {
		properly = r.Spell("scale", "--etcd", "--remove", seat.Label())
	}
	switch e := seat.Endpoint; {
	case seat.Learner && r.Operation != nil && r.Operation.Running:
		return refuse("Let it finish, or stop it.", "%s is a learner, and %q is running", seat.Label(), r.Operation.Summary)
	case seat.Learner, !seat.Started():
	case seat.Answered():
		return refuse("Take it out in good order: "+properly, "member %s on %s is running", seat.ID, seat.Label())
	case e == nil || e.Answer.State == cluster.Unseen && !r.Dark(seat.Host):
		return refuse("Reach it another way: -i INVENTORY, or etcd's certificates.", "member %s could not be asked, so it may be running", seat.ID)
	case !r.Etcd.External && r.Node(seat.Host) != nil && len(seat.Candidates) == 0:
		return refuse("Take the whole node out: "+properly, "member %s is no orphan: it belongs to the node %s", seat.ID, seat.Host)
	}
	return nil
}

func (r etcdRepair) requireAllLive() error {
	for _, seat := range r.members.Seats {
		if !seat.Learner && !seat.Live() {
			return refuse("Mend or remove it first.", "etcd member %s is not live, and a defragmentation would stall another", seat.Label())
		}
	}
	return nil
}

// requireCausesGone refuses to clear an alarm that etcd would raise again, or that guards damaged data.
func (r etcdRepair) requireCausesGone() error {
	for _, alarm := range r.alarms() {
		if seat := r.members.ByID(alarm.Member); alarm.Type != "NOSPACE" && seat != nil {
			return refuse("Replace that member first.", "%s has raised a %s alarm and is still a member", seat.Label(), alarm.Type)
		}
	}
	for _, seat := range r.members.Seats {
		if !seat.Answered() {
			continue
		}
		// The write that raised the alarm did not fit, so the database stops a little short of the quota.
		// Where the quota is not known, etcd is left to judge: it raises the alarm again at the next write.
		size, quota := seat.Endpoint.DBSize, seat.Endpoint.Quota
		if quota > 0 && size >= quota/100*95 {
			return refuse("Free space first: "+r.Spell("etcd defrag"), "the database of %s still fills %d%% of its quota", seat.Label(), size*100/quota)
		}
	}
	return nil
}
