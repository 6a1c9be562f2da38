// Package embedded runs real etcd members inside the calling process, on loopback and without
// TLS. It needs only Go, so it serves where the lab cannot run.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/ports"
)

const startTimeout = 30 * time.Second

// Cluster is the members that began as one etcd cluster.
type Cluster struct {
	// Members are named etcd1, etcd2 and so on.
	Members []*Member
}

// Member is one etcd server. It keeps its directory and its ports while it is stopped.
type Member struct {
	Name string

	dir          string
	client, peer url.URL
	etcd         *embed.Etcd // Nil while stopped.
}

// Start runs a cluster with its data under dir, and returns when every member serves.
func Start(ctx context.Context, dir string, size int) (*Cluster, error) {
	urls, err := freeURLs(2 * size)
	if err != nil {
		return nil, err
	}
	c := &Cluster{}
	for i := range size {
		name := fmt.Sprintf("etcd%d", i+1)
		m := &Member{Name: name, dir: filepath.Join(dir, name), client: urls[2*i], peer: urls[2*i+1]}
		c.Members = append(c.Members, m)
	}
	if err := start(ctx, c.Members...); err != nil {
		return nil, err
	}
	return c, nil
}

func freeURLs(count int) ([]url.URL, error) {
	var urls []url.URL
	for range count {
		port, err := ports.Reserve()
		if err != nil {
			return nil, err
		}
		urls = append(urls, url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", port)})
	}
	return urls, nil
}

// start runs the members, or none of them. Those without data form a new cluster together.
func start(ctx context.Context, members ...*Member) (err error) {
	defer func() {
		if err != nil {
			(&Cluster{members}).Stop()
		}
	}()
	var peers []string
	for _, m := range members {
		peers = append(peers, m.Name+"="+m.peer.String())
	}
	for _, m := range members {
		if m.etcd, err = embed.StartEtcd(m.config(strings.Join(peers, ","))); err != nil {
			return fmt.Errorf("start %s: %w", m.Name, err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, m := range members {
		if err := m.awaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (m *Member) awaitReady(ctx context.Context) error {
	select {
	case <-m.etcd.Server.ReadyNotify():
		return nil
	case <-m.etcd.Server.StopNotify():
		return errors.New(m.Name + " stopped while it was starting")
	case <-ctx.Done():
		return fmt.Errorf("wait for %s to serve: %w", m.Name, ctx.Err())
	}
}

func (m *Member) config(initialCluster string) *embed.Config {
	config := embed.NewConfig()
	config.Name = m.Name
	config.Dir = m.dir
	config.InitialCluster = initialCluster
	config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{m.client}, []url.URL{m.client}
	config.ListenPeerUrls, config.AdvertisePeerUrls = []url.URL{m.peer}, []url.URL{m.peer}
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	config.UnsafeNoFsync = true // The data is thrown away, and a slow disk would cause elections.
	return config
}

// Endpoints returns the members' client URLs, as --etcd-endpoints takes them.
func (c *Cluster) Endpoints() string {
	var urls []string
	for _, m := range c.Members {
		urls = append(urls, m.URL())
	}
	return strings.Join(urls, ",")
}

// Stop stops every member, and leaves their data.
func (c *Cluster) Stop() {
	for _, m := range c.Members {
		m.Stop()
	}
}

// URL returns where the member serves clients.
func (m *Member) URL() string { return m.client.String() }

// Stop shuts the member down, if it runs. A leader hands over first.
func (m *Member) Stop() {
	if m.etcd == nil {
		return
	}
	select {
	case <-m.etcd.Server.ReadyNotify():
	default: // Close waits until the member is ready or stopping, which is for ever without a quorum.
		m.etcd.Server.HardStop()
	}
	m.etcd.Close()
	m.etcd = nil
}

// Restart runs the member on the data that it has, and returns when it serves.
func (m *Member) Restart(ctx context.Context) error {
	m.Stop()
	return start(ctx, m)
}

// LoseData restarts the member on an empty disk. Like the first node of a kubeadm cluster, it names
// only itself in --initial-cluster, so it begins a cluster of its own.
func (m *Member) LoseData(ctx context.Context) error {
	m.Stop()
	if err := os.RemoveAll(m.dir); err != nil {
		return err
	}
	return start(ctx, m)
}
