package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
)

// Which Cluster a session works on.

func (s *session) management(ctx context.Context) (*capi.Management, error) {
	if s.home == nil {
		return nil, errNoKubeconfig
	}
	s.home.Login(ctx)
	management, err := capi.Discover(ctx, s.home)
	if errors.Is(err, capi.ErrNotInstalled) {
		instead := "for a kubeadm cluster, name its hosts with -i INVENTORY"
		if s.capiCluster != "" {
			instead = fmt.Sprintf("%q would be one of its Clusters, and --context chooses another context", s.capiCluster)
		}
		return nil, usagef("context %s does not run Cluster API; %s", s.Target.Context, instead)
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

// findChanged is for a change. With no Cluster named and no inventory, that means the kubeconfig's
// own cluster if it manages itself, and otherwise the namespace's only Cluster.
func (s *session) findChanged(ctx context.Context) error {
	if s.capiCluster != "" || s.Hosts != nil {
		return s.findNamed(ctx)
	}
	management, err := s.management(ctx)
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
	one.Observer = &observe.Observer{Target: s.Target, Timeout: s.Timeout, Deep: s.Deep, Shortcuts: s.Shortcuts, EtcdTLS: s.EtcdTLS, EtcdEndpoints: s.EtcdEndpoints, FindBalancer: s.findBalancer}
	one.Limiter = s.turns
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
