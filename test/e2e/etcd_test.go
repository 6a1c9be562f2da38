//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
)

const snapshotPods = "get pods -n kube-system -l app.kubernetes.io/name=kubectl-cp-snapshot" +
	" -o jsonpath={.items[*].status.phase}"

func etcdCommands(r rig, hosts string) {
	r.kubectl("cp-etcd members").exits(0, "leader", "cp3").logged()
	r.step("a snapshot over SSH", func(r rig) { snapshotOverSSH(r, hosts) })
	r.step("a snapshot with only a kubeconfig", snapshotByKubeconfig)
	r.step("short repairs", func(r rig) { shortRepairs(r, hosts) })
	r.step("a large database", func(r rig) { largeDatabase(r, hosts) })
	r.leavesNothingBehind()
}

func largeDatabase(r rig, hosts string) {
	soakOnly(r)
	filler := r.filler("cp1")
	filler.fillTo(400 << 20)
	r.step("--deep preloads a large database by either route", func(r rig) {
		r.diagnoses("--deep"+hosts, "Healthy")
		r.diagnoses("--deep", "Healthy")
	})
	r.step("a long defragmentation drops no write", func(r rig) { longDefragmentation(r, hosts) })
	r.step("the kubelet cannot kill a frozen member", func(r rig) { frozenDefragmentation(r, hosts) })
	r.step("a snapshot's pod lasts as long as its client", snapshotPodFollowsItsClient)
	filler.clear()
	r.kubectl("cp-etcd defrag --yes" + hosts).exits(0)
}

func (r rig) restores(snapshot string) {
	r.Helper()
	restore := r.lab.Command(r.Context(), "etcdutl",
		"snapshot", "restore", snapshot, "--data-dir", snapshot+".restored")
	if out, err := restore.CombinedOutput(); err != nil {
		r.Errorf("etcdutl cannot restore %s: %v\n%s", snapshot, err, out)
	}
}

func snapshotOverSSH(r rig, hosts string) {
	file := filepath.Join(r.TempDir(), "backup.db")
	r.kubectl("cp-etcd snapshot "+file+hosts).exits(0, "verified")
	info, err := os.Stat(file)
	r.must(err)
	r.equal("mode", info.Mode(), "-rw-------")
	r.restores(file)
	r.kubectl("cp-etcd snapshot "+file+hosts).exits(1, "will be replaced", "--yes")
}

func snapshotByKubeconfig(r rig) {
	file := filepath.Join(r.TempDir(), "backup.db")
	r.kubectl("cp-etcd snapshot "+file).says(0, "short-lived pod", "verified", "is in "+file).logged()
	r.restores(file)

	var stderr bytes.Buffer
	piped := r.command(r.Context(), "kubectl", "cp-etcd", "snapshot", "-")
	piped.Stderr = &stderr
	out, err := piped.Output()
	if err != nil {
		r.Fatalf("snapshot -: %v\n%s", err, &stderr)
	}
	r.must(os.WriteFile(file+".piped", out, 0o600))
	r.restores(file + ".piped")

	r.get("label namespace kube-system pod-security.kubernetes.io/enforce=baseline")
	var refused *process
	r.eventually(time.Minute, func() error { // Each apiserver learns of the label in its own time.
		r.must(os.RemoveAll(file))
		refused = r.kubectl("cp-etcd snapshot " + file).wait()
		if refused.code == 0 {
			return fmt.Errorf("it was not refused: %s", refused)
		}
		return nil
	})
	r.get("label namespace kube-system pod-security.kubernetes.io/enforce-")
	refused.says(1, "PodSecurity", "-i INVENTORY", "--etcd-cert").logged()
	if _, err := os.Stat(file); err == nil {
		r.Error("a snapshot that failed has left a file")
	}

	r.equal("pods left", r.get(snapshotPods), "")
	for _, host := range strings.Fields(r.nodes()) {
		r.equal("etcd's directory on "+host, strings.Fields(r.on(host, "ls -A /var/lib/etcd")), "[member]")
	}
}

func shortRepairs(r rig, hosts string) {
	r.kubectl("cp-etcd move-leader cp2 --yes").exits(0, "Done")
	report, _ := r.report("")
	r.equal("leader", leaderOf(report), "cp2")
	r.kubectl("cp-etcd defrag --yes").says(0, "3. Move etcd's leadership away from cp2", "4. Defragment cp2").logged()
	r.kubectl("cp-etcd disarm --yes").exits(0, "no alarm")
	r.kubectl("cp-etcd remove cp2 --yes").exits(1, "is running", "cp-scale")

	// The mount hides the data from the host alone, since etcd's container does not share later mounts.
	r.on("cp3", "mount -t tmpfs -o size=8m tmpfs /var/lib/etcd/member")
	noSpace := r.kubectl("cp-etcd defrag --dry-run" + hosts).wait()
	r.on("cp3", "umount /var/lib/etcd/member")
	noSpace.says(1, "defragmenting cp3 needs", "/var/lib/etcd there has 8 MiB free")
}

func longDefragmentation(r rig, hosts string) {
	r.kubectl("cp-etcd defrag --dry-run").says(0, "The apiserver keeps running on", "a pause of about").logged()
	load := r.writeEverywhere()
	r.kubectl("cp-etcd defrag --yes"+hosts).says(0, "Drain cp1 in the load balancer", "Stop the apiserver").logged()
	load.settled().noneDropped(leaderMove, apiServerStop)
	r.equal("pool", r.pool(), r.nodes())
	r.diagnoses(hosts, "Healthy")
	r.usersAreWell()
}

// frozenDefragmentation stops the first member in the middle of its work, as a very slow disk would,
// and then interrupts the run.
func frozenDefragmentation(r rig, hosts string) {
	plan := r.kubectl("cp-etcd defrag --dry-run" + hosts).exits(0).stdout.String()
	first := regexp.MustCompile(`\d\. Defragment (\w+)`).FindStringSubmatch(plan)[1]
	run := r.start("cp-etcd defrag --yes" + hosts)
	r.on(first, `pid=$(pidof etcd)
		timeout 120 sh -c 'until ls /var/lib/etcd/member/snap | grep -q db.tmp; do sleep 0.02; done'
		kill -STOP "$pid"`)
	run.reaches("the kubelet is stopped")
	r.holds(first, "! systemctl is-active kubelet")
	r.must(run.cmd.Process.Signal(syscall.SIGINT))
	r.on(first, "kill -CONT $(pidof etcd)")
	run.says(1, "Nothing is left in flight").logged()
	r.holds(first, "systemctl is-active kubelet && ! systemctl is-active kubectl-cp-start-kubelet.timer")
	r.equal("pool", r.pool(), r.nodes())
	r.diagnoses(hosts, "Healthy")
}

func snapshotPodFollowsItsClient(r rig) {
	begin := func() (io.Reader, func() error, *os.Process) {
		cmd := r.command(r.Context(), "kubectl", "cp-etcd", "snapshot", "-")
		cmd.Stderr = r.Output()
		stdout, err := cmd.StdoutPipe()
		r.must(err)
		r.must(cmd.Start())
		_, err = io.CopyN(io.Discard, stdout, 1<<20)
		r.must(err)
		return stdout, cmd.Wait, cmd.Process
	}
	_, waitForKilled, killed := begin()
	r.must(killed.Kill())
	_ = waitForKilled()

	// This client reads for longer than the pod of the killed one lives.
	slow, waitForSlow, _ := begin()
	r.eventually(3*time.Minute, func() error {
		_, err := io.CopyN(io.Discard, slow, 256<<10)
		r.must(err)
		phases := r.get(snapshotPods)
		if !strings.Contains(phases, "Succeeded") {
			return fmt.Errorf("the pods are %s", phases)
		}
		return nil
	})
	for range 10 {
		time.Sleep(time.Second)
		_, err := io.CopyN(io.Discard, slow, 256<<10)
		r.must(err)
	}
	_, err := io.Copy(io.Discard, slow)
	r.must(err)
	r.must(waitForSlow())
	r.kubectl("cp-etcd snapshot " + filepath.Join(r.TempDir(), "next.db")).exits(0)
	r.equal("pods left", r.get(snapshotPods), "")
}

// filler makes a stacked etcd large, with keys that no apiserver watches.
type filler struct {
	rig
	conn *grpc.ClientConn
}

func (r rig) filler(host string) filler {
	read := func(file string) []byte { return []byte(r.on(host, "cat /etc/kubernetes/pki/etcd/"+file)) }
	config, err := etcd.TLS(read("ca.crt"), read("healthcheck-client.crt"), read("healthcheck-client.key"))
	r.must(err)
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		return r.lab.DialContext(ctx, "tcp", address)
	}
	conn, err := grpc.NewClient("passthrough:///"+r.lab.Host(host).Address+":2379",
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithContextDialer(dial))
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	return filler{r, conn}
}

// fillTo writes values of 7,000 bytes, the size of a Pod, until the database is that large.
func (f filler) fillTo(size int64) {
	f.Helper()
	value := make([]byte, 7000)
	_, _ = rand.Read(value)
	for batch := 0; ; batch++ {
		status, err := pb.NewMaintenanceClient(f.conn).Status(f.Context(), &pb.StatusRequest{})
		f.must(err)
		if status.DbSize >= size {
			return
		}
		var puts pb.TxnRequest
		for i := range 128 { // etcd takes no more in one transaction.
			put := &pb.PutRequest{Key: fmt.Appendf(nil, "filler/%d/%d", batch, i), Value: value}
			puts.Success = append(puts.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		f.eventually(time.Minute, func() error {
			_, err := pb.NewKVClient(f.conn).Txn(f.Context(), &puts)
			return err
		})
	}
}

func (f filler) clear() {
	f.Helper()
	kv := pb.NewKVClient(f.conn)
	all := &pb.DeleteRangeRequest{Key: []byte("filler/"), RangeEnd: []byte("filler0")}
	deleted, err := kv.DeleteRange(f.Context(), all, grpc.WaitForReady(true))
	f.must(err)
	_, err = kv.Compact(f.Context(), &pb.CompactionRequest{Revision: deleted.Header.Revision, Physical: true})
	f.must(err)
}
