//go:build e2e && linux

package distributions_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
)

const (
	controlPlane = "node-role.kubernetes.io/control-plane=true"
	etcdRole     = "node-role.kubernetes.io/etcd=true"
)

func (p plane) client() *kubernetes.Clientset {
	config := sshtest.Must(clientcmd.BuildConfigFromFlags("", p.dir+"/kubeconfig"))
	config.QPS = -1
	return kubernetes.NewForConfigOrDie(config)
}

// create makes the objects of a manifest for the rest of the test.
func (p plane) create(format string, args ...any) {
	p.Helper()
	manifest := "---\n" + fmt.Sprintf(format, args...)
	p.kubectl(manifest, "create --validate=false -f -")
	p.Cleanup(func() { p.kubectl(manifest, "delete --ignore-not-found --wait=false -f -") })
}

// node adds a Ready Node with a fresh Lease.
func (p plane) node(name, version, os, labelList string, conditions ...corev1.NodeCondition) {
	nodes := p.client().CoreV1().Nodes()
	kubelet := corev1.DaemonEndpoint{Port: int32(p.closedPort)}
	node, err := nodes.Create(p.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: sshtest.Must(labels.ConvertSelectorToLabelsMap(labelList))},
		Status: corev1.NodeStatus{
			Conditions:      append(conditions, corev1.NodeCondition{Type: corev1.NodeReady, Status: "True"}),
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: kubelet},
			NodeInfo:        corev1.NodeSystemInfo{KubeletVersion: version, OSImage: os},
		},
	}, metav1.CreateOptions{})
	p.must(err)
	p.remove("/api/v1/nodes/" + name)
	p.lease("kube-node-lease", name, node.UID)
}

// lease adds one that was just renewed, and that outlasts the test however slowly that runs.
func (p plane) lease(namespace, name string, owner types.UID) {
	owners := ""
	if owner != "" {
		owners = fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "name": %q, "uid": %q}`, name, owner)
	}
	path := "/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases"
	p.post(path, name, `{"metadata": {"name": %q, "ownerReferences": [%s]},
		"spec": {"holderIdentity": %[1]q, "leaseDurationSeconds": 137, "renewTime": %[3]q}}`, name, owners, ago(0))
}

func ago(age time.Duration) string { return time.Now().Add(-age).UTC().Format(metav1.RFC3339Micro) }

// lapse makes a Lease ten minutes old.
func (p plane) lapse(namespace, name string) {
	p.patch("/apis/coordination.k8s.io/v1/namespaces/"+namespace+"/leases/"+name,
		`{"spec": {"renewTime": %q}}`, ago(10*time.Minute))
}

func (p plane) post(path, name, format string, args ...any) {
	p.Helper()
	p.must(p.client().RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/json").
		Body(fmt.Appendf(nil, format, args...)).Do(p.Context()).Error())
	p.remove(path + "/" + name)
}

func (p plane) patch(path, format string, args ...any) {
	p.Helper()
	kind := types.MergePatchType
	if strings.HasPrefix(path, "/api/v1/") {
		kind = types.StrategicMergePatchType
	}
	p.must(p.client().RESTClient().Patch(kind).AbsPath(path).Body(fmt.Appendf(nil, format, args...)).
		Do(p.Context()).Error())
}

// remove deletes an object when the test ends, unless it has gone.
func (p plane) remove(path string) {
	p.Cleanup(func() {
		p.client().RESTClient().Delete().AbsPath(path).Param("gracePeriodSeconds", "0").Do(context.Background())
	})
}

// staticPod adds the mirror of a pod that runs. Its own container need not be the first.
func (p plane) staticPod(namespace, node, labelsJSON string, containers ...string) {
	var specs, statuses []string
	for _, container := range containers {
		// A probe that tries the process's own port must find one that this test holds.
		specs = append(specs, fmt.Sprintf(`{"name": %q, "image": "example.com/image:v1", "args": ["--secure-port=%d"]}`,
			container, p.closedPort))
		statuses = append(statuses, fmt.Sprintf(`{"name": %q, "ready": true}`, container))
	}
	name, pods := containers[len(containers)-1]+"-"+node, "/api/v1/namespaces/"+namespace+"/pods"
	p.post(pods, name, `{"metadata": {"name": %q, "labels": %s, "annotations": {"kubernetes.io/config.mirror": "1"}},
		"spec": {"nodeName": %q, "hostNetwork": true, "containers": [%s]}}`,
		name, labelsJSON, node, strings.Join(specs, ","))
	p.patch(pods+"/"+name+"/status", `{"status": {"phase": "Running", "containerStatuses": [%s]}}`,
		strings.Join(statuses, ","))
}

// componentPods adds pods that are labelled as kubeadm's are.
func (p plane) componentPods(node string, components ...string) {
	for _, component := range components {
		labelsJSON := fmt.Sprintf(`{"component": %q, "tier": "control-plane"}`, component)
		p.staticPod("kube-system", node, labelsJSON, component)
	}
}

func (p plane) crash(pod, container string) {
	p.patch(pod+"/status", `{"status": {"containerStatuses": [{"name": %q, "ready": false, "restartCount": 7,
		"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}`, container)
}

// define adds a custom resource that belongs to no namespace, and returns the path of its objects.
func (p plane) define(group, version, kind string) string {
	plural := strings.ToLower(kind) + "s"
	p.create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.%s},
  spec: {group: %[2]s, scope: Cluster, names: {plural: %[1]s, kind: %[3]s}, versions: [{name: %s, served: true,
    storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		plural, group, kind, version)
	path := "/apis/" + group + "/" + version + "/" + plural
	p.await("get --raw " + path)
	return path
}

func voter() corev1.NodeCondition {
	return corev1.NodeCondition{Type: "EtcdIsVoter", Status: "True", Reason: "MemberNotLearner"}
}
