package octavia

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Set treats Closed as Down, since Octavia cannot end connections.
func (b *Balancer) Set(ctx context.Context, backend cluster.Backend, state lb.State) error {
	if err := balancer.ValidateChange(backend, state); err != nil {
		return err
	}
	if !balancer.IsIP(backend.Address) {
		return b.wrap(fmt.Errorf("a member needs an IP address, not %q", backend.Address))
	}
	return b.wrap(b.mutex.Do(ctx, func() error {
		for i, p := range b.pools {
			change := &memberChange{Balancer: b, pool: p, target: backend, state: state}
			if i > 0 {
				if backend.Port != b.pools[0].port {
					break
				}
				change.target.Port = p.port
			}
			if err := b.converge(ctx, change.step); err != nil {
				return err
			}
		}
		if b.capo == nil || state != lb.Up {
			return nil
		}
		return b.restoreMonitorPorts(ctx)
	}))
}

// restoreMonitorPorts keeps a member that has just been enabled from failing the API's check on an additional port.
func (b *Balancer) restoreMonitorPorts(ctx context.Context) error {
	monitored, err := b.monitoredPools(b.capo.object)
	if err != nil {
		return err
	}
	for _, p := range monitored[1:] {
		monitor, err := b.monitor(ctx, p)
		if err == nil && isHTTPS(monitor) {
			err = b.converge(ctx, b.monitorPortStep(p, b.pools[0].port))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Balancer) members(ctx context.Context, p pool) ([]pools.Member, error) {
	pages, err := pools.ListMembers(b.client, p.id, pools.ListMembersOpts{}).AllPages(ctx)
	if err != nil {
		return nil, err
	}
	members, err := pools.ExtractMembers(pages)
	isDeleted := func(m pools.Member) bool { return m.ProvisioningStatus == statusDeleted }
	return slices.DeleteFunc(members, isDeleted), err
}

func (b *Balancer) describe(p pool, m pools.Member) cluster.Backend {
	// The ovn provider ignores weights.
	backend := cluster.Backend{
		Name:    m.Name,
		Address: m.Address,
		Port:    m.ProtocolPort,
		Enabled: m.AdminStateUp && (m.Weight > 0 || b.ovn),
	}
	if b.capo != nil {
		backend.Name = strings.TrimPrefix(m.Name, p.name+"-")
	}
	switch {
	case m.ProvisioningStatus == statusError, m.OperatingStatus == statusError:
		backend.Health = cluster.Failed
	case m.ProvisioningStatus == statusActive && (m.OperatingStatus == "ONLINE" || m.OperatingStatus == "DRAINING"):
		backend.Health = cluster.OK
	}
	if m.ProvisioningStatus == "PENDING_UPDATE" { // New values show before they are in force.
		backend.Enabled = true
		backend.Partial = true
	}
	return backend
}

type memberChange struct {
	*Balancer
	pool   pool
	target cluster.Backend
	state  lb.State
	// replaced is the member that the provider would not update.
	replaced *pools.Member
	deleting bool
}

func (c *memberChange) step(ctx context.Context) (bool, error) {
	members, err := c.members(ctx, c.pool)
	if err != nil {
		return false, err
	}
	isTarget := func(m pools.Member) bool { return balancer.SameEndpoint(c.describe(c.pool, m), c.target) }
	i := slices.IndexFunc(members, isTarget)
	if i < 0 {
		if c.state == lb.Absent {
			return true, nil
		}
		return false, c.create(ctx, members)
	}
	member := members[i]
	remove := c.state == lb.Absent
	if remove && c.capo != nil {
		// CAPO would add it again, enabled.
		owned, err := c.capo.hasMachineFor(ctx, c.pool, member.Name)
		if err != nil {
			return false, err
		}
		remove = !owned
	}
	err = requireActive("member "+member.Address, member.ProvisioningStatus)
	// A member in ERROR may still be deleted, which is tried once.
	deletable := remove && !c.deleting && retry.IsPermanent(err)
	if err != nil && !deletable {
		return false, err
	}
	if remove {
		err := pools.DeleteMember(ctx, c.client, c.pool.id, member.ID).ExtractErr()
		c.deleting = err == nil
		return false, err
	}
	return c.update(ctx, member, members)
}

func (c *memberChange) update(ctx context.Context, member pools.Member, members []pools.Member) (done bool, err error) {
	up := c.state == lb.Up
	if member.AdminStateUp == up && c.describe(c.pool, member).Enabled == up {
		return true, nil
	}
	update := pools.UpdateMemberOpts{AdminStateUp: &up}
	if up && member.Weight == 0 {
		update.Weight = usualWeight(members)
	}
	err = pools.UpdateMember(ctx, c.client, c.pool.id, member.ID, update).Err
	if gophercloud.ResponseCodeIs(err, http.StatusNotImplemented) {
		c.replaced = &member
		err = pools.DeleteMember(ctx, c.client, c.pool.id, member.ID).ExtractErr()
	}
	return false, err
}

func (c *memberChange) create(ctx context.Context, peers []pools.Member) error {
	opts := pools.CreateMemberOpts{
		Name:         c.target.Name,
		Address:      c.target.Address,
		ProtocolPort: c.target.Port,
		AdminStateUp: new(c.state == lb.Up),
		Weight:       usualWeight(peers),
	}
	// Peers on several subnets say nothing about the new member's.
	onAnotherSubnet := func(m pools.Member) bool { return m.SubnetID != peers[0].SubnetID }
	if len(peers) > 0 && !slices.ContainsFunc(peers, onAnotherSubnet) {
		opts.SubnetID = peers[0].SubnetID
	}
	if c.capo != nil {
		opts.Name = c.pool.name + "-" + c.target.Name
		opts.Tags = c.capo.tags()
		opts.SubnetID = c.capo.memberSubnet()
	}
	old := c.replaced
	if old != nil {
		opts.Name = old.Name
		opts.Tags = old.Tags
		opts.SubnetID = old.SubnetID
		opts.MonitorAddress = old.MonitorAddress
		opts.Weight = usualWeight(append([]pools.Member{*old}, peers...))
		if old.MonitorPort != 0 {
			opts.MonitorPort = &old.MonitorPort
		}
		if old.Backup {
			opts.Backup = &old.Backup
		}
	}
	return pools.CreateMember(ctx, c.client, c.pool.id, opts).Err
}

func usualWeight(members []pools.Member) *int {
	for _, m := range members {
		if m.Weight > 0 {
			return &m.Weight
		}
	}
	return new(1)
}
