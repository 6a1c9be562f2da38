package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	alarmNoSpace = "NOSPACE"
	alarmCorrupt = "CORRUPT"
	// wholeCluster is the member of an alarm that etcd raises when no majority agrees on a hash.
	wholeCluster cluster.ID = 0
)

func alarmsOf(s *cluster.Snapshot) []cluster.Alarm {
	var alarms []cluster.Alarm
	for _, e := range s.Etcd.Endpoints {
		alarms = append(alarms, e.Alarms...)
	}
	return alarms
}

func (b base) alarms() []cluster.Alarm { return alarmsOf(b.Snapshot) }

func (b base) hasAlarm(kind string) bool {
	return slices.ContainsFunc(b.alarms(), func(a cluster.Alarm) bool { return a.Type == kind })
}

func corrupt(s *cluster.Snapshot, member cluster.ID) bool {
	return slices.Contains(alarmsOf(s), cluster.Alarm{Member: member, Type: alarmCorrupt})
}

// mayBeCorrupt is true if a CORRUPT alarm names the member or the whole cluster.
func (b base) mayBeCorrupt(seat *cluster.MemberStatus) bool {
	return corrupt(b.Snapshot, seat.ID) || corrupt(b.Snapshot, wholeCluster)
}

// DisarmNeedsHashes reports whether [Repairs.Disarm] needs a Snapshot with the members' hashes.
func (r Repairs) DisarmNeedsHashes() bool { return corrupt(r.Snapshot, wholeCluster) }

// Disarm clears the alarms whose causes are gone.
func (r Repairs) Disarm() (*Intent, string, error) {
	if err := r.requireQuorum(); err != nil {
		return nil, "", err
	}
	if len(r.alarms()) == 0 {
		return nil, "etcd has no alarm", nil
	}
	return r.gated("clear etcd's alarms", Step{Action: Disarm, Title: "Clear the alarms"})
}

// stopAndRemove is the way out of a CORRUPT alarm, under which cp-scale cannot write its lock.
func (b base) stopAndRemove(member string) string {
	stop := "move /etc/kubernetes/manifests/etcd.yaml out of that folder"
	if b.Etcd.External || len(b.Nodes) == 0 {
		stop = "systemctl disable --now etcd"
	}
	return "Stop it on its host (" + stop + "), and then run " + b.CommandLine("etcd remove", member)
}

// requireNoCorruption refuses to reopen writes on data that may differ between the members.
func (r etcdRepair) requireNoCorruption() error {
	for _, alarm := range r.alarms() {
		if seat := r.members.ByID(alarm.Member); alarm.Type != alarmNoSpace && seat != nil {
			return refuse(r.stopAndRemove(seat.DisplayName()),
				"%s has raised a %s alarm and is still a member", seat.DisplayName(), alarm.Type)
		}
	}
	if !corrupt(r.Snapshot, wholeCluster) {
		return nil
	}
	const alarm = "the whole cluster has a CORRUPT alarm"
	differs := "See which member differs: " + r.CommandLine("health", "--deep") + ". " + r.stopAndRemove("MEMBER")
	var first *cluster.Hash
	for _, seat := range r.members.Members {
		if !seat.IsHealthyVoter() || seat.Endpoint.Hash == nil || !seat.Endpoint.Hash.Answer.OK() {
			return refuse("Bring it back, or remove it: "+r.CommandLine("etcd remove", seat.DisplayName()),
				"%s, and the data of %s could not be compared", alarm, seat.DisplayName())
		}
		hash := seat.Endpoint.Hash
		if first == nil {
			first = hash
		}
		// Nothing is written or compacted under this alarm, so equal members agree on all of these.
		sameRange := hash.Revision == first.Revision && hash.CompactRevision == first.CompactRevision
		if hash.Behind || !sameRange || hash.Value != first.Value {
			return refuse(differs, "%s, and the members still hold different data", alarm)
		}
	}
	return nil
}
