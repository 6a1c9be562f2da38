// Package backuptest makes snapshots and backups for tests, without running etcd.
package backuptest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Snapshot returns a snapshot in which the keys were put in their order, one revision each, from revision 2 on.
func Snapshot(t testing.TB, values map[string]string) []byte {
	t.Helper()
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	if err := db.Update(func(tx *bbolt.Tx) error { return fill(tx, values) }); err != nil {
		t.Fatal(err)
	}
	return SnapshotOf(t, db)
}

func fill(tx *bbolt.Tx, values map[string]string) error {
	for _, name := range []string{"key", "meta", "lease", "alarm", "cluster", "members", "members_removed"} {
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	for i, key := range slices.Sorted(maps.Keys(values)) {
		revision := int64(i + 2)
		kv := mvccpb.KeyValue{
			Key: []byte(key), Value: []byte(values[key]), CreateRevision: revision, ModRevision: revision, Version: 1,
		}
		data, err := kv.Marshal()
		if err == nil {
			err = tx.Bucket([]byte("key")).Put(Revision(revision), data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Revision returns the key under which etcd stores a revision.
func Revision(main int64) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(main)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
}

// SnapshotOf returns a database as etcd would send it.
func SnapshotOf(t testing.TB, db *bbolt.DB) []byte {
	t.Helper()
	var data bytes.Buffer
	err := db.View(func(tx *bbolt.Tx) error {
		_, err := tx.WriteTo(&data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return WithChecksum(data.Bytes())
}

// WithChecksum returns a copy of a database, with the checksum that ends a snapshot.
func WithChecksum(database []byte) []byte {
	sum := sha256.Sum256(database)
	return slices.Concat(database, sum[:])
}

// Manifest returns the least that a backup must say, for a test to add to.
func Manifest() *backup.Manifest {
	return &backup.Manifest{
		Time:    time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Tool:    "test",
		Cluster: backup.Cluster{CA: "sha256:" + strings.Repeat("ab", sha256.Size), KubernetesVersion: "v1.34.0"},
		Etcd:    backup.Etcd{ClusterID: cluster.ID(0xe7cd), Version: "3.6.0", Source: "cp1", Quorum: true},
		Hosts: []backup.Host{{
			Name:            "cp1",
			Address:         "192.0.2.1",
			ControlPlane:    true,
			CertificatesDir: "/etc/kubernetes/pki",
			Files: []backup.File{
				{Path: "/etc/kubernetes/pki/sa.key", Mode: 0o600, Content: []byte("no key")},
			},
		}},
	}
}

// Source sends a snapshot as [backup.Destination.Save] wants it.
func Source(snapshot []byte) func(context.Context, io.Writer) error {
	return func(_ context.Context, w io.Writer) error {
		_, err := w.Write(snapshot)
		return err
	}
}

// Write saves an unencrypted backup in dir, and returns its path.
func Write(t testing.TB, dir string, m *backup.Manifest, snapshot []byte) string {
	t.Helper()
	entry, err := backup.Destination{Store: backup.Dir(dir)}.Save(t.Context(), m, Source(snapshot))
	if err != nil {
		t.Fatal(err)
	}
	return entry.Location
}
