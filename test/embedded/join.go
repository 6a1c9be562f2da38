package embedded

import (
	"context"
	"fmt"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/embed"
)

// Spare returns a member that has ports and a directory, and is not part of the cluster.
func (c *Cluster) Spare() (*Member, error) {
	urls, err := freeURLs(2)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("etcd%d", len(c.Members)+1)
	m := &Member{Name: name, dir: filepath.Join(filepath.Dir(c.Members[0].dir), name), client: urls[0], peer: urls[1]}
	c.Members = append(c.Members, m)
	return m, nil
}

// PeerURL returns where the member serves its peers.
func (m *Member) PeerURL() string { return m.peer.String() }

// Join starts a spare that has been added to the list, given all of that list's other members.
func (m *Member) Join(ctx context.Context, others ...*Member) (err error) {
	peers := m.Name + "=" + m.PeerURL()
	for _, other := range others {
		peers += "," + other.Name + "=" + other.PeerURL()
	}
	config := m.config(peers)
	config.ClusterState = embed.ClusterStateFlagExisting
	if m.etcd, err = embed.StartEtcd(config); err != nil {
		return fmt.Errorf("start %s: %w", m.Name, err)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return m.awaitReady(ctx)
}
