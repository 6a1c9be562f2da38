package nodelocal

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

const (
	// restartAnnotation is on kube-proxy's ConfigMap from the change of its server until every older pod has gone,
	// so that a later run can finish the restart. Its value is the time of the change.
	restartAnnotation = "kubectl-cp/restart-pods-before"
	// clockMargin allows for timestamps in whole seconds, and for the write of the ConfigMap.
	clockMargin = 3 * time.Second

	kubeProxyLabel  = "k8s-app=kube-proxy"
	podReadyTimeout = 2 * time.Minute
)

// RestartKubeProxy replaces, a few at a time, the pods that started before [UpdateConfigMaps] changed their server.
// A node's Service rules stay in place meanwhile. It does nothing if there was no such change.
func RestartKubeProxy(ctx context.Context, client kubernetes.Interface, nodes []Node) error {
	r := kubeProxyReference()
	stored, err := r.get(ctx, client)
	if err != nil {
		return err
	}
	changed, err := time.Parse(time.RFC3339, stored.Annotations[restartAnnotation])
	if err != nil {
		return nil // No restart is pending.
	}
	pods, err := client.CoreV1().Pods(r.namespace).List(ctx, metav1.ListOptions{LabelSelector: kubeProxyLabel})
	if err != nil {
		return fmt.Errorf("list kube-proxy's pods: %w", err)
	}
	stale := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || owner.Kind != "DaemonSet" || pod.CreationTimestamp.After(changed.Add(clockMargin))
	})
	err = Rolling(ctx, stale, func(ctx context.Context, pod corev1.Pod) error {
		i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == pod.Spec.NodeName })
		return replacePod(ctx, client, pod, i >= 0 && nodes[i].Ready)
	})
	if err != nil {
		return err
	}
	delete(stored.Annotations, restartAnnotation)
	return r.update(ctx, client, stored)
}

func replacePod(ctx context.Context, client kubernetes.Interface, old corev1.Pod, nodeIsReady bool) error {
	pods := client.CoreV1().Pods(old.Namespace)
	err := pods.Delete(ctx, old.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(old.UID))})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the pod %s: %w", old.Name, err)
	}
	if !nodeIsReady {
		return nil
	}
	isReplacement := func(pod corev1.Pod) bool {
		return pod.UID != old.UID && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	}
	onNode := metav1.ListOptions{
		LabelSelector:   kubeProxyLabel,
		FieldSelector:   "spec.nodeName=" + old.Spec.NodeName,
		ResourceVersion: "0",
	}
	isReplaced := func(ctx context.Context) (bool, error) {
		list, err := pods.List(ctx, onNode)
		return err == nil && slices.ContainsFunc(list.Items, isReplacement), nil
	}
	err = wait.PollUntilContextTimeout(ctx, time.Second, podReadyTimeout, true, isReplaced)
	if err != nil {
		return fmt.Errorf("kube-proxy is not ready on %s after its restart: %w", old.Spec.NodeName, err)
	}
	return nil
}
