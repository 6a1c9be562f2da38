package octavia

import (
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestTimingsThatHaveAnOwnerAreNotWritten(t *testing.T) {
	manages := func(manager, timing string) string {
		return "managedFields: [{manager: " + manager + ", operation: Apply, " +
			"fieldsV1: {'f:spec': {'f:apiServerLoadBalancer': {'f:monitor': {'f:" + timing + "': {}}}}}}]"
	}
	const tracked = "annotations: {argocd.argoproj.io/tracking-id: x"
	const applied = `, kubectl.kubernetes.io/last-applied-configuration: ` +
		`'{"spec":{"apiServerLoadBalancer":{"monitor":{"delay":10}}}}'`
	monitor := cluster.Monitor{Delay: 7 * time.Second, Timeout: 5 * time.Second, MaxRetries: 5, MaxRetriesDown: 3}
	for metadata, owner := range map[string]string{
		manages("kustomize-controller", "delay"): "Flux",
		manages("capi-topology", "delay"):        "ClusterClass",
		tracked + applied + "}":                  "Argo CD",
		// Git holds the object, and not the timing that changes.
		tracked + "}": "",
		manages("kustomize-controller", "timeout"): "",
	} {
		object := &unstructured.Unstructured{}
		data, err := yaml.YAMLToJSON([]byte("{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, " +
			"kind: OpenStackCluster, " +
			"metadata: {name: infra, namespace: ns, " + metadata + "}, " +
			"spec: {apiServerLoadBalancer: {enabled: true}}}"))
		if err := errors.Join(err, object.UnmarshalJSON(data)); err != nil {
			t.Fatal(err)
		}
		client := fake.NewSimpleDynamicClient(runtime.NewScheme(), object)
		c, err := findCAPO(t.Context(), client, "ns", "infra")
		if err != nil {
			t.Fatal(err)
		}
		_, err = c.recordMonitor(t.Context(), c.object, monitor)
		patched := client.Actions()[len(client.Actions())-1].GetVerb() == "patch"
		refusal, refused := errors.AsType[*health.Refusal](err)
		switch {
		case owner == "" && (err != nil || !patched):
			t.Errorf("%s: not written: %v", metadata, err)
		case owner == "":
		case !refused || patched:
			t.Errorf("%s: written: %v", metadata, err)
		case !strings.Contains(refusal.Reason, owner) || !strings.Contains(refusal.Hint, "monitor.delay to 7"):
			t.Errorf("%s: %+v", metadata, refusal)
		}
	}
}
