// Package haproxy drives HAProxy by its runtime socket, and stores every change in its configuration file.
package haproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Host is a machine that runs HAProxy. [host.Host] is one.
type Host interface {
	Name() string
	Run(ctx context.Context, command host.Command) ([]byte, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Options say where the pool is. They apply to every host.
type Options struct {
	Hosts []Host
	// Backend defaults to the only backend, or else the only one with servers on port 6443.
	Backend string
	// Socket defaults to the file's "stats socket ... level admin".
	Socket string
	// ConfigFile defaults to /etc/haproxy/haproxy.cfg.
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
		b.instances = append(b.instances, &instance{host: host, options: options})
	}
	return b, nil
}

// Read fails if any host does: the one that is silent may hold the virtual address.
// Hosts with different monitors give the type "Mixed".
func (b *Balancer) Read(ctx context.Context) (*cluster.Balancer, error) {
	views := make([]*view, len(b.instances))
	err := b.each(func(i int, h *instance) (err error) {
		views[i], err = h.observe(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	result := &cluster.Balancer{
		Kind:    "haproxy",
		Answer:  cluster.ProbeResult{State: cluster.OK},
		Monitor: views[0].backend.monitor(),
	}
	pools, hosts := make([][]cluster.Backend, len(views)), make([]string, len(views))
	for i, v := range views {
		hosts[i] = b.instances[i].host.Name()
		for _, s := range v.running {
			removed := s.inMaintenance() && v.backend.lacks(s.name)
			if !removed {
				pools[i] = append(pools[i], s.backend())
			}
		}
		if !reflect.DeepEqual(v.backend.monitor(), result.Monitor) {
			result.Monitor = &cluster.Monitor{Type: "Mixed"}
		}
	}
	result.Name = views[0].backend.name() + " on " + strings.Join(hosts, ", ")
	result.Backends = balancer.Merge(pools...)
	return result, nil
}

// Set changes every host that it can, without a reload.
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
