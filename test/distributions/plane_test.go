//go:build e2e && linux

// Package distributions_test runs the plugin against a real etcd, kube-apiserver, scheduler and controller manager on
// loopback. No Node stands for them, as on a managed cluster. Each test adds the objects that one distribution's
// source shows that it writes. There is no kubelet, so the servers are known to be up by their Leases alone.
package distributions_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/programs"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// plane is the control plane, and the test that is using it.
type plane struct {
	*testing.T
	dir, kubernetes string
	etcdURL         string
	// closedPort is held by the test, and has no listener. It stands for a kubelet, a webhook and an sshd.
	closedPort int
	// etcdDelay is added to whatever the apiserver sends to etcd.
	etcdDelay *atomic.Int64
	scheduler *os.Process
}

func (p plane) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p plane) run(name string, test func(plane)) {
	p.Run(name, func(t *testing.T) {
		p.T = t
		test(p)
	})
}

// reservePort binds a port, and so keeps it from others, without listening on it.
func (p plane) reservePort() (port int, release func()) {
	socket := sshtest.Must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
	p.must(syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	return sshtest.Must(syscall.Getsockname(socket)).(*syscall.SockaddrInet4).Port, func() { _ = syscall.Close(socket) }
}

func (p plane) start(program, format string, args ...any) *os.Process {
	log := sshtest.Must(os.Create(filepath.Join(p.dir, filepath.Base(program)+".log")))
	cmd := exec.CommandContext(p.Context(), program, strings.Fields(fmt.Sprintf(format, args...))...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.must(cmd.Start())
	p.Cleanup(func() {
		_, _ = cmd.Wait(), log.Close()
		if text := sshtest.Must(os.ReadFile(log.Name())); p.Failed() {
			p.Logf("the end of %s:\n%s", log.Name(), text[max(len(text)-1000, 0):])
		}
	})
	return cmd.Process
}

func startPlane(t *testing.T) plane {
	if err := lab.Unavailable(); err != nil {
		programs.Unavailable(t, err.Error())
	}
	kubernetes, etcd, err := lab.Binaries(t.Context(), t.Output())
	p := plane{T: t, dir: t.TempDir(), kubernetes: kubernetes, etcdDelay: new(atomic.Int64)}
	p.must(err)
	if out, err := exec.Command("make", "-C", "../..", "build", "BIN="+p.dir).CombinedOutput(); err != nil {
		t.Fatalf("make build: %v\n%s", err, out)
	}
	closedPort, release := p.reservePort()
	t.Cleanup(release)
	clientPort, releaseClient := p.reservePort()
	peerPort, releasePeer := p.reservePort()
	apiPort, releaseAPI := p.reservePort()
	p.closedPort, p.etcdURL = closedPort, fmt.Sprintf("http://127.0.0.1:%d", clientPort)
	key := sshtest.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	sshtest.Write(t, p.dir+"/sa.key", string(sshtest.Must(keyutil.MarshalPrivateKeyToPEM(key))))
	token := rand.Text()
	sshtest.Write(t, p.dir+"/tokens.csv", token+",ana,1,system:masters\n")
	sshtest.Write(t, p.dir+"/ssh_config", fmt.Sprintf("Port %d\n", closedPort))
	sshtest.Write(t, p.dir+"/kubeconfig", fmt.Sprintf(`current-context: prod
contexts: [{name: prod, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:%d", certificate-authority: apiserver.crt}}]
users: [{name: u, user: {token: %s}}]`, apiPort, token))

	releaseClient()
	releasePeer()
	p.start(etcd+"/etcd", "--data-dir etcd --unsafe-no-fsync --listen-client-urls %s --advertise-client-urls %[1]s "+
		"--listen-peer-urls %s --initial-advertise-peer-urls %[2]s --initial-cluster default=%[2]s",
		p.etcdURL, fmt.Sprintf("http://127.0.0.1:%d", peerPort))
	relay := p.relayTo(strings.TrimPrefix(p.etcdURL, "http://"))
	releaseAPI()
	// The advertised address is only written into the Service kubernetes, which may not list loopback.
	p.start(kubernetes+"/kube-apiserver", "--etcd-servers http://%s --bind-address 127.0.0.1 --secure-port %d "+
		"--advertise-address 192.0.2.1 --service-cluster-ip-range 198.51.100.0/24 --cert-dir . "+
		"--token-auth-file tokens.csv --authorization-mode RBAC --anonymous-auth=false --service-account-issuer test "+
		"--service-account-key-file sa.key --service-account-signing-key-file sa.key", relay, apiPort)
	p.await("get --raw /readyz")
	// The node controller is left out, since it would mark the Nodes that have no kubelet.
	const leader = "--kubeconfig kubeconfig --secure-port 0 --leader-elect-lease-duration 60s " +
		"--leader-elect-renew-deadline 50s"
	p.start(kubernetes+"/kube-controller-manager", leader+" --controllers serviceaccount")
	p.scheduler = p.start(kubernetes+"/kube-scheduler", leader)
	p.await("-n kube-system get lease/kube-scheduler lease/kube-controller-manager serviceaccount/default")
	return p
}

func (p plane) relayTo(address string) net.Addr {
	return sshtest.Serve(p, "tcp", "127.0.0.1:0", func(client net.Conn) {
		defer func() { _ = client.Close() }()
		server, err := new(net.Dialer).DialContext(p.Context(), "tcp", address)
		if err != nil {
			return
		}
		defer func() { _ = server.Close() }()
		go func() { _, _ = io.Copy(client, server) }()
		type chunk struct {
			data []byte
			due  time.Time
		}
		chunks := make(chan chunk, 4096)
		go func() {
			defer close(chunks)
			buffer := make([]byte, 32<<10)
			for n, err := client.Read(buffer); err == nil; n, err = client.Read(buffer) {
				chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(p.etcdDelay.Load()))}
			}
		}()
		for next := range chunks {
			time.Sleep(time.Until(next.due))
			_, _ = server.Write(next.data)
		}
	})
}

// command runs with nothing of the developer's own settings, which could lead to a real cluster.
func (p plane) command(program, input string, args ...string) (output string, code int) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"KUBECONFIG=" + p.dir + "/kubeconfig", "HOME=" + p.dir, "PATH=" + os.Getenv("PATH")}
	cmd.Dir, cmd.Stdin = p.dir, strings.NewReader(input)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func (p plane) kubectl(input, line string) string {
	p.Helper()
	out, code := p.command(p.kubernetes+"/kubectl", input, strings.Fields(line)...)
	if code != 0 {
		p.Fatalf("kubectl %s: %s", line, out)
	}
	return out
}

func (p plane) eventually(check func() error) {
	p.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			p.Fatal(err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

func (p plane) await(line string) {
	p.Helper()
	p.eventually(func() error {
		if out, code := p.command(p.kubernetes+"/kubectl", "", strings.Fields(line)...); code != 0 {
			return fmt.Errorf("kubectl %s: %s", line, out)
		}
		return nil
	})
}

// plugin runs a command, which must end with that code and say the phrases.
func (p plane) plugin(line string, code int, phrases ...string) string {
	p.Helper()
	out, got := p.command(p.dir+"/clusterctl-cp", "", strings.Fields(line)...)
	for _, phrase := range append(phrases, "") {
		if got != code || !strings.Contains(out, phrase) {
			p.Fatalf("%s: exit code %d, want %d and %q:\n%s", line, got, code, phrase, out)
		}
	}
	return out
}

// diagnose runs cp-health once, and returns its report with a summary: "NAME STATUS check@subject check@subject".
func (p plane) diagnose(args ...string) (report health.Report, summary, output string) {
	p.Helper()
	output, _ = p.command(p.dir+"/clusterctl-cp", "", append([]string{"health", "-o", "json"}, args...)...)
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		p.Fatalf("%v:\n%s", err, output)
	}
	words := []string{"kubeadm", string(report.Status)}
	if report.Distribution != nil {
		words[0] = string(report.Distribution.Name)
		p.speaksNotOfKubeadm(report)
	}
	for _, finding := range report.Findings {
		words = append(words, finding.Check+"@"+finding.Subject)
	}
	return report, strings.Join(words, " "), output
}

// is demands the summary at the first try, so a sound cluster may not raise an alarm even once.
func (p plane) is(want string, args ...string) health.Report {
	p.Helper()
	report, got, output := p.diagnose(args...)
	if got != want {
		p.Fatalf("got %q, want %q:\n%s", got, want, output)
	}
	return report
}

// becomes is for a change that the apiserver's caches take a moment to show.
func (p plane) becomes(want string) {
	p.Helper()
	p.eventually(func() error {
		if _, got, output := p.diagnose(); got != want {
			return fmt.Errorf("got %q, want %q:\n%s", got, want, output)
		}
		return nil
	})
}

func (p plane) speaksNotOfKubeadm(report health.Report) {
	p.Helper()
	text := fmt.Sprint(report.Findings, report.NotRead)
	for _, gap := range report.NotChecked {
		if !strings.HasPrefix(gap.Why, "not applicable") {
			text += fmt.Sprint(gap)
		}
	}
	for _, word := range []string{
		"kubeadm", "/etc/kubernetes", "kubelet.conf", "crictl", "--ssh", "INVENTORY", "component=",
		"cp scale", "cp rollout", "cp etcd", "cp upgrade", "cp lb",
	} {
		if strings.Contains(text, word) {
			p.Errorf("the report speaks of %q: %s", word, text)
		}
	}
}
