// Package etcdpod streams a snapshot out of a stacked etcd for a client that has only a kubeconfig.
//
// Nothing in etcd's image can do that alone: etcdctl saves only to a file, no binary there prints
// a file, and etcd's gRPC proxy refuses kubeadm's certificates because they have a common name. So
// a short-lived pod runs etcdctl from that image under the node's own shell. No key leaves the node,
// and the snapshot never touches its disk.
//
// A backup needs the keys too, and reads them through a second pod of that kind.
package etcdpod

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	startTimeout      = time.Minute
	requestTimeout    = 15 * time.Second
	heartbeatInterval = 10 * time.Second
)

// Pod is a running pod that can stream one snapshot, or read its node's files.
type Pod struct {
	api  *kube.API
	name string
	url  string
}

// Start runs a pod beside the etcd pod of that name, for the member at url. The caller must delete it.
func Start(ctx context.Context, api *kube.API, etcdPod, url string) (*Pod, error) {
	return start(ctx, &Pod{api: api, url: url}, etcdPod, snapshotPod)
}

func start(
	ctx context.Context, p *Pod, staticPod string, build func(*corev1.Pod, *corev1.Node) (*corev1.Pod, error),
) (*Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	model, err := p.pods().Get(ctx, staticPod, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	node, err := p.api.Conn().CoreV1().Nodes().Get(ctx, model.Spec.NodeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pod, err := build(model, node)
	if err != nil {
		return nil, err
	}
	p.deleteTerminated(ctx)

	// Cancellation must not lose the reply, because the generated name in it is needed to delete the pod.
	createCtx, cancelCreate := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancelCreate()
	pod, err = p.pods().Create(createCtx, pod, metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return nil, err
	}
	p.name = pod.Name
	if err := p.waitUntilRunning(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("pod %s is not running on %s: %w", p.name, node.Name, err), p.Delete(ctx))
	}
	return p, nil
}

func (p *Pod) pods() typedcorev1.PodInterface {
	return p.api.Conn().CoreV1().Pods(metav1.NamespaceSystem)
}

// deleteTerminated deletes the pods that killed runs left behind. They do no harm, so a failure is ignored.
func (p *Pod) deleteTerminated(ctx context.Context) {
	list, err := p.pods().List(ctx, metav1.ListOptions{LabelSelector: labelKey + "=" + name})
	if err != nil {
		return
	}
	for _, pod := range list.Items {
		if isTerminated(&pod) {
			_ = p.pods().Delete(ctx, pod.Name, metav1.DeleteOptions{})
		}
	}
}

func isTerminated(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (p *Pod) waitUntilRunning(ctx context.Context) error {
	last := errors.New("its kubelet has not reported on it")
	for ; ctx.Err() == nil; clock.Sleep(ctx, 200*time.Millisecond) {
		pod, err := p.pods().Get(ctx, p.name, metav1.GetOptions{})
		switch {
		case err != nil && ctx.Err() == nil:
			last = err
		case err != nil:
		case pod.Status.Phase == corev1.PodRunning:
			return nil
		case isTerminated(pod):
			return errors.New(notRunningReason(pod))
		case len(pod.Status.ContainerStatuses) > 0:
			last = errors.New(notRunningReason(pod))
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return context.Cause(ctx)
	}
	return last
}

func notRunningReason(pod *corev1.Pod) string {
	if pod.Status.Message != "" {
		return pod.Status.Message
	}
	for _, status := range pod.Status.ContainerStatuses {
		state := status.State
		switch {
		case state.Waiting != nil:
			return cmp.Or(state.Waiting.Message, state.Waiting.Reason)
		case state.Terminated != nil:
			return cmp.Or(state.Terminated.Message, state.Terminated.Reason)
		}
	}
	return string(pod.Status.Phase)
}

// Snapshot implements [etcd.Streamer]. It always returns an error: only the reader can tell, by the
// checksum, that the snapshot is complete, and it then cancels ctx.
func (p *Pod) Snapshot(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go p.keepAlive(ctx)

	var stderr bytes.Buffer
	err := p.api.Conn().Stream(ctx, p.shell(saveScript, p.url), w, &stderr, func() {})
	if err != nil {
		return fmt.Errorf("exec in pod %s: %w", p.name, err)
	}
	cause := etcd.EtcdctlCause(errors.New(stderr.String()))
	return fmt.Errorf("etcdctl in pod %s did not send a complete snapshot: %w", p.name, cause)
}

func (p *Pod) keepAlive(ctx context.Context) {
	for clock.Sleep(ctx, heartbeatInterval); ctx.Err() == nil; clock.Sleep(ctx, heartbeatInterval) {
		beatCtx, cancel := context.WithTimeout(ctx, heartbeatInterval)
		_, _ = p.api.Exec(beatCtx, p.shell(heartbeatScript)) // The pod tolerates a lost heartbeat.
		cancel()
	}
}

func (p *Pod) shell(script string, args ...string) kube.Command {
	return kube.Command{
		Namespace: metav1.NamespaceSystem,
		Pod:       p.name,
		Container: container,
		Args:      append([]string{"/bin/sh", "-c", script, "sh"}, args...),
	}
}

// Delete deletes the pod immediately, even if ctx is done.
func (p *Pod) Delete(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	err := p.pods().Delete(ctx, p.name, *metav1.NewDeleteOptions(0))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("pod %s/%s could not be deleted, and will exit by itself: %w",
			metav1.NamespaceSystem, p.name, err)
	}
	return nil
}
