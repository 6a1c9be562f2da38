//go:build e2e && linux

package balancer_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/haproxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/lbconformance"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

type apiserver struct {
	cluster.Backend
	*httptest.Server
	unready atomic.Bool
	served  atomic.Int32
}

func newAPIServer(t *testing.T, name string) *apiserver {
	a := &apiserver{}
	a.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/readyz" {
			a.served.Add(1)
			delay, _ := time.ParseDuration(r.URL.RawQuery)
			time.Sleep(delay)
		} else if a.unready.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	a.Config.ErrorLog = log.New(io.Discard, "", 0)
	a.StartTLS()
	t.Cleanup(a.Close)
	a.Backend = cluster.Backend{Name: name, Address: "127.0.0.1", Port: a.Listener.Addr().(*net.TCPAddr).Port}
	return a
}

// haproxyHost is one HAProxy, as a host whose /etc is a directory of its own.
type haproxyHost struct {
	*host.Host
	dir     string
	port    int
	master  *os.Process
	relayed bool
	// version, if set, is what a relayed HAProxy claims to be. It then refuses to add or delete servers.
	version string
}

func (p *haproxyHost) Run(ctx context.Context, c host.Command) ([]byte, error) {
	if len(c.Args) > 0 && c.Args[0] == "/etc/haproxy/haproxy.cfg" {
		c.Args[0] = p.dir + "/link"
	}
	if p.version == "" || c.Stdin == nil {
		return p.Host.Run(ctx, c)
	}
	input, _ := io.ReadAll(c.Stdin)
	if regexp.MustCompile(`^(add|del) server`).Match(input) {
		return []byte("This command is restricted to experimental mode only.\n"), nil
	}
	c.Stdin = bytes.NewReader(input)
	out, err := p.Host.Run(ctx, c)
	return regexp.MustCompile(`\nVersion: .*`).ReplaceAll(out, []byte("\nVersion: "+p.version)), err
}

func (p *haproxyHost) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if p.relayed {
		return nil, os.ErrPermission
	}
	return p.Host.DialContext(ctx, network, address)
}

func newHAProxy(t *testing.T, first *apiserver) *haproxyHost {
	need(t, "/usr/sbin/haproxy")
	need(t, "/usr/bin/socat")
	p := &haproxyHost{dir: t.TempDir(), port: freePort(t)}
	p.Host = host.NewPool(host.Options{LockFile: p.dir + "/lock"}).Host(host.Target{Name: "lb", Local: true})
	must(t, os.WriteFile(p.dir+"/cfg", fmt.Appendf(nil, `global
  maxconn 100
  stats socket %s/admin level admin
defaults
  timeout connect 2s
  timeout client 1m
  timeout server 1m
listen api
  bind 127.0.0.1:%d
  option httpchk GET /readyz
  timeout check 5s
  default-server check inter 200ms rise 2 fall 2 weight 50
  server cp1 127.0.0.1:%d check-ssl verify none # first
`, p.dir, p.port, first.Port), 0o600))
	must(t, os.Symlink("cfg", p.dir+"/link"))
	p.master = start(t, "haproxy", "-W", "-S", p.dir+"/master", "-f", p.dir+"/cfg")
	eventually(t, "a worker", func() bool { return p.worker(t) != "" })
	return p
}

func (p *haproxyHost) url() string { return fmt.Sprintf("https://127.0.0.1:%d/", p.port) }

func (p *haproxyHost) worker(t *testing.T) string {
	conn, err := p.Host.DialContext(t.Context(), "unix", p.dir+"/admin")
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, "show info\n")
	reply, _ := io.ReadAll(conn)
	return string(regexp.MustCompile(`Pid: \d+`).Find(reply))
}

func (p *haproxyHost) reload(t *testing.T) {
	old := p.worker(t)
	// The master ignores the signal until it has finished starting.
	eventually(t, "a listening master", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.master.Pid))
		return strings.Contains(string(status), "SigBlk:\t0000000000000000")
	})
	must(t, p.master.Signal(syscall.SIGUSR2))
	eventually(t, "a new worker", func() bool { now := p.worker(t); return now != "" && now != old })
}

func TestHAProxyPair(t *testing.T) {
	t.Parallel()
	lbconformance.Run(t, func(t *testing.T) lbconformance.Subject {
		first := newAPIServer(t, "cp1")
		one, two := newHAProxy(t, first), newHAProxy(t, first)
		two.relayed = true
		b, err := haproxy.New(haproxy.Options{Hosts: []haproxy.Host{one, two}})
		must(t, err)
		return lbconformance.Subject{
			Balancer: b,
			Spare:    [2]cluster.Backend{newAPIServer(t, "cp2").Backend, newAPIServer(t, "cp3").Backend},
			Restart:  func(t *testing.T) { one.reload(t); two.reload(t) },
		}
	})
}

func TestHAProxyTraffic(t *testing.T) {
	t.Parallel()
	t.Run("dynamic servers", func(t *testing.T) { testHAProxyTraffic(t, "") })
	t.Run("2.4", func(t *testing.T) { testHAProxyTraffic(t, "2.4.24") })
}

func testHAProxyTraffic(t *testing.T, version string) {
	t.Parallel()
	first, second := newAPIServer(t, "cp1"), newAPIServer(t, "cp2")
	p := newHAProxy(t, first)
	p.version = version
	p.relayed = version != ""
	b, err := haproxy.New(haproxy.Options{Hosts: []haproxy.Host{p}})
	must(t, err)
	expect := func(when string, want bool) {
		t.Helper()
		second.served.Store(0)
		for range 8 {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, p.url(), nil)
			request.Close = true
			response, err := first.Client().Do(request)
			must(t, err)
			must(t, response.Body.Close())
		}
		got := second.served.Load() > 0
		if got != want {
			t.Fatalf("%s: traffic is %t", when, got)
		}
	}
	healthy := func() bool {
		pool, err := b.Read(t.Context())
		return err == nil && pool.Backends[1].Health == cluster.OK
	}
	must(t, b.Set(t.Context(), second.Backend, lb.Down))
	eventually(t, "checks pass while down", healthy)
	expect("joined as down", false)
	p.reload(t)
	expect("down after a reload", false)
	second.unready.Store(true)
	must(t, b.Set(t.Context(), second.Backend, lb.Up))
	expect("up but not ready", false)
	second.unready.Store(false)
	eventually(t, "checks pass", healthy)
	expect("up and ready", true)
	must(t, b.Set(t.Context(), second.Backend, lb.Down))
	expect("drained", false)

	must(t, b.Set(t.Context(), second.Backend, lb.Absent))
	third := newAPIServer(t, "cp3")
	third.unready.Store(true)
	must(t, b.Set(t.Context(), third.Backend, lb.Up))
	expect("removed", false)
	pool, err := b.Read(t.Context())
	if err != nil || len(pool.Backends) != 2 || !pool.Backends[1].Enabled || third.served.Load() > 0 {
		t.Errorf("with an unready server added as up: %+v, %v, %d requests", pool, err, third.served.Load())
	}
}

func TestHAProxyClosesBetweenRequests(t *testing.T) {
	server := newAPIServer(t, "cp1")
	p := newHAProxy(t, server)
	b, err := haproxy.New(haproxy.Options{Hosts: []haproxy.Host{p}})
	must(t, err)
	connections := func() int {
		pool, err := b.Read(t.Context())
		must(t, err)
		return *pool.Backends[0].Connections
	}
	answer := make(chan error)
	go func() {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, p.url()+"?300ms", nil)
		response, err := server.Client().Do(request)
		if err == nil {
			err = response.Body.Close()
		}
		answer <- err
	}()
	eventually(t, "the request", func() bool { return server.served.Load() > 0 })
	must(t, b.Set(t.Context(), server.Backend, lb.Closed))
	must(t, <-answer)
	eventually(t, "the kept connection closed", func() bool { return connections() == 0 })
}

// A host that is off never acknowledges the end of a connection. HAProxy then keeps the connection until its
// server timeout, and refuses to delete the server meanwhile.
func TestHAProxyRemovesAServerWithLingeringConnections(t *testing.T) {
	t.Parallel()
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	dead := cluster.Backend{Name: "cp1", Address: "127.0.0.1", Port: silent.Addr().(*net.TCPAddr).Port}
	p := newHAProxy(t, &apiserver{Backend: dead})
	b, err := haproxy.New(haproxy.Options{Hosts: []haproxy.Host{p}})
	must(t, err)
	backends := func() []cluster.Backend {
		pool, err := b.Read(t.Context())
		must(t, err)
		return pool.Backends
	}

	client, err := new(net.Dialer).DialContext(t.Context(), "tcp", fmt.Sprintf("127.0.0.1:%d", p.port))
	must(t, err)
	_, err = io.WriteString(client, "a request")
	must(t, err)
	eventually(t, "the connection", func() bool { return *backends()[0].Connections == 1 })
	must(t, client.Close())

	must(t, b.Set(t.Context(), dead, lb.Absent))
	left := backends()
	if len(left) > 0 {
		t.Fatalf("the pool still has %+v", left)
	}
	must(t, b.Set(t.Context(), dead, lb.Down))
	again := backends()
	if len(again) != 1 || again[0].Name != dead.Name || again[0].Enabled {
		t.Fatalf("added again as disabled, the pool has %+v", again)
	}
}
