package health

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// unscheduledLimit is how old the last backup may be where no run has said how often they are taken.
	unscheduledLimit = 7 * 24 * time.Hour
	// firstBackupLimit is how long a CronJob that was just installed has for its first run.
	firstBackupLimit = 25 * time.Hour
)

// checkBackups says nothing of a cluster that has no record, since it may be backed up by other means.
func (e *evaluator) checkBackups() {
	b := e.Backups
	if b == nil {
		return
	}
	finding := Finding{
		Check:    CheckBackupOverdue,
		Severity: SeverityWarning,
		Subject:  subjectControlPlane,
		Effect:   "if etcd's data is lost, there may be no backup to restore",
		Hint: fmt.Sprintf("See why in the job's log. To take one now: %s. If they were stopped on purpose: %s",
			e.CommandLine("etcd backup", "--to", "DIR"), e.kubectl("-n kube-system delete lease kubectl-cp-backup")),
	}
	if b.Last != nil {
		finding.Effect = "a restore would lose the last " + e.ageOf(b.Last.Time)
	}
	finding.Message = e.overdueBackup(b)
	// A failure that is older than two periods is no longer the news: since then the job has not even run.
	if b.Failed != nil && (finding.Message == "" || b.Scheduled == nil || !e.isOverdue(b.Failed)) {
		finding.Check = CheckBackupFailed
		finding.Message = fmt.Sprintf("the scheduled backup failed %s ago: %s", e.ageOf(b.Failed.Time), b.Failed.Error)
	}
	if finding.Message != "" {
		e.raise(finding)
	}
}

func (e *evaluator) ageOf(then time.Time) string {
	return duration.HumanDuration(max(e.Time.Sub(then), 0))
}

// isOverdue lets one run be missed, as when its node is rebooted.
func (e *evaluator) isOverdue(run *cluster.BackupRun) bool {
	return e.Time.Sub(run.Time).Seconds() > 2.5*float64(run.EverySeconds)
}

func (e *evaluator) overdueBackup(b *cluster.Backups) string {
	switch {
	case b.Scheduled != nil && e.isOverdue(b.Scheduled):
		return fmt.Sprintf("backups have stopped: they are due every %s, and the last scheduled one is %s old",
			duration.HumanDuration(time.Duration(b.Scheduled.EverySeconds)*time.Second), e.ageOf(b.Scheduled.Time))
	case b.Scheduled != nil:
	case b.Last != nil && e.Time.Sub(b.Last.Time) > unscheduledLimit:
		return "backups have stopped: the last one is " + e.ageOf(b.Last.Time) + " old"
	case b.Last == nil && e.Time.Sub(b.Since) > firstBackupLimit:
		return "backups were set up " + e.ageOf(b.Since) + " ago, and none has been made"
	}
	return ""
}
