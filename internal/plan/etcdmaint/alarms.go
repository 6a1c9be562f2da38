package etcdmaint

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// wholeCluster is the member ID in the alarm that etcd raises when no majority agrees on a hash.
const wholeCluster cluster.ID = 0

// DisarmNeedsHashes reports whether [Disarm] needs a Snapshot with the members' hashes.
func DisarmNeedsHashes(s *cluster.Snapshot) bool { return plan.IsCorrupt(s, wholeCluster) }

// Disarm clears the alarms whose causes are gone.
func Disarm(s *cluster.Snapshot, hints health.Options) (*plan.Operation, error) {
	e, err := decide(s, hints)
	if err != nil {
		return nil, err
	}
	if len(plan.Alarms(s)) == 0 {
		return nil, plan.NothingToDo("etcd has no alarm")
	}
	steps := []plan.Step{{Action: plan.Disarm, Title: "Clear the alarms"}}
	return e.finish("clear etcd's alarms", &RepairSpec{Steps: steps, ComparesData: DisarmNeedsHashes(s)}, steps)
}

func (e etcd) hasAlarm(alarmType string) bool {
	return slices.ContainsFunc(plan.Alarms(e.Snapshot), func(a cluster.Alarm) bool { return a.Type == alarmType })
}

// mayBeCorrupt is true if a CORRUPT alarm names the member or the whole cluster.
func (e etcd) mayBeCorrupt(member *cluster.MemberStatus) bool {
	return plan.IsCorrupt(e.Snapshot, member.ID) || plan.IsCorrupt(e.Snapshot, wholeCluster)
}

func (e etcd) disarmHint() string {
	return "The alarm stays until you clear it: " + e.Hints.CommandLine("etcd disarm")
}

// stopAndRemoveHint is how to remove a member under a CORRUPT alarm, when cp-scale cannot write its lock.
func (e etcd) stopAndRemoveHint(member string) string {
	stop := "move /etc/kubernetes/manifests/etcd.yaml out of that directory"
	if e.Etcd.External || len(e.Nodes) == 0 {
		stop = "systemctl disable --now etcd"
	}
	return "Stop it on its host (" + stop + "), and then run " + e.Hints.CommandLine("etcd remove", member)
}

// gateCorruption refuses to allow writes again on data that may differ between the members.
func (e etcd) gateCorruption() error {
	for _, alarm := range plan.Alarms(e.Snapshot) {
		member := e.Members.ByID(alarm.Member)
		if alarm.Type != plan.AlarmNoSpace && member != nil {
			return plan.Refuse(e.stopAndRemoveHint(member.DisplayName()),
				"%s has raised a %s alarm and is still a member", member.DisplayName(), alarm.Type)
		}
	}
	if !DisarmNeedsHashes(e.Snapshot) {
		return nil
	}
	const alarm = "the whole cluster has a CORRUPT alarm"
	for _, member := range e.Members.Members {
		if !member.IsHealthyVoter() || member.Endpoint.Hash == nil || !member.Endpoint.Hash.Answer.OK() {
			return plan.Refuse("Bring it back, or remove it: "+e.Hints.CommandLine("etcd remove", member.DisplayName()),
				"%s, and the data of %s could not be compared", alarm, member.DisplayName())
		}
		// Nothing is written or compacted under this alarm, so members with equal data agree on all of these.
		hash, first := member.Endpoint.Hash, e.Members.Members[0].Endpoint.Hash
		sameRange := hash.Revision == first.Revision && hash.CompactRevision == first.CompactRevision
		if hash.Behind || !sameRange || hash.Value != first.Value {
			hint := "See which member differs: " + e.Hints.CommandLine("health", "--deep")
			return plan.Refuse(hint+". "+e.stopAndRemoveHint("MEMBER"),
				"%s, and the members still hold different data", alarm)
		}
	}
	return nil
}

// gateQuota refuses to clear an alarm that etcd would raise again. The write that raised it did not fit, so the
// database stops a little short of the quota. Where the quota is not known, etcd is left to judge at the next write.
func (e etcd) gateQuota() error {
	for _, member := range plan.Filter(e.Members.Members, cluster.MemberStatus.Responded) {
		size, quota := member.Endpoint.DBSize, member.Endpoint.Quota
		if quota > 0 && size >= quota/100*95 {
			return plan.Refuse("Free space first: "+e.Hints.CommandLine("etcd defrag"),
				"the database of %s still fills %d%% of its quota", member.DisplayName(), size*100/quota)
		}
	}
	return nil
}
