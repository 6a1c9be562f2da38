package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// session is the open clients of one command.
type session struct {
	*access
	*observe.Observer
	// home is the kubeconfig's own cluster, and nil if there is no kubeconfig.
	home      *kube.API
	namespace string
	ssh       *host.Pool
	// turns is shared by the sessions on several Clusters.
	turns *observe.Limiter
}

func (x *access) newSession() *session {
	s := &session{access: x, Observer: &observe.Observer{Timeout: x.probeTimeout}, turns: observe.NewLimiter()}
	s.ssh = host.NewPool(host.Options{KnownHostsFile: x.knownHosts, AcceptNewHostKeys: x.acceptNewHostKeys, Warn: x.Notify})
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
		s.Hosts = &inventory.Connections{Inventory: hosts, Pool: s.ssh}
	}
	if err := cmp.Or(s.loadKubeconfig(), s.checkBalancer()); err != nil {
		return nil, usageError{err}
	}
	if s.home == nil && (x.capiCluster != "" || s.Hosts == nil && len(s.EtcdEndpoints) == 0) {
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
