package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
)

const partSuffix = ".part"

// ErrNoSpace means that a snapshot would not fit where it is to be saved.
var ErrNoSpace = errors.New("there is not enough space for the snapshot")

// Save writes the snapshot to path, in the form that etcdutl restores. The file appears whole and
// verified or not at all, and only its owner may read it.
func (t Transfer) Save(ctx context.Context, path string) (size int64, err error) {
	// The tenth to spare keeps the disk from filling up, since it may be etcd's own.
	needed := t.Size + t.Size/10
	free, known := freeBytes(filepath.Dir(path))
	if known && free < needed {
		return 0, fmt.Errorf("%w: it needs %d MiB, and %s has %d MiB free",
			ErrNoSpace, needed>>20, filepath.Dir(path), free>>20)
	}
	part, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+partSuffix+"*")
	if err != nil {
		return 0, err
	}
	defer func() { _, _ = part.Close(), os.Remove(part.Name()) }()
	size, err = t.Copy(ctx, part)
	if err != nil {
		return 0, err
	}
	if err := checkStructure(part.Name()); err != nil {
		return 0, fmt.Errorf("the snapshot is damaged: %w", err)
	}
	if err := errors.Join(part.Sync(), part.Close()); err != nil {
		return 0, err
	}
	if err := os.Rename(part.Name(), path); err != nil {
		return 0, err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil { // Not every system can sync a directory.
		_, _ = dir.Sync(), dir.Close()
	}
	return size, nil
}

// checkStructure has bbolt check every page of the database.
func checkStructure(path string) error {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	return db.View(func(tx *bbolt.Tx) error {
		var first error
		for err := range tx.Check() { // The channel must be drained.
			if first == nil {
				first = err
			}
		}
		if first == nil && tx.Bucket([]byte("key")) == nil {
			return errors.New("it holds no keys")
		}
		return first
	})
}

// PruneSnapshots deletes all but the last keep, by name, of the snapshots in dir that begin with
// prefix, and the parts that killed downloads have left of such snapshots.
func PruneSnapshots(dir, prefix string, keep int) error {
	entries, err := os.ReadDir(dir)
	var snapshots, abandoned []string
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case strings.HasPrefix(name, prefix) && filepath.Ext(name) == ".db":
			snapshots = append(snapshots, name)
		case strings.HasPrefix(name, "."+prefix) && strings.Contains(name, partSuffix):
			info, err := entry.Info()
			if err == nil && time.Since(info.ModTime()) > time.Hour {
				abandoned = append(abandoned, name)
			}
		}
	}
	for _, name := range slices.Concat(snapshots[:max(len(snapshots)-keep, 0)], abandoned) {
		err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
	}
	return err
}
