package etcd_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
)

// stream is a member that sends these bytes, and then ends with err.
type stream struct {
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
	_, err := etcd.Transfer{Source: stream{data: good}}.Save(t.Context(), path)
	must(t, err)
	for cause, member := range map[string]stream{
		"it ends without":  {},
		"checksum":         {data: good[:len(good)/2]},
		"holds no keys":    {data: database(t, "other")},
		"invalid database": {data: withDigest(make([]byte, 1<<15))},
		"unexpected EOF":   {data: good[:100], err: io.ErrUnexpectedEOF},
	} {
		_, err := etcd.Transfer{Source: member}.Save(t.Context(), path)
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
		kept, _ := os.ReadFile(path)
		if !slices.Equal(kept, good) || len(names(t, dir)) != 1 {
			t.Fatalf("after %q the directory holds %v, and the file %d bytes", cause, names(t, dir), len(kept))
		}
	}
}

func TestPruningTakesOnlyOneClustersOldest(t *testing.T) {
	dir := t.TempDir()
	for _, name := range strings.Fields("a-3.db a-1.db a-2.db a-0.txt b-1.db .a-0.db.part1 .a-4.db.part2") {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	must(t, os.Chtimes(filepath.Join(dir, ".a-0.db.part1"), time.Time{}, time.Now().Add(-2*time.Hour)))
	must(t, etcd.PruneSnapshots(dir, "a-", 2))
	got := strings.Join(names(t, dir), " ")
	if got != ".a-4.db.part2 a-0.txt a-2.db a-3.db b-1.db" {
		t.Error(got)
	}
}

func TestASnapshotThatCannotFitIsNotBegun(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the free space is not read there")
	}
	dir := t.TempDir()
	transfer := etcd.Transfer{Source: stream{data: database(t, "key")}, Size: 1 << 60}
	_, err := transfer.Save(t.Context(), filepath.Join(dir, "backup.db"))
	if !errors.Is(err, etcd.ErrNoSpace) || len(names(t, dir)) > 0 {
		t.Errorf("got %v, and the files %v", err, names(t, dir))
	}
}

// trickle is a member that sends a byte at a time, and never ends its stream.
type trickle struct {
	data  []byte
	pause time.Duration
}

func (s trickle) Snapshot(ctx context.Context, w io.Writer) error {
	for _, b := range s.data {
		select {
		case <-time.After(s.pause):
		case <-ctx.Done():
			return ctx.Err()
		}
		if _, err := w.Write([]byte{b}); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return ctx.Err()
}

func TestOnlyAStallEndsASlowDownload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := withDigest(make([]byte, 512))
		slow := etcd.Transfer{Source: trickle{data, 50 * time.Second}, StallLimit: time.Minute}
		size, err := slow.Copy(t.Context(), io.Discard)
		if err != nil || size != int64(len(data)) {
			t.Errorf("a download of seven hours gave %d bytes and %v", size, err)
		}
		stalled := etcd.Transfer{Source: trickle{data[:100], time.Second}, StallLimit: time.Minute}
		_, err = stalled.Copy(t.Context(), io.Discard)
		if err == nil || !strings.Contains(err.Error(), "no data") {
			t.Errorf("a stalled download gave %v", err)
		}
	})
}
