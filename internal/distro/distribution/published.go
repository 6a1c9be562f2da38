package distribution

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// EtcdRole is the label of a k3s or RKE2 Node that runs an etcd member.
	EtcdRole = "node-role.kubernetes.io/etcd"
	// MasterRole is the only label of a control-plane Node on an OpenShift that was first installed long ago.
	MasterRole = "node-role.kubernetes.io/master"
	// OpenShiftSchedulerNamespace has the scheduler's pods, and its Lease too.
	OpenShiftSchedulerNamespace = "openshift-kube-scheduler"
	// K0sLeasePrefix begins the name of the Lease that each k0s controller holds among those of the Nodes.
	K0sLeasePrefix = "k0s-ctrl-"
)

// OtherRole returns the label of the servers that may lack [kube.ControlPlaneRole], or "".
func OtherRole(name cluster.DistributionName) string {
	return map[cluster.DistributionName]string{
		cluster.K3s:       EtcdRole,
		cluster.RKE2:      EtcdRole,
		cluster.OpenShift: MasterRole,
	}[name]
}

// MemberOf reads the condition that etcd's leader writes on the Nodes of k3s and RKE2. It returns nil if there is none.
func MemberOf(node *corev1.Node) *cluster.Condition {
	for _, condition := range node.Status.Conditions {
		if condition.Type != "EtcdIsVoter" {
			continue
		}
		state := map[string]cluster.MemberState{
			"MemberNotLearner": cluster.MemberVoter,
			"MemberIsLearner":  cluster.MemberLearner,
			"Unhealthy":        cluster.MemberUnhealthy,
			"NotAMember":       cluster.MemberAbsent,
		}[condition.Reason]
		if condition.Status == corev1.ConditionTrue {
			state = cluster.MemberVoter
		}
		if state != "" {
			return &cluster.Condition{State: state, Message: condition.Message}
		}
	}
	return nil
}

// OpenShiftPods lists the static pods of one component, which has a namespace of its own. Each is cut down to the
// component's container, since it has several others.
func OpenShiftPods(ctx context.Context, conn *kube.Conn, component string) ([]corev1.Pod, error) {
	app := component
	if component == kube.APIServer || component == kube.Scheduler {
		app = "openshift-" + component
	}
	options := metav1.ListOptions{LabelSelector: "app=" + app, ResourceVersion: "0"}
	list, err := conn.CoreV1().Pods("openshift-"+component).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		spec := &list.Items[i].Spec
		spec.Containers = slices.DeleteFunc(spec.Containers, func(c corev1.Container) bool {
			return c.Name != component
		})
	}
	return list.Items, nil
}

// OpenShiftEtcd returns what the etcd operator finds wrong with the members, or nil. A hosted OpenShift has none.
func OpenShiftEtcd(ctx context.Context, conn *kube.Conn) (*cluster.Condition, error) {
	etcds := schema.GroupVersionResource{Group: "operator.openshift.io", Version: "v1", Resource: "etcds"}
	object, err := conn.Dynamic.Resource(etcds).Get(ctx, "cluster", metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	status, message := conditionOf(object, "EtcdMembersDegraded")
	if status != "True" {
		return nil, nil
	}
	return &cluster.Condition{State: cluster.MemberUnhealthy, Message: message}, nil
}

// K0sMembers says of each EtcdMember whether it has joined, by the name of its controller. Older releases have none,
// and neither has a cluster that keeps its data in SQL.
func K0sMembers(ctx context.Context, conn *kube.Conn) (map[string]bool, error) {
	members := schema.GroupVersionResource{Group: "etcd.k0sproject.io", Version: "v1beta1", Resource: "etcdmembers"}
	list, err := conn.Dynamic.Resource(members).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	joined := map[string]bool{}
	for i := range list.Items {
		const leaseKey = "k0s.k0sproject.io/controller-lease"
		member := &list.Items[i]
		lease := cmp.Or(member.GetAnnotations()[leaseKey], member.GetLabels()[leaseKey], member.GetName())
		status, _ := conditionOf(member, "Joined")
		joined[strings.TrimPrefix(lease, K0sLeasePrefix)] = status == "True"
	}
	return joined, nil
}

func conditionOf(object *unstructured.Unstructured, kind string) (status, message string) {
	conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	for _, entry := range conditions {
		condition, _ := entry.(map[string]any)
		if condition["type"] == kind {
			status, _ = condition["status"].(string)
			message, _ = condition["message"].(string)
		}
	}
	return status, message
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
