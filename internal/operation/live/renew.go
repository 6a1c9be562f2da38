package live

import (
	"context"
	"slices"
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
	op, err := certs.Renew(s, request, c.Hints())
	if err != nil {
		return nil, err
	}
	var restarting []*plan.Target
	spec := op.Spec.(*certs.Spec)
	for i := range spec.Renewing {
		restarting = append(restarting, &spec.Renewing[i].Target)
	}
	c.markPinned(ctx, s, op, restarting)
	return op, nil
}

// unfinishedRenewal returns what an earlier run has recorded about a node. Before records were kept on hosts,
// a note of one word said whether the node's backend was enabled.
func (c *Cluster) unfinishedRenewal(name string) certs.Node {
	facts := c.Facts(name)
	var recorded []certs.Node
	record, _ := hoststore.New(c.Set).Record(name)
	if record != nil {
		spec, isRenewal := record.Operation.Spec.(*certs.Spec)
		if isRenewal {
			recorded = spec.Renewing
		}
	}
	// The node's name in a Snapshot can depend on whether the API is up. Hosts that were cloned from one image can
	// share a machine ID, and then differ in their addresses.
	sameID := plan.Filter(recorded, func(n certs.Node) bool { return n.Target.MachineID == facts.MachineID })
	for _, node := range sameID {
		if len(sameID) == 1 || slices.Contains(facts.Addresses, node.Target.Address) {
			return node
		}
	}
	return certs.Node{BackendWasEnabled: facts.RenewalNote == "pooled"}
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
