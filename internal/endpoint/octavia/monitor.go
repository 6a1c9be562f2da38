package octavia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// SetMonitor updates in place where it can. A new type takes a delete and a create.
func (b *Balancer) SetMonitor(ctx context.Context, m cluster.Monitor) error {
	if err := balancer.ValidateWholeSeconds(m); err != nil {
		return err
	}
	if b.ovn && m.Type != balancer.TCP {
		return b.wrap(errors.New("the ovn provider has only TCP monitors"))
	}
	return b.wrap(b.mutex.Do(ctx, func() error { return b.replaceMonitor(ctx, m) }))
}

func (b *Balancer) replaceMonitor(ctx context.Context, m cluster.Monitor) error {
	targets := b.pools[:1]
	var undos []func(context.Context) error
	if b.capo != nil {
		current, err := b.capo.get(ctx)
		if err != nil {
			return err
		}
		if targets, err = b.monitoredPools(current); err != nil {
			return err
		}
		// The timings go first, or CAPO would set them back.
		undo, err := b.capo.recordMonitor(ctx, current, m)
		if err != nil {
			return err
		}
		undos = append(undos, undo)
	}
	for _, p := range targets {
		var old *monitors.Monitor
		err := b.converge(ctx, func(ctx context.Context) (done bool, err error) {
			old, err = b.monitor(ctx, p)
			return true, err
		})
		if err == nil {
			undos = append(undos, func(ctx context.Context) error { return b.setPoolMonitor(ctx, p, old) })
			err = b.setPoolMonitor(ctx, p, b.newMonitor(p, m, old))
		}
		if err != nil {
			return undoAfter(ctx, err, undos)
		}
	}
	return nil
}

func undoAfter(ctx context.Context, cause error, undos []func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var failures []error
	for _, undo := range undos {
		failures = append(failures, undo(ctx))
	}
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("%w; putting the old monitor back failed too: %w", cause, err)
	}
	return cause
}

func (b *Balancer) newMonitor(p pool, m cluster.Monitor, old *monitors.Monitor) *monitors.Monitor {
	name := p.name
	if old != nil && b.capo == nil {
		name = old.Name
	}
	return &monitors.Monitor{
		Name:           name,
		Type:           m.Type,
		Delay:          int(m.Delay.Seconds()),
		Timeout:        int(m.Timeout.Seconds()),
		AdminStateUp:   true,
		MaxRetries:     m.MaxRetries,
		MaxRetriesDown: m.MaxRetriesDown,
		URLPath:        m.URLPath,
		ExpectedCodes:  m.ExpectedCodes,
	}
}

// setPoolMonitor gives a pool the monitor, or none if wanted is nil. An additional port does not answer an HTTPS
// check, so its members are pointed at the API's port before they get one, and back after they have lost it.
func (b *Balancer) setPoolMonitor(ctx context.Context, p pool, wanted *monitors.Monitor) error {
	steps := []step{b.monitorStep(p, wanted)}
	if p != b.pools[0] {
		steps = append(steps, b.monitorPortStep(p, b.monitorPort(p, wanted)))
		if isHTTPS(wanted) {
			slices.Reverse(steps)
		}
	}
	for _, step := range steps {
		if err := b.converge(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

func isHTTPS(m *monitors.Monitor) bool { return m != nil && m.Type == balancer.HTTPS }

// monitorPort is where the members of an additional pool are to be checked under a monitor.
func (b *Balancer) monitorPort(p pool, m *monitors.Monitor) int {
	if isHTTPS(m) {
		return b.pools[0].port
	}
	return p.port
}

// checkedElsewhere returns the pool's members that are not checked at the port.
func (b *Balancer) checkedElsewhere(ctx context.Context, p pool, port int) ([]pools.Member, error) {
	members, err := b.members(ctx, p)
	isCheckedAtPort := func(m pools.Member) bool { return cmp.Or(m.MonitorPort, m.ProtocolPort) == port }
	return slices.DeleteFunc(members, isCheckedAtPort), err
}

func (b *Balancer) monitorPortStep(p pool, port int) step {
	return func(ctx context.Context) (bool, error) {
		members, err := b.checkedElsewhere(ctx, p, port)
		if err != nil || len(members) == 0 {
			return true, err
		}
		update := pools.UpdateMemberOpts{MonitorPort: &port}
		return false, pools.UpdateMember(ctx, b.client, p.id, members[0].ID, update).Err
	}
}

// monitorStep leads to wanted, which is nil for no monitor.
func (b *Balancer) monitorStep(p pool, wanted *monitors.Monitor) step {
	wrote := false
	return func(ctx context.Context) (bool, error) {
		found, err := b.monitor(ctx, p)
		if err != nil || found == nil && wanted == nil {
			return true, err
		}
		if found == nil {
			wrote = true
			return false, monitors.Create(ctx, b.client, monitors.CreateOpts{
				PoolID:         p.id,
				Name:           wanted.Name,
				Type:           wanted.Type,
				Delay:          wanted.Delay,
				Timeout:        wanted.Timeout,
				MaxRetries:     wanted.MaxRetries,
				MaxRetriesDown: wanted.MaxRetriesDown,
				AdminStateUp:   &wanted.AdminStateUp,
				URLPath:        wanted.URLPath,
				ExpectedCodes:  wanted.ExpectedCodes,
				HTTPMethod:     wanted.HTTPMethod,
				DomainName:     wanted.DomainName,
				HTTPVersion:    wanted.HTTPVersion,
				Tags:           wanted.Tags,
			}).Err
		}
		err = requireActive("the monitor", found.ProvisioningStatus)
		switch {
		case errors.Is(err, errPending), err != nil && wrote:
			return false, err
		case err != nil, wanted == nil, found.Type != wanted.Type:
			return false, monitors.Delete(ctx, b.client, found.ID).ExtractErr()
		case settings(found) == settings(wanted) && found.AdminStateUp == wanted.AdminStateUp:
			return true, nil
		}
		wrote = true
		return false, monitors.Update(ctx, b.client, found.ID, monitors.UpdateOpts{
			Delay:          wanted.Delay,
			Timeout:        wanted.Timeout,
			MaxRetries:     wanted.MaxRetries,
			MaxRetriesDown: wanted.MaxRetriesDown,
			URLPath:        wanted.URLPath,
			ExpectedCodes:  wanted.ExpectedCodes,
			AdminStateUp:   &wanted.AdminStateUp,
		}).Err
	}
}

// monitor returns a pool's monitor, or nil.
func (b *Balancer) monitor(ctx context.Context, p pool) (*monitors.Monitor, error) {
	found, err := pools.Get(ctx, b.client, p.id).Extract()
	if err != nil || found.MonitorID == "" {
		return nil, err
	}
	return monitors.Get(ctx, b.client, found.MonitorID).Extract()
}

func describeMonitor(m *monitors.Monitor) *cluster.Monitor {
	if m == nil || !m.AdminStateUp {
		return nil
	}
	return new(settings(m))
}

func settings(m *monitors.Monitor) cluster.Monitor {
	return cluster.Monitor{
		Type:           m.Type,
		Delay:          time.Duration(m.Delay) * time.Second,
		Timeout:        time.Duration(m.Timeout) * time.Second,
		MaxRetries:     m.MaxRetries,
		MaxRetriesDown: m.MaxRetriesDown,
		URLPath:        m.URLPath,
		ExpectedCodes:  m.ExpectedCodes,
	}
}
