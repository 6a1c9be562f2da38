package observe

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/internal/backup/record"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

func (ob *observation) readBackups(ctx context.Context) {
	if ob.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	backups, err := record.Read(ctx, ob.conn)
	ob.snapshot.Backups = backups
	if err != nil {
		ob.notChecked("the age of the last backup", probe.Unknown(err))
	}
}
