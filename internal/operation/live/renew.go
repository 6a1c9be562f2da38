package live

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store/hoststore"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// Renew returns the renewal of the named nodes' certificates.
func (c *Cluster) Renew(
	ctx context.Context, s *cluster.Snapshot, nodes []string, policy rollout.Policy,
) (*plan.Operation, error) {
	request := certs.Request{
		Nodes:      nodes,
		Lifetime:   c.certificateLifetime(ctx),
		AllowShort: policy.AllowShort,
		Unfinished: map[string]certs.Node{},
	}
	if policy.CertsWithin > 0 {
		request.Within = policy.CertsWithin + policy.LeadTime
	}
	for _, name := range nodes {
		facts := c.Facts(name)
		if facts != nil && facts.HasRecord() {
			request.Unfinished[name] = c.unfinishedRenewal(name)
		}
	}
	return certs.Renew(s, request, c.Hints())
}

// unfinishedRenewal returns what an earlier run has recorded about a node. Before records were kept on hosts,
// a note of one word said whether the node's backend was enabled.
func (c *Cluster) unfinishedRenewal(name string) certs.Node {
	record, _ := hoststore.New(c.Set).Record(name)
	if record != nil {
		spec, _ := record.Operation.Spec.(*certs.Spec)
		for i := 0; spec != nil && i < len(spec.Renewing); i++ {
			// The node's name in a Snapshot can depend on whether the API is up.
			if spec.Renewing[i].Target.MachineID == c.Facts(name).MachineID {
				return spec.Renewing[i]
			}
		}
	}
	return certs.Node{BackendWasEnabled: c.Facts(name).RenewalNote == "pooled"}
}

// certificateLifetime falls back on the default when the API is down, as kubeadm itself does.
func (c *Cluster) certificateLifetime(ctx context.Context) time.Duration {
	if c.API == nil {
		return kubeadm.DefaultCertificateLifetime
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	config, err := kubeadm.ReadConfig(ctx, c.API.Conn())
	if err != nil {
		return kubeadm.DefaultCertificateLifetime
	}
	return config.CertificateLifetime()
}
