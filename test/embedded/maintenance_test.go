package embedded

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
)

// etcdCommand returns cp-etcd, aimed at these members, in an empty working directory.
func (c *Cluster) etcdCommand(t *testing.T, args ...string) *exec.Cmd {
	cmd := c.Health(t.Context(), binDir)
	cmd.Args = slices.Concat([]string{"kubectl-cp_etcd"}, args, cmd.Args[1:])
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+t.TempDir())
	return cmd
}

func (c *Cluster) etcdExits(t *testing.T, code int, phrase string, args ...string) {
	t.Helper()
	cmd := c.etcdCommand(t, append(args, "--yes")...)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), phrase) {
		t.Fatalf("%v exited with %d, want %d and %q:\n%s", args, cmd.ProcessState.ExitCode(), code, phrase, out)
	}
}

// reconfigure restarts each member in turn with a changed configuration.
func (c *Cluster) reconfigure(t *testing.T, change func(*Member, *embed.Config)) {
	t.Helper()
	for _, m := range c.Members {
		m.Stop()
		config := m.config(m.Name + "=" + m.PeerURL())
		change(m, config)
		var err error
		m.etcd, err = embed.StartEtcd(config)
		must(t, err)
		must(t, m.awaitReady(t.Context()))
	}
}

// intercept has each call of a gRPC method pass through before, which may fail it.
func (c *Cluster) intercept(t *testing.T, method string, before func(*Member) error) {
	t.Helper()
	c.reconfigure(t, func(m *Member, config *embed.Config) {
		call := func(ctx context.Context, request any, rpc *grpc.UnaryServerInfo, do grpc.UnaryHandler) (any, error) {
			if path.Base(rpc.FullMethod) == method {
				if err := before(m); err != nil {
					return nil, err
				}
			}
			return do(ctx, request)
		}
		config.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(call)}
	})
}

func (m *Member) leads() bool { return m.etcd.Server.Leader() == m.etcd.Server.MemberID() }

func TestSnapshotToStandardOutput(t *testing.T) {
	c := threeMembers(t)
	must(t, c.Members[0].put(t.Context(), "key", "a value to find"))
	for _, format := range []string{"table", "json"} {
		cmd := c.etcdCommand(t, "snapshot", "-", "-o", format)
		cmd.Stderr = t.Output()
		out, err := cmd.Output()
		must(t, err)
		end := max(len(out)-sha256.Size, 0)
		sum := sha256.Sum256(out[:end])
		if !bytes.Equal(sum[:], out[end:]) || !bytes.Contains(out, []byte("a value to find")) {
			t.Errorf("with -o %s, the %d bytes of output are not just the snapshot", format, len(out))
		}
		left, _ := os.ReadDir(cmd.Dir)
		if len(left) > 0 {
			t.Errorf("it made the file %s", left[0].Name())
		}
	}
}

func TestAStuckSnapshotEndsBeforeTheQuotaIsReached(t *testing.T) {
	const quota = 128 << 20
	c, err := Start(t.Context(), t.TempDir(), 1)
	must(t, err)
	t.Cleanup(c.Stop)
	c.reconfigure(t, func(_ *Member, config *embed.Config) { config.QuotaBackendBytes = quota })
	member := c.Members[0]
	backend := member.etcd.Server.Backend()
	fillTo := func(size int64) {
		for backend.Size() < size {
			must(t, member.put(t.Context(), "filler", strings.Repeat("x", 1<<20)))
			backend.ForceCommit()
		}
	}
	fillTo(quota / 2) // This is more than the buffers on the way can take.

	cmd := c.etcdCommand(t, "snapshot", "-")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = stdout.Read(make([]byte, 1))
	must(t, err)
	fillTo(quota / 100 * 92)
	err = cmd.Wait()
	if err == nil || !strings.Contains(stderr.String(), "growing towards its quota") {
		t.Fatalf("it ended with %v:\n%s", err, &stderr)
	}
	must(t, member.put(t.Context(), "key", "etcd still takes writes"))
}

func TestDeepHashesOneMemberAtATimeAndTheLeaderLast(t *testing.T) {
	c := threeMembers(t)
	var (
		hashing atomic.Int32
		mu      sync.Mutex
		hashes  []string
	)
	c.intercept(t, "HashKV", func(m *Member) error {
		hashing.Add(1)
		defer hashing.Add(-1)
		time.Sleep(200 * time.Millisecond) // It stands for a large database.
		mu.Lock()
		defer mu.Unlock()
		hashes = append(hashes, fmt.Sprintf("%d at once, leader %t", hashing.Load(), m.leads()))
		return nil
	})
	diagnoses(t, c.Health(t.Context(), binDir, "--deep"), 0)
	mu.Lock()
	defer mu.Unlock()
	want := []string{"1 at once, leader false", "1 at once, leader false", "1 at once, leader true"}
	if !slices.Equal(hashes, want) {
		t.Errorf("the members hashed as %q", hashes)
	}
}

func TestDefragFreezesNoLeaderAndIsNotRetried(t *testing.T) {
	c := threeMembers(t)
	var calls, ofLeaders atomic.Int32
	var fails atomic.Bool
	c.intercept(t, "Defragment", func(m *Member) error {
		calls.Add(1)
		if m.leads() {
			ofLeaders.Add(1)
		}
		if fails.Load() {
			return errors.New("the disk has failed")
		}
		return nil
	})
	c.etcdExits(t, 0, "a pause of under a second", "defrag")
	if calls.Load() != 3 || ofLeaders.Load() != 0 {
		t.Errorf("%d members were defragmented, %d of them while leading", calls.Load(), ofLeaders.Load())
	}
	calls.Store(0)
	fails.Store(true)
	c.etcdExits(t, 1, "the disk has failed", "defrag")
	if calls.Load() != 1 {
		t.Errorf("a failed defragmentation was sent %d times", calls.Load())
	}
}

func (m *Member) raiseCorrupt(t *testing.T, member uint64) {
	t.Helper()
	request := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: member, Alarm: pb.AlarmType_CORRUPT}
	_, err := m.etcd.Server.Alarm(t.Context(), request)
	must(t, err)
}

func TestCorruptAlarmStaysUntilTheBadMemberIsGone(t *testing.T) {
	for name, alarmOf := range map[string]func(*Member) uint64{
		"of the whole cluster": func(*Member) uint64 { return 0 },
		"of one member":        func(m *Member) uint64 { return uint64(m.etcd.Server.MemberID()) },
	} {
		t.Run(name, func(t *testing.T) {
			c := threeMembers(t)
			healthy, corrupt := c.Members[0], c.Members[2]
			must(t, corrupt.put(t.Context(), "key", "green"))
			corrupt.Stop()
			must(t, replaceInDatabase(filepath.Join(corrupt.dir, "member", "snap", "db"), "green", "brown"))
			must(t, corrupt.Restart(t.Context()))
			healthy.raiseCorrupt(t, alarmOf(corrupt))

			c.etcdExits(t, 1, "Stop it on its host", "disarm")
			c.etcdExits(t, 1, "Stop it on its host", "remove", corrupt.Name)
			corrupt.Stop()
			c.etcdExits(t, 1, "Refused", "disarm")
			if healthy.put(t.Context(), "key", "too early") == nil {
				t.Fatal("etcd takes writes while the member is listed")
			}
			c.etcdExits(t, 0, "The alarm stays", "remove", corrupt.Name)
			c.etcdExits(t, 0, "Done", "disarm")
			must(t, healthy.put(t.Context(), "key", "writable again"))
		})
	}
}
