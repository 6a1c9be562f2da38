package embedded

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/kubectlcp/kubectl-cp/internal/backup/trial"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/s3test"
)

// backupRig runs cp-etcd backup as the CronJob does: on a node whose apiserver names these members.
type backupRig struct {
	*testing.T
	etcd *Cluster
	root string
	env  []string
}

func newBackupRig(t *testing.T, c *Cluster) *backupRig {
	must(t, c.Members[0].put(t.Context(), "/registry/secrets/shop/db", backuptest.Secret(t, backuptest.EncryptionKey)))
	return &backupRig{T: t, etcd: c, root: backuptest.Root(t, backuptest.Node(t, c.Endpoints()))}
}

func (b *backupRig) command(args ...string) *exec.Cmd {
	cmd := b.etcd.etcdCommand(b.T)
	cmd.Args = append([]string{"kubectl-cp_etcd", "backup"}, args...)
	if args[0] == "--to" {
		cmd.Args = append(cmd.Args, "--host-root", b.root)
	}
	cmd.Env = slices.Concat(cmd.Env, b.env, []string{"NODE_NAME=cp1"})
	return cmd
}

// exits returns standard output.
func (b *backupRig) exits(code int, phrase string, args ...string) []byte {
	b.Helper()
	var stderr bytes.Buffer
	cmd := b.command(args...)
	cmd.Stderr = &stderr
	out, _ := cmd.Output()
	if all := stderr.String() + string(out); cmd.ProcessState.ExitCode() != code || !strings.Contains(all, phrase) {
		b.Fatalf("%v exited with %d, want %d and %q:\n%s", args, cmd.ProcessState.ExitCode(), code, phrase, all)
	}
	return out
}

func (b *backupRig) verify(args ...string) (report trial.Report) {
	b.Helper()
	must(b.T, json.Unmarshal(b.exits(0, "", append([]string{"verify", "-o", "json"}, args...)...), &report))
	return report
}

func (b *backupRig) holds(dir string, count int) []string {
	b.Helper()
	files, _ := filepath.Glob(dir + "/*")
	if len(files) != count {
		b.Fatalf("the directory holds %v, want %d files", files, count)
	}
	return files
}

func TestBackupToADirectory(t *testing.T) {
	b, dir := newBackupRig(t, threeMembers(t)), filepath.Join(t.TempDir(), "new")
	var result struct{ Location string }
	must(t, json.Unmarshal(b.exits(0, "", "--to", dir, "-o", "json"), &result))
	first := b.holds(dir, 1)[0]
	report := b.verify(dir)
	revision := b.etcd.Members[0].etcd.Server.KV().Rev()
	if result.Location != first || report.Manifest.Etcd.Revision != revision || report.Revision != revision ||
		report.Encryption[0].Decrypted != 1 || len(report.Manifest.Etcd.Members) != 3 || report.Warnings != nil {
		t.Errorf("at revision %d, %s has the report %+v", revision, result.Location, report)
	}

	b.exits(0, "--keep 1 deletes the backup of", "--to", dir, "--keep", "1", "--dry-run")
	b.holds(dir, 1)
	other := newBackupRig(t, b.etcd) // It has another CA.
	other.exits(0, "", "--to", dir, "--keep", "1")
	b.exits(1, "holds the backups of 2 clusters", "verify", dir)
	b.exits(0, "Deleted the backup of", "--to", dir, "--keep", "1")
	if slices.Contains(b.holds(dir, 2), first) {
		t.Error("the first backup is still there")
	}

	b.etcd.Members[1].Stop()
	b.etcd.Members[2].Stop()
	b.exits(0, "So no older backup was deleted", "--to", dir, "--keep", "1", "--probe-timeout", "1s")
	b.exits(0, "was in no quorum", "verify", b.holds(dir, 3)[2])
}

func TestABackupWithoutTheKeysIsNone(t *testing.T) {
	b, dir := newBackupRig(t, threeMembers(t)), t.TempDir()
	lost := backuptest.Secret(t, "a key that was rotated too soon.")
	must(t, b.etcd.Members[0].put(t.Context(), "/registry/secrets/shop/old", lost))
	b.exits(0, "", "--to", dir)
	b.exits(1, "No key in the backup decrypts 1 of the objects", "verify", dir)

	must(t, os.Remove(filepath.Join(b.root, "srv/kubernetes/encryption.yaml")))
	b.exits(1, "lacks /srv/kubernetes/encryption.yaml", "--to", dir, "--keep", "1")
	b.etcd.etcdExits(t, 2, "with etcd's endpoints alone, save a snapshot", "backup", "--to", dir)
	b.holds(dir, 1)
}

func TestAnotherClustersKubeconfigIsNotUsed(t *testing.T) {
	b := newBackupRig(t, threeMembers(t))
	api := httptest.NewUnstartedServer(nil)
	api.Config.ConnState = func(net.Conn, http.ConnState) { t.Error("the other cluster was contacted") }
	api.StartTLS()
	defer api.Close()
	files := backuptest.Node(t, "")
	files["config"] = "---\n{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, " +
		"cluster: {certificate-authority: etc/kubernetes/pki/ca.crt, server: '" + api.URL + "'}}]}"
	b.env = []string{"KUBECONFIG=" + filepath.Join(backuptest.Root(t, files), "config")}
	b.exits(0, "the kubeconfig means another cluster", "--to", t.TempDir())
}

func TestABackupThatIsKilledAtAnyRequestLeavesOnlyGoodOnes(t *testing.T) {
	server := s3test.Start(t)
	c, err := Start(t.Context(), t.TempDir(), 1)
	must(t, err)
	t.Cleanup(c.Stop)
	b, noise := newBackupRig(t, c), rand.NewChaCha8([32]byte{})
	for i := range 9 { // That takes two parts.
		value := make([]byte, 1<<20)
		_, _ = noise.Read(value)
		must(t, c.Members[0].put(t.Context(), fmt.Sprint(i), string(value)))
	}
	key, err := age.GenerateX25519Identity() //nolint:staticcheck // Most users have this kind.
	must(t, err)
	keyFile := filepath.Join(backuptest.Root(t, map[string]string{"key": key.String()}), "key")
	const bucket = "s3://" + s3test.Bucket + "/prod"
	args := []string{"--to", bucket, "--encrypt-to", key.Recipient().String(), "--keep", "1"}
	b.env = s3test.Env(s3test.Admin, "http://"+server.Wait(t).Address)
	b.exits(0, "It is encrypted", args...)

	kills := 0
	for b.killedAtRequest(kills+1, server.Address, args) {
		kills++
		b.verify(bucket, "--decrypt-with", keyFile)
	}
	if kills < 9 {
		t.Errorf("it was killed only %d times", kills)
	}
	b.exits(0, "unverified", "list", bucket)
	b.exits(1, "--decrypt-with", "verify", bucket)
	b.env = s3test.Env(s3test.Reader, "http://"+server.Address)
	b.exits(1, "AccessDenied", args...)
	b.verify(bucket, "--decrypt-with", keyFile)
}

// killedAtRequest runs a backup that dies once the server has carried out its nth request, if it makes that many.
func (b *backupRig) killedAtRequest(n int, server string, args []string) bool {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server})
	turns, reached, dead := make(chan int, 1), make(chan struct{}), make(chan struct{})
	turns <- 1
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		turn := <-turns
		turns <- turn + 1
		if turn != n {
			proxy.ServeHTTP(w, r)
			return
		}
		proxy.ServeHTTP(httptest.NewRecorder(), r)
		close(reached)
		<-dead
	}))
	defer front.Close()
	defer close(dead)
	cmd := b.command(append(args, "--s3-endpoint", front.URL)...)
	must(b.T, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-reached:
		must(b.T, cmd.Process.Kill())
		if <-ended == nil {
			b.Error("it succeeded without the reply")
		}
		return true
	case err := <-ended:
		must(b.T, err)
		return false
	}
}
