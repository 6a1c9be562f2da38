package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// session is the open clients of one command.
type session struct {
	*access
	*clients.Set
	// Options hold for each of the session's observations.
	observe.Options
	observer *observe.Observer
	// limiter is shared by the sessions on several Clusters.
	limiter *observe.Limiter
}

func (x *access) newSession() *session {
	ssh := host.NewPool(host.Options{KnownHostsFile: x.knownHosts, AcceptNewHostKeys: x.acceptNewHostKeys, Warn: x.Notify})
	s := x.sessionOn(&clients.Set{Timeout: x.probeTimeout, SSH: ssh})
	s.limiter = observe.NewLimiter()
	s.FindBalancer = s.findBalancer
	s.EtcdFromEnvironment = !slices.ContainsFunc([]string{"etcd-cacert", "etcd-cert", "etcd-endpoints"}, x.flags.Changed)
	return s
}

func (x *access) sessionOn(set *clients.Set) *session {
	s := &session{access: x, Set: set, observer: &observe.Observer{Clients: set}}
	s.observer.ReadOperation = func(ctx context.Context) (*cluster.Operation, error) {
		return s.Journal().Operation(ctx)
	}
	return s
}

// on returns a session on one of several Clusters.
func (s *session) on(c *capi.Cluster) *session {
	one := s.sessionOn(s.ForCluster(c))
	one.Deep = s.Deep
	one.observer.Limiter = s.limiter
	return one
}

// Observe observes the cluster with the session's options.
func (s *session) Observe(ctx context.Context) *cluster.Snapshot {
	return s.observer.Observe(ctx, s.Options)
}

// Journal returns the place of the cluster's lock, or nil if there is no API to keep one.
func (s *session) Journal() *journal.Store {
	switch {
	case s.Cluster != nil:
		return journal.Beside(s.Cluster.API, s.Cluster.Namespace, s.Cluster.Owner())
	case s.API != nil:
		return journal.InCluster(s.API)
	}
	return nil
}

func (s *session) management(ctx context.Context) (*capi.Management, error) {
	management, err := s.Management(ctx, s.capiCluster)
	return management, targetUsage(err)
}

func (s *session) findNamed(ctx context.Context) error {
	return targetUsage(s.Resolve(ctx, s.capiCluster))
}

func (s *session) findChanged(ctx context.Context) error {
	return targetUsage(s.ResolveForChange(ctx, s.capiCluster))
}

func targetUsage(err error) error {
	if errors.As(err, new(clients.TargetError)) {
		return usageError{err}
	}
	return err
}

// open reads every local file, so that a bad one is reported before anything is contacted.
// The session observes the kubeconfig's own cluster until it is pointed at another.
func (x *access) open(args []string) (*session, error) {
	if err := x.complete(args); err != nil {
		return nil, err
	}
	s := x.newSession()
	var err error
	if s.EtcdTLS, s.EtcdEndpoints, err = x.givenEtcd(); err != nil {
		return nil, err
	}
	if x.inventory != "" {
		hosts, err := inventory.Load(x.inventory)
		if err != nil {
			return nil, usageError{err}
		}
		s.Hosts = &inventory.Connections{Inventory: hosts, Pool: s.SSH}
	}
	if err := cmp.Or(s.loadKubeconfig(), s.checkBalancer()); err != nil {
		return nil, usageError{err}
	}
	if s.ContextAPI == nil && (x.capiCluster != "" || s.Hosts == nil && len(s.EtcdEndpoints) == 0) {
		return nil, errNoKubeconfig
	}
	return s, nil
}

var errNoKubeconfig = usageError{clients.ErrNoKubeconfig}

func (s *session) loadKubeconfig() error {
	return s.LoadKubeconfig(s.kube.ToRawKubeConfigLoader(), *s.kube.Context, *s.kube.APIServer)
}

func (s *session) options() health.Options { return s.hints(s.Target.Namespace, s.Target.Name) }

// report turns a management cluster that cannot be read into a report too, so that every output
// format has its document.
func (s *session) report(ctx context.Context) (*health.Report, error) {
	var err error
	if s.Cluster == nil {
		err = s.findNamed(ctx)
	}
	if errors.As(err, &usageError{}) {
		return nil, err
	}
	snapshot := &cluster.Snapshot{Time: time.Now(), Target: s.Target}
	if err != nil {
		snapshot.ReadErrors = []cluster.ReadError{{Source: cluster.SourceMachines, Answer: probe.Unknown(err)}}
	} else {
		snapshot = s.Observe(ctx)
	}
	report := health.Evaluate(snapshot, s.options())
	return &report, nil
}
