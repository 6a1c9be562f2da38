package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
)

// SaveSnapshot streams a member's database to path, in the form that etcdutl restores. The file
// appears whole and verified or not at all, and only its owner may read it.
func SaveSnapshot(ctx context.Context, client Client, path string) (size int64, err error) {
	part, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".part*")
	if err != nil {
		return 0, err
	}
	defer func() { _, _ = part.Close(), os.Remove(part.Name()) }()
	if err := client.Snapshot(ctx, part); err != nil {
		return 0, err
	}
	if size, err = verify(part); err != nil {
		return 0, fmt.Errorf("the snapshot is damaged: %w", err)
	}
	if err := errors.Join(part.Sync(), part.Close()); err != nil {
		return 0, err
	}
	if err := os.Rename(part.Name(), path); err != nil {
		return 0, err
	}
	if folder, err := os.Open(filepath.Dir(path)); err == nil { // Not every system can sync a folder.
		_, _ = folder.Sync(), folder.Close()
	}
	return size, nil
}

// verify checks the digest that etcd appends, and then the database's own structure.
func verify(file *os.File) (size int64, err error) {
	if size, err = file.Seek(0, io.SeekEnd); err != nil {
		return 0, err
	}
	if size <= sha256.Size {
		return 0, errors.New("it is empty")
	}
	digest, stated := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(digest, io.NewSectionReader(file, 0, size-sha256.Size)); err != nil {
		return 0, err
	}
	if _, err := file.ReadAt(stated, size-sha256.Size); err != nil {
		return 0, err
	}
	if !bytes.Equal(digest.Sum(nil), stated) {
		return 0, errors.New("its checksum does not match")
	}
	db, err := bbolt.Open(file.Name(), 0o600, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true, Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }()
	return size, db.View(func(tx *bbolt.Tx) error {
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

// PruneSnapshots deletes all but the last keep, by name, of the snapshots in dir that begin with prefix.
func PruneSnapshots(dir, prefix string, keep int) error {
	entries, err := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), prefix) || filepath.Ext(e.Name()) != ".db"
	})
	for _, old := range entries[:max(len(entries)-keep, 0)] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, old.Name())))
	}
	return err
}
