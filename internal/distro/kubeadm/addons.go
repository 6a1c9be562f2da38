package kubeadm

import (
	"context"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
)

// The add-ons that kubeadm installs, by the names of their objects in kube-system.
const (
	CoreDNS   = "coredns"
	KubeProxy = "kube-proxy"
)

// Addon is CoreDNS's Deployment or kube-proxy's DaemonSet.
type Addon struct {
	Image string
	// Manager names the tool that has installed it, if that is not kubeadm.
	Manager string
	// Rollout says how far its pods are from following it, and is empty once all have.
	Rollout string

	container string
}

// ReadAddon returns nil if the cluster has no such add-on.
func ReadAddon(ctx context.Context, client kubernetes.Interface, name string) (*Addon, error) {
	var addon *Addon
	var err error
	if name == CoreDNS {
		var d *appsv1.Deployment
		d, err = client.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			wanted, s := ptr.Deref(d.Spec.Replicas, 1), d.Status
			addon = describeAddon(d, d.Spec.Template, s.ObservedGeneration, max(wanted, s.Replicas),
				min(s.UpdatedReplicas, s.AvailableReplicas))
		}
	} else {
		var d *appsv1.DaemonSet
		d, err = client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			s := d.Status
			addon = describeAddon(d, d.Spec.Template, s.ObservedGeneration, s.DesiredNumberScheduled,
				min(s.UpdatedNumberScheduled, s.NumberAvailable))
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read the add-on %s: %w", name, err)
	}
	return addon, nil
}

func describeAddon(object metav1.Object, pods corev1.PodTemplateSpec, observed int64, wanted, following int32) *Addon {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: object.GetName()}, Spec: pods.Spec}
	main := nodetemplate.MainContainer(pod)
	addon := &Addon{Image: main.Image, container: main.Name}
	addon.Manager = gitops.Owner(object, gitops.Path("spec.template"))
	if addon.Manager == "" && object.GetLabels()["addonmanager.kubernetes.io/mode"] != "" {
		addon.Manager = "the installer"
	}
	switch {
	case observed < object.GetGeneration():
		addon.Rollout = "its controller has yet to see the change"
	case following < wanted:
		addon.Rollout = fmt.Sprintf("%d of its %d pods are new and available", following, wanted)
	}
	return addon
}

// WithTag returns its image with another tag.
func (a *Addon) WithTag(tag string) string {
	repository, _ := nodetemplate.SplitImage(a.Image)
	return repository + ":" + tag
}

// SetProxyImage changes nothing else of kube-proxy. kubeadm would write its ConfigMap anew, and so undo an installer's
// choice of the apiserver that it uses.
func (a *Addon) SetProxyImage(ctx context.Context, client kubernetes.Interface, image string) error {
	pod := fields{"spec": fields{"containers": []fields{{"name": a.container, "image": image}}}}
	patch, err := json.Marshal(fields{"spec": fields{"template": pod}})
	if err != nil {
		return err
	}
	_, err = client.AppsV1().DaemonSets(metav1.NamespaceSystem).Patch(ctx, KubeProxy, types.StrategicMergePatchType,
		patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}
