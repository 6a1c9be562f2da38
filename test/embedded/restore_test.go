package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcddata"
	"github.com/kubectlcp/kubectl-cp/internal/etcd/datadir"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// These tests run the host's side of a restore, script and all, on the data directories of real members.

func startForRestore(t *testing.T, size int) *Cluster {
	t.Parallel()
	c, err := Start(t.Context(), t.TempDir(), size)
	must(t, err)
	t.Cleanup(c.Stop)
	return c
}

func (m *Member) data(t *testing.T) etcddata.Host {
	pool := host.NewPool(host.Options{LockFile: filepath.Join(t.TempDir(), "lock")})
	t.Cleanup(func() { _ = pool.Close() })
	local := host.Verified{Host: pool.Host(host.Target{Name: m.Name, Local: true})}
	return etcddata.Host{Verified: local, DataDir: m.dir, PeerURLs: []string{m.peer.String()}}
}

func (m *Member) create(ctx context.Context, key string, lease int64) error {
	// This is how an apiserver creates an object.
	_, err := m.etcd.Server.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{
			RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(key), Lease: lease},
		}}},
	})
	return err
}

// contents lists the keys with the revisions of their last changes.
func (m *Member) contents(t *testing.T) string {
	all, err := m.etcd.Server.Range(t.Context(), &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("z")})
	must(t, err)
	var keys []string
	for _, kv := range all.Kvs {
		keys = append(keys, fmt.Sprintf("%s@%d", kv.Key, kv.ModRevision))
	}
	return strings.Join(keys, " ")
}

// restoreFrom gives stopped members the data of a folder, as a new cluster.
func restoreFrom(t *testing.T, source etcddata.Folder, id string, minRevision int64, members ...*Member) {
	t.Helper()
	database, err := source.Copy(t.Context(), t.TempDir())
	must(t, err)
	cluster := datadir.Cluster{Database: database, Token: id, MinRevision: minRevision}
	for _, m := range members {
		cluster.PeerURLs = append(cluster.PeerURLs, []string{m.peer.String()})
	}
	for i, m := range members {
		dir := t.TempDir()
		revision, err := cluster.Restore(i, dir)
		must(t, err)
		must(t, m.data(t).Stage(t.Context(), id, dir, revision))
		must(t, m.data(t).Swap(t.Context(), id))
		must(t, m.data(t).Swap(t.Context(), id))
	}
}

func TestARecoveryKeepsWhatOnlyTheLogHas(t *testing.T) {
	ctx, c := t.Context(), startForRestore(t, 3)
	var survivor *Member
	for _, m := range c.Members {
		if m.etcd.Server.Leader() == m.etcd.Server.MemberID() {
			survivor = m
		}
	}
	must(t, survivor.create(ctx, "applied", 0))
	oldCluster := survivor.etcd.Server.Cluster().ID()
	// A power cut leaves the database behind the log. This copy is as far behind as the test needs.
	survivor.etcd.Server.Backend().ForceCommit()
	database := filepath.Join(survivor.dir, "member/snap/db")
	behind, err := os.ReadFile(database)
	must(t, err)

	for _, id := range []int64{1, 2} {
		_, err := survivor.etcd.Server.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: 3600})
		must(t, errors.Join(err, survivor.create(ctx, fmt.Sprint("leased", id), id)))
	}
	_, err = survivor.etcd.Server.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 1})
	must(t, errors.Join(err, survivor.create(ctx, "applied", 0), survivor.create(ctx, "committed", 0)))
	want := survivor.contents(t) + " uncommitted@7"
	// The leader appends this to its log, and can never commit it. Stopping the others first would take so long that
	// it might step down.
	survivor.etcd.Server.PauseSending()
	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if survivor.create(brief, "uncommitted", 0) == nil {
		t.Fatal("a write has succeeded without a quorum")
	}
	survivor.etcd.Server.HardStop()
	c.Stop()
	must(t, os.WriteFile(database, behind, 0o600))

	folder := survivor.data(t).Folder("")
	log, err := folder.ReadLog(ctx, t.TempDir())
	if err != nil || log.LastIndex <= log.Commit || uint64(log.ClusterID) != uint64(oldCluster) {
		t.Fatalf("the log is %+v: %v", log, err)
	}
	restoreFrom(t, folder, "first", 0, survivor)
	must(t, survivor.Restart(ctx))
	server := survivor.etcd.Server
	if got := survivor.contents(t); got != want {
		t.Errorf("it has %s, want %s", got, want)
	}
	if server.Cluster().ID() == oldCluster || len(server.Cluster().Members()) != 1 {
		t.Errorf("the cluster is %v", server.Cluster())
	}
	_, err = server.KV().Range(ctx, []byte("a"), nil, mvcc.RangeOptions{Rev: 7})
	if !errors.Is(err, mvcc.ErrCompacted) {
		t.Errorf("an old revision is not compacted: %v", err)
	}
	_, err = server.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 2})
	if err != nil || strings.Contains(survivor.contents(t), "leased") {
		t.Errorf("a key has lost its lease: %v", err)
	}

	// The old members come back, and elect a leader. The new cluster goes on as if they had not.
	old := slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return m == survivor })
	must(t, start(ctx, old...))
	must(t, errors.Join(old[0].create(ctx, "old", 0), survivor.create(ctx, "new", 0)))
	if got := survivor.contents(t); strings.Contains(got, "old") || strings.Contains(old[0].contents(t), "new") {
		t.Errorf("the clusters have mixed: %s", got)
	}
}

func TestALogShowsWhetherItsMemberIsAlone(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			c := startForRestore(t, size)
			c.Stop()
			folder := c.Members[0].data(t).Folder("")
			for _, begins := range []string{"with its founders", "with a snapshot"} {
				log, err := folder.ReadLog(t.Context(), t.TempDir())
				if err != nil || log.Alone != (size == 1) {
					t.Errorf("a log that begins %s is %+v: %v", begins, log, err)
				}
				restoreFrom(t, folder, strings.ReplaceAll(begins, " ", "-"), 0, c.Members...)
			}
		})
	}
}

func TestARestoreAndItsUndoingOnlyRaiseTheRevision(t *testing.T) {
	ctx, c := t.Context(), startForRestore(t, 3)
	first := c.Members[0]
	must(t, first.create(ctx, "before", 0))
	_, err := first.etcd.Server.Alarm(ctx,
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE})
	must(t, err)
	want := first.contents(t)

	var revision int64
	for _, step := range []struct{ id, keptBy, want string }{
		{"restore", "", want},
		{"again", "", want + " written@1000000003"},
		{"undo", "restore", want},
	} {
		c.Stop()
		restoreFrom(t, first.data(t).Folder(step.keptBy), step.id, revision+1, c.Members...)
		must(t, start(ctx, c.Members...))
		for _, m := range c.Members {
			if got := m.contents(t); got != step.want || m.etcd.Server.KV().Rev() <= revision {
				t.Errorf("after %s, %s has %s at revision %d", step.id, m.Name, got, m.etcd.Server.KV().Rev())
			}
		}
		must(t, first.create(ctx, "written", 0)) // The alarm is gone.
		revision = first.etcd.Server.KV().Rev()
	}
}

func TestASwapCanBePutBackFromAnyPoint(t *testing.T) {
	ctx, c := t.Context(), startForRestore(t, 1)
	m := c.Members[0]
	must(t, m.create(ctx, "precious", 0))
	want, cluster := m.contents(t), m.etcd.Server.Cluster().ID()
	m.Stop()
	live := filepath.Join(m.dir, "member")
	// Each round undoes more of the swap, as if the power had been cut there.
	renames := [][2]string{{live, live + ".staged-id"}, {live + ".before-id", live}}
	for undone := range len(renames) + 1 {
		restoreFrom(t, m.data(t).Folder(""), "id", 0, m)
		for _, rename := range renames[:undone] {
			must(t, os.Rename(rename[0], rename[1]))
		}
		must(t, errors.Join(m.data(t).PutBack(ctx, "id"), m.data(t).PutBack(ctx, "id")))
		if left, _ := os.ReadDir(m.dir); len(left) != 1 {
			t.Errorf("the directory holds %v", left)
		}
	}
	must(t, m.Restart(ctx))
	if m.contents(t) != want || m.etcd.Server.Cluster().ID() != cluster {
		t.Errorf("it has %s, in cluster %s", m.contents(t), m.etcd.Server.Cluster().ID())
	}
}

func TestADamagedFolderIsNotUsed(t *testing.T) {
	ctx, c := t.Context(), startForRestore(t, 1)
	m := c.Members[0]
	must(t, m.create(ctx, "a-key-that-is-in-the-log", 0))
	m.Stop()
	segments, _ := filepath.Glob(filepath.Join(m.dir, "member/wal/*.wal"))
	log, err := os.ReadFile(segments[0])
	must(t, err)
	must(t, os.WriteFile(segments[0], bytes.Replace(log, []byte("in-the-log"), []byte("in-the-fog"), 1), 0o600))
	_, err = m.data(t).Folder("").Copy(ctx, t.TempDir())
	if !errors.As(err, new(*etcddata.DamagedError)) || !strings.Contains(err.Error(), "the log is damaged") {
		t.Errorf("with a changed log: %v", err)
	}

	// Every page but the two at the beginning, which say where the others are.
	database, err := os.ReadFile(filepath.Join(m.dir, "member/snap/db"))
	must(t, err)
	clear(database[2*os.Getpagesize():])
	must(t, os.WriteFile(filepath.Join(m.dir, "member/snap/db"), database, 0o600))
	_, err = m.data(t).Folder("").Copy(ctx, t.TempDir())
	if !errors.As(err, new(*etcddata.DamagedError)) {
		t.Errorf("with empty pages: %v", err)
	}

	must(t, os.Truncate(filepath.Join(m.dir, "member/snap/db"), 100))
	_, err = m.data(t).Folder("").Copy(ctx, t.TempDir())
	if !errors.As(err, new(*etcddata.DamagedError)) || !strings.Contains(err.Error(), "the database is damaged") {
		t.Errorf("with a short database: %v", err)
	}
}
