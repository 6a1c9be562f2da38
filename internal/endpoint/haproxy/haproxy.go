// Package haproxy drives HAProxy. Every change is stored in its configuration file. It takes effect through
// the admin socket where HAProxy has one and can make the change at run time, and through a reload otherwise.
package haproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Host is a machine that runs HAProxy. A *host.Host is one.
type Host interface {
	Name() string
	proxy.Runner
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Options say where the pool is. They apply to every host.
type Options struct {
	Hosts []Host
	// Backend defaults to the only backend, or else the only one with servers on port 6443.
	Backend string
	// Socket defaults to the file's "stats socket ... level admin", if it has one.
	Socket string
	// ConfigFile is the path on the host, also for a static pod. It defaults to /etc/haproxy/haproxy.cfg.
	ConfigFile string
}

// Balancer is one backend section, on one host or on several that should be alike.
type Balancer struct {
	instances []*instance
	mutex     balancer.Mutex
}

// New connects to nothing yet.
func New(options Options) (*Balancer, error) {
	options.ConfigFile = cmp.Or(options.ConfigFile, "/etc/haproxy/haproxy.cfg")
	if len(options.Hosts) == 0 {
		return nil, errors.New("HAProxy's hosts are not known; name them with --lb-host")
	}
	for _, file := range []string{options.ConfigFile, options.Socket} {
		if file != "" && !path.IsAbs(file) {
			return nil, fmt.Errorf("HAProxy: %q is not an absolute path", file)
		}
	}
	if options.Backend != "" {
		if err := validateName(options.Backend); err != nil {
			return nil, err
		}
	}
	b := &Balancer{mutex: balancer.NewMutex()}
	for _, host := range options.Hosts {
		b.instances = append(b.instances, &instance{
			host:    host,
			proxy:   proxy.Proxy{Host: host, Program: proxy.HAProxy, File: options.ConfigFile},
			options: options,
		})
	}
	return b, nil
}

// Without returns the balancer on its other hosts. It is for hosts that are being removed, whose HAProxy is dead or
// about to stop, and would otherwise fail every call. Names that are not among its hosts are ignored.
func (b *Balancer) Without(hosts ...string) (*Balancer, error) {
	rest := &Balancer{mutex: b.mutex}
	for _, h := range b.instances {
		if !slices.Contains(hosts, h.host.Name()) {
			rest.instances = append(rest.instances, h)
		}
	}
	if len(rest.instances) == 0 {
		return nil, fmt.Errorf("no HAProxy would be left without %s", strings.Join(hosts, ", "))
	}
	return rest, nil
}

// Read fails if any host does, because the one that does not respond may hold the virtual address.
func (b *Balancer) Read(ctx context.Context) (*cluster.Balancer, error) {
	views := make([]*view, len(b.instances))
	pools := make([][]cluster.Backend, len(b.instances))
	err := b.each(func(i int, h *instance) (err error) {
		if views[i], err = h.observe(ctx); err != nil {
			return err
		}
		pools[i], err = h.pool(views[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	var hosts []string
	var monitors []*cluster.Monitor
	var limitation string
	for i, h := range b.instances {
		hosts = append(hosts, h.host.Name())
		monitors = append(monitors, views[i].backend.monitor())
		if !h.hasSocket() {
			limitation = " (no admin socket: health and connections are not known)"
		}
	}
	return &cluster.Balancer{
		Kind:     "haproxy",
		Name:     views[0].backend.name() + " on " + strings.Join(hosts, ", ") + limitation,
		Answer:   cluster.ProbeResult{State: cluster.OK},
		Backends: balancer.Merge(pools...),
		Monitor:  balancer.MergeMonitors(monitors),
	}, nil
}

// Set changes every host that it can. Without a socket, connections cannot be closed, so Closed is Down.
func (b *Balancer) Set(ctx context.Context, backend cluster.Backend, state lb.State) error {
	if err := balancer.ValidateChange(backend, state); err != nil {
		return err
	}
	return b.mutex.Do(ctx, func() error {
		return b.each(func(_ int, h *instance) error { return h.set(ctx, backend, state) })
	})
}

// SetMonitor edits and reloads one host after another, and puts all of them back if one fails.
func (b *Balancer) SetMonitor(ctx context.Context, monitor cluster.Monitor) error {
	if err := balancer.ValidateMonitor(monitor); err != nil {
		return err
	}
	return b.mutex.Do(ctx, func() error {
		changes := make([]*monitorChange, len(b.instances))
		err := b.each(func(i int, h *instance) (err error) {
			changes[i], err = h.planMonitor(ctx, monitor)
			return err
		})
		if err != nil {
			return err
		}
		for i, change := range changes {
			if err := change.apply(ctx); err != nil {
				return errors.Join(change.wrap(err), undoAll(ctx, changes[:i+1]))
			}
		}
		return nil
	})
}

func undoAll(ctx context.Context, changes []*monitorChange) error {
	var problems []error
	for _, change := range slices.Backward(changes) {
		if err := change.undo(ctx); err != nil {
			problems = append(problems, change.wrap(fmt.Errorf("putting the old monitor back: %w", err)))
		}
	}
	return errors.Join(problems...)
}

func (b *Balancer) each(do func(int, *instance) error) error {
	tasks := make([]func() error, len(b.instances))
	for i, h := range b.instances {
		tasks[i] = func() error { return h.wrap(do(i, h)) }
	}
	return parallel(tasks...)
}

func (h *instance) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("HAProxy on %s: %w", h.host.Name(), err)
}

func parallel(tasks ...func() error) error {
	problems := make([]error, len(tasks))
	var group sync.WaitGroup
	for i, task := range tasks {
		group.Go(func() { problems[i] = task() })
	}
	group.Wait()
	return errors.Join(problems...)
}
