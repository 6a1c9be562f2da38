package cluster

import "time"

// Backups is what `cp-etcd backup` has recorded in the cluster.
type Backups struct {
	// Since is when the record was made: by the first backup, or along with the CronJob.
	Since time.Time `json:"since"`
	// Last is the last good backup, and Scheduled the last good one that a schedule has made.
	Last      *BackupRun `json:"last,omitempty"`
	Scheduled *BackupRun `json:"scheduled,omitempty"`
	// Failed is the last scheduled run, if that has failed.
	Failed *BackupRun `json:"failed,omitempty"`
}

// BackupRun is one run of `cp-etcd backup`.
type BackupRun struct {
	Time time.Time `json:"time"`
	// Location is the backup's path or URL. A path is on the machine that Host names.
	Location string `json:"location,omitempty"`
	Host     string `json:"host,omitempty"`
	// EverySeconds is how often its schedule runs, and zero if it has none.
	EverySeconds int64  `json:"everySeconds,omitempty"`
	Error        string `json:"error,omitempty"`
}
