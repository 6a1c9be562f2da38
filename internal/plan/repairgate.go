package plan

import (
	"cmp"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// etcdRepair plans a [RepairEtcd].
type etcdRepair struct{ base }

func (r etcdRepair) Remaining() ([]Step, error) {
	var steps []Step
	for i, errand := range r.Errands {
		switch {
		case errand.Action == Defragment:
			steps = append(steps, r.defragmentation(errand, r.Errands[i+1:])...)
		case r.done(errand.Action, errand.Subject):
		case errand.Action == RemoveMember && r.requireQuorum() == nil && r.seat(*errand.On) == nil:
			// A removal whose reply was lost shows in the list.
		default:
			steps = append(steps, errand)
		}
	}
	return steps, nil
}

func (r etcdRepair) Gate(step Step) error {
	switch step.Action {
	case Save, Wait, StartAPIServer:
		return nil
	case Promote:
		return r.gatePool(step)
	}
	if err := r.requireQuorum(); err != nil {
		return err
	}
	if r.restored() {
		return refuse("", "etcd is not the cluster that was confirmed")
	}
	switch step.Action {
	case RemoveMember:
		return cmp.Or(r.requireLifeless(r.seat(*step.On)), r.gateQuorum(step))
	case TakeLead:
		if seat := r.seat(*step.On); seat == nil || !seat.IsHealthyVoter() {
			return refuse("Choose another.", "%s is no live voter", step.On.Name)
		}
	case Withdraw, Disconnect, StopAPIServer, MoveLeader, Defragment:
		return cmp.Or(r.requireAllLive(), r.gatePool(step), r.gateAPIServers(step))
	case Disarm:
		return r.requireCausesGone()
	}
	return nil
}

// requireLifeless passes a member that is known to be dead, if it has no node or may be corrupt, and
// a learner that no run is waiting for.
func (r etcdRepair) requireLifeless(seat *cluster.MemberStatus) error {
	if seat == nil {
		return nil
	}
	properly := r.CommandLine("scale", "--replicas", "N", "--remove", seat.DisplayName())
	if r.Etcd.External {
		properly = r.CommandLine("scale", "--etcd", "--remove", seat.DisplayName())
	}
	switch e := seat.Endpoint; {
	case seat.Learner && r.Operation != nil && r.Operation.Running:
		return refuse("Let it finish, or stop it.", "%s is a learner, and %q is running", seat.DisplayName(), r.Operation.Summary)
	case seat.Learner, !seat.Started():
	case seat.Responded() && r.mayBeCorrupt(seat):
		return refuse(r.stopAndRemove(seat.DisplayName()), "member %s on %s is running", seat.ID, seat.DisplayName())
	case seat.Responded():
		return refuse("Take it out in good order: "+properly, "member %s on %s is running", seat.ID, seat.DisplayName())
	case e == nil || e.Answer.State == cluster.Unknown && !r.Unreachable(seat.Host):
		return refuse("Reach it another way: -i INVENTORY, or etcd's certificates.", "member %s could not be asked, so it may be running", seat.ID)
	case r.mayBeCorrupt(seat): // cp-scale could not write its lock under the alarm.
	case !r.Etcd.External && r.Node(seat.Host) != nil && len(seat.Candidates) == 0:
		return refuse("Take the whole node out: "+properly, "member %s is no orphan: it belongs to the node %s", seat.ID, seat.Host)
	}
	return nil
}

func (r etcdRepair) requireAllLive() error {
	for _, seat := range r.members.Members {
		if !seat.Learner && !seat.IsHealthyVoter() {
			return refuse("Mend or remove it first.", "etcd member %s is not live, and a defragmentation would stall another", seat.DisplayName())
		}
	}
	return nil
}

// requireCausesGone refuses to clear an alarm that etcd would raise again, or that guards damaged data.
func (r etcdRepair) requireCausesGone() error {
	if err := r.requireNoCorruption(); err != nil {
		return err
	}
	for _, seat := range r.members.Members {
		if !seat.Responded() {
			continue
		}
		// The write that raised the alarm did not fit, so the database stops a little short of the quota.
		// Where the quota is not known, etcd is left to judge: it raises the alarm again at the next write.
		size, quota := seat.Endpoint.DBSize, seat.Endpoint.Quota
		if quota > 0 && size >= quota/100*95 {
			return refuse("Free space first: "+r.CommandLine("etcd defrag"), "the database of %s still fills %d%% of its quota", seat.DisplayName(), size*100/quota)
		}
	}
	return nil
}
