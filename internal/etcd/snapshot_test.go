package etcd_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
)

// stream is a member that sends these bytes, and then ends with err.
type stream struct {
	etcd.Client
	data []byte
	err  error
}

func (s stream) Snapshot(_ context.Context, w io.Writer) error {
	_, err := w.Write(s.data)
	return errors.Join(err, s.err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withDigest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func database(t *testing.T, bucket string) []byte {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error { _, err := tx.CreateBucket([]byte(bucket)); return err }))
	must(t, db.Close())
	data, err := os.ReadFile(path)
	must(t, err)
	return withDigest(data)
}

func names(t *testing.T, dir string) (all []string) {
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		all = append(all, entry.Name())
	}
	return all
}

func TestABadSnapshotNeverReplacesAGoodOne(t *testing.T) {
	dir, good := t.TempDir(), database(t, "key")
	path := filepath.Join(dir, "backup.db")
	_, err := etcd.SaveSnapshot(t.Context(), stream{data: good}, path)
	must(t, err)
	for cause, member := range map[string]stream{
		"it is empty":      {},
		"checksum":         {data: good[:len(good)/2]},
		"holds no keys":    {data: database(t, "other")},
		"invalid database": {data: withDigest(make([]byte, 1<<15))},
		"unexpected EOF":   {data: good, err: io.ErrUnexpectedEOF},
	} {
		if _, err := etcd.SaveSnapshot(t.Context(), member, path); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
		if kept, _ := os.ReadFile(path); !slices.Equal(kept, good) || len(names(t, dir)) != 1 {
			t.Fatalf("after %q the folder holds %v, and the file %d bytes", cause, names(t, dir), len(kept))
		}
	}
}

func TestPruningTakesOnlyOneClustersOldest(t *testing.T) {
	dir := t.TempDir()
	for _, name := range strings.Fields("a-3.db a-1.db a-2.db a-0.txt b-1.db") {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	must(t, etcd.PruneSnapshots(dir, "a-", 2))
	if got := strings.Join(names(t, dir), " "); got != "a-0.txt a-2.db a-3.db b-1.db" {
		t.Error(got)
	}
}
