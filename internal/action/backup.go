package action

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfiles"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Backups says how a backup is taken. With no Store, it goes unencrypted to the directory of the [Snapshots].
type Backups struct {
	backup.Destination
	// Local is the control-plane host that this process runs on, if its files are mounted.
	Local *hostfiles.Collection
	// Saved, if set, is told of the backup. It is not good if its member may lack writes, or is corrupt.
	Saved func(entry backup.Entry, good bool)
}

func (t task) saveBackup(ctx context.Context) error {
	source, err := t.snapshotSource()
	if err != nil {
		return err
	}
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()

	to := t.Backups.Destination
	if to.Store == nil {
		dir, err := filepath.Abs(t.Snapshots.Dir)
		if err != nil {
			return retry.Permanent(err)
		}
		to = backup.Destination{Store: backup.Dir(dir), Keep: t.Snapshots.Keep}
	}
	m, err := t.inspector().BackupManifest(ctx, source, t.Backups.Local, t.apiForBackup())
	if err != nil {
		return err
	}
	doubt := doubtAbout(t.snapshot, source)
	if doubt != "" {
		m.Warnings = append(m.Warnings, doubt)
	}
	var entry backup.Entry
	err = t.withTransfer(ctx, source, func(transfer etcd.Transfer) (err error) {
		m.Time = t.Now()
		entry, err = to.Save(ctx, m, func(ctx context.Context, w io.Writer) error {
			_, err := transfer.Copy(ctx, w)
			return err
		})
		return err
	})
	if err != nil {
		return classifyBackupError(err)
	}
	t.noteNewBackup(entry, m)
	if t.Backups.Saved != nil {
		t.Backups.Saved(entry, doubt == "")
	}
	if doubt == "" {
		return t.pruneBackups(ctx, to, entry)
	}
	if to.Keep > 0 {
		t.op.Status.Notef("So no older backup was deleted.")
	}
	return nil
}

// apiForBackup returns the cluster's API, unless that is known to be down.
func (t task) apiForBackup() *kube.API {
	switch {
	case t.Backups.Local != nil: // Only etcd is observed, so that the job needs next to no rights.
		return t.ContextAPI
	case t.snapshot.API != nil && t.snapshot.API.Answer.Unhealthy():
		return nil
	}
	return t.API
}

// doubtAbout says why a member's data must not displace older backups, or nothing.
func doubtAbout(s *cluster.Snapshot, source *cluster.Endpoint) string {
	switch {
	case plan.IsCorrupt(s, source.ID):
		return source.Name() + " had a CORRUPT alarm"
	case s.Membership().Split():
		return "the members disagreed on who is in the cluster, and this is the data of " + source.Name()
	case !source.Quorum.OK():
		return source.Name() + " was in no quorum, so its data may lack the latest writes"
	}
	return ""
}

func classifyBackupError(err error) error {
	lasting := []error{
		backup.ErrUnfit, backup.ErrDamaged, backup.ErrNoSpace, backup.ErrRejected, backup.ErrNoCredentials,
		backup.ErrUntrusted, etcd.ErrNearQuota,
	}
	localFault := errors.As(err, new(*fs.PathError)) || errors.As(err, new(*os.LinkError))
	if localFault || slices.ContainsFunc(lasting, func(known error) bool { return errors.Is(err, known) }) {
		return retry.Permanent(explainQuota(err))
	}
	return err
}

func (t task) noteNewBackup(entry backup.Entry, m *backup.Manifest) {
	var hosts []string
	for _, h := range m.Hosts {
		hosts = append(hosts, h.Name)
	}
	secrecy := "It is not encrypted, and holds every Secret and the cluster's keys."
	if entry.Encrypted {
		secrecy = "It is encrypted."
	}
	t.op.Status.Notef("The backup (%s) was read back and verified: %s", size(entry.Size), entry.Location)
	t.op.Status.Notef("It has etcd at revision %d, and the files of %s. %s",
		m.Etcd.Revision, prose.ShortList(hosts), secrecy)
	for _, warning := range m.Warnings {
		t.op.Status.Notef("Warning: %s.", warning)
	}
}

// pruneBackups fails the step only if the user has asked for pruning, and for good: each retry would add a backup.
func (t task) pruneBackups(ctx context.Context, to backup.Destination, latest backup.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	deleted, err := to.Prune(ctx, latest)
	if len(deleted) > 0 {
		t.op.Status.Notef("Deleted %s.", DescribeBackups(deleted))
	}
	if err != nil && t.Backups.Keep > 0 {
		return retry.Permanentf("the backup is good, but older ones could not be deleted: %w", err)
	}
	if err != nil {
		t.op.Status.Notef("What earlier runs have left could not be deleted: %v.", err)
	}
	return nil
}

// DescribeBackups sums up backups that are in the order of their age.
func DescribeBackups(entries []backup.Entry) string {
	const layout = time.DateTime + " MST"
	first, last := entries[0].Time.Format(layout), entries[len(entries)-1].Time.Format(layout)
	if len(entries) == 1 {
		return "the backup of " + first
	}
	return fmt.Sprintf("%d backups, from %s to %s", len(entries), first, last)
}
