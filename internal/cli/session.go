package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// session is the open clients of one command.
type session struct {
	*access
	*observe.Observer
	// home is the kubeconfig's own cluster, and nil if there is no kubeconfig.
	home      *kube.API
	namespace string
	ssh       *ssh.Pool
}

func (x *access) newSession() *session {
	s := &session{access: x, Observer: &observe.Observer{Timeout: x.probeTimeout}}
	s.ssh = ssh.NewPool(ssh.Options{KnownHostsFile: x.knownHosts, AcceptNewHostKeys: x.acceptNewHostKeys, Warn: x.Say})
	s.FindBalancer = s.findBalancer
	return s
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
		s.Fleet = &host.Fleet{Inventory: hosts, Pool: s.ssh}
	}
	if err := cmp.Or(s.loadKubeconfig(), s.checkBalancer()); err != nil {
		return nil, usageError{err}
	}
	if s.home == nil && (x.capiCluster != "" || s.Fleet == nil && len(s.EtcdEndpoints) == 0) {
		return nil, errNoKubeconfig
	}
	return s, nil
}

var errNoKubeconfig = usagef("no kubeconfig names a cluster; set KUBECONFIG, or give --kubeconfig or --context")

func (s *session) loadKubeconfig() error {
	loader := s.kube.ToRawKubeConfigLoader()
	raw, err := loader.RawConfig()
	if err != nil {
		return err
	}
	config, err := loader.ClientConfig()
	s.Target.Context = cmp.Or(*s.kube.Context, raw.CurrentContext)
	// With nothing configured, client-go falls back on localhost:8080, which is nobody's cluster.
	if clientcmd.IsEmptyConfig(err) || err == nil && config.Host == clientcmd.ClusterDefaults.Server && s.Target.Context == "" && *s.kube.APIServer == "" {
		return nil
	}
	if err != nil {
		return err
	}
	if s.Target.Context == "" && *s.kube.APIServer == "" { // Only a pod has a cluster without either.
		s.Target.Context = "in-cluster"
	}
	if s.namespace, _, err = loader.Namespace(); err != nil {
		return err
	}
	s.home, err = kube.New(config)
	s.API = s.home
	return err
}

func (s *session) close() {
	s.Close()
	if s.home != nil {
		s.home.Close()
	}
	_ = s.ssh.Close()
}

func (s *session) options() health.Options { return s.hints(s.Target.Namespace, s.Target.Name) }

func (s *session) management(ctx context.Context) (*capi.Management, error) {
	if s.home == nil {
		return nil, errNoKubeconfig
	}
	s.home.Login(ctx)
	management, err := capi.Discover(ctx, s.home)
	if errors.Is(err, capi.ErrNotInstalled) {
		return nil, usagef("context %s: %w", s.Target.Context, err)
	}
	return management, err
}

// findNamed points the session at the Cluster that the command line names, if it names one.
func (s *session) findNamed(ctx context.Context) error {
	if s.capiCluster == "" {
		return nil
	}
	s.Target.Name, s.Target.Namespace = s.capiCluster, s.namespace
	management, err := s.management(ctx)
	if err != nil {
		return err
	}
	found, err := management.Cluster(ctx, s.namespace, s.capiCluster)
	if apierrors.IsNotFound(err) {
		return usagef("namespace %s has no Cluster %q%s", s.namespace, s.capiCluster, s.candidates(ctx, management))
	}
	if err == nil {
		s.pointAt(found)
	}
	return err
}

// findManaged is for a change with no Cluster named and no inventory: it means the kubeconfig's
// own cluster if that manages itself, and otherwise the namespace's only Cluster.
func (s *session) findManaged(ctx context.Context) error {
	management, err := s.management(ctx)
	if errors.Is(err, capi.ErrNotInstalled) {
		return usagef("context %s does not run Cluster API; for a kubeadm cluster, name its hosts with -i INVENTORY", s.Target.Context)
	}
	if err != nil {
		return err
	}
	self, err := management.Self(ctx)
	if err != nil {
		return err
	}
	if self != nil {
		s.Cluster, s.Target.Name, s.Target.Namespace = self, self.Name, self.Namespace
		return nil
	}
	clusters, err := management.Clusters(ctx, s.namespace, "")
	switch {
	case err != nil:
		return err
	case len(clusters) != 1:
		return usagef("name a Cluster: namespace %s has %d%s", s.namespace, len(clusters), s.candidates(ctx, management))
	}
	s.pointAt(clusters[0])
	return nil
}

func (s *session) pointAt(c *capi.Cluster) {
	if !s.flags.Changed("etcd-cacert") && !s.flags.Changed("etcd-cert") && !s.flags.Changed("etcd-endpoints") {
		s.EtcdTLS, s.EtcdEndpoints = nil, nil // ETCDCTL_* mean the management cluster's etcd.
	}
	s.API, s.Cluster, s.Target.Name, s.Target.Namespace = nil, c, c.Name, c.Namespace
}

// on returns a session on one of several Clusters. It shares this one's clients, so only its Observer is to be closed.
func (s *session) on(c *capi.Cluster) *session {
	one := *s
	one.Observer = &observe.Observer{Target: s.Target, Timeout: s.Timeout, Deep: s.Deep, EtcdTLS: s.EtcdTLS, EtcdEndpoints: s.EtcdEndpoints, FindBalancer: s.findBalancer}
	one.pointAt(c)
	return &one
}

// candidates lists the Clusters that the operator may have meant.
func (s *session) candidates(ctx context.Context, management *capi.Management) string {
	const most = 20
	clusters, err := management.Clusters(ctx, "", "")
	if err != nil {
		clusters, _ = management.Clusters(ctx, s.namespace, "")
	}
	var text strings.Builder
	for i, c := range clusters {
		if i == 0 {
			text.WriteString(". There are:")
		}
		if i == most {
			fmt.Fprintf(&text, "\n  and %d more", len(clusters)-most)
			break
		}
		fmt.Fprintf(&text, "\n  %s -n %s", c.Name, c.Namespace)
	}
	return text.String()
}
