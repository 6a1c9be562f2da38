package action

import (
	"context"
	"errors"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

const (
	etcdService = "etcd.service"
	// replaceLimit allows for the kubelet's longest pause between two starts of a container.
	replaceLimit = 5*time.Minute + 30*time.Second
)

// process returns how to find a component on the target's host.
func (t task) process(component string) (kubeadm.Process, error) {
	facts := t.Facts(t.target.Name)
	switch {
	case facts == nil:
		return kubeadm.Process{}, errors.New("the host cannot be read over SSH")
	case facts.StaticPod(component) != nil:
		return kubeadm.ProcessOf(component, facts.StaticPod(component)), nil
	case component == kube.Etcd && facts.Etcd != nil:
		return kubeadm.Process{Program: etcdService}, nil
	}
	return kubeadm.Process{}, retry.Permanentf("%s has no manifest or service for %s", t.target.Name, component)
}

// replaceProcesses restarts the components together, and returns when each has a new process.
func (t task) replaceProcesses(ctx context.Context, components ...string) error {
	old := map[kubeadm.Process]string{}
	for _, component := range components {
		process, err := t.process(component)
		if err != nil {
			return err
		}
		old[process], err = process.Restart(ctx, t.host())
		if err != nil {
			return permanentIfItRan(err)
		}
	}
	for process, ids := range old {
		err := t.awaitNewProcess(ctx, process, ids)
		if err != nil {
			return retry.Permanent(err)
		}
	}
	return nil
}

func (t task) awaitNewProcess(ctx context.Context, process kubeadm.Process, old string) error {
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	return until(ctx, replaceLimit, process.Program+" has a new process", func(ctx context.Context) (bool, error) {
		ids, err := process.IDs(ctx, t.host().Host)
		return ids != "" && ids != old, err
	})
}

func (t task) restartControllers(ctx context.Context) error {
	return t.replaceProcesses(ctx, params[[]string](t)...)
}

func (t task) restartEtcd(ctx context.Context) error {
	err := t.replaceProcesses(ctx, kube.Etcd)
	t.Reconnect() // A kept connection would wait out its back-off.
	if err != nil {
		return err
	}
	return t.awaitAPI(ctx)
}

func (t task) restartOnlyAPIServer(ctx context.Context) error {
	node := t.snapshot.Node(t.target.Name)
	if node == nil || !node.Kubelet.OK() {
		return retry.Permanentf("its kubelet does not answer, and would not start it again")
	}
	err := t.restartAPIServer(ctx, func() (kubeadm.APIServer, error) {
		old, err := kubeadm.RestartAPIServer(ctx, t.host())
		return old, permanentIfItRan(err)
	})
	t.Reconnect()
	if errors.Is(err, kubeadm.ErrCrashLoop) {
		t.op.Status.MarkDone(plan.RestartFailed, t.target.Name)
	}
	return err
}
