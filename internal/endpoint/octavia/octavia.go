// Package octavia drives an OpenStack load balancer, also one that Cluster API Provider OpenStack manages.
package octavia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	apiPort       = 6443
	changeTimeout = 5 * time.Minute
	maxAttempts   = 12

	statusActive  = "ACTIVE"
	statusError   = "ERROR"
	statusDeleted = "DELETED"
)

var errPending = errors.New("the balancer is busy with a change")

// Options say which pool to drive.
type Options struct {
	LoadBalancerID string
	// Cloud is an entry of clouds.yaml. It defaults to OS_CLOUD, and else the OS_* variables apply.
	Cloud string
	// Port is the listener's. It defaults to 6443, or to that of the only listener.
	Port int
}

// Balancer is the default pool of one listener, and under CAPO those of its additional ports.
type Balancer struct {
	client   *gophercloud.ServiceClient
	id, name string
	ovn      bool
	// pools starts with the API's.
	pools []pool
	capo  *capo
	mutex balancer.Mutex
}

type pool struct {
	id   string
	port int
	// name is what CAPO calls the pool and its monitor, and starts its members' names with.
	name string
}

// New logs in and finds the pool.
func New(ctx context.Context, options Options) (*Balancer, error) {
	if options.LoadBalancerID == "" {
		return nil, errors.New("the Octavia balancer is not known; name it with --lb-id")
	}
	c, err := localCredentials(options.Cloud)
	if err != nil {
		return nil, err
	}
	return open(ctx, c, options.LoadBalancerID, options.Port, nil)
}

func open(ctx context.Context, c credentials, id string, port int, additional []int) (*Balancer, error) {
	client, err := c.login(ctx)
	if err != nil {
		return nil, err
	}
	found, err := loadbalancers.Get(ctx, client, url.PathEscape(id)).Extract()
	if err != nil {
		return nil, fmt.Errorf("load balancer %s: %w", id, err)
	}
	b := &Balancer{
		client: client,
		id:     found.ID,
		name:   cmp.Or(found.Name, found.ID),
		ovn:    found.Provider == "ovn",
		mutex:  balancer.NewMutex(),
	}
	pages, err := listeners.List(client, listeners.ListOpts{LoadbalancerID: b.id}).AllPages(ctx)
	if err != nil {
		return nil, b.wrap(err)
	}
	all, err := listeners.ExtractListeners(pages)
	if err != nil {
		return nil, b.wrap(err)
	}
	// The link to a further page drops the filter.
	all = slices.DeleteFunc(all, func(l listeners.Listener) bool {
		return l.Protocol == "UDP" || !slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: b.id})
	})
	if port == 0 && len(all) == 1 {
		port = all[0].ProtocolPort
	}
	for _, port := range append([]int{cmp.Or(port, apiPort)}, additional...) {
		hasPoolOnPort := func(l listeners.Listener) bool { return l.ProtocolPort == port && l.DefaultPoolID != "" }
		i := slices.IndexFunc(all, hasPoolOnPort)
		if i < 0 {
			return nil, b.wrap(fmt.Errorf("no listener with a pool on port %d", port))
		}
		b.pools = append(b.pools, pool{id: all[i].DefaultPoolID, port: port})
	}
	return b, nil
}

// Read gives a [retry.PermanentError] for a balancer in ERROR. Health is that in the API's pool.
func (b *Balancer) Read(ctx context.Context) (*cluster.Balancer, error) {
	err := b.requireIdle(ctx)
	if err != nil && !errors.Is(err, errPending) {
		return nil, b.wrap(err)
	}
	lists := make([][]cluster.Backend, len(b.pools))
	for i, p := range b.pools {
		members, err := b.members(ctx, p)
		if err != nil {
			return nil, b.wrap(err)
		}
		for _, member := range members {
			backend := b.describe(p, member)
			if i > 0 {
				if backend.Port != p.port {
					continue
				}
				backend.Port = b.pools[0].port
				backend.Health = cluster.OK
			}
			lists[i] = append(lists[i], backend)
		}
	}
	monitor, err := b.monitor(ctx, b.pools[0])
	if err != nil {
		return nil, b.wrap(err)
	}
	return &cluster.Balancer{
		Kind:     "octavia",
		Name:     fmt.Sprintf("%s port %d", b.name, b.pools[0].port),
		Answer:   cluster.ProbeResult{State: cluster.OK},
		Backends: balancer.Merge(lists...),
		Monitor:  describeMonitor(monitor),
	}, nil
}

func (b *Balancer) requireIdle(ctx context.Context) error {
	found, err := loadbalancers.Get(ctx, b.client, b.id).Extract()
	if err != nil {
		return err
	}
	return requireActive("the balancer", found.ProvisioningStatus)
}

func requireActive(what, status string) error {
	switch status {
	case statusActive:
		return nil
	case statusError, statusDeleted:
		return retry.Permanentf("%s has the provisioning status %s, which waiting does not clear; "+
			"repair it in OpenStack", what, status)
	}
	return errPending
}

// step reads, and then makes at most one change. It is done when it finds nothing to change.
type step func(context.Context) (done bool, err error)

// converge calls step until it is done.
// So a write is never repeated blindly, and a 409 is judged by the state and not by its wording.
func (b *Balancer) converge(ctx context.Context, step step) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	attempts := 0
	for pause := 50 * time.Millisecond; ; pause = min(pause*3/2, 3*time.Second) {
		done := false
		err := b.requireIdle(ctx)
		if err == nil {
			done, err = step(ctx)
		}
		if done && err == nil {
			return nil
		}
		if !errors.Is(err, errPending) {
			attempts++
			if attempts == maxAttempts || err != nil && !isTransient(err) {
				return cmp.Or(err, errors.New("something else keeps undoing the change"))
			}
		}
		if !clock.Sleep(ctx, pause) {
			return errors.Join(err, ctx.Err())
		}
	}
}

func isTransient(err error) bool {
	var response gophercloud.ErrUnexpectedResponseCode
	if !errors.As(err, &response) {
		return !retry.IsPermanent(err)
	}
	code := response.Actual
	return code == http.StatusConflict || code == http.StatusTooManyRequests ||
		code == http.StatusNotFound && response.Method != http.MethodGet ||
		code >= http.StatusInternalServerError && code != http.StatusNotImplemented
}

func (b *Balancer) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("load balancer %s: %w", b.name, err)
}
