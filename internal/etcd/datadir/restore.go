package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// RevisionBump is how far a restore raises the revision at least. It covers a week at 1,500 writes a second.
const RevisionBump = 1_000_000_000

// Header is what a database says about itself.
type Header struct {
	// AppliedIndex is the last entry of the log that it holds.
	AppliedIndex uint64
	// Revision is that of its last change that has not been compacted away.
	Revision int64
	// Version is the lowest release that its cluster's members ran, such as 3.6.0. It may be empty.
	Version string
}

// ReadHeader reads a snapshot, or a copy of a member's database.
func ReadHeader(database string) (header Header, err error) {
	defer catchPanic(&err)
	db, err := bbolt.Open(database, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return header, fmt.Errorf("the database is damaged: %w", err)
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bbolt.Tx) error {
		meta, keys := tx.Bucket(schema.Meta.Name()), tx.Bucket(schema.Key.Name())
		if meta == nil || keys == nil {
			return errors.New("the database is not etcd's")
		}
		header.AppliedIndex = leadingNumber(meta.Get(schema.MetaConsistentIndexKeyName))
		last, _ := keys.Cursor().Last()
		header.Revision = int64(leadingNumber(last))
		if versions := tx.Bucket(schema.Cluster.Name()); versions != nil {
			header.Version = string(versions.Get(schema.ClusterClusterVersionKeyName))
		}
		return nil
	})
	return header, err
}

func leadingNumber(value []byte) uint64 {
	if len(value) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

// Cluster is a new etcd cluster that begins with the data of an old one.
type Cluster struct {
	// Database is a snapshot that has been verified, or a copy of a member's database.
	Database string
	// Token gives the cluster and its members new IDs, so that no old member can talk to them.
	Token string
	// PeerURLs holds those of each member.
	PeerURLs [][]string
	// MinRevision is above every revision that the old cluster can have handed out.
	MinRevision int64
}

// Restore makes the data directory of one member in dir, and returns the revision at which it begins.
// Everything before that counts as compacted, so every watcher has to list again.
func (c Cluster) Restore(member int, dir string) (revision int64, err error) {
	defer catchPanic(&err)
	header, err := ReadHeader(c.Database)
	if err != nil {
		return 0, err
	}
	// The names only tell the members apart. Each publishes its own when it starts.
	name := func(member int) string { return fmt.Sprint("member", member) }
	var peers []string
	for i, urls := range c.PeerURLs {
		for _, url := range urls {
			peers = append(peers, name(i)+"="+url)
		}
	}
	revision = max(c.MinRevision, header.Revision+RevisionBump)
	err = snapshot.NewV3(quiet()).Restore(snapshot.RestoreConfig{
		SnapshotPath:        c.Database,
		OutputDataDir:       dir,
		Name:                name(member),
		PeerURLs:            c.PeerURLs[member],
		InitialCluster:      strings.Join(peers, ","),
		InitialClusterToken: c.Token,
		SkipHashCheck:       true,
		RevisionBump:        uint64(revision - header.Revision),
		MarkCompacted:       true,
	})
	if err != nil {
		return 0, err
	}
	return revision, errors.Join(
		clearAlarms(filepath.Join(dir, "member", "snap", "db")),
		trimSegment(filepath.Join(dir, "member", "wal", segmentName(0, 0))),
	)
}

// clearAlarms drops the alarms of members that no longer exist, with which the new cluster would refuse every
// write. A database that is still too large raises its own.
func clearAlarms(database string) error {
	db, err := bbolt.Open(database, 0o600, &bbolt.Options{Timeout: time.Second, NoFreelistSync: true})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		if tx.Bucket(schema.Alarm.Name()) == nil {
			return nil
		}
		if err := tx.DeleteBucket(schema.Alarm.Name()); err != nil {
			return err
		}
		_, err := tx.CreateBucket(schema.Alarm.Name())
		return err
	})
	return errors.Join(err, db.Close())
}
