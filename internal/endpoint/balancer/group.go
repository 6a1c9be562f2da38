package balancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Group is one or more balancers in front of the same apiservers, driven as one. An example is an HAProxy on
// each control-plane node for the cluster itself, and a cloud's balancer for its users.
type Group []lb.Balancer

// Read merges the pools as [Merge] does, and fails if any cannot be read. The kinds are joined by "+".
func (g Group) Read(ctx context.Context) (*cluster.Balancer, error) {
	var (
		kinds, names []string
		pools        [][]cluster.Backend
		monitors     []*cluster.Monitor
	)
	for _, b := range g {
		pool, err := b.Read(ctx)
		if err != nil {
			return nil, err
		}
		kinds = append(kinds, pool.Kind)
		names = append(names, pool.Name)
		pools = append(pools, pool.Backends)
		monitors = append(monitors, pool.Monitor)
	}
	// An operation records the kind, which therefore must not depend on the order of the balancers.
	slices.Sort(kinds)
	return &cluster.Balancer{
		Kind:     strings.Join(slices.Compact(kinds), "+"),
		Name:     strings.Join(names, "; "),
		Answer:   cluster.ProbeResult{State: cluster.OK},
		Backends: Merge(pools...),
		Monitor:  MergeMonitors(monitors),
	}, nil
}

// Set changes every balancer that it can.
func (g Group) Set(ctx context.Context, backend cluster.Backend, state lb.State) error {
	var failures []error
	for _, b := range g {
		failures = append(failures, b.Set(ctx, backend, state))
	}
	err := errors.Join(failures...)
	if err != nil && slices.Contains(failures, nil) {
		// A permanent error would tell the caller that nothing has changed.
		return errors.New(err.Error())
	}
	return err
}

// SetMonitor changes one balancer after another. If one fails, the earlier ones get their old monitors back.
func (g Group) SetMonitor(ctx context.Context, monitor cluster.Monitor) error {
	var before []*cluster.Balancer
	for _, b := range g {
		pool, err := b.Read(ctx)
		if err != nil {
			return err
		}
		before = append(before, pool)
	}
	for i, b := range g {
		if err := b.SetMonitor(ctx, monitor); err != nil {
			return errors.Join(err, g[:i].restoreMonitors(ctx, before))
		}
	}
	return nil
}

func (g Group) restoreMonitors(ctx context.Context, before []*cluster.Balancer) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var failures []error
	for i, b := range g {
		err := errors.New("it had none before, and a monitor cannot be removed")
		if before[i].Monitor != nil {
			err = b.SetMonitor(ctx, *before[i].Monitor)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s keeps the new monitor: %w", before[i].Name, err))
		}
	}
	return errors.Join(failures...)
}
