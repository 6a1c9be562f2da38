package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/programs"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// crashLoopRestarts is more than a controller needs while it waits for its apiserver.
const crashLoopRestarts = 5

// swapManifests is [kubeadm.Upgrade.Install] or [kubeadm.Upgrade.Revert].
type swapManifests func(context.Context, ...string) ([]string, error)

// install prepares the manifests again if somebody has edited one meanwhile, so that the edit is kept too.
func (t task) install(ctx context.Context, components ...string) ([]string, error) {
	node := t.kubeadmOn(*t.target)
	changed, err := node.Install(ctx, components...)
	if !errors.Is(err, kubeadm.ErrManifestEdited) {
		return changed, err
	}
	config, err := t.kubeadmConfig(ctx)
	if err == nil {
		_, err = t.prepareManifests(ctx, *t.target, config)
	}
	if err != nil {
		return nil, err
	}
	return node.Install(ctx, components...)
}

// putBack ends an action whose new program does not start. The rollback could not do it if that has taken the API
// down, since the lock is there.
func (t task) putBack(ctx context.Context, cause error, as plan.Action, revert func(context.Context) error) error {
	if err := revert(ctx); err != nil {
		return retry.Permanentf("%w; nor could the previous one be put back: %w", cause, err)
	}
	t.op.Status.MarkDone(as, t.target.Name)
	return retry.Permanentf("%w; the previous one is back", cause)
}

func (t task) upgradeMember(ctx context.Context) error {
	var err error
	if t.snapshot.Etcd.External {
		err = t.restartService(ctx, programs.Stage.Replace)
	} else {
		err = t.restartStackedMember(ctx, t.install)
	}
	if errors.As(err, new(startError)) {
		return t.putBack(ctx, err, plan.RevertMember, t.revertMember)
	}
	return permanentIfItRan(err)
}

func (t task) revertMember(ctx context.Context) error {
	if t.snapshot.Etcd.External {
		return permanentIfItRan(t.restartService(ctx, programs.Stage.Restore))
	}
	return t.restartStackedMember(ctx, t.kubeadmOn(*t.target).Revert)
}

// startError is a program that has been put in place, and does not start.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

func asStartError(err error) error {
	if errors.As(err, new(*host.ExitError)) {
		return startError{err}
	}
	return err
}

// swapPrograms is [programs.Stage.Replace] or [programs.Stage.Restore].
type swapPrograms func(programs.Stage, context.Context, programs.Set) error

func (t task) restartService(ctx context.Context, swap swapPrograms) error {
	stage := t.stageOn(*t.target)
	if err := swap(stage, ctx, programs.Etcd()); err != nil {
		return err
	}
	if err := stage.Restart(ctx, kube.Etcd); err != nil {
		return asStartError(err)
	}
	return t.awaitAPI(ctx)
}

func (t task) restartStackedMember(ctx context.Context, swap swapManifests) error {
	startup, err := kubeadm.WatchMember(ctx, t.host().Host)
	if err != nil {
		return err
	}
	changed, err := swap(ctx, kube.Etcd)
	if err != nil {
		return err
	}
	if len(changed) == 0 {
		startup.AcceptRunning()
	}
	var crashLoop error
	err = until(ctx, startLimit, "the kubelet has started etcd", func(ctx context.Context) (bool, error) {
		started, err := startup.Started(ctx)
		if errors.Is(err, kubeadm.ErrMemberCrashLoop) {
			crashLoop = err
			return true, nil
		}
		return started, err
	})
	if err := errors.Join(crashLoop, err); err != nil {
		return startError{err}
	}
	return t.awaitAPI(ctx)
}

func (t task) installManifests(ctx context.Context) error {
	err := t.swapControlPlane(ctx, t.install)
	if errors.Is(err, kubeadm.ErrCrashLoop) {
		return t.putBack(ctx, err, plan.RevertManifests, t.revertManifests)
	}
	return permanentIfItRan(err)
}

func (t task) revertManifests(ctx context.Context) error {
	return permanentIfItRan(t.swapControlPlane(ctx, t.kubeadmOn(*t.target).Revert))
}

// swapControlPlane restarts nothing if the components are stopped, as they are unless that would take the API down.
func (t task) swapControlPlane(ctx context.Context, swap swapManifests) error {
	components := []string{kube.APIServer, kube.ControllerManager, kube.Scheduler}
	if h := t.snapshot.Host(t.target.Name); h != nil && h.APIServerStopped {
		_, err := swap(ctx, components...)
		return err
	}
	defer t.Reconnect()
	return t.restartAPIServer(ctx, func() (kubeadm.APIServer, error) {
		old, err := kubeadm.RunningAPIServer(ctx, t.host())
		if err != nil {
			return old, err
		}
		changed, err := swap(ctx, components...)
		if !slices.Contains(changed, kube.APIServer) {
			old = kubeadm.NoAPIServer(t.host())
		}
		return old, err
	})
}

// verifyManifests waits for what the planner has found missing, unless a component will never get there.
func (t task) verifyManifests(context.Context) error {
	if t.step.Waiting == "" {
		return nil
	}
	if node := t.snapshot.Node(t.target.Name); node != nil && node.APIServer.Probe.OK() {
		for _, c := range []cluster.Component{node.ControllerManager, node.Scheduler} {
			isNew := c.Pod != nil && c.Pod.Version == params[plan.UpgradeParams](t).Version
			if isNew && !c.Probe.OK() && c.Pod.Restarts >= crashLoopRestarts {
				return retry.Permanentf(
					"%s exits whenever it starts, last with code %d; its logs are in /var/log/pods there",
					c.Pod.Name, c.Pod.ExitCode)
			}
		}
	}
	return retry.InProgressError(t.step.Waiting)
}

// runKubeadm leaves a failure to be retried, since kubeadm gives up on an API call sooner than the engine would.
func (t task) runKubeadm(ctx context.Context) error {
	return t.kubeadmOn(*t.target).Apply(ctx, t.API.Conn(), t.target.Name == params[plan.UpgradeParams](t).Lead.Name)
}

func (t task) upgradeKubeletAndPods(ctx context.Context) error {
	defer t.Reconnect()
	err := t.upgradeKubelet(ctx)
	return cmp.Or(err, t.awaitAPI(ctx))
}

func (t task) upgradeKubelet(ctx context.Context) error {
	p, stage := params[plan.UpgradeParams](t), t.stageOn(*t.target)
	// This comes before the packages too, since it keeps the old program, which a package manager would not.
	err := stage.Replace(ctx, programs.Kubernetes())
	if err == nil && p.Packages {
		err = asStartError(stage.InstallPackages(ctx, p.Version))
	}
	if err == nil && t.step.Action == plan.UpgradeKubeletAndPods {
		err = kubeadm.EndStaticPods(ctx, t.host(), !t.snapshot.Etcd.External)
	}
	if err == nil {
		err = asStartError(stage.Restart(ctx, "kubelet"))
	}
	if errors.As(err, new(startError)) {
		return t.putBack(ctx, err, plan.RevertKubelet, t.restoreKubelet)
	}
	return permanentIfItRan(err)
}

func (t task) revertKubelet(ctx context.Context) error {
	node, err := kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (*corev1.Node, error) {
		return conn.CoreV1().Nodes().Get(ctx, t.target.Name, metav1.GetOptions{})
	})
	if err != nil {
		return err
	}
	if inspect.IsReady(node) && node.Status.NodeInfo.KubeletVersion == params[plan.UpgradeParams](t).Version {
		t.op.Status.Notef("%s keeps its new kubelet, which works.", t.target.Name)
		return nil
	}
	return permanentIfItRan(t.restoreKubelet(ctx))
}

func (t task) restoreKubelet(ctx context.Context) error {
	stage := t.stageOn(*t.target)
	if err := stage.Restore(ctx, programs.Kubernetes()); err != nil {
		return err
	}
	if err := t.kubeadmOn(*t.target).RestoreKubeletFiles(ctx); err != nil {
		return err
	}
	if params[plan.UpgradeParams](t).Packages {
		t.op.Status.Notef("%s runs its previous kubelet, although its package may be the new one.", t.target.Name)
	}
	if err := stage.Restart(ctx, "kubelet"); err != nil {
		return fmt.Errorf("start the previous kubelet: %w", err)
	}
	return nil
}
