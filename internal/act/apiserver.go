package act

import (
	"context"
	"net"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/reach"
)

func (t task) stopAPIServer(ctx context.Context) error {
	t.shed(ctx)
	old, err := kubeadm.StopControlPlane(ctx, t.host())
	if err != nil {
		return err
	}
	if err := t.seeOff(ctx, old); err != nil {
		return err
	}
	return t.awaitOutOfService(ctx)
}

func (t task) startAPIServer(ctx context.Context) error {
	return kubeadm.StartControlPlane(ctx, t.host())
}

func (t task) repoint(ctx context.Context) error {
	t.shed(ctx)
	old, err := kubeadm.Repoint(ctx, t.host(), t.intent.EtcdServers)
	if err != nil {
		return err
	}
	if err := t.seeOff(ctx, old); err != nil || len(t.snapshot.Nodes) > 1 {
		return err
	}
	// The lock is in the API, so no other step can be taken before that is back.
	return until(ctx, 4*time.Minute, "the API is back", func(ctx context.Context) (bool, error) { return t.API.Conn().Readyz(ctx).OK(), nil })
}

// seeOff waits while an apiserver that has been told to stop closes its port, tells its clients to
// reconnect and finishes their requests. Then only watches are left, and it is killed.
func (t task) seeOff(ctx context.Context, old kubeadm.APIServer) error {
	node := t.snapshot.Node(t.target.Name)
	ended := func(ctx context.Context) (bool, error) { runs, err := old.Runs(ctx); return !runs, err }
	if gone, err := ended(ctx); gone || err != nil {
		return err
	}
	if node != nil && node.APIServer.Live.OK() {
		address := net.JoinHostPort(t.target.Address, strconv.Itoa(node.APIPort))
		if err := until(ctx, 3*time.Minute, "it closes its port", func(ctx context.Context) (bool, error) {
			conn, err := t.host().DialContext(ctx, "tcp", address)
			if err != nil {
				return reach.IsRefused(err), nil
			}
			_ = conn.Close()
			return ended(ctx) // Its successor may have the port already.
		}); err != nil {
			return err
		}
	}
	_ = until(ctx, requestGrace, "it ends", ended)
	return old.Kill(ctx)
}

// awaitOutOfService waits until pods are no longer sent to the target. A sound apiserver takes itself
// off the list as it begins to stop; any other stays until its lease ends.
func (t task) awaitOutOfService(ctx context.Context) error {
	addresses := []string{t.target.Address}
	if node := t.snapshot.Node(t.target.Name); node != nil {
		addresses = node.Addresses
	}
	return until(ctx, time.Minute, "it leaves the kubernetes Service", func(ctx context.Context) (bool, error) {
		listed, err := kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (bool, error) { return conn.InService(ctx, addresses) })
		return !listed, err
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
