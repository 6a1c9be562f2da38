// Package trial restores a backup into a scratch directory, to find out what a real restore would.
package trial

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Report is the outcome of a trial.
type Report struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Location   string `json:"location"`
	Size       int64  `json:"size"`
	// Restorable is false if there are any Problems.
	Restorable bool `json:"restorable"`
	// Manifest is nil for a plain snapshot, and for a backup that is damaged.
	Manifest     *backup.Manifest `json:"manifest,omitempty"`
	Revision     int64            `json:"revision,omitempty"`
	DatabaseSize int64            `json:"databaseSize,omitempty"`
	backup.Examination
}

// Run works in a directory of its own under scratch, or under the temporary directory, and removes it again.
// A backup that is unusable gives a report. An error means that the trial could not be made.
func Run(ctx context.Context, entry backup.Entry, scratch string, o backup.Options) (*Report, error) {
	dir, err := os.MkdirTemp(scratch, "kubectl-cp-verify-")
	if err != nil {
		return nil, fmt.Errorf("make a scratch directory: %w", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	r := &Report{APIVersion: health.APIVersion, Kind: "BackupReport", Location: entry.Location, Size: entry.Size}
	err = r.try(ctx, dir, o)
	verdicts := []error{backup.ErrDamaged, backup.ErrNotABackup}
	if slices.ContainsFunc(verdicts, func(verdict error) bool { return errors.Is(err, verdict) }) {
		r.Problems = []string{errors.Unwrap(err).Error()}
	} else if err != nil {
		return nil, err
	}
	r.Restorable = len(r.Problems) == 0
	return r, context.Cause(ctx)
}

func (r *Report) try(ctx context.Context, dir string, o backup.Options) error {
	contents, err := backup.Unpack(ctx, r.Location, dir, o)
	if err != nil {
		return err
	}
	r.Manifest, r.Revision, r.DatabaseSize = contents.Manifest, contents.Revision, contents.SnapshotSize
	const writeAheadLog = 128 << 20 // etcd reserves two segments.
	if err := backup.RequireSpace(dir, contents.SnapshotSize+writeAheadLog); err != nil {
		return err
	}
	dataDir := filepath.Join(dir, "data")
	if err := restore(contents.SnapshotPath, dataDir); err != nil {
		return fmt.Errorf("restore it with etcd's code: %w", err)
	}
	found, err := backup.Examine(filepath.Join(dataDir, "member", "snap", "db"), contents.Manifest, time.Now())
	if err != nil {
		return fmt.Errorf("read what was restored: %w", err)
	}
	r.Examination = *found
	return nil
}

// restore makes the data directory of a member that is never started, so nothing listens at its URL.
func restore(snapshotPath, dataDir string) error {
	const name, peerURL = "trial", "http://localhost:2380"
	return snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath:        snapshotPath,
		Name:                name,
		OutputDataDir:       dataDir,
		PeerURLs:            []string{peerURL},
		InitialCluster:      name + "=" + peerURL,
		InitialClusterToken: name,
	})
}
