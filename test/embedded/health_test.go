package embedded

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

var binDir string

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	var err error
	binDir, err = os.MkdirTemp("", "kubectl-cp-embedded")
	if err == nil {
		defer func() { _ = os.RemoveAll(binDir) }()
		err = BuildPlugin(context.Background(), binDir)
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func threeMembers(t *testing.T) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), t.TempDir(), 3)
	must(t, err)
	t.Cleanup(c.Stop)
	return c
}

// diagnoses runs cp-health once, and demands the exit code and exactly these findings, as check@subject.
func diagnoses(t *testing.T, cmd *exec.Cmd, code int, want ...string) health.Report {
	t.Helper()
	cmd.Args = append(cmd.Args, "-o", "json")
	cmd.Stderr = t.Output()
	out, runErr := cmd.Output()
	var report health.Report
	if err := json.Unmarshal(out, &report); err != nil {
		t.Fatalf("%s gave no report (%v): %v", cmd, runErr, err)
	}
	var got []string
	// The members of all tests share this process's metrics, so what is sampled from those is not one cluster's.
	sampled := []string{health.CheckEtcdSlowDisk, health.CheckEtcdSlowPeers, health.CheckEtcdElections}
	for _, f := range report.Findings {
		if !slices.Contains(sampled, f.Check) {
			got = append(got, f.Check+"@"+f.Subject)
		}
	}
	if cmd.ProcessState.ExitCode() != code || !slices.Equal(got, want) {
		t.Fatalf("exit code %d with %q, want %d with %q:\n%s", cmd.ProcessState.ExitCode(), got, code, want, out)
	}
	return report
}

func (m *Member) put(ctx context.Context, key, value string) error {
	_, err := m.etcd.Server.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
	return err
}

func TestHealthy(t *testing.T) {
	c := threeMembers(t)
	report := diagnoses(t, c.Health(t.Context(), binDir), 0)
	if report.FaultTolerance != 1 || report.Etcd.LiveVoters != 3 || report.API != nil {
		t.Errorf("want three live voters, one to spare, and no API: %+v", report)
	}

	one := &Cluster{Members: c.Members[:1]}
	report = diagnoses(t, one.Health(t.Context(), binDir), 0)
	if report.Etcd.LiveVoters != 3 {
		t.Errorf("one endpoint led to %d live voters, want 3", report.Etcd.LiveVoters)
	}
}

func TestMemberThatLostItsData(t *testing.T) {
	c := threeMembers(t)
	must(t, c.Members[0].LoseData(t.Context()))
	report := diagnoses(t, c.Health(t.Context(), binDir), 1, "etcd.cluster-id@etcd")
	var groups []string
	for _, view := range report.Etcd.Views {
		groups = append(groups, fmt.Sprintf("%d list %d", len(view.Holders), len(view.Members)))
	}
	want := []string{"2 list 3", "1 list 1"}
	if !slices.Equal(groups, want) {
		t.Fatalf("groups %q, want %q", groups, want)
	}
	alone := report.Etcd.Views[1].Holders[0]
	if alone != c.Members[0].URL() {
		t.Errorf("%s stands alone, want %s", alone, c.Members[0].URL())
	}
}

func TestStoppedMember(t *testing.T) {
	c := threeMembers(t)
	c.Members[2].Stop()
	// The plugin has to find the third in the survivors' lists.
	survivors := &Cluster{Members: c.Members[:2]}
	diagnoses(t, survivors.Health(t.Context(), binDir), 1, "etcd.unreachable@etcd3")
	must(t, c.Members[2].Restart(t.Context()))
	diagnoses(t, c.Health(t.Context(), binDir), 0)
}

func TestAStartWithoutAQuorumEnds(t *testing.T) {
	c := threeMembers(t)
	c.Stop()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if c.Members[0].Restart(ctx) == nil {
		t.Error("one member of three serves")
	}
}

// serve hands each connection to an address to handle, with its number from 1, until the test ends.
func serve(t *testing.T, address string, handle func(nth int, conn net.Conn)) {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for nth := 1; ; nth++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = conn.Close() }()
				handle(nth, conn)
			}()
		}
	}()
}

func staySilent(_ int, conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func TestMemberThatIsLateOnce(t *testing.T) {
	t.Parallel()
	c := threeMembers(t)
	late := c.Members[2]
	advertised := late.client.Host
	// The member moves to another port, and a relay takes its place in the others' lists.
	urls, err := freeURLs(1)
	must(t, err)
	late.Stop()
	config := late.config(late.Name + "=" + late.PeerURL())
	config.ListenClientUrls = urls
	late.etcd, err = embed.StartEtcd(config)
	must(t, err)
	must(t, late.awaitReady(t.Context()))
	serve(t, advertised, func(nth int, conn net.Conn) {
		if nth == 1 {
			staySilent(nth, conn)
			return
		}
		member, err := net.Dial("tcp", urls[0].Host)
		if err != nil {
			return
		}
		defer func() { _ = member.Close() }()
		go func() { _, _ = io.Copy(conn, member) }()
		_, _ = io.Copy(member, conn)
	})
	diagnoses(t, c.Health(t.Context(), binDir), 0)
}

func TestMemberThatStaysSilent(t *testing.T) {
	t.Parallel()
	c := threeMembers(t)
	c.Members[2].Stop()
	serve(t, c.Members[2].client.Host, staySilent)
	diagnoses(t, c.Health(t.Context(), binDir), 1, "etcd.unreachable@etcd3")
}

func TestDeepRaisesNothingUnderWrites(t *testing.T) {
	c := threeMembers(t)
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for _, m := range c.Members {
		writers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				// The revision below proves that writes succeeded.
				_ = m.put(ctx, fmt.Sprintf("%s/%d", m.Name, i%100), "value")
			}
		})
	}
	const rounds = 10
	for range rounds {
		diagnoses(t, c.Health(ctx, binDir, "--deep"), 0)
	}
	revision := c.Members[0].etcd.Server.KV().Rev()
	if revision < 10*rounds {
		t.Errorf("only %d writes ran beside %d checks", revision, rounds)
	}
}

func TestDeepNamesTheMemberWhoseDataDiffers(t *testing.T) {
	c := threeMembers(t)
	corrupt := c.Members[1]
	must(t, corrupt.put(t.Context(), "key", "green"))
	corrupt.Stop()
	must(t, replaceInDatabase(filepath.Join(corrupt.dir, "member", "snap", "db"), "green", "brown"))
	must(t, corrupt.Restart(t.Context()))

	diagnoses(t, c.Health(t.Context(), binDir), 0) // Raft sees nothing wrong.
	message := diagnoses(t, c.Health(t.Context(), binDir, "--deep"), 1, "etcd.data@etcd").Findings[0].Message
	if !strings.Contains(message, "(etcd2)") || !strings.Contains(message, "(etcd1, etcd3)") {
		t.Errorf("etcd2 is not set apart from the others: %s", message)
	}
}

// replaceInDatabase edits a stored value behind etcd's back. The texts must be equally long, since
// the value lies in a protobuf message.
func replaceInDatabase(path, old, replacement string) error {
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	return db.Update(func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte("key"))
		revision, stored := keys.Cursor().Last()
		if !bytes.Contains(stored, []byte(old)) {
			return fmt.Errorf("the latest revision in %s lacks %q", path, old)
		}
		return keys.Put(bytes.Clone(revision), bytes.ReplaceAll(stored, []byte(old), []byte(replacement)))
	})
}
