package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubectl/pkg/drain"
)

// DrainOptions mean what kubectl drain's flags do. The pods of DaemonSets are never removed.
type DrainOptions struct {
	Force, DeleteEmptyDirData bool
	// RefuseDaemonSets is --ignore-daemonsets=false.
	RefuseDaemonSets bool
	PodSelector      string
	// GracePeriod is in seconds. If it is nil, each pod's own holds.
	GracePeriod     *int64
	DisableEviction bool
	// SkipWaitSeconds is --skip-wait-for-delete-timeout.
	SkipWaitSeconds int
	ChunkSize       int64
}

// SkipsWaitFor reports whether the pod's deletion has been overdue for so long that the drain goes on without it.
func (o DrainOptions) SkipsWaitFor(pod *corev1.Pod, now time.Time) bool {
	limit := time.Duration(o.SkipWaitSeconds) * time.Second
	return limit > 0 && pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > limit
}

// DeleteOptions leave alone another pod of the same name.
func (o DrainOptions) DeleteOptions(pod types.UID) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod}, GracePeriodSeconds: o.GracePeriod}
}

// ErrUndrainable marks pods that only a [DrainOptions] field would allow to go.
var ErrUndrainable = errors.New("it cannot be drained")

// PodsToEvict lists the pods that a drain of the node must remove.
func (c *Conn) PodsToEvict(ctx context.Context, node string, options DrainOptions) ([]corev1.Pod, error) {
	helper := drain.Helper{
		Ctx:                 ctx,
		Client:              c,
		IgnoreAllDaemonSets: !options.RefuseDaemonSets,
		Force:               options.Force,
		DeleteEmptyDirData:  options.DeleteEmptyDirData,
		PodSelector:         options.PodSelector,
		ChunkSize:           options.ChunkSize,
		Out:                 io.Discard,
		ErrOut:              io.Discard,
	}
	list, errs := helper.GetPodsForDeletion(node)
	switch {
	case list == nil:
		return nil, errors.Join(errs...)
	case len(errs) > 0:
		return nil, fmt.Errorf("%w: %s", ErrUndrainable, strings.ReplaceAll(errors.Join(errs...).Error(), "\n", "; "))
	}
	return list.Pods(), nil
}

// RefreshPods reads each pod again, and returns those that are still there. That costs the API far
// less than a list by node, for which older apiservers read every pod of the cluster from etcd.
func (c *Conn) RefreshPods(ctx context.Context, pods []corev1.Pod) ([]corev1.Pod, error) {
	var left []corev1.Pod
	for _, pod := range pods {
		current, err := c.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		if current.UID == pod.UID {
			left = append(left, *current)
		}
	}
	return left, nil
}

// Evict asks once for each pod to go, and says what each is waiting for. Unlike kubectl's own loop
// it returns at once, so that the cluster's health is checked between the rounds.
func (c *Conn) Evict(ctx context.Context, pods []corev1.Pod, options DrainOptions) (waiting []string, err error) {
	var blocked []string
	for _, pod := range pods {
		name := "pod " + pod.Namespace + "/" + pod.Name
		if pod.DeletionTimestamp == nil {
			err := c.evict(ctx, &pod, options)
			if apierrors.IsTooManyRequests(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
				blocked = append(blocked, name+" may not go yet: "+evictionCause(err))
				continue
			}
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return nil, fmt.Errorf("evict %s: %w", name, err)
			}
		}
		waiting = append(waiting, name+" is terminating")
	}
	return append(blocked, waiting...), nil
}

func (c *Conn) evict(ctx context.Context, pod *corev1.Pod, options DrainOptions) error {
	deletion := options.DeleteOptions(pod.UID)
	if options.DisableEviction {
		return c.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, deletion)
	}
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace},
		DeleteOptions: &deletion,
	}
	return c.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
}

func evictionCause(err error) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return cause.Message
	}
	return err.Error()
}

// PatchNode merges fields into the Node that has this name and UID.
func (c *Conn) PatchNode(ctx context.Context, name, uid string, annotations, spec map[string]any) error {
	metadata := map[string]any{"uid": uid} // A UID cannot change, so the patch fails on another Node of this name.
	patch := map[string]any{"metadata": metadata}
	if annotations != nil {
		metadata["annotations"] = annotations
	}
	if spec != nil {
		patch["spec"] = spec
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, data,
		metav1.PatchOptions{FieldManager: FieldManager})
	return err
}
