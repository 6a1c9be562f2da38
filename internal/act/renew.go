package act

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

func (t task) renew(ctx context.Context) error {
	aside := ssh.AsideDir(t.snapshot.Time)
	if err := kubeadm.Renew(ctx, t.host(), aside, t.target.Backend != nil && t.target.Backend.Enabled && !t.target.Drained); err != nil {
		return finalIfItRan(err)
	}
	t.intent.Trace("%s keeps its old certificates and keys, until you delete them, in %s", t.target.Name, aside)
	return nil
}

func (t task) restart(ctx context.Context) error {
	err := t.stopGracefully(ctx, func() (kubeadm.APIServer, error) {
		old, err := kubeadm.Restart(ctx, t.host())
		return old, finalIfItRan(err)
	})
	if err != nil {
		return err
	}
	clock.Pause(ctx, time.Second)
	t.Reconnect() // A kept connection still shows the certificate that it began with.
	return nil
}

func (t task) endRenewal(ctx context.Context) error { return kubeadm.EndRenewal(ctx, t.host()) }
