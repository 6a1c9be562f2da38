package handover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxOwnerDepth bounds a walk up owner references, which can form a cycle.
const maxOwnerDepth = 5

// Lookup returns an owner of pods, or nil if there is none. The kind is ReplicaSet, Deployment or StatefulSet, or
// that of a custom resource in kubectl's fully qualified form: HumioCluster.v1alpha1.core.humio.com.
type Lookup func(kind, namespace, name string) (metav1.Object, error)

func builtIn(apiVersion, kind string) bool {
	return apiVersion == appsV1 && slices.Contains([]string{kindDeployment, kindReplicaSet, kindStatefulSet}, kind)
}

// SubjectOf returns nil for a pod that has not opted in, or that has nothing to hand over.
func SubjectOf(p *corev1.Pod, lookup Lookup) (*Subject, error) {
	owner := metav1.GetControllerOf(p)
	movable := owner != nil && owner.Kind != "DaemonSet" && owner.Kind != "Node"
	running := p.Spec.NodeName != "" && p.DeletionTimestamp == nil && !finished(p)
	if !movable || !running {
		return nil, nil
	}
	// Walk up from a ReplicaSet to its Deployment. The annotation that is nearest to the pod counts, except that a
	// ReplicaSet keeps a copy of its Deployment's after the Deployment has opted out.
	policy := ""
	next := owner
	for builtIn(owner.APIVersion, owner.Kind) {
		object, err := lookUpOwner(lookup, owner.Kind, p.Namespace, owner)
		if err != nil {
			return nil, err
		}
		if object == nil {
			break
		}
		policy = optInOf(object)
		next = metav1.GetControllerOf(object)
		nextIsDeployment := next != nil && next.Kind == kindDeployment && next.APIVersion == appsV1
		if owner.Kind != kindReplicaSet || !nextIsDeployment {
			break
		}
		owner = next
	}
	policy = cmp.Or(optInOf(p), policy)
	if policy == "" {
		var err error
		policy, err = customOptIn(lookup, p.Namespace, next)
		if policy == "" {
			return nil, err
		}
	}
	subject := &Subject{
		Namespace: p.Namespace,
		Policy:    policy,
		Node:      p.Spec.NodeName,
		Pod:       PodRef{Name: p.Name, UID: p.UID},
		Workload:  Workload{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID},
	}
	if isHumioCluster(subject.Workload) {
		subject.Pool = humioPoolOf(p.Name)
	}
	return subject, nil
}

func optInOf(object metav1.Object) string {
	return strings.TrimSpace(object.GetAnnotations()[OptInAnnotation])
}

// lookUpOwner returns nil if the owner has gone, even if another has taken its name.
func lookUpOwner(lookup Lookup, kind, namespace string, owner *metav1.OwnerReference) (metav1.Object, error) {
	object, err := lookup(kind, namespace, owner.Name)
	if err != nil {
		return nil, fmt.Errorf("read %s %s/%s: %w", owner.Kind, namespace, owner.Name, err)
	}
	if object == nil || object.GetUID() != owner.UID {
		return nil, nil
	}
	return object, nil
}

// customOptIn returns the policy of the nearest custom resource that names one, beginning with owner.
func customOptIn(lookup Lookup, namespace string, owner *metav1.OwnerReference) (string, error) {
	for depth := 0; owner != nil && depth < maxOwnerDepth; depth++ {
		group, version, _ := strings.Cut(owner.APIVersion, "/")
		if !strings.Contains(group, ".") { // A custom resource's group has a dot, unlike apps and batch.
			break
		}
		object, err := lookUpOwner(lookup, owner.Kind+"."+version+"."+group, namespace, owner)
		if err != nil || object == nil {
			return "", err
		}
		if optInOf(object) != "" {
			return optInOf(object), nil
		}
		// Strimzi does not mark a KafkaNodePool as the controller of its StrimziPodSet.
		owner = metav1.GetControllerOf(object)
		owners := object.GetOwnerReferences()
		if len(owners) == 1 {
			owner = &owners[0]
		}
	}
	return "", nil
}

func finished(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}
