package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubectl/pkg/drain"
)

// DrainOptions mean what kubectl drain's flags of the same names do. DaemonSets are always left.
type DrainOptions struct{ Force, DeleteEmptyDirData bool }

// ErrUndrainable marks pods that only a [DrainOptions] field would allow to go.
var ErrUndrainable = errors.New("it cannot be drained")

// PodsToEvict lists the pods that a drain of the node must remove.
func (c *Conn) PodsToEvict(ctx context.Context, node string, options DrainOptions) ([]corev1.Pod, error) {
	helper := drain.Helper{Ctx: ctx, Client: c, IgnoreAllDaemonSets: true, Force: options.Force, DeleteEmptyDirData: options.DeleteEmptyDirData, Out: io.Discard, ErrOut: io.Discard}
	list, errs := helper.GetPodsForDeletion(node)
	switch {
	case list == nil:
		return nil, errors.Join(errs...)
	case len(errs) > 0:
		return nil, fmt.Errorf("%w: %s", ErrUndrainable, strings.ReplaceAll(errors.Join(errs...).Error(), "\n", "; "))
	}
	return list.Pods(), nil
}

// Evict asks once for each pod to go, and says what each is waiting for. Unlike kubectl's own loop
// it returns at once, so that the cluster's health is checked between the rounds.
func (c *Conn) Evict(ctx context.Context, pods []corev1.Pod) (waiting []string, err error) {
	var blocked []string
	for _, pod := range pods {
		name := "pod " + pod.Namespace + "/" + pod.Name
		if pod.DeletionTimestamp == nil {
			err := c.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
				Body(&policyv1.Eviction{
					ObjectMeta:    metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace},
					DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
				}).Do(ctx).Error()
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

func evictionCause(err error) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return cause.Message
	}
	return err.Error()
}

// PatchNode merges fields into the Node that has this name and UID.
func (c *Conn) PatchNode(ctx context.Context, name, uid string, annotations, spec map[string]any) error {
	metadata := map[string]any{"uid": uid} // A UID cannot change, so naming it makes the patch fail on a namesake.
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
	_, err = c.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: FieldManager})
	return err
}

// InService reports whether the kubernetes Service, by which pods reach the API, still leads to
// one of the addresses although it has another to lead to.
func (c *Conn) InService(ctx context.Context, addresses []string) (bool, error) {
	slice, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return len(slice.Endpoints) > 1 && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
		return slices.ContainsFunc(e.Addresses, func(address string) bool { return slices.Contains(addresses, address) })
	}), nil
}
