//go:build e2e && linux

package balancer_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/haproxy"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/lbconformance"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// kubeadmConfig has the settings of kubeadm's guide to high availability, and no stats socket.
const kubeadmConfig = `global
    maxconn 200
defaults
    mode tcp
    retries 1
    timeout connect 5s
    timeout client 35s
    timeout server 35s
frontend apiserver
    bind 127.0.0.1:%d
    default_backend apiserverbackend
backend apiserverbackend
    option httpchk
    http-check connect ssl
    http-check send meth GET uri /readyz
    http-check expect status 200
    balance roundrobin
    server cp1 127.0.0.1:%d check verify none
`

// podScript runs the binary $2 as a container would. It is installed only there, and sees the file or directory $1
// through a read-only bind mount at /mnt/config.
const podScript = `set -e
mount -t tmpfs pod /mnt
cp "$(command -v "$2")" /mnt/
if [ -d "$1" ]; then mkdir /mnt/config; else touch /mnt/config; fi
mount --bind -o ro "$1" /mnt/config
binary=/mnt/$2 user=$3
shift 3
exec setpriv --pdeathsig keep --reuid "$user" --regid "$user" --clear-groups "$binary" "$@"`

func startPod(t *testing.T, mount, binary, user string, args ...string) {
	namespaces := []string{"--mount", "--pid", "--mount-proc", "--kill-child"}
	args = append(append(namespaces, "sh", "-c", podScript, "sh", mount, binary, user), args...)
	pod := exec.CommandContext(t.Context(), "unshare", args...)
	must(t, pod.Start())
	t.Cleanup(func() { _ = pod.Wait() })
}

// node is a host with no proxy on its PATH.
type node struct {
	*host.Host
	dir, file string
	port      int
}

func newNode(t *testing.T, name string) *node {
	need(t, "/usr/sbin/haproxy")
	n := &node{dir: t.TempDir(), port: freePort(t)}
	n.file = n.dir + "/proxy.cfg"
	n.Host = host.NewPool(host.Options{LockFile: n.dir + "/lock"}).Host(host.Target{Name: name, Local: true})
	return n
}

func (n *node) Run(ctx context.Context, c host.Command) ([]byte, error) {
	c.Script = "PATH=/usr/bin:/bin\n" + c.Script
	if c.Args[0] == "/etc/haproxy/haproxy.cfg" {
		c.Args[0] = n.file
	}
	return n.Host.Run(ctx, c)
}

func (n *node) connect() (*tls.Conn, error) {
	return tls.Dial("tcp", fmt.Sprint("127.0.0.1:", n.port), &tls.Config{InsecureSkipVerify: true})
}

func requestOn(conn *tls.Conn) error {
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: api\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (n *node) request() error {
	conn, err := n.connect()
	if err != nil {
		return err
	}
	return errors.Join(requestOn(conn), conn.Close())
}

// reaches reports whether any of several new connections leads to the apiserver.
func (n *node) reaches(t *testing.T, server *apiserver) bool {
	t.Helper()
	before := server.served.Load()
	for range 8 {
		must(t, n.request())
	}
	return server.served.Load() > before
}

func (n *node) waitUntilServing(t *testing.T) {
	eventually(t, "the proxy", func() bool { return n.request() == nil })
}

// startService gives HAProxy mounts of its own, as Debian's unit does.
func startService(t *testing.T, n *node) {
	start(t, "unshare", "--mount", "haproxy", "-W", "-db", "-f", n.file)
}

func startStaticPod(t *testing.T, n *node) {
	startPod(t, n.file, "haproxy", "99", "-W", "-db", "-f", "/mnt/config")
}

func startDaemon(t *testing.T, n *node) {
	own, _ := os.ReadFile("/proc/self/cgroup")
	_, err := os.Stat("/run/systemd/system")
	if err == nil && strings.Contains(string(own), ".service\n") {
		t.Skip("NOT TESTED: systemd would supervise the daemon")
	}
	must(t, exec.CommandContext(t.Context(), "haproxy", "-D", "-p", n.dir+"/pid", "-f", n.file).Run())
	t.Cleanup(func() {
		text, _ := os.ReadFile(n.dir + "/pid")
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		must(t, err)
		must(t, syscall.Kill(pid, syscall.SIGTERM))
	})
}

func newKubeadmNode(t *testing.T, first *apiserver, run func(*testing.T, *node)) *node {
	n := newNode(t, "cp1")
	must(t, os.WriteFile(n.file, fmt.Appendf(nil, kubeadmConfig, n.port, first.Port), 0o644))
	run(t, n)
	n.waitUntilServing(t)
	return n
}

func driverFor(t *testing.T, hosts ...haproxy.Host) *haproxy.Balancer {
	b, err := haproxy.New(haproxy.Options{Hosts: hosts})
	must(t, err)
	return b
}

func TestHAProxyWithoutSocket(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(*testing.T, *node){
		"service":    startService,
		"static pod": startStaticPod,
		"daemon":     startDaemon,
		"static pod with a private socket": func(t *testing.T, n *node) {
			text, _ := os.ReadFile(n.file)
			must(t, os.WriteFile(n.file, append([]byte("global\n stats socket /mnt/admin level admin\n"), text...), 0))
			startStaticPod(t, n)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := newAPIServer(t, "cp1"), newAPIServer(t, "cp2")
			n := newKubeadmNode(t, first, run)
			b := driverFor(t, n)
			kept, err := n.connect()
			must(t, err)
			defer func() { _ = kept.Close() }()

			for _, state := range []lb.State{lb.Down, lb.Up, lb.Closed, lb.Up, lb.Absent} {
				must(t, b.Set(t.Context(), second.Backend, state))
				if n.reaches(t, second) != (state == lb.Up) {
					t.Fatalf("%s was not in force when Set returned", state)
				}
				must(t, requestOn(kept))
			}
			pool, err := b.Read(t.Context())
			must(t, err)
			if pool.Backends[0].Health != cluster.Unknown || pool.Backends[0].Connections != nil {
				t.Errorf("the file cannot tell this: %+v", pool.Backends[0])
			}
		})
	}
}

func TestHAProxyReloadsFailNoRequest(t *testing.T) {
	first, second := newAPIServer(t, "cp1"), newAPIServer(t, "cp2")
	n := newKubeadmNode(t, first, startStaticPod)
	b := driverFor(t, n)
	done := make(chan error, 1)
	go func() {
		var err error
		for range 2 {
			err = errors.Join(err, b.Set(t.Context(), second.Backend, lb.Up))
			err = errors.Join(err, b.Set(t.Context(), second.Backend, lb.Down))
		}
		done <- err
	}()
	requests := 0
	for ; len(done) == 0; requests++ {
		must(t, n.request())
	}
	must(t, <-done)
	t.Logf("%d requests during 4 reloads", requests)
}

func TestHAProxyGroupOfBalancers(t *testing.T) {
	t.Parallel()
	lbconformance.Run(t, func(t *testing.T) lbconformance.Subject {
		first := newAPIServer(t, "cp1")
		group := balancer.Group{
			driverFor(t, newKubeadmNode(t, first, startStaticPod)),
			driverFor(t, newHAProxy(t, first)),
		}
		spare := [2]cluster.Backend{newAPIServer(t, "cp2").Backend, newAPIServer(t, "cp3").Backend}
		return lbconformance.Subject{Balancer: group, Spare: spare}
	})
}

func TestHAProxyOfADeadHostIsLeftOut(t *testing.T) {
	t.Parallel()
	first, second := newAPIServer(t, "cp1"), newAPIServer(t, "cp2")
	live, dead := newKubeadmNode(t, first, startService), newNode(t, "cp2")
	must(t, os.WriteFile(dead.file, fmt.Appendf(nil, kubeadmConfig, dead.port, first.Port), 0o644))
	both := driverFor(t, live, dead)
	_, err := both.Read(t.Context())
	mustFail(t, err, "HAProxy on cp2", "no running haproxy")

	rest, err := both.Without("cp2")
	must(t, err)
	must(t, rest.Set(t.Context(), second.Backend, lb.Up))
	if !live.reaches(t, second) {
		t.Error("the live host was not changed")
	}
	_, err = rest.Without("cp1")
	mustFail(t, err, "no HAProxy would be left")
}

func TestHAProxyPodWithoutMasterIsRefused(t *testing.T) {
	t.Parallel()
	first := newAPIServer(t, "cp1")
	n := newKubeadmNode(t, first, func(t *testing.T, n *node) {
		startPod(t, n.file, "haproxy", "99", "-db", "-f", "/mnt/config")
	})
	mustFail(t, driverFor(t, n).Set(t.Context(), first.Backend, lb.Down), "master-worker mode")
	must(t, n.request())
}

func TestHAProxyKeepsItsFileWhenAChangeFails(t *testing.T) {
	t.Parallel()
	first := newAPIServer(t, "cp1")
	n := newKubeadmNode(t, first, startStaticPod)
	p := proxy.Proxy{Host: n, Program: proxy.HAProxy, File: n.file}
	before, err := p.Read(t.Context())
	must(t, err)

	mustFail(t, p.Apply(t.Context(), before, before+"    nonsense\n"), "rejects the new file", "nonsense")
	if err := p.Apply(t.Context(), "older", before); !errors.Is(err, proxy.ErrConflict) {
		t.Errorf("a change to an outdated file: %v", err)
	}
	// This passes the check, and fails only when the master finds the port in use.
	portInUse := fmt.Sprintf("frontend other\n    bind 127.0.0.1:%d\n", first.Port)
	mustFail(t, p.Apply(t.Context(), before, before+portInUse), "previous file was put back")
	after, err := p.Read(t.Context())
	if err != nil || after != before {
		t.Errorf("the file is now %q, %v", after, err)
	}
	must(t, n.request())
}

// Kubespray mounts the directory of nginx.conf into a static pod on each worker.
func TestNginxPodIsReloaded(t *testing.T) {
	t.Parallel()
	need(t, "/usr/lib/nginx/modules/ngx_stream_module.so", "/usr/sbin/nginx")
	first, second := newAPIServer(t, "cp1"), newAPIServer(t, "cp2")
	n := newNode(t, "worker")
	config := func(server *apiserver) string {
		return fmt.Sprintf(`load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off; pid /mnt/pid; error_log /mnt/log; worker_processes 2; events {}
stream { server { listen 127.0.0.1:%d; proxy_pass 127.0.0.1:%d; } }`, n.port, server.Port)
	}
	must(t, os.WriteFile(n.file, []byte(config(first)), 0o644))
	startPod(t, n.dir, "nginx", "0", "-c", "/mnt/config/proxy.cfg")
	n.waitUntilServing(t)
	kept, err := n.connect()
	must(t, err)
	defer func() { _ = kept.Close() }()

	p := proxy.Proxy{Host: n, Program: proxy.Nginx, File: n.file}
	mustFail(t, p.Apply(t.Context(), config(first), "nonsense;"), "rejects the new file", "nonsense")
	must(t, p.Apply(t.Context(), config(first), config(second)))
	if n.reaches(t, first) {
		t.Error("the old workers still accept connections")
	}
	must(t, requestOn(kept))
}
