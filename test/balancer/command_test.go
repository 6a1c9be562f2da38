//go:build e2e && linux

package balancer_test

import (
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestOctaviaCommands runs cp-lb between a real control plane and the real Octavia API.
func TestOctaviaCommands(t *testing.T) {
	if os.Getenv("LAB_SOAK") == "" {
		t.Skip("LAB_SOAK=1 runs this, as make soak does")
	}
	_, id := startCloud(t, new(atomic.Bool))
	bin := t.TempDir()
	must(t, exec.CommandContext(t.Context(), "make", "-C", "../..", "build", "BIN="+bin).Run())
	l, err := lab.Up(t.Context(), lab.FreshKubeadm, t.Output())
	must(t, err)
	t.Cleanup(func() { must(t, l.Down()) })
	catalog, err := url.Parse(os.Getenv("CATALOG_URL"))
	must(t, err)
	for _, port := range []string{os.Getenv("KEYSTONE_PORT"), os.Getenv("OCTAVIA_PORT"), catalog.Port()} {
		bringIntoLab(t, l, "127.0.0.1:"+port)
	}
	lb := func(args string, code int, phrases ...string) {
		t.Helper()
		words := strings.Fields(args + " --os-cloud test --lb-id " + id)
		cmd := l.Command(t.Context(), filepath.Join(bin, "kubectl-cp_lb"), words...)
		out, _ := cmd.CombinedOutput()
		t.Logf("cp-lb %s\n%s", args, out)
		text := strings.Join(strings.Fields(string(out)), " ")
		for _, phrase := range append(phrases, "") {
			if cmd.ProcessState.ExitCode() != code || !strings.Contains(text, phrase) {
				t.Fatalf("%s, want %d and %q", cmd.ProcessState, code, phrase)
			}
		}
	}

	must(t, l.Host("cp3").Cut(6443))
	lb("sync --yes", 0, "cp3 to the load balancer, as down")
	lb("promote cp3 --yes", 1, "not ready")
	must(t, l.Host("cp3").Reconnect())
	must(t, l.WaitReady(t.Context(), l.Kubeconfig()))
	lb("sync --yes", 0, "Promote cp3")
	lb("drain cp1 --yes", 0, "Done")
	lb("sync --yes", 0, "Unchanged")
	lb("promote cp1 --yes", 0, "Done")
	lb("monitor --type HTTPS --delay 2 --timeout-seconds 1 --yes", 0, "Done")
	lb("status", 0, "HTTPS GET /readyz")
}

// bringIntoLab makes a loopback address of the machine answer on the lab's loopback too.
func bringIntoLab(t *testing.T, l *lab.Lab, address string) {
	listener, err := l.ListenAt(address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
			go func() { _, _ = io.Copy(client, server); _ = client.Close() }()
		}
	}()
}
