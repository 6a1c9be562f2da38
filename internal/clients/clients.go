// Package clients resolves which cluster a command means, and owns the connections to it.
package clients

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// DefaultTimeout gives a verdict within five seconds on a host that its peers cannot reach either.
const DefaultTimeout = 3 * time.Second

// Set holds the clients for one cluster. Any of them may be nil, so a test sets only those that it needs.
// Its methods must not be called concurrently.
type Set struct {
	Target cluster.Target
	// Timeout bounds the first attempt of each probe.
	Timeout time.Duration

	// ContextAPI is the API of the kubeconfig's context. Under Cluster API that is the management cluster.
	ContextAPI *kube.API
	// Namespace is the kubeconfig's namespace, in which Clusters are looked up.
	Namespace string
	// API is the target cluster's own API. For a Cluster API cluster, [Set.Connect] sets it.
	API *kube.API
	// Cluster is nil unless Cluster API manages the target.
	Cluster *capi.Cluster

	// SSH holds the connections to the inventory's hosts, and to those of a load balancer.
	SSH *host.Pool
	// Hosts is nil without an inventory or --ssh.
	Hosts *inventory.Connections
	// MayPrompt, if set, reports whether ssh may prompt on the terminal.
	MayPrompt func() bool

	// FindBalancer returns the cluster's load balancer and its kind, or nil if it has none.
	FindBalancer func(context.Context, *capi.Cluster) (lb.Balancer, string, error)
	// Balancer and BalancerKind are set by [Set.ConnectBalancer].
	Balancer     lb.Balancer
	BalancerKind string

	// EtcdTLS and EtcdEndpoints are what the operator gave, if anything.
	EtcdTLS       *tls.Config
	EtcdEndpoints []string
	// EtcdFromEnvironment is true if no flag gave them. They then describe the kubeconfig's own
	// cluster, and are not used for a cluster that it manages.
	EtcdFromEnvironment bool

	// Members holds the client through which each etcd member responded in the latest observation.
	// The Observer sets it, so a step reaches a member by a route that has just worked.
	Members map[cluster.ID]etcd.Client
	// MemberMetrics reads the named metrics of an etcd member, by the routes of the latest observation.
	MemberMetrics func(ctx context.Context, member cluster.MemberStatus, names ...string) (metrics.Page, error)
	// HostFacts holds what was read from each host in the latest observation, by its name in the Snapshot.
	HostFacts map[string]*hostfacts.Facts
	// Conns keeps the connections to the control-plane hosts from one observation to the next.
	Conns ConnCache

	// derived is true for a Set that shares ContextAPI and SSH with the one that it was made from.
	derived bool
	// balancerFound is true once FindBalancer has succeeded.
	balancerFound bool
	// hostsFound is true once [Set.FindHosts] has succeeded.
	hostsFound  bool
	nodeProxies nodeProxies
}

// Member returns the client for an etcd member, or nil if it did not respond in the latest observation.
func (s *Set) Member(id cluster.ID) etcd.Client { return s.Members[id] }

// HealthyVoter returns the client of a healthy voter that is a T, or nil. Not every route can make every request.
func HealthyVoter[T any](s *Set, snapshot *cluster.Snapshot) (none T) {
	for _, member := range snapshot.Membership().Members {
		client, ok := s.Member(member.ID).(T)
		if ok && member.IsHealthyVoter() {
			return client
		}
	}
	return none
}

// Facts returns what was read from a host in the latest observation, or nil.
func (s *Set) Facts(name string) *hostfacts.Facts { return s.HostFacts[name] }

// Connect sets API from the Cluster's kubeconfig Secret, unless it is set or there is no Cluster.
func (s *Set) Connect(ctx context.Context) error {
	if s.API != nil || s.Cluster == nil {
		return nil
	}
	config, err := s.Cluster.Kubeconfig(ctx)
	if apierrors.IsNotFound(err) {
		return errors.New("Cluster API has not written its kubeconfig Secret yet") //nolint:staticcheck // A name.
	}
	if err != nil {
		return err
	}
	s.API, err = kube.New(config)
	if err != nil {
		return fmt.Errorf("the Cluster's %w", err)
	}
	return nil
}

// ConnectBalancer sets Balancer and BalancerKind. After the first success it does nothing.
func (s *Set) ConnectBalancer(ctx context.Context) (err error) {
	if s.FindBalancer == nil || s.balancerFound {
		return nil
	}
	s.Balancer, s.BalancerKind, err = s.FindBalancer(ctx, s.Cluster)
	s.balancerFound = err == nil
	return err
}

// Now returns the time by an apiserver's clock, or by the local one if there is no API.
func (s *Set) Now() time.Time {
	switch {
	case s.API != nil:
		return s.API.Now()
	case s.Cluster != nil:
		return s.Cluster.API.Now()
	}
	return time.Now()
}

// Reconnect makes the next observation open new connections to every host.
func (s *Set) Reconnect() { s.Conns.invalidate() }

// Close ends the connections. A Set from [Set.ForCluster] leaves open those that it shares.
func (s *Set) Close() {
	s.Conns.close()
	if s.API != nil && s.API != s.ContextAPI {
		s.API.Close()
	}
	if s.derived {
		return
	}
	if s.ContextAPI != nil {
		s.ContextAPI.Close()
	}
	if s.SSH != nil {
		_ = s.SSH.Close()
	}
}
