package act

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Snapshots says where etcd's snapshots go.
type Snapshots struct {
	// File is the exact path. If it is empty, they get a name in Dir.
	File, Dir string
	// Keep, if set, is how many of one cluster's stay in Dir.
	Keep int
}

func size(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func (t task) save(ctx context.Context) error {
	from := ""
	if t.target != nil {
		from = t.target.Name
	}
	source := plan.Source(t.snapshot, from)
	if source == nil {
		return errors.New("no voting etcd member answers")
	}
	prefix := "etcd-" + source.ClusterID.String() + "-"
	name := prefix + t.snapshot.Time.UTC().Format("20060102T150405Z") + ".db"
	if inPod, ok := t.Member(source.ID).(etcd.Etcdctl); ok {
		if t.Snapshots.File != "" {
			name = filepath.Base(t.Snapshots.File)
		}
		return t.saveOnNode(ctx, inPod, strings.TrimPrefix(source.Via, "etcdctl in etcd-"), name)
	}
	file := t.Snapshots.File
	if file == "" {
		if err := os.MkdirAll(t.Snapshots.Dir, 0o700); err != nil {
			return apply.Final{Err: err}
		}
		file = filepath.Join(t.Snapshots.Dir, name)
	}
	written, err := etcd.SaveSnapshot(ctx, t.Member(source.ID), file)
	if errors.As(err, new(*fs.PathError)) || errors.As(err, new(*os.LinkError)) {
		return apply.Final{Err: err}
	} else if err != nil {
		return err
	}
	t.intent.Trace("A verified snapshot of etcd (%s), which holds every Secret, is in %s", size(written), file)
	if t.Snapshots.Keep > 0 {
		if err := etcd.PruneSnapshots(t.Snapshots.Dir, prefix, t.Snapshots.Keep); err != nil {
			t.intent.Trace("Older snapshots could not be deleted: %v.", err)
		}
	}
	return nil
}

func (t task) saveOnNode(ctx context.Context, inPod etcd.Etcdctl, node, name string) error {
	file, verified, err := inPod.SaveOnNode(ctx, "kubectl-cp-"+name)
	if err != nil {
		return err
	}
	kind := "verified snapshot of etcd"
	if !verified {
		kind = "snapshot of etcd (not verified: the pod has no etcdutl)"
	}
	t.intent.Trace("With a kubeconfig alone nothing can leave the pod. A %s, which holds every Secret, is on the node %s in %s", kind, node, file)
	return nil
}
