package cli

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

func (op *operation) renewalIntent(
	ctx context.Context, s *cluster.Snapshot, names []string, policy rollout.Policy,
) (*plan.Intent, error) {
	renewal := plan.RenewalPolicy{Lifetime: op.certificateLifetime(ctx), AllowShort: policy.AllowShort}
	if policy.CertsWithin > 0 {
		renewal.Within = policy.CertsWithin + policy.LeadTime
	}
	return plan.RenewIntent(s, names, renewal, op.options())
}

// certificateLifetime falls back on the default when the API is down, as kubeadm itself does.
func (op *operation) certificateLifetime(ctx context.Context) time.Duration {
	if op.API == nil {
		return kubeadm.DefaultCertificateLifetime
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	config, err := kubeadm.ReadConfig(ctx, op.API.Conn())
	if err != nil {
		return kubeadm.DefaultCertificateLifetime
	}
	return config.CertificateLifetime()
}
