package action

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

// stopAPIServer stops the scheduler, the controller manager and kube-vip too. etcd runs on.
func (t task) stopAPIServer(ctx context.Context) error {
	err := t.stopGracefully(ctx, func() (kubeadm.APIServer, error) { return kubeadm.StopControlPlane(ctx, t.host()) })
	if err != nil {
		return err
	}
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	return t.awaitOutOfService(ctx)
}

func (t task) startAPIServer(ctx context.Context) error {
	if t.step.Params != nil {
		return t.startInOrder(ctx)
	}
	return kubeadm.StartControlPlane(ctx, t.host())
}

func (t task) setEtcdServers(ctx context.Context) error {
	return t.restartAPIServer(ctx, func() (kubeadm.APIServer, error) {
		return kubeadm.SetEtcdServers(ctx, t.host(), params[plan.EtcdServersParams](t).URLs)
	})
}

// awaitStartup fails if the kubelet cannot start the target's apiserver again. Whether that becomes
// ready is for the plan's next step to see.
func (t task) awaitStartup(ctx context.Context) error {
	watch, cancel := progress.Interruptible(ctx)
	defer cancel()
	startup := kubeadm.Startup{Host: t.host().Host}
	var crashLoop error
	_ = until(watch, 2*time.Minute, "the kubelet has started the apiserver", func(ctx context.Context) (bool, error) {
		started, err := startup.Started(ctx)
		if errors.Is(err, kubeadm.ErrCrashLoop) {
			crashLoop = err
			return true, nil
		}
		return started, err
	})
	if crashLoop != nil {
		return retry.Permanent(crashLoop)
	}
	if len(t.snapshot.Nodes) > 1 || t.API == nil || !t.apiServerServes() {
		return nil
	}
	// The lock is in the API, so no other step can be taken before that is back.
	return until(ctx, 3*time.Minute, "the API is back", func(ctx context.Context) (bool, error) {
		answer := t.API.Conn().Readyz(ctx)
		if !answer.OK() {
			return false, errors.New(answer.Cause)
		}
		return true, nil
	})
}

func (t task) setKubeadmEndpoints(ctx context.Context) error {
	for _, node := range t.snapshot.Nodes {
		host := t.snapshot.Host(node.Name)
		if host != nil && host.SSH.OK() {
			err := kubeadm.SetKubeKeyEtcdEndpoints(ctx, t.Hosts.SSH(host.InventoryName),
				params[plan.EtcdServersParams](t).URLs)
			if err != nil {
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
	return config.SetEtcdEndpoints(ctx, t.API.Conn(), params[plan.EtcdServersParams](t).URLs)
}
