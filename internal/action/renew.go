package action

import (
	"context"
	"errors"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

func (t task) renewCertificates(ctx context.Context) error {
	facts := t.Facts(t.target.Name)
	if facts == nil || t.snapshot.Node(t.target.Name) == nil {
		return errors.New("the host cannot be read over SSH")
	}
	p := params[plan.RenewalParams](t)
	err := kubeadm.Renew(ctx, t.host(), kubeadm.Renewal{
		CertificatesDir: facts.CertificatesDir, Due: p.Due, BackupID: p.BackupID,
	})
	if kubeadm.RenewedNothing(err) {
		t.op.Status.Forget(plan.RenewCertificates, t.target.Name)
	}
	if err != nil {
		return permanentIfItRan(err)
	}
	t.op.Status.Notef("%s keeps its old certificates and keys, until the next renewal, in %s",
		t.target.Name, kubeadm.RenewalBackup)
	return nil
}

func (t task) restartControlPlane(ctx context.Context) error {
	// They go first because the controller manager cannot start while its node's apiserver is down,
	// and the kubelet would then wait longer and longer to try again.
	err := kubeadm.RestartControllers(ctx, t.host())
	if err != nil {
		return permanentIfItRan(err)
	}
	err = t.restartAPIServer(ctx, func() (kubeadm.APIServer, error) {
		old, err := kubeadm.RestartAPIServer(ctx, t.host())
		return old, permanentIfItRan(err)
	})
	t.Reconnect() // A kept connection still shows the certificate that it began with.
	if errors.Is(err, kubeadm.ErrCrashLoop) {
		t.op.Status.MarkDone(plan.RestartFailed, t.target.Name)
	}
	return err
}

func (t task) endRenewal(ctx context.Context) error { return kubeadm.EndRenewal(ctx, t.host()) }
