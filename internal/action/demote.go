package action

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// markAsFormerWorker lets a later removal from the control plane leave the Node in the cluster.
func (t task) markAsFormerWorker(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, scale.WasWorkerAnnotation)
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	_, err := t.API.Conn().CoreV1().Nodes().Patch(ctx, t.target.Name, types.MergePatchType, patch, options)
	return err
}

// removeRole leaves the target's Node as a worker's.
func (t task) removeRole(ctx context.Context) error {
	if !t.op.Status.IsDone(plan.Reset, t.target.Name) {
		t.op.Status.Notef("%s did not answer, and still holds the cluster's keys. "+
			"If it returns, run kubeadm reset there, and join it again as a worker.", t.target.Name)
	}
	err := t.deleteMirrorPods(ctx)
	if err != nil {
		return err
	}
	nodes := t.API.Conn().CoreV1().Nodes()
	node, err := nodes.Get(ctx, t.target.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	delete(node.Labels, kube.ControlPlaneRole)
	delete(node.Annotations, lb.DrainedAnnotation)
	delete(node.Annotations, scale.WasWorkerAnnotation)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == kube.ControlPlaneRole
	})
	// A join that is rolled back may have come as far as kubeadm's own labels.
	if t.target.Registration != nil {
		_, hadLabel := t.target.Registration.Labels[corev1.LabelNodeExcludeBalancers]
		if !hadLabel {
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		}
	}
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	return err
}

// deleteMirrorPods does at once what the kubelet would do some time after the manifests have gone.
// Until then the pods would make the node look like part of the control plane.
func (t task) deleteMirrorPods(ctx context.Context) error {
	for _, component := range []string{kube.Etcd, kube.APIServer, kube.ControllerManager, kube.Scheduler} {
		pods := t.API.Conn().CoreV1().Pods(metav1.NamespaceSystem)
		err := pods.Delete(ctx, component+"-"+t.target.Name, *metav1.NewDeleteOptions(0))
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
