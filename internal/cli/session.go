package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// session is the flags and the open clients of one command. Methods such as Scale and Run are those of
// [live.Cluster], and fields such as Hosts and API are those of the [clients.Set] that it embeds.
type session struct {
	*connectionFlags
	*live.Cluster
}

func (x *connectionFlags) newSession() *session {
	ssh := host.NewPool(host.Options{
		KnownHostsFile:    x.knownHosts,
		AcceptNewHostKeys: x.acceptNewHostKeys,
		ConfigFile:        x.ssh.configFile,
		Warn:              x.Notify,
	})
	// The Prompter is a pointer, since a command may still redirect the terminal's streams.
	s := &session{x, live.New(&clients.Set{Timeout: x.probeTimeout, SSH: ssh}, &x.Terminal, x.hints)}
	s.FindBalancer = s.findBalancer
	s.MayPrompt = func() bool { return !x.completing && x.Interactive() }
	s.EtcdFromEnvironment = !slices.ContainsFunc([]string{"etcd-cacert", "etcd-cert", "etcd-endpoints"},
		x.flags.Changed)
	return s
}

func (s *session) management(ctx context.Context) (*capi.Management, error) {
	return s.Management(ctx, s.capiCluster)
}

// listClusters lists the Clusters that -A and -l select.
func (s *session) listClusters(ctx context.Context, allNamespaces bool, selector string) ([]*capi.Cluster, error) {
	management, err := s.management(ctx)
	if err != nil {
		return nil, err
	}
	namespace := s.Namespace
	if allNamespaces {
		namespace = ""
	}
	return management.Clusters(ctx, namespace, selector)
}

func (s *session) resolveNamed(ctx context.Context) error { return s.Resolve(ctx, s.capiCluster) }

func (s *session) resolveForChange(ctx context.Context) error {
	return s.OrDistribution(ctx, s.ResolveForChange(ctx, s.capiCluster))
}

// open reads every local file, so that a bad one is reported before anything is contacted.
// The session observes the kubeconfig's own cluster until it is pointed at another.
func (x *connectionFlags) open(args []string) (*session, error) {
	err := x.complete(args)
	if err != nil {
		return nil, err
	}
	s := x.newSession()
	err = s.loadFiles()
	if err != nil {
		s.Close()
		return nil, usagef("%w", err)
	}
	return s, nil
}

func (s *session) loadFiles() (err error) {
	s.EtcdTLS, s.EtcdEndpoints, err = s.givenEtcd()
	if err != nil {
		return err
	}
	if err := s.loadHosts(); err != nil {
		return err
	}
	err = cmp.Or(s.loadKubeconfig(), s.checkBalancer())
	hasHosts := s.Hosts != nil && len(s.Hosts.Inventory.Hosts) > 0 || s.flags.Changed(hostRootFlag)
	if err == nil && s.ContextAPI == nil && (s.capiCluster != "" || !hasHosts && len(s.EtcdEndpoints) == 0) {
		return errNoKubeconfig
	}
	return err
}

var errNoKubeconfig = usagef("%w", clients.ErrNoKubeconfig)

func (s *session) loadKubeconfig() error {
	return s.LoadKubeconfig(s.kube.ToRawKubeConfigLoader(), *s.kube.Context, *s.kube.APIServer)
}

// report turns a management cluster that cannot be read into a report too, so that every output
// format has its document.
func (s *session) report(ctx context.Context, view operation.View) (*health.Report, error) {
	var err error
	if s.Set.Cluster == nil {
		err = s.resolveNamed(ctx)
	}
	if isUsage(err) {
		return nil, err
	}
	snapshot := &cluster.Snapshot{Time: time.Now(), Target: s.Target}
	if err != nil {
		snapshot.ReadErrors = []cluster.ReadError{{Source: cluster.SourceMachines, Answer: probe.Unknown(err)}}
	} else {
		snapshot = s.Observe(ctx, view)
	}
	report := health.Evaluate(snapshot, s.Hints())
	return &report, nil
}
