package admission

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// probeName is the name of the objects in dry runs.
const probeName = "kubectl-cp-dry-run"

// podSpec meets the restricted Pod Security Standard and asks for resources, so that few policies object to it.
const podSpec = `{"automountServiceAccountToken": false, "restartPolicy": %q,
	"securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
	"containers": [{"name": "pause", "image": "registry.k8s.io/pause:3.10",
		"resources": {"limits": {"cpu": "10m", "memory": "16Mi"}},
		"securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
			"capabilities": {"drop": ["ALL"]}}}]}`

// Write is a kind of write that every cluster needs. With a namespace, it can be tried in a dry run.
type Write struct {
	Operation registration.OperationType
	Group     string
	// Resource may have a subresource, as in pods/binding.
	Resource  string
	Kind      string
	Namespace string

	clusterScoped bool
	// fields are those of a new object, beside its metadata.
	fields string
	// existing names the object that an update is tried on, and home its namespace if it is in only one.
	existing, home string
}

// Writes returns the writes that every cluster needs, the most telling first. node may be empty.
func Writes(node string) []Write {
	const create, update = registration.Create, registration.Update
	template := func(restart string) string {
		return `"template": {"metadata": {"labels": {"app": "` + probeName + `"}}, "spec": ` +
			fmt.Sprintf(podSpec, restart) + "}"
	}
	workload := `"spec": {"selector": {"matchLabels": {"app": "` + probeName + `"}}, ` + template("Always") + "}"
	writes := []Write{
		{Operation: create, Resource: "pods", Kind: "Pod", fields: `"spec": ` + fmt.Sprintf(podSpec, "Always")},
		{Operation: create, Resource: "pods/binding", Kind: "Binding", fields: `"target": {"name": "none"}`},
		LeaseRenewal(kube.Scheduler),
		{Operation: update, Resource: "nodes/status", Kind: "Node", clusterScoped: true, existing: node},
		{Operation: update, Resource: "nodes", Kind: "Node", clusterScoped: true, existing: node},
		{Operation: update, Resource: "pods/status", Kind: "Pod"},
		{Operation: update, Resource: "pods", Kind: "Pod"},
		{Operation: registration.Delete, Resource: "pods", Kind: "Pod"},
	}
	for _, kind := range []string{"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"} {
		resource := strings.ToLower(kind) + "s"
		writes = append(writes,
			Write{Operation: create, Group: "apps", Resource: resource, Kind: kind, fields: workload},
			Write{Operation: update, Group: "apps", Resource: resource, Kind: kind})
	}
	return append(writes,
		Write{Operation: create, Group: "batch", Resource: "jobs", Kind: "Job",
			fields: `"spec": {` + template("Never") + "}"},
		Write{Operation: create, Resource: "configmaps", Kind: "ConfigMap"},
		Write{Operation: update, Resource: "configmaps", Kind: "ConfigMap", existing: "kube-root-ca.crt"},
		Write{Operation: create, Resource: "secrets", Kind: "Secret"},
		Write{Operation: update, Resource: "secrets", Kind: "Secret"},
		Write{Operation: create, Resource: "services", Kind: "Service", fields: `"spec": {"clusterIP": "None"}`},
		Write{Operation: update, Group: "discovery.k8s.io", Resource: "endpointslices", Kind: "EndpointSlice"},
		Write{Operation: create, Resource: "serviceaccounts", Kind: "ServiceAccount"},
		Write{Operation: create, Resource: "namespaces", Kind: "Namespace", clusterScoped: true},
		Write{Operation: create, Resource: "nodes", Kind: "Node", clusterScoped: true},
	)
}

// NewPod is the creation of a Pod in the default namespace, which is tried in every cluster.
func NewPod() Write {
	write := Writes("")[0]
	write.Namespace = metav1.NamespaceDefault
	return write
}

// LeaseRenewal is the update of a component's leader Lease.
func LeaseRenewal(component string) Write {
	return Write{
		Operation: registration.Update,
		Group:     "coordination.k8s.io",
		Resource:  "leases",
		Kind:      "Lease",
		Namespace: metav1.NamespaceSystem,
		existing:  component,
		home:      metav1.NamespaceSystem,
	}
}

// String is a verb and a resource: "create pods".
func (w Write) String() string { return strings.ToLower(string(w.Operation)) + " " + w.Resource }

func (w Write) canBeTried() bool { return w.Operation == registration.Create || w.existing != "" }

// DryRun returns the request that passes through admission as the write would, and stores nothing.
func (w Write) DryRun() kube.Request {
	path := "/api/v1"
	if w.Group != "" {
		path = "/apis/" + w.Group + "/v1"
	}
	if !w.clusterScoped {
		path += "/namespaces/" + w.Namespace
	}
	resource, subresource, _ := strings.Cut(w.Resource, "/")
	path += "/" + resource
	if subresource != "" || w.existing != "" {
		path += "/" + cmp.Or(w.existing, probeName)
	}
	if subresource != "" {
		path += "/" + subresource
	}
	path += "?dryRun=All&fieldValidation=Ignore"
	if w.Operation == registration.Update {
		return kube.Request{Method: http.MethodPatch, Path: path, Body: "{}"}
	}
	body := `{"metadata": {"name": "` + probeName + `"}`
	if w.fields != "" {
		body += ", " + w.fields
	}
	return kube.Request{Method: http.MethodPost, Path: path, Body: body + "}"}
}
