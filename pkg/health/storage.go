package health

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// fullPercent of the quota leaves time to act.
	fullPercent = 80
	// fragmentedBytes of free pages are the least that is worth a defragmentation's pause.
	fragmentedBytes = 100 << 20
)

func mebibytes(n int64) string { return fmt.Sprintf("%d MiB", (n+1<<19)>>20) }

func (e *evaluator) checkAlarms() {
	var seen []cluster.Alarm
	for _, ep := range e.Etcd.Endpoints { // Every member repeats the whole cluster's alarms.
		for _, alarm := range ep.Alarms {
			if !slices.Contains(seen, alarm) {
				seen = append(seen, alarm)
			}
		}
	}
	var membersByAlarm grouped
	for _, alarm := range seen {
		name := subjectEtcd
		member := e.members.ByID(alarm.Member)
		if member != nil {
			name = member.DisplayName()
		}
		membersByAlarm.add(alarm.Type, name)
	}
	for _, kind := range membersByAlarm.keys {
		names := slices.Sorted(slices.Values(membersByAlarm.names[kind]))
		message := "a member's data is damaged"
		hint := "Replace that member, then clear the alarm: " + e.CommandLine("etcd disarm")
		if kind == "NOSPACE" {
			message = "etcd has reached its quota and refuses writes"
			hint = "Free space with " + e.CommandLine("etcd defrag") + " (or raise --quota-backend-bytes), then " +
				e.CommandLine("etcd disarm")
		}
		// An alarm stops the whole cluster, so its subject is never a node, which a gate could exempt.
		finding := e.add(SeverityError, CheckEtcdAlarm, subjectEtcd,
			fmt.Sprintf("%s alarm on %s: %s", kind, list(names), message), hint)
		e.alarm = cmp.Or(e.alarm, finding)
	}
}

func (e *evaluator) checkStorage() {
	for _, member := range e.members.Members {
		if !member.Responded() {
			continue
		}
		ep := member.Endpoint
		switch {
		case ep.Quota > 0 && ep.DBSize*100 >= ep.Quota*fullPercent:
			message := fmt.Sprintf("the database fills %s of its %s quota (%s in use)",
				mebibytes(ep.DBSize), mebibytes(ep.Quota), mebibytes(ep.DBInUse))
			if e.alarm != nil {
				e.alarm.Symptoms = append(e.alarm.Symptoms, member.DisplayName()+": "+message)
				continue
			}
			e.add(SeverityWarning, CheckEtcdSize, member.DisplayName(), message,
				"At the quota etcd refuses writes. Run "+e.CommandLine("etcd defrag")+
					"; if most is in use, delete objects or raise --quota-backend-bytes.")
		case ep.DBInUse > 0 && ep.DBSize-ep.DBInUse >= fragmentedBytes && ep.DBInUse*2 < ep.DBSize:
			e.add(SeverityWarning, CheckEtcdFragmentation, member.DisplayName(),
				fmt.Sprintf("only %s of the %s database is in use", mebibytes(ep.DBInUse), mebibytes(ep.DBSize)),
				"Give the space back: "+e.CommandLine("etcd defrag"))
		}
	}
}

const divergedHint = "Save a snapshot of each side, then replace the members whose data is wrong. " +
	"Most often that is the minority."

func (e *evaluator) checkData() {
	if !e.Etcd.Deep {
		return
	}
	var values, revisions grouped
	var why string
	var behind []string
	for _, member := range e.members.Members {
		if !member.IsHealthyVoter() {
			continue
		}
		hash := cmp.Or(member.Endpoint.Hash, &cluster.Hash{Answer: cluster.ProbeResult{Cause: "not asked"}})
		if !hash.Answer.OK() {
			why = member.DisplayName() + " gave no hash (" + hash.Answer.Cause + ")"
			continue
		}
		if hash.Behind {
			behind = append(behind, member.DisplayName())
			continue
		}
		values.add(fmt.Sprintf("%08x", hash.Value), member.DisplayName())
		revisions.add(fmt.Sprintf("revisions %d to %d", hash.CompactRevision, hash.Revision), member.DisplayName())
	}
	if len(revisions.keys) > 1 {
		why = "the hashes cover " + revisions.String()
	}
	switch {
	case len(behind) > 0:
		e.add(SeverityError, CheckEtcdData, subjectEtcd,
			"the members hold different data: the latest revisions are missing on "+list(behind), divergedHint)
	case len(revisions.keys) == 1 && len(values.keys) > 1:
		e.add(SeverityError, CheckEtcdData, subjectEtcd,
			fmt.Sprintf("the members hold different data at %s: %s", revisions.keys[0], &values), divergedHint)
	case why != "":
		e.add(SeverityUnknown, CheckEtcdData, subjectEtcd, "the comparison of data is inconclusive: "+why,
			"Run it again; a compaction can interfere.")
	}
}
