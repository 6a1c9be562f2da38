package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdpod"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const snapshotStallLimit = time.Minute

// Snapshots says where etcd's snapshots go.
type Snapshots struct {
	// Stream, if set, receives the snapshot in place of a file.
	Stream io.Writer
	// File is the exact path. If it is empty, they get a name in Dir.
	File, Dir string
	// Keep, if set, is how many of one cluster's stay in Dir.
	Keep int
}

func size(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func (t task) snapshotSource() (*cluster.Endpoint, error) {
	from := ""
	if t.target != nil {
		from = t.target.Name
	}
	source := plan.SnapshotSource(t.snapshot, from)
	if source == nil {
		return nil, errors.New("no voting etcd member answers")
	}
	return source, nil
}

func (t task) saveSnapshot(ctx context.Context) error {
	source, err := t.snapshotSource()
	if err != nil {
		return err
	}
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	return t.withTransfer(ctx, source, func(transfer etcd.Transfer) error {
		if t.Snapshots.Stream != nil {
			return t.streamSnapshot(ctx, transfer)
		}
		return t.saveToFile(ctx, transfer, "etcd-"+source.ClusterID.String()+"-")
	})
}

// withTransfer prepares a download from a member, by the route on which it has answered.
func (t task) withTransfer(ctx context.Context, source *cluster.Endpoint, use func(etcd.Transfer) error) error {
	client := t.Member(source.ID)
	transfer := etcd.Transfer{
		StallLimit: snapshotStallLimit,
		Size:       source.DBSize,
		Quota:      cmp.Or(source.Quota, cluster.DefaultQuota),
		Status:     client.Status,
		Interval:   time.Second,
		Progress:   reportProgress(ctx, source.DBSize),
	}
	transfer.Source, _ = client.(etcd.Streamer)
	if transfer.Source == nil { // etcdctl can save a snapshot only to a file in its pod.
		pod, err := etcdpod.Start(ctx, t.API, source.Route.Pod, source.URL)
		if err != nil {
			return t.noPodForSnapshot(ctx, err)
		}
		defer func() {
			err := pod.Delete(ctx)
			if err != nil {
				t.op.Status.Notef("The %v.", err)
			}
		}()
		transfer.Source = pod
		transfer.Interval = 3 * time.Second // Each question starts a process on the node.
	}
	return use(transfer)
}

func (t task) noPodForSnapshot(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return cause
	}
	ways := "give --ssh, -i INVENTORY, or etcd's certificates with --etcd-cacert, --etcd-cert and --etcd-key"
	if t.target == nil && t.Backups.Store == nil { // The snapshot only precedes another change.
		ways += "; or go on without one, with --no-snapshot"
	}
	return retry.Permanentf("with a kubeconfig alone a snapshot needs a pod: %w. Instead, %s", cause, ways)
}

// reportProgress reports each tenth of a download that is not over at once.
func reportProgress(ctx context.Context, total int64) func(int64) {
	began := time.Now()
	var reported int64
	return func(received int64) {
		tenths := min(received*10/max(total, 1), 10)
		if tenths > reported && time.Since(began) > 2*time.Second {
			reported = tenths
			progress.Report(ctx, fmt.Sprintf("%d%% of %s have arrived", tenths*10, size(total)))
		}
	}
}

func (t task) streamSnapshot(ctx context.Context, transfer etcd.Transfer) error {
	written, err := transfer.Copy(ctx, t.Snapshots.Stream)
	if err != nil && written > 0 {
		// A second try would append to what has been written.
		return retry.Permanentf("standard output got only part of the snapshot: %w", explainQuota(err))
	}
	if err != nil {
		return err
	}
	t.op.Status.Notef("A snapshot of etcd (%s) with a verified checksum went to standard output. "+
		"It holds every Secret.",
		size(written))
	return nil
}

func (t task) saveToFile(ctx context.Context, transfer etcd.Transfer, prefix string) error {
	file := t.Snapshots.File
	if file == "" {
		err := os.MkdirAll(t.Snapshots.Dir, 0o700)
		if err != nil {
			return retry.Permanent(err)
		}
		file = filepath.Join(t.Snapshots.Dir, prefix+t.snapshot.Time.UTC().Format("20060102T150405Z")+".db")
	}
	written, err := transfer.Save(ctx, file)
	localFault := errors.Is(err, etcd.ErrNoSpace) ||
		errors.As(err, new(*fs.PathError)) || errors.As(err, new(*os.LinkError))
	if localFault || errors.Is(err, etcd.ErrNearQuota) {
		return retry.Permanent(explainQuota(err))
	}
	if err != nil {
		return err
	}
	t.op.Status.Notef("A verified snapshot of etcd (%s), which holds every Secret, is in %s", size(written), file)
	if t.Snapshots.Keep > 0 {
		err := etcd.PruneSnapshots(t.Snapshots.Dir, prefix, t.Snapshots.Keep)
		if err != nil {
			t.op.Status.Notef("Older snapshots could not be deleted: %v.", err)
		}
	}
	return nil
}

func explainQuota(err error) error {
	if !errors.Is(err, etcd.ErrNearQuota) {
		return err
	}
	return fmt.Errorf("%w, because etcd cannot reuse space during a download. "+
		"Defragment it, and save the snapshot over a faster link", err)
}
