package handover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Lookup returns a ReplicaSet, a Deployment or a StatefulSet, or nil if there is none.
type Lookup func(kind, namespace, name string) (metav1.Object, error)

func builtIn(apiVersion, kind string) bool {
	return apiVersion == apps && slices.Contains([]string{kindDeployment, kindReplicaSet, kindStatefulSet}, kind)
}

// SubjectOf returns nil for a pod that has not opted in, or that has nothing to hand over.
func SubjectOf(p *corev1.Pod, lookup Lookup) (*Subject, error) {
	owner := metav1.GetControllerOf(p)
	if owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" || p.DeletionTimestamp != nil || p.Spec.NodeName == "" || ended(p) {
		return nil, nil
	}
	policy := ""
	for builtIn(owner.APIVersion, owner.Kind) {
		object, err := lookup(owner.Kind, p.Namespace, owner.Name)
		if err != nil {
			return nil, fmt.Errorf("read %s %s/%s: %w", owner.Kind, p.Namespace, owner.Name, err)
		}
		if object == nil || object.GetUID() != owner.UID {
			break
		}
		policy = object.GetAnnotations()[OptIn] // A ReplicaSet keeps its copy after its Deployment has opted out.
		above := metav1.GetControllerOf(object)
		if owner.Kind != kindReplicaSet || above == nil || above.Kind != kindDeployment || above.APIVersion != apps {
			break
		}
		owner = above
	}
	if policy = strings.TrimSpace(cmp.Or(p.Annotations[OptIn], policy)); policy == "" {
		return nil, nil
	}
	return &Subject{
		Namespace: p.Namespace, Policy: policy, Node: p.Spec.NodeName, Pod: Party{Name: p.Name, UID: p.UID},
		Workload: Workload{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID},
	}, nil
}

func ended(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}
