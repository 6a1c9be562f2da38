package scenario

import (
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// applyToBackups reads "backups set-up|manual|scheduled|failed HOURS-AGO". The schedule is every six hours.
func (c *Cluster) applyToBackups(verb string, args []string) bool {
	if verb != "backups" {
		return false
	}
	c.Edit(func(s *cluster.Snapshot) {
		run := &cluster.BackupRun{Time: s.Time.Add(-time.Duration(number(args[1])) * time.Hour), EverySeconds: 6 * 3600}
		if s.Backups == nil {
			s.Backups = &cluster.Backups{Since: run.Time}
		}
		switch args[0] {
		case "manual":
			s.Backups.Last, run.EverySeconds = run, 0
		case "scheduled":
			s.Backups.Last, s.Backups.Scheduled = run, run
		case "failed":
			s.Backups.Failed, run.Error = run, "the bucket is gone"
		}
	})
	return true
}
