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

func (j *judge) checkAlarms() {
	var seen []cluster.Alarm
	for _, e := range j.Etcd.Endpoints { // Every member repeats the whole cluster's alarms.
		for _, alarm := range e.Alarms {
			if !slices.Contains(seen, alarm) {
				seen = append(seen, alarm)
			}
		}
	}
	var raisers grouped
	for _, alarm := range seen {
		name := subjectEtcd
		if seat := j.members.ByID(alarm.Member); seat != nil {
			name = seat.DisplayName()
		}
		raisers.add(alarm.Type, name)
	}
	for _, kind := range raisers.keys {
		names := slices.Sorted(slices.Values(raisers.names[kind]))
		message, hint := "a member's data is damaged", "Replace that member, then clear the alarm: "+j.CommandLine("etcd disarm")
		if kind == "NOSPACE" {
			message = "etcd has reached its quota and refuses writes"
			hint = "Free space with " + j.CommandLine("etcd defrag") + " (or raise --quota-backend-bytes), then " + j.CommandLine("etcd disarm")
		}
		// An alarm stops the whole cluster, so it is never one node's fault to be waved through a gate.
		finding := j.add(SeverityError, CheckEtcdAlarm, subjectEtcd, fmt.Sprintf("%s alarm on %s: %s", kind, list(names), message), hint)
		j.alarm = cmp.Or(j.alarm, finding)
	}
}

func (j *judge) checkStorage() {
	for _, seat := range j.members.Members {
		if !seat.Responded() {
			continue
		}
		switch e := seat.Endpoint; {
		case e.Quota > 0 && e.DBSize*100 >= e.Quota*fullPercent:
			message := fmt.Sprintf("the database fills %s of its %s quota (%s in use)",
				mebibytes(e.DBSize), mebibytes(e.Quota), mebibytes(e.DBInUse))
			if j.alarm != nil {
				j.alarm.Symptoms = append(j.alarm.Symptoms, seat.DisplayName()+": "+message)
				continue
			}
			j.add(SeverityWarning, CheckEtcdSize, seat.DisplayName(), message,
				"At the quota etcd refuses writes. Run "+j.CommandLine("etcd defrag")+"; if most is in use, delete objects or raise --quota-backend-bytes.")
		case e.DBInUse > 0 && e.DBSize-e.DBInUse >= fragmentedBytes && e.DBInUse*2 < e.DBSize:
			j.add(SeverityWarning, CheckEtcdFragmentation, seat.DisplayName(), fmt.Sprintf("only %s of the %s database is in use", mebibytes(e.DBInUse), mebibytes(e.DBSize)),
				"Give the space back: "+j.CommandLine("etcd defrag"))
		}
	}
}

const divergedHint = "Save a snapshot of each side, then replace the members whose data is wrong. Most often that is the minority."

func (j *judge) checkData() {
	if !j.Etcd.Deep {
		return
	}
	var values, revisions grouped
	var why string
	var short []string
	for _, seat := range j.members.Members {
		if !seat.IsHealthyVoter() {
			continue
		}
		hash := cmp.Or(seat.Endpoint.Hash, &cluster.Hash{Answer: cluster.ProbeResult{Cause: "not asked"}})
		if !hash.Answer.OK() {
			why = seat.DisplayName() + " gave no hash (" + hash.Answer.Cause + ")"
			continue
		}
		if hash.Behind {
			short = append(short, seat.DisplayName())
			continue
		}
		values.add(fmt.Sprintf("%08x", hash.Value), seat.DisplayName())
		revisions.add(fmt.Sprintf("revisions %d to %d", hash.CompactRevision, hash.Revision), seat.DisplayName())
	}
	if len(revisions.keys) > 1 {
		why = "the hashes cover " + revisions.String()
	}
	switch {
	case len(short) > 0:
		j.add(SeverityError, CheckEtcdData, subjectEtcd, "the members hold different data: the latest revisions are missing on "+list(short), divergedHint)
	case len(revisions.keys) == 1 && len(values.keys) > 1:
		j.add(SeverityError, CheckEtcdData, subjectEtcd, fmt.Sprintf("the members hold different data at %s: %s", revisions.keys[0], &values), divergedHint)
	case why != "":
		j.add(SeverityUnknown, CheckEtcdData, subjectEtcd, "the comparison of data is inconclusive: "+why, "Run it again; a compaction can interfere.")
	}
}
