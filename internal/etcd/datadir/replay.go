package datadir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/etcdserver/cindex"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/crypto/bcrypt"

	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
)

// quiet is the logger for etcd's packages. They would end the process on a fatal error.
func quiet() *zap.Logger { return zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic)) }

// catchPanic turns the panic with which etcd's packages and bbolt report a damaged file into an error.
func catchPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("etcd cannot use the database: %v", cause)
	}
}

// Replay applies to a copy of a member's database every entry of its log that the database lacks, and returns how
// many there were. The segments must reach back to the first such entry.
//
// That includes the entries that the member had not seen committed. A lost leader may have acknowledged them, and
// Raft would commit them too if it elected this member. etcd's --force-new-cluster drops them.
func Replay(database string, segments []string) (replayed int, err error) {
	defer catchPanic(&err)
	header, err := ReadHeader(database)
	if err != nil {
		return 0, err
	}
	if err := checkPages(database); err != nil {
		return 0, err
	}
	reader := logReader{after: header.AppliedIndex}
	err = reader.read(segments)
	switch {
	case err != nil:
		return 0, err
	case reader.log.LastIndex > header.AppliedIndex+uint64(len(reader.entries)):
		return 0, errors.New("the member stopped while it was taking over the leader's database; " +
			"start it once, so that it finishes that")
	case len(reader.entries) == 0:
		return 0, nil
	}
	return len(reader.entries), applyEntries(database, reader.entries)
}

// checkPages comes before etcd's packages open a database that may have been through a power cut. They would meet a
// bad page with a fault that cannot be caught.
func checkPages(database string) error {
	db, err := bbolt.Open(database, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	scanner, digest := &snapdb.Scanner{}, sha256.New()
	err = db.View(func(tx *bbolt.Tx) error {
		_, err := tx.WriteTo(io.MultiWriter(scanner, digest))
		return err
	})
	if err == nil {
		_, err = scanner.Write(digest.Sum(nil))
	}
	if err == nil {
		_, err = scanner.Finish()
	}
	if err != nil {
		return fmt.Errorf("the database is damaged: %w", err)
	}
	return nil
}

// applyEntries puts together the parts of an etcd server that apply requests, so that transactions, leases, alarms
// and permissions come out as they would have on the member.
func applyEntries(database string, entries []raftpb.Entry) error {
	const (
		minLeaseSeconds = 1
		noQuota         = -1
	)
	logger := quiet()
	store := backend.NewDefaultBackend(logger, database)
	defer func() { _ = store.Close() }()
	members := membership.NewCluster(logger)
	lessor := lease.NewLessor(logger, store, members, lease.LessorConfig{MinLeaseTTL: minLeaseSeconds})
	defer lessor.Stop()
	keys := mvcc.NewStore(logger, store, lessor, mvcc.StoreConfig{})
	defer func() { _ = keys.Close() }()
	alarms, err := v3alarm.NewAlarmStore(logger, schema.NewAlarmBackend(logger, store))
	if err != nil {
		return err
	}
	tokens, err := auth.NewTokenProvider(logger, "", nil, 0)
	if err != nil {
		return err
	}
	users := auth.NewAuthStore(logger, schema.NewAuthBackend(logger, store), tokens, bcrypt.DefaultCost)
	defer func() { _ = users.Close() }()
	applier := apply.NewUberApplier(logger, store, keys, alarms, users, lessor, members,
		offline{}, offline{}, cindex.NewFakeConsistentIndex(0), time.Hour, false, noQuota)
	for _, entry := range entries {
		var request pb.InternalRaftRequest
		if entry.Type != raftpb.EntryNormal || request.Unmarshal(entry.Data) != nil || !changesData(&request) {
			continue
		}
		if len(request.XXX_unrecognized) > 0 {
			return fmt.Errorf("entry %d is of a kind that only a later etcd knows; upgrade kubectl-cp", entry.Index)
		}
		applier.Apply(&request) // A request that fails here has failed in the same way for its client.
	}
	store.ForceCommit()
	return nil
}

// changesData leaves out reads, compactions, and whatever describes the old cluster: a restore replaces those.
func changesData(r *pb.InternalRaftRequest) bool {
	ofCluster := r.ClusterVersionSet != nil || r.ClusterMemberAttrSet != nil || r.DowngradeInfoSet != nil ||
		r.DowngradeVersionTest != nil
	passing := r.Range != nil || r.Compaction != nil || r.Authenticate != nil || r.LeaseCheckpoint != nil
	return r.Header != nil && r.V2 == nil && !ofCluster && !passing
}

// offline stands where an applier would ask Raft for the header of a reply, which nobody reads.
type offline struct{}

func (offline) MemberID() types.ID     { return 0 }
func (offline) Leader() types.ID       { return 0 }
func (offline) CommittedIndex() uint64 { return 0 }
func (offline) AppliedIndex() uint64   { return 0 }
func (offline) Term() uint64           { return 0 }
func (offline) ForceSnapshot()         {}
