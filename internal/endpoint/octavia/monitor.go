package octavia

import (
	"context"
	"errors"
	"fmt"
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
	var old *monitors.Monitor
	read := func(ctx context.Context) (done bool, err error) {
		old, err = b.monitor(ctx)
		return true, err
	}
	if err := b.converge(ctx, read); err != nil {
		return err
	}
	wanted := &monitors.Monitor{
		Name:           b.pools[0].name,
		Type:           m.Type,
		Delay:          int(m.Delay.Seconds()),
		Timeout:        int(m.Timeout.Seconds()),
		AdminStateUp:   true,
		MaxRetries:     m.MaxRetries,
		MaxRetriesDown: m.MaxRetriesDown,
		URLPath:        m.URLPath,
		ExpectedCodes:  m.ExpectedCodes,
	}
	if old != nil && b.capo == nil {
		wanted.Name = old.Name
	}
	undoTimings := func(context.Context) error { return nil }
	if b.capo != nil { // First, or CAPO would set them back.
		var err error
		if undoTimings, err = b.capo.setTimings(ctx, m); err != nil {
			return err
		}
	}
	err := b.converge(ctx, b.monitorStep(wanted))
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if undoErr := errors.Join(undoTimings(ctx), b.converge(ctx, b.monitorStep(old))); undoErr != nil {
		return fmt.Errorf("%w; putting the old monitor back failed too: %w", err, undoErr)
	}
	return err
}

// monitorStep leads to wanted, which is nil for no monitor.
func (b *Balancer) monitorStep(wanted *monitors.Monitor) func(context.Context) (bool, error) {
	wrote := false
	return func(ctx context.Context) (bool, error) {
		found, err := b.monitor(ctx)
		if err != nil || found == nil && wanted == nil {
			return true, err
		}
		if found == nil {
			wrote = true
			return false, monitors.Create(ctx, b.client, monitors.CreateOpts{
				PoolID:         b.pools[0].id,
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

// monitor returns that of the API's pool, or nil.
func (b *Balancer) monitor(ctx context.Context) (*monitors.Monitor, error) {
	p, err := pools.Get(ctx, b.client, b.pools[0].id).Extract()
	if err != nil || p.MonitorID == "" {
		return nil, err
	}
	return monitors.Get(ctx, b.client, p.MonitorID).Extract()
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
