package health

// The checks on backups.
const (
	CheckBackupFailed  = "backup.failed"
	CheckBackupOverdue = "backup.overdue"
)
