//go:build e2e && linux

package balancer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/octavia"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/lbconformance"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// startCloud returns the cloud's directory, and the ID of a balancer with an empty pool.
// While loseReply is set, the reply to the next POST becomes a 502.
func startCloud(t *testing.T, loseReply *atomic.Bool) (dir, id string) {
	need(t, "/usr/lib/python3/dist-packages/octavia", "curl", "openssl")
	need(t, "/usr/bin/keystone-manage")
	dir = t.TempDir() + "/cloud"
	setenv(t, "OCTAVIA_PORT", strconv.Itoa(freePort(t)))
	setenv(t, "KEYSTONE_PORT", strconv.Itoa(freePort(t)))
	api := &url.URL{Scheme: "http", Host: "127.0.0.1:" + os.Getenv("OCTAVIA_PORT")}
	front := httputil.NewSingleHostReverseProxy(api)
	front.ModifyResponse = func(r *http.Response) error {
		if r.Request.Method == http.MethodPost && loseReply.Swap(false) {
			return errors.New("the reply is lost on purpose")
		}
		return nil
	}
	server := httptest.NewServer(front)
	t.Cleanup(server.Close)
	setenv(t, "CATALOG_URL", server.URL)
	setenv(t, "OS_CLIENT_CONFIG_FILE", dir+"/clouds.yaml")
	if out, err := exec.CommandContext(t.Context(), "bash", "testdata/start.sh", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Cleanup(func() {
		for _, name := range []string{"octavia", "keystone"} {
			text, _ := os.ReadFile(dir + "/" + name + ".pid")
			if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	})
	client := newCloudClient(t)
	id = client.create("loadbalancer", map[string]any{"vip_subnet_id": "11111111-1111-4111-8111-111111111111"})
	client.addPool(id, 6443)
	return dir, id
}

// cloudClient changes the cloud behind the driver's back.
type cloudClient struct {
	*gophercloud.ServiceClient
	t *testing.T
}

func newCloudClient(t *testing.T) cloudClient {
	auth, endpoint, _, err := clouds.Parse(clouds.WithCloudName("test"))
	must(t, err)
	provider, err := config.NewProviderClient(t.Context(), auth)
	must(t, err)
	client, err := openstack.NewLoadBalancerV2(provider, endpoint)
	must(t, err)
	return cloudClient{ServiceClient: client, t: t}
}

func (c cloudClient) create(kind string, fields map[string]any) (id string) {
	var reply map[string]struct{ ID string }
	eventually(c.t, "a new "+kind, func() bool {
		address, body := c.ServiceURL("lbaas", kind+"s"), map[string]any{kind: fields}
		_, err := c.Post(c.t.Context(), address, body, &reply, nil) //nolint:bodyclose // Post does.
		return err == nil
	})
	return reply[kind].ID
}

func (c cloudClient) addPool(balancerID string, port int) (id string) {
	fields := map[string]any{"loadbalancer_id": balancerID, "protocol": "TCP", "protocol_port": port}
	listener := c.create("listener", fields)
	return c.create("pool", map[string]any{"listener_id": listener, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"})
}

func TestOctavia(t *testing.T) {
	t.Parallel()
	var loseReply atomic.Bool
	dir, id := startCloud(t, &loseReply)
	b, err := octavia.New(t.Context(), octavia.Options{LoadBalancerID: id, Cloud: "test"})
	must(t, err)
	first := cluster.Backend{Name: "cp1", Address: "192.0.2.1", Port: 6443}
	must(t, b.Set(t.Context(), first, lb.Up))
	lbconformance.Run(t, func(*testing.T) lbconformance.Subject {
		return lbconformance.Subject{Balancer: b, Spare: unprobed()}
	})

	t.Run("lost reply", func(t *testing.T) {
		loseReply.Store(true)
		must(t, b.Set(t.Context(), unprobed()[1], lb.Down))
		pool, err := b.Read(t.Context())
		if err != nil || len(pool.Backends) != 2 || loseReply.Load() {
			t.Fatalf("got %+v and %v", pool, err)
		}
	})
	t.Run("CAPO", func(t *testing.T) { testCAPO(t, dir, id, b) })
	t.Run("CAPO monitor", func(t *testing.T) { testCAPOMonitor(t, dir, id, b) })
	t.Run("busy", func(t *testing.T) {
		must(t, os.WriteFile(dir+"/hold", nil, 0o600))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := b.Set(ctx, first, lb.Down); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a change that is not in force gave %v", err)
		}
		must(t, os.Remove(dir+"/hold"))
		must(t, b.Set(t.Context(), first, lb.Down))
	})
	t.Run("in ERROR", func(t *testing.T) {
		const script = `import sqlite3; sqlite3.connect(%q, isolation_level=None).execute(
			"update load_balancer set provisioning_status='ERROR'")`
		update := fmt.Sprintf(script, dir+"/octavia.db")
		must(t, exec.CommandContext(t.Context(), "/usr/bin/python3", "-c", update).Run())
		err := b.Set(t.Context(), first, lb.Up)
		if !retry.IsPermanent(err) {
			t.Errorf("got %v, want a permanent error", err)
		}
	})
}
