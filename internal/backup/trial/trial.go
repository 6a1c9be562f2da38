// Package trial restores a backup into a scratch directory, to find out what a real restore would.
package trial

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/datadir"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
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

// Run works in a directory of its own under workDir, and removes it again.
// A backup that is unusable gives a report. An error means that the trial could not be made.
func Run(ctx context.Context, entry backup.Entry, workDir string, o backup.Options) (*Report, error) {
	scratch, err := datadir.NewScratch(workDir)
	if err != nil {
		return nil, fmt.Errorf("make a scratch directory: %w; choose another place with --work-dir", err)
	}
	defer scratch.Close()

	r := &Report{APIVersion: health.APIVersion, Kind: "BackupReport", Location: entry.Location, Size: entry.Size}
	err = r.try(ctx, scratch.Dir, o)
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
	// The member is never started, so nothing listens at its URL.
	trial := datadir.Cluster{Database: contents.SnapshotPath, PeerURLs: [][]string{{"http://localhost:2380"}}}
	if _, err := trial.Restore(0, dataDir); err != nil {
		return fmt.Errorf("restore it with etcd's code: %w", err)
	}
	found, err := backup.Examine(filepath.Join(dataDir, "member", "snap", "db"), contents.Manifest, time.Now())
	if err != nil {
		return fmt.Errorf("read what was restored: %w", err)
	}
	r.Examination = *found
	info, err := snapdb.Read(contents.SnapshotPath, nil) // A restore has dropped the alarms.
	for _, alarm := range info.Alarms {
		r.Warnings = append(r.Warnings, "etcd had the alarm "+alarm+" when it was taken")
	}
	return err
}
