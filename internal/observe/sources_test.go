package observe

import (
	"crypto/ed25519"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	cryptossh "golang.org/x/crypto/ssh"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
)

func TestDirectEndpointsUseTheMachinesPortAndAnyAddress(t *testing.T) {
	machines := capi.State{APIPorts: []int{8443}, Machines: []capi.Machine{
		{Addresses: []string{"192.0.2.1"}, OtherAddresses: []string{"198.51.100.1"}},
		{OtherAddresses: []string{"198.51.100.2"}},
		{},
	}}
	var got []string
	for _, via := range directEndpoints(machines, nil) {
		got = append(got, via.Address)
	}
	if fmt.Sprint(got) != "[192.0.2.1:8443 198.51.100.2:8443 198.51.100.1:8443]" {
		t.Error(got)
	}
}

// sshd greets after a delay, and returns its port. Its key is unknown, which is answer enough to show that it is up.
func sshd(t *testing.T, delay time.Duration) int {
	_, key, _ := ed25519.GenerateKey(nil)
	signer, err := cryptossh.NewSignerFromKey(key)
	if err != nil {
		t.Fatal(err)
	}
	config := &cryptossh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = conn.Close() }()
				if clock.Sleep(t.Context(), delay) {
					_, _, _, _ = cryptossh.NewServerConn(conn, config)
				}
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// etcdHosts observes the hosts e1, e2 and so on, whose sshds take so long.
func etcdHosts(t *testing.T, timeout time.Duration, delays ...time.Duration) *Observer {
	text := "apiVersion: kubekey.kubesphere.io/v1alpha2\nkind: Cluster\nspec:\n  hosts:\n"
	names := ""
	for i, delay := range delays {
		text += fmt.Sprintf("  - {name: e%d, address: 127.0.0.1, internalAddress: 127.0.0.%d, port: %d, password: x}\n",
			i+1, i+2, sshd(t, delay))
		names += fmt.Sprintf("e%d, ", i+1)
	}
	home := t.TempDir()
	file := filepath.Join(home, "inventory.yaml")
	text += "  roleGroups: {control-plane: [e1], etcd: [" + names + "]}\n"
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	hosts, err := inventory.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	pool := host.NewPool(host.Options{Home: home, AgentSocket: "none", ConnectTimeout: time.Minute})
	t.Cleanup(func() { _ = pool.Close() })
	return &Observer{
		Clients: &clients.Set{Hosts: &inventory.Connections{Inventory: hosts, Pool: pool}, Timeout: timeout},
	}
}

func TestOneSlowSSHReplyDoesNotMakeAHostUnreachable(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	s := etcdHosts(t, timeout, 0, timeout*5/4, never).Observe(t.Context(), Options{})
	if s.Unreachable("e2") || !s.Unreachable("e3") {
		t.Errorf("want only e3 to be unreachable: %+v", s.Hosts)
	}
}

func TestNoHostIsUnreachableWhenNoneResponds(t *testing.T) {
	t.Parallel()
	s := etcdHosts(t, 100*time.Millisecond, never, never).Observe(t.Context(), Options{})
	if s.Unreachable("e1") || s.Unreachable("e2") {
		t.Errorf("the fault may be in our own network: %+v", s.Hosts)
	}
}

func TestAnSSHFailureNamesWhatWasTried(t *testing.T) {
	t.Parallel()
	s := etcdHosts(t, time.Second, never).Observe(t.Context(), Options{})
	if !strings.Contains(s.Hosts[0].SSH.Cause, "tried root@127.0.0.1:") {
		t.Errorf("got %q", s.Hosts[0].SSH.Cause)
	}
}
