package action

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

const (
	// startLimit is as long as kubeadm's startup probe allows a component.
	startLimit = 4 * time.Minute
	// daemonLimit is how long after a Node has become Ready its DaemonSets' pods are waited for.
	daemonLimit = 2 * time.Minute
)

func (task) endTurn(context.Context) error { return nil }

// awaitAPI returns once the API serves again. The lock is there, so no other step can be taken before that.
func (t task) awaitAPI(ctx context.Context) error {
	if t.API == nil || t.snapshot.API == nil || !t.snapshot.API.Answer.OK() {
		return nil
	}
	return until(ctx, startLimit, "the API is back", func(ctx context.Context) (bool, error) {
		_, err := kube.Read(ctx, t.API, checkReady)
		return err == nil, err
	})
}

// startInOrder starts the controllers only when the apiserver is ready. They would exit without it, and the kubelet
// would wait longer and longer to try again.
func (t task) startInOrder(ctx context.Context) error {
	var hold *nodelocal.Hold
	var readmission time.Duration
	if t.snapshot.Host(t.target.Name) != nil && t.snapshot.Host(t.target.Name).APIServerStopped {
		hold, readmission = t.holdFor(ctx, nodelocal.Hold.BeginStopped)
	}
	err := kubeadm.StartAPIServer(ctx, t.host())
	if err != nil {
		return err
	}
	failure := t.awaitOwnAPIServer(ctx)
	t.Reconnect()
	err = kubeadm.StartControlPlane(ctx, t.host())
	if hold != nil {
		_ = hold.End(ctx, 0) // It ends by itself.
		clock.Sleep(ctx, readmission)
	}
	if err == nil && errors.Is(failure, kubeadm.ErrCrashLoop) {
		t.op.Status.MarkDone(plan.StartAPIServer, t.target.Name)
		t.op.Status.MarkDone(plan.RestartFailed, t.target.Name)
		return retry.Permanent(failure)
	}
	return err // Whether it is ready is for the plan's next step to see.
}

// awaitOwnAPIServer returns when the target's apiserver is ready, or keeps exiting.
func (t task) awaitOwnAPIServer(ctx context.Context) error {
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	startup := kubeadm.Startup{Host: t.host().Host}
	started := false
	var crashLoop error
	err := until(ctx, startLimit, "its apiserver is ready", func(ctx context.Context) (bool, error) {
		answer := t.readyzAt(ctx, t.apiServerAddress())
		if answer.OK() || started && answer.Responded() && answer.Reason != "" {
			return answer.OK(), causeOf(answer)
		}
		var err error
		started, err = startup.Started(ctx)
		if errors.Is(err, kubeadm.ErrCrashLoop) {
			crashLoop = err
			return true, nil
		}
		return false, err
	})
	return errors.Join(crashLoop, err)
}

// divertClients takes the target out of the nodes' own lists of apiservers, or puts it back. A node that cannot be
// changed is no worse off than it would be without us, and so only gets a note.
func (t task) divertClients(ctx context.Context) error {
	isTarget := func(name string) bool { return name == t.target.Name }
	in := t.inspector()
	serving := in.NodeTargets(func(name string) bool {
		return !isTarget(name) && t.snapshot.Node(name).APIServer.Probe.OK()
	})
	removed := []plan.Target{*t.target}
	if t.step.Action == plan.ReturnClients {
		serving, removed = append(serving, *t.target), nil
	}
	if len(serving) == 0 {
		return nil
	}
	change, err := in.ClientChange(ctx, serving, removed)
	if err != nil {
		return err
	}
	change.OnlyProxies = true
	var changed atomic.Bool
	failures, err := in.OnEveryNode(ctx, func(ctx context.Context, node nodelocal.Node) error {
		if isTarget(node.Name) {
			return nil
		}
		diverted, err := node.Divert(ctx, change)
		if diverted {
			changed.Store(true)
		}
		if err != nil || !params[plan.DivertParams](t).Proxies || node.Role != nodelocal.Worker {
			return err
		}
		found, err := node.Inspect(ctx, change)
		if err != nil || len(found.Edits) == 0 {
			return err
		}
		return node.Apply(ctx, change, found.Edits)
	})
	if changed.Load() {
		t.hostsCachedUntil = time.Now().Add(nodelocal.HostsCacheTime)
	}
	if len(failures) > 0 {
		names := slices.Sorted(maps.Keys(failures))
		t.op.Status.Notef("%q left out %s (%v). Check /etc/hosts and any proxy there.",
			t.step.Title, prose.ShortList(names), failures[names[0]])
	}
	return err
}

// verifyNode reads the Node itself, since a Snapshot has no workers.
func (t task) verifyNode(ctx context.Context) error {
	node, err := kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (*corev1.Node, error) {
		return conn.CoreV1().Nodes().Get(ctx, t.target.Name, metav1.GetOptions{})
	})
	if err != nil {
		return err
	}
	wanted, info := params[plan.NodeParams](t), node.Status.NodeInfo
	if wanted.BootID {
		reboot, err := t.rebootOf()
		if err != nil {
			return err
		}
		bootID, err := kubeadm.BootID(ctx, reboot.Host.Host)
		if err != nil {
			return err
		}
		if info.BootID != bootID {
			return retry.InProgressError("its kubelet has not reported since the boot")
		}
	}
	switch {
	case string(node.UID) != t.target.NodeUID:
		return retry.Permanentf("the Node %s is not the one that was confirmed", node.Name)
	case wanted.KubeletVersion != "" && info.KubeletVersion != wanted.KubeletVersion:
		return retry.InProgress("its kubelet still reports %s", info.KubeletVersion)
	case !inspect.IsReady(node):
		return retry.InProgressError("it is not Ready")
	}
	return t.awaitDaemons(ctx, node)
}

// awaitDaemons gives the network and storage plugins time to start before pods come back. One that does not may have
// been broken before, so it only gets a note.
func (t task) awaitDaemons(ctx context.Context, node *corev1.Node) error {
	pods, err := kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (*corev1.PodList, error) {
		options := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name, ResourceVersion: "0"}
		return conn.CoreV1().Pods("").List(ctx, options)
	})
	if err != nil {
		return err
	}
	var unready []string
	for _, pod := range pods.Items {
		owner := metav1.GetControllerOf(&pod)
		isReady := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if owner != nil && owner.Kind == "DaemonSet" && !isReady {
			unready = append(unready, pod.Namespace+"/"+pod.Name)
		}
	}
	if len(unready) == 0 {
		return nil
	}
	if t.nodeReadyAt[node.Name].IsZero() {
		t.nodeReadyAt = map[string]time.Time{node.Name: time.Now()}
	}
	text := fmt.Sprintf("not ready on %s: %s", node.Name, prose.ShortList(unready))
	if time.Since(t.nodeReadyAt[node.Name]) < daemonLimit {
		return retry.InProgressError(text)
	}
	t.op.Status.Notef("After %s, these pods of DaemonSets were %s.", daemonLimit, text)
	return nil
}
