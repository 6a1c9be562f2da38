//go:build e2e && linux

package balancer_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// These have the shape of Kubespray's and KubeKey's files. Their verbs are the proxy's port and the first apiserver.
const (
	workerNginx = `pid /mnt/pid; error_log /mnt/log; events {}
worker_processes 2;
worker_shutdown_timeout 10m;
stream {
  server { listen 127.0.0.1:%d; proxy_pass kube_apiserver; }
  upstream kube_apiserver {
    least_conn;
    server %s;
  }
}`
	workerHAProxy = `global
    maxconn 200
defaults
    mode tcp
    timeout connect 30s
    timeout client 30s
    timeout server 15m
frontend kube_api_frontend
  bind 127.0.0.1:%d
  default_backend kube_api_backend
backend kube_api_backend
  balance leastconn
  default-server inter 15s downinter 15s rise 2 fall 2 slowstart 60s
  option httpchk GET /healthz
  server cp1 %s check check-ssl verify none
`
)

// namedAPIServer replies with its name. A request for /held waits for the channel.
func namedAPIServer(t *testing.T, name, address string, held chan struct{}) nodelocal.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/held" {
			held <- struct{}{}
			<-held
		}
		_, _ = io.WriteString(w, name)
	}))
	must(t, server.Listener.Close())
	var err error
	server.Listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", address+":0")
	must(t, err)
	server.StartTLS()
	t.Cleanup(server.Close)
	return nodelocal.Server{Name: name, Address: address, Port: server.Listener.Addr().(*net.TCPAddr).Port}
}

type worker struct {
	nodelocal.Node
	proxy *node
}

func startWorker(t *testing.T, file, config string, first nodelocal.Server) worker {
	need(t, "/usr/lib/nginx/modules/ngx_stream_module.so", "/usr/sbin/nginx")
	n := newNode(t, "w1")
	for path, content := range map[string]string{
		file:                           fmt.Sprintf(config, n.port, fmt.Sprint(first.Address, ":", first.Port)),
		"/etc/kubernetes/kubelet.conf": fmt.Sprint("    server: https://localhost:", n.port, "\n"),
	} {
		must(t, os.MkdirAll(filepath.Dir(n.dir+path), 0o755))
		must(t, os.WriteFile(n.dir+path, []byte(content), 0o644))
	}
	mounted := "/mnt/config/" + filepath.Base(file)
	if strings.HasSuffix(file, "nginx.conf") {
		const directives = "daemon off; load_module /usr/lib/nginx/modules/ngx_stream_module.so;"
		startPod(t, filepath.Dir(n.dir+file), "nginx", "0", "-g", directives, "-c", mounted)
	} else {
		startPod(t, filepath.Dir(n.dir+file), "haproxy", "99", "-W", "-db", "-f", mounted)
	}
	n.waitUntilServing(t)
	return worker{nodelocal.Node{Name: "w1", Host: host.Verified{Host: n.Host}, Root: n.dir}, n}
}

func (w worker) update(t *testing.T, c nodelocal.Change) error {
	found, err := w.Inspect(t.Context(), c)
	if err != nil || len(found.Problems) > 0 || !found.HasProxy {
		return fmt.Errorf("inspection: %+v: %w", found, err)
	}
	return w.Apply(t.Context(), c, found.Edits)
}

// client keeps one connection to the worker's proxy.
func (w worker) client() func(path string) (string, error) {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	return func(path string) (string, error) {
		response, err := client.Get(fmt.Sprint("https://127.0.0.1:", w.proxy.port, path))
		if err != nil {
			return "", err
		}
		body, err := io.ReadAll(response.Body)
		return string(body), errors.Join(err, response.Body.Close())
	}
}

func TestWorkersProxiesFollowTheControlPlane(t *testing.T) {
	t.Parallel()
	for file, config := range map[string]string{
		"/etc/nginx/nginx.conf":            workerNginx,
		"/etc/haproxy/haproxy.cfg":         workerHAProxy,
		"/etc/kubekey/haproxy/haproxy.cfg": workerHAProxy,
	} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			cp1, cp2 := namedAPIServer(t, "cp1", "127.0.0.2", nil), namedAPIServer(t, "cp2", "127.0.0.3", nil)
			w := startWorker(t, file, config, cp1)
			closed := nodelocal.Server{Name: "cp3", Address: "127.0.0.4", Port: cp1.Port}
			swap := nodelocal.Change{Serving: nodelocal.Servers{closed}, Removed: nodelocal.Servers{cp1}}
			mustFail(t, w.update(t, swap), "w1 cannot reach the apiserver on cp3")

			swap.Serving = nodelocal.Servers{cp2}
			rollback := nodelocal.Change{Serving: swap.Removed, Removed: swap.Serving}
			for _, c := range []nodelocal.Change{swap, swap, rollback} {
				must(t, w.update(t, c))
				got, err := w.client()("/")
				if got != c.Serving[0].Name {
					t.Fatalf("a new connection reaches %q, want %s: %v", got, c.Serving[0].Name, err)
				}
			}
		})
	}
}

// The timeout in this nginx is so long that only we can have closed a connection.
func TestNginxConnectionsAreClosedBetweenRequests(t *testing.T) {
	held := make(chan struct{})
	cp1, cp2 := namedAPIServer(t, "cp1", "127.0.0.2", held), namedAPIServer(t, "cp2", "127.0.0.3", nil)
	w := startWorker(t, "/etc/nginx/nginx.conf", workerNginx, cp1)
	busy := w.client()
	_, err := busy("/")
	must(t, err)
	slow := make(chan error, 1)
	go func() {
		get := w.client()
		_, _ = get("/")
		time.Sleep(50 * time.Millisecond) // The kernel's timestamps must tell the reply from the next request.
		_, err := get("/held")
		slow <- err
	}()
	<-held

	done := make(chan error, 1)
	go func() {
		done <- w.update(t, nodelocal.Change{Serving: nodelocal.Servers{cp2}, Removed: nodelocal.Servers{cp1}})
	}()
	var last string
	for ; len(done) == 0; time.Sleep(150 * time.Millisecond) {
		last, _ = busy("/")
	}
	must(t, <-done)
	if last != "cp2" {
		t.Errorf("the busy client still reaches %q", last)
	}
	// A GET that was cut off would have been sent again, to cp2, and be finished by now.
	if len(slow) > 0 {
		t.Errorf("the request that was waiting for its reply has ended: %v", <-slow)
	}
	held <- struct{}{}
}
