//go:build e2e

package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/ports"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/s3test"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkBackup takes the time and the peak memory of backups of one real etcd on loopback, beside etcdctl's
// snapshot. It needs no lab to be up.
func BenchmarkBackup(b *testing.B) {
	b.Run("200MB", func(b *testing.B) { benchmarkBackup(b, 200e6) })
	b.Run("2GB", func(b *testing.B) { benchmarkBackup(b, 2e9) })
}

func benchmarkBackup(tb *testing.B, size int64) {
	b := newBench(tb, nil)
	_, etcdDir, err := lab.Binaries(b.Context(), b.Output())
	b.must(err)
	s3, address := s3test.Start(tb), b.loopbackEtcd(etcdDir, size)
	key, err := age.GenerateX25519Identity() //nolint:staticcheck // Most users have this kind.
	b.must(err)
	root, dir := backuptest.Root(tb, backuptest.Node(tb, "http://"+address)), b.TempDir()
	env := append(s3test.Env(s3test.Admin, "http://"+s3.Wait(tb).Address), "KUBECONFIG="+os.DevNull)
	plugin, backup := filepath.Join(pluginDir, "kubectl-cp_etcd"), "backup --keep 1 --host-root "+root+" --to "
	encrypted := " --encrypt-to " + key.Recipient().String()

	names := []string{"etcdctl", "dir", "encrypted", "s3", "verify"}
	var sides []func() time.Duration
	peaks, processor := map[string]int64{}, map[string]time.Duration{}
	for i, line := range []string{
		filepath.Join(etcdDir, "etcdctl") + " --endpoints " + address + " snapshot save " + dir + "/snapshot.db",
		plugin + " " + backup + dir + "/plain",
		plugin + " " + backup + dir + "/encrypted" + encrypted,
		plugin + " " + backup + "s3://" + s3test.Bucket + "/bench" + encrypted,
		plugin + " backup verify " + dir + "/plain --work-dir " + dir,
	} {
		sides = append(sides, func() time.Duration {
			took, cpu, peak := b.timeAndMemory(env, strings.Fields(line))
			processor[names[i]] = cpu
			peaks[names[i]] = max(peaks[names[i]], peak)
			return took
		})
	}
	rounds := 3
	if size > 1e9 {
		rounds = 1
	}
	medians := interleave(rounds, sides...)
	for i, name := range names {
		b.metric(medians[i].Seconds(), name+"-s")
		b.metric(processor[name].Seconds(), name+"-cpu-s")
		b.ratio(name+"/etcdctl", medians[i], medians[0])
		b.metric(float64(peaks[name])/1e6, name+"-MB")
	}
	archives, _ := filepath.Glob(dir + "/plain/*")
	archive, err := os.Stat(archives[0])
	b.must(err)
	b.metric(float64(archive.Size())/1e6, "archive-MB")
}

// timeAndMemory reads the peak from /proc, since the one that wait reports includes the parent's at the fork.
func (b bench) timeAndMemory(env, args []string) (took, cpu time.Duration, peak int64) {
	var out bytes.Buffer
	cmd := exec.CommandContext(b.Context(), args[0], args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, &out, &out
	began := time.Now()
	b.must(cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				b.Fatalf("%s: %v\n%s", cmd, err, &out)
			}
			return time.Since(began), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peak
		case <-time.After(10 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			_, line, _ := strings.Cut(string(status), "VmHWM:")
			var kibibytes int64
			_, _ = fmt.Sscan(line, &kibibytes) // It is gone if the process has just ended.
			peak = max(peak, kibibytes<<10)
		}
	}
}

// loopbackEtcd starts a member, and fills it with values of 7 kB that are half random and half repetitive text.
func (b bench) loopbackEtcd(etcdDir string, size int64) (address string) {
	freeAddress := func() string {
		port, err := ports.Reserve()
		b.must(err)
		return fmt.Sprint("127.0.0.1:", port)
	}
	address = freeAddress()
	cmd := exec.Command(filepath.Join(etcdDir, "etcd"), "--data-dir="+b.TempDir(), "--unsafe-no-fsync",
		"--quota-backend-bytes=8000000000", "--listen-peer-urls=http://"+freeAddress(),
		"--listen-client-urls=http://"+address, "--advertise-client-urls=http://"+address)
	b.must(cmd.Start())
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	b.must(err)
	defer func() { _ = conn.Close() }()

	noise, random := rand.NewChaCha8([32]byte{}), make([]byte, 2625)
	text := bytes.Repeat([]byte(`"f:status":{"f:conditions":{".":{}}},`), 95)
	for keys, filled := 0, int64(0); filled < size; {
		batch := &pb.TxnRequest{}
		for range 128 {
			keys++
			_, _ = noise.Read(random)
			put := &pb.PutRequest{
				Key:   fmt.Append(nil, "/registry/configmaps/bench/", keys),
				Value: base64.StdEncoding.AppendEncode(slices.Clone(text), random),
			}
			batch.Success = append(batch.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		_, err := pb.NewKVClient(conn).Txn(b.Context(), batch)
		b.must(err)
		status, err := pb.NewMaintenanceClient(conn).Status(b.Context(), &pb.StatusRequest{})
		b.must(err)
		filled = status.DbSize
	}
	return address
}
