package clients

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// TargetError means that the command line does not identify a cluster. It is wrong usage, not a failure.
type TargetError string

func (e TargetError) Error() string { return string(e) }

func targetErrorf(format string, args ...any) error { return TargetError(fmt.Sprintf(format, args...)) }

// ErrNoKubeconfig is returned where a kubeconfig is needed and there is none.
const ErrNoKubeconfig TargetError = "no kubeconfig names a cluster; set KUBECONFIG, or give --kubeconfig or --context"

// LoadKubeconfig makes the kubeconfig's own cluster the target, without connecting to it. contextFlag and
// serverFlag are the values of --context and --server. If nothing is configured, ContextAPI stays nil.
func (s *Set) LoadKubeconfig(loader clientcmd.ClientConfig, contextFlag, serverFlag string) error {
	raw, err := loader.RawConfig()
	if err != nil {
		return err
	}
	s.Target.Context = cmp.Or(contextFlag, raw.CurrentContext)
	unnamed := s.Target.Context == "" && serverFlag == ""
	config, err := loader.ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil
	case err != nil:
		return err
	case unnamed && config.Host == clientcmd.ClusterDefaults.Server:
		// With nothing configured, client-go falls back on localhost:8080, which is nobody's cluster.
		return nil
	case unnamed:
		s.Target.Context = "in-cluster"
	}
	s.Namespace, _, err = loader.Namespace()
	if err != nil {
		return err
	}
	s.ContextAPI, err = kube.New(config)
	s.API = s.ContextAPI
	return err
}

// Management returns the kubeconfig's own cluster as a Cluster API management cluster.
// name is the Cluster that the command line asks for, if any. It appears only in an error.
func (s *Set) Management(ctx context.Context, name string) (*capi.Management, error) {
	if s.ContextAPI == nil {
		return nil, ErrNoKubeconfig
	}
	s.ContextAPI.Login(ctx)
	management, err := capi.Discover(ctx, s.ContextAPI)
	if !errors.Is(err, capi.ErrNotInstalled) {
		return management, err
	}
	hint := "for a kubeadm cluster, reach its hosts with --ssh or -i INVENTORY"
	if name != "" {
		hint = fmt.Sprintf("%q would be one of its Clusters, and --context chooses another context", name)
	}
	return nil, noClusterAPI{targetErrorf("context %s does not run Cluster API; %s", s.Target.Context, hint)}
}

// Resolve makes the Cluster of that name the target. With an empty name it does nothing.
func (s *Set) Resolve(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	s.Target.Name, s.Target.Namespace = name, s.Namespace
	management, err := s.Management(ctx, name)
	if err != nil {
		return err
	}
	found, err := management.Cluster(ctx, s.Namespace, name)
	if apierrors.IsNotFound(err) {
		return targetErrorf("namespace %s has no Cluster %q%s", s.Namespace, name, s.suggestions(ctx, management))
	}
	if err == nil {
		s.useWorkloadCluster(found)
	}
	return err
}

// ResolveForChange is [Set.Resolve] for a command that needs a Cluster or an inventory. With neither, the
// target is the kubeconfig's own cluster if it manages itself, and otherwise the namespace's only Cluster.
func (s *Set) ResolveForChange(ctx context.Context, name string) error {
	if s.Hosts != nil {
		return s.FindHosts(ctx)
	}
	if name != "" {
		return s.Resolve(ctx, name)
	}
	management, err := s.Management(ctx, "")
	if err != nil {
		return err
	}
	self, err := management.Self(ctx)
	if err != nil {
		return err
	}
	if self != nil {
		s.SetCluster(self)
		return nil
	}
	clusters, err := management.Clusters(ctx, s.Namespace, "")
	if err != nil {
		return err
	}
	if len(clusters) != 1 {
		return targetErrorf("name a Cluster: namespace %s has %d%s",
			s.Namespace, len(clusters), s.suggestions(ctx, management))
	}
	s.useWorkloadCluster(clusters[0])
	return nil
}

// SetCluster records the Cluster object that describes the target.
func (s *Set) SetCluster(c *capi.Cluster) {
	s.Cluster = c
	s.Target.Name, s.Target.Namespace = c.Name, c.Namespace
}

func (s *Set) useWorkloadCluster(c *capi.Cluster) {
	if s.EtcdFromEnvironment {
		s.EtcdTLS, s.EtcdEndpoints = nil, nil
	}
	s.API = nil
	s.SetCluster(c)
}

// ForCluster returns a Set for one of several Clusters. It shares the connections to the management
// cluster and to SSH hosts with s, and may be used concurrently with others that do.
func (s *Set) ForCluster(c *capi.Cluster) *Set {
	one := &Set{
		Target:              s.Target,
		Timeout:             s.Timeout,
		ContextAPI:          s.ContextAPI,
		Namespace:           s.Namespace,
		SSH:                 s.SSH,
		FindBalancer:        s.FindBalancer,
		EtcdTLS:             s.EtcdTLS,
		EtcdEndpoints:       s.EtcdEndpoints,
		EtcdFromEnvironment: s.EtcdFromEnvironment,
		derived:             true,
	}
	one.useWorkloadCluster(c)
	return one
}

// suggestions lists the Clusters that the operator may have meant.
func (s *Set) suggestions(ctx context.Context, management *capi.Management) string {
	const limit = 20
	clusters, err := management.Clusters(ctx, "", "")
	if err != nil {
		clusters, _ = management.Clusters(ctx, s.Namespace, "")
	}
	if len(clusters) == 0 {
		return ""
	}
	lines := []string{". There are:"}
	for _, c := range clusters[:min(len(clusters), limit)] {
		lines = append(lines, c.Name+" -n "+c.Namespace)
	}
	if len(clusters) > limit {
		lines = append(lines, fmt.Sprintf("and %d more", len(clusters)-limit))
	}
	return strings.Join(lines, "\n  ")
}
