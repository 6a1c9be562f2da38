package capi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func parse(t *testing.T, kind, fields string) object {
	t.Helper()
	o := object{&unstructured.Unstructured{}}
	data, err := yaml.YAMLToJSON([]byte("{apiVersion: test/v1, kind: " + kind + ", " + fields + "}"))
	if err == nil {
		err = o.UnmarshalJSON(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestDescribeControlPlane(t *testing.T) {
	const idle = "spec: {replicas: 3, version: v1.34.0}"
	for name, test := range map[string]struct{ clusterObject, kcp, want string }{
		"plain": {"", idle, "cp spec.replicas=3"},
		"topology": {
			"spec: {topology: {controlPlane: {replicas: 5}}}", idle, "wl spec.topology.controlPlane.replicas=5",
		},
		"topology sets no count": {"spec: {topology: {version: v1.34.0}}", idle, "cp spec.replicas=3"},
		"upgrade to come":        {"spec: {topology: {version: v1.35.0}}", idle, "cp spec.replicas=3 busy"},
		"paused":                 {"spec: {paused: true}", idle, "cp spec.replicas=3 Cluster wl"},
		"v1beta2 rollout": {
			"", idle + ", status: {conditions: [{type: RollingOut, status: 'True'}]}", "cp spec.replicas=3 busy",
		},
		"v1beta2 at rest": {
			"", idle + ", status: {conditions: [{type: RollingOut, status: 'False'}]}", "cp spec.replicas=3",
		},
		"v1beta2 scaling": {
			"", idle + ", status: {conditions: [{type: ScalingUp, status: 'True', message: '* waits  for etcd'}]}",
			"cp spec.replicas=3 waits for etcd",
		},
		"v1beta1 rollout": {"", idle + ", status: {replicas: 3, updatedReplicas: 1}", "cp spec.replicas=3 busy"},
		"v1beta1 remediation": {
			"",
			idle + ", status: {conditions: [{type: Ready}], v1beta2: {conditions: [{type: Remediating, " +
				"status: 'True'}]}}",
			"cp spec.replicas=3 busy",
		},
	} {
		got := describeControlPlane(parse(t, kindCluster, "metadata: {name: wl}, "+test.clusterObject),
			parse(t, kindControlPlane, "metadata: {name: cp}, "+test.kcp), 3)
		text := fmt.Sprintf("%s %s=%d %s%s", got.Field.Name, got.Field.Path, got.Replicas, got.Paused, got.Progress)
		if got.Busy != "" {
			text += "busy"
		}
		if strings.TrimSpace(text) != test.want {
			t.Errorf("%s: %q, want %q", name, text, test.want)
		}
	}
}

func TestDescribeMachine(t *testing.T) {
	got := describeMachine(parse(t, kindMachine, `
  metadata: {
	name: m,
	uid: u,
	deletionTimestamp: "2030-01-01T00:00:00Z",
	annotations: {cluster.x-k8s.io/delete-machine: ""},
},
  spec: {failureDomain: a},
  status: {nodeRef: {name: cp1}, conditions: [{type: Deleting, status: "True", message: draining}],
    addresses: [{type: ExternalIP, address: 192.0.2.1}, {type: InternalIP, address: 10.0.0.1}]}`))
	want := Machine{
		Machine: cluster.Machine{
			Name:              "m",
			UID:               "u",
			Deleting:          true,
			MarkedForDeletion: true,
			Progress:          "draining",
			Node:              "cp1",
		},
		Zone:      "a",
		Addresses: []string{"10.0.0.1"},
	}
	want.OtherAddresses = []string{"192.0.2.1"}
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
}

func TestGitOpsOwner(t *testing.T) {
	manages := func(manager, operation, field string) string {
		return fmt.Sprintf("{manager: %s, operation: %s, fieldsV1: {'f:spec': {'f:%s': {}}}}", manager, operation,
			field)
	}
	for metadata, want := range map[string]string{
		"managedFields: [" + manages("kubectl", "Apply", "replicas") + "]":              "",
		"managedFields: [" + manages("kustomize-controller", "Apply", "replicas") + "]": "Flux",
		"managedFields: [" + manages("helm", "Update", "replicas") + "]":                "Helm",
		"annotations: {argocd.argoproj.io/tracking-id: x}":                              "Argo CD",
		// Git holds the object, and leaves spec.replicas out.
		"labels: {kustomize.toolkit.fluxcd.io/name: x}, managedFields: [" +
			manages("kustomize-controller", "Apply", "version") + "]": "",
		"managedFields: [" + manages("argocd-controller", "Apply", "version") + ", " +
			manages("helm", "Update", "replicas") + "]": "Helm",
	} {
		got := gitops.Owner(parse(t, kindControlPlane, "metadata: {"+metadata+"}"), gitops.Path("spec.replicas"))
		if got != want {
			t.Errorf("%s: %q, want %q", metadata, got, want)
		}
	}
}

func TestAKubeconfigSecretMustBeSelfContained(t *testing.T) {
	for user, want := range map[string]string{
		"token: s3cret": "<nil>",
		"exec: {apiVersion: client.authentication.k8s.io/v1, command: login}": "runs a command",
		"auth-provider: {name: oidc}":                                         "runs a command",
		"tokenFile: token":                                                    "refers to files",
		"client-key: key.pem":                                                 "refers to files",
		"client-key-data: [s3cret]":                                           "no valid kubeconfig",
	} {
		_, err := selfContainedKubeconfig([]byte(`{current-context: c,
			contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://wl.invalid"}}], users: [{name: u, user: {` + user + "}}]}"))
		text := fmt.Sprint(err)
		if !strings.Contains(text, want) || strings.Contains(text, "s3cret") {
			t.Errorf("%s: %v, want %q", user, err, want)
		}
	}
}

func serve(t *testing.T, handler http.HandlerFunc) *kube.API {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return api
}

func TestDiscoverPicksTheNewestKnownVersion(t *testing.T) {
	for versions, want := range map[string]string{
		`{"version": "v1beta1"}, {"version": "v1beta2"}`: "v1beta2",
		`{"version": "v1beta1"}`:                         "v1beta1",
		`{"version": "v9"}`:                              "",
	} {
		m, err := Discover(t.Context(), serve(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "APIGroup", "versions": [%s]}`, versions)
		}))
		if (err != nil) != (want == "") || err == nil && m.Version != want {
			t.Errorf("%s: %+v, %v", versions, m, err)
		}
	}
	if _, err := Discover(t.Context(), serve(t, http.NotFound)); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("with no such group: %v", err)
	}
}

func TestOnlyAFloatingIPThatIsNamedOutlivesItsMachine(t *testing.T) {
	for spec, want := range map[string]bool{`{}`: false, `{"apiServerFloatingIP": "192.0.2.1"}`: true} {
		api := serve(t, func(w http.ResponseWriter, r *http.Request) {
			const object = `{"apiVersion": "test/v1", "kind": "Any", "spec": %s}`
			switch {
			case strings.HasSuffix(r.URL.Path, "/v1beta1/namespaces/ns/openstackclusters/infra"):
				_, _ = fmt.Fprintf(w, object, spec)
			case strings.Contains(r.URL.Path, "openstackclusters"):
				http.NotFound(w, r)
			case strings.HasSuffix(r.URL.Path, "/machines"):
				_, _ = io.WriteString(w, `{"apiVersion": "test/v1", "kind": "MachineList", "items": [
					{"kind": "Machine", "status": {"addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}]}}]}`)
			default:
				_, _ = fmt.Fprintf(w, object, `{"controlPlaneEndpoint": {"host": "192.0.2.1"}}`)
			}
		})
		c := &Cluster{
			Management: &Management{API: api, Version: "v1beta2"}, Namespace: "ns", Name: "wl", controlPlane: "cp",
			InfrastructureKind: KindOpenStackCluster, InfrastructureName: "infra",
		}
		state, err := c.Read(t.Context())
		if err != nil || !state.Machines[0].HoldsEndpoint || state.Machines[0].EndpointReattaches != want {
			t.Errorf("%s: %+v, %v", spec, state.Machines, err)
		}
	}
}

func TestWritesAreBoundToWhatWasConfirmed(t *testing.T) {
	sent := make(chan string, 2)
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent <- r.URL.Path + " " + string(body)
		_, _ = io.WriteString(w, `{"apiVersion": "test/v1", "kind": "Any"}`)
	})
	c := &Cluster{Management: &Management{API: api, Version: "v1beta1"}, Namespace: "ns"}
	field := cluster.Field{Kind: kindControlPlane, Name: "cp", UID: "u1", Path: "spec.replicas"}
	if err := errors.Join(c.SetReplicas(t.Context(), field, 3, 1),
		c.SetDeleteAnnotation(t.Context(), "m", "u2", false)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`/apis/controlplane.cluster.x-k8s.io/v1beta1/namespaces/ns/kubeadmcontrolplanes/cp ` +
			`[{"op":"test","path":"/metadata/uid","value":"u1"},` +
			`{"op":"test","path":"/spec/replicas","value":3},{"op":"replace","path":"/spec/replicas","value":1}]`,
		`/apis/cluster.x-k8s.io/v1beta1/namespaces/ns/machines/m ` +
			`{"metadata":{"annotations":{"cluster.x-k8s.io/delete-machine":null},"uid":"u2"}}`,
	} {
		got := <-sent
		if got != want {
			t.Errorf("sent %s\nwant %s", got, want)
		}
	}
}
