package act

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
)

func (t task) stopAPIServer(ctx context.Context) error {
	err := t.stopGracefully(ctx, func() (kubeadm.APIServer, error) { return kubeadm.StopControlPlane(ctx, t.host()) })
	if err != nil {
		return err
	}
	return t.awaitOutOfService(ctx)
}

func (t task) startAPIServer(ctx context.Context) error {
	return kubeadm.StartControlPlane(ctx, t.host())
}

func (t task) repoint(ctx context.Context) error {
	err := t.stopGracefully(ctx, func() (kubeadm.APIServer, error) {
		return kubeadm.Repoint(ctx, t.host(), t.intent.EtcdServers)
	})
	if err != nil || len(t.snapshot.Nodes) > 1 {
		return err
	}
	// The lock is in the API, so no other step can be taken before that is back.
	return until(ctx, 4*time.Minute, "the API is back", func(ctx context.Context) (bool, error) {
		if answer := t.API.Conn().Readyz(ctx); !answer.OK() {
			return false, errors.New(answer.Cause)
		}
		return true, nil
	})
}

func (t task) repointKubeadm(ctx context.Context) error {
	for _, node := range t.snapshot.Nodes {
		if host := t.snapshot.Host(node.Name); host != nil && host.SSH.OK() {
			if err := kubeadm.RepointKubeKeyCopy(ctx, t.Fleet.SSH(host.InventoryName), t.intent.EtcdServers); err != nil {
				return err
			}
		}
	}
	config, err := t.kubeadmConfig(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	return config.SetEtcdEndpoints(ctx, t.API.Conn(), t.intent.EtcdServers)
}
