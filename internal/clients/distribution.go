package clients

import (
	"context"
	"errors"

	"github.com/kubectlcp/kubectl-cp/internal/distro/distribution"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// OrDistribution is for a change that has found neither hosts nor a Cluster to work on. If that is because kubeadm
// did not make the cluster, it returns the refusal that says so, since no flag would help. Otherwise it returns err.
func (s *Set) OrDistribution(ctx context.Context, err error) error {
	foundNothing := errors.As(err, new(*health.Refusal)) || errors.As(err, new(noClusterAPI))
	if !foundNothing || s.ContextAPI == nil || s.Target.Name != "" {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	if name := distribution.Ask(ctx, s.ContextAPI); name != "" {
		return health.RefuseDistribution(name)
	}
	return err
}

// noClusterAPI is the [TargetError] of a context that is no management cluster.
type noClusterAPI struct{ error }

func (e noClusterAPI) Unwrap() error { return e.error }
