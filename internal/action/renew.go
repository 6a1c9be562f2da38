package action

import (
	"context"
	"errors"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

func (t task) renew(ctx context.Context) error {
	facts, node := t.Facts(t.target.Name), t.snapshot.Node(t.target.Name)
	if facts == nil || node == nil {
		return errors.New("the host cannot be read over SSH")
	}
	err := kubeadm.Renew(ctx, t.host(), kubeadm.Renewal{
		CertificatesDir: facts.CertificatesDir,
		Due:             plan.DueFiles(node, t.intent.After),
		BackendEnabled:  t.target.Backend != nil && t.target.Backend.Enabled && !t.target.Drained,
	})
	if err != nil {
		return finalIfItRan(err)
	}
	t.intent.Trace("%s keeps its old certificates and keys, until the next renewal, in %s",
		t.target.Name, kubeadm.RenewalBackup)
	return nil
}

func (t task) restart(ctx context.Context) error {
	// They go first because the controller manager cannot start while its node's apiserver is down,
	// and the kubelet would then wait longer and longer to try again.
	if err := kubeadm.RestartControllers(ctx, t.host()); err != nil {
		return finalIfItRan(err)
	}
	err := t.stopGracefully(ctx, func() (kubeadm.APIServer, error) {
		old, err := kubeadm.RestartAPIServer(ctx, t.host())
		return old, finalIfItRan(err)
	})
	if err != nil {
		return err
	}
	t.Reconnect() // A kept connection still shows the certificate that it began with.
	err = t.awaitStartup(ctx)
	if errors.Is(err, kubeadm.ErrCrashLoop) { // The rollback must not wait for it to become ready.
		at := slices.Index(plan.Names(t.intent.Repointed), t.target.Name)
		t.intent.Repointed[at].Unhealthy = true
	}
	return err
}

func (t task) endRenewal(ctx context.Context) error { return kubeadm.EndRenewal(ctx, t.host()) }
