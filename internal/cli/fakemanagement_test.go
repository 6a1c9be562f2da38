package cli_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/cli"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
)

// fakeManagement is a read-only API that holds the Cluster team/wl, and is that Cluster's own API too. It has no
// controllers, so it shows only what a command reads and plans. The lab has the real ones.
type fakeManagement struct {
	t          *testing.T
	kubeconfig string

	mu      sync.Mutex
	objects map[string]*unstructured.Unstructured
	// forbidden holds requests as "list leases" or "get leases".
	forbidden []string
	writes    []string
}

const capiVersion = "cluster.x-k8s.io/v1beta2"

func daysAgo(days int) string { return time.Now().AddDate(0, 0, -days).UTC().Format(time.RFC3339) }

func newFakeManagement(t *testing.T) *fakeManagement {
	m := &fakeManagement{t: t, objects: map[string]*unstructured.Unstructured{}}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	config := fmt.Sprintf("---\n{current-context: test, "+
		"contexts: [{name: test, context: {cluster: c, namespace: team}}], "+
		"clusters: [{name: c, cluster: {server: %q}}]}", server.URL)
	m.kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	err := os.WriteFile(m.kubeconfig, []byte(config), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	m.put("v1", "Secret", "wl-kubeconfig", "", "data: {value: "+base64.StdEncoding.EncodeToString([]byte(config))+"}")
	m.putCluster("", "")
	return m
}

// put stores an object, whose name is also its UID. metadata and fields are the insides of YAML mappings.
func (m *fakeManagement) put(apiVersion, kind, name, metadata, fields string) {
	m.t.Helper()
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, uid: %[3]s, namespace: team, %s}, %s}",
		apiVersion, kind, name, metadata, fields)
	o := &unstructured.Unstructured{}
	data, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = o.UnmarshalJSON(data)
	}
	if err != nil {
		m.t.Fatalf("%s: %v", text, err)
	}
	own := map[string]string{"cluster.x-k8s.io/cluster-name": "wl"}
	maps.Copy(own, o.GetLabels())
	o.SetLabels(own)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[strings.ToLower(kind)+"s/"+name] = o
}

func (m *fakeManagement) putCluster(annotations, spec string) {
	m.put(capiVersion, "Cluster", "wl", "creationTimestamp: "+daysAgo(40)+", annotations: {"+annotations+"}",
		"spec: {controlPlaneEndpoint: {host: 192.0.2.1}, "+spec+"}")
}

func ownedBy(apiVersion, kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %[3]s, controller: true}]",
		apiVersion, kind, name)
}

// putWorkers makes the MachineDeployment md, whose Machines w1, w2 and so on were made with their Cluster.
func (m *fakeManagement) putWorkers(metadata string, nodeAges ...int) {
	m.put(capiVersion, "MachineDeployment", "md", metadata, fmt.Sprintf("spec: {replicas: %d}", len(nodeAges)))
	made := "creationTimestamp: " + daysAgo(40) + ", "
	m.put(capiVersion, "MachineSet", "set", made+ownedBy(capiVersion, "MachineDeployment", "md"), "")
	for i, days := range nodeAges {
		name := fmt.Sprint("w", i+1)
		m.put(capiVersion, "Machine", name, made+ownedBy(capiVersion, "MachineSet", "set"), "spec: {clusterName: wl}, "+
			"status: {nodeRef: {name: "+name+"}, conditions: [{type: Available, status: 'True'}]}")
		m.put("v1", "Node", name, "creationTimestamp: "+daysAgo(days),
			"status: {conditions: [{type: Ready, status: 'True'}]}")
	}
}

// putControlPlane makes a KubeadmControlPlane with the one Machine cp1.
func (m *fakeManagement) putControlPlane(annotations, status string) {
	const apiVersion = "controlplane." + capiVersion
	m.putCluster("", "controlPlaneRef: {kind: KubeadmControlPlane, name: plane}, "+
		"infrastructureRef: {kind: OpenStackCluster, name: infra}")
	m.put("infrastructure.cluster.x-k8s.io/v1beta2", "OpenStackCluster", "infra", "", "spec: {}")
	m.put(apiVersion, "KubeadmControlPlane", "plane", "", "spec: {replicas: 1}")
	m.put(capiVersion, "Machine", "cp1",
		"labels: {cluster.x-k8s.io/control-plane: ''}, annotations: {"+annotations+"}, "+
			ownedBy(apiVersion, "KubeadmControlPlane", "plane"), "spec: {clusterName: wl}, status: {"+status+"}")
}

var resourcePath = regexp.MustCompile(`^/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/[^/]+)?/([^/]+)(?:/([^/]+))?$`)

func (m *fakeManagement) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	code, reply := m.answer(r)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(reply)
}

func (m *fakeManagement) answer(r *http.Request) (int, any) {
	type fields = map[string]any
	failure := func(code int, reason string) (int, any) {
		return code, fields{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}
	}
	match := resourcePath.FindStringSubmatch(r.URL.Path)
	switch {
	case r.Method != http.MethodGet:
		m.writes = append(m.writes, r.Method+" "+r.URL.Path)
		return failure(http.StatusForbidden, "Forbidden")
	case r.URL.Path == "/readyz":
		return http.StatusOK, "ok"
	case r.URL.Path == "/apis/cluster.x-k8s.io":
		versions := []fields{{"version": "v1beta2"}}
		return http.StatusOK, fields{"apiVersion": "v1", "kind": "APIGroup", "versions": versions}
	case match == nil:
		return failure(http.StatusNotFound, "NotFound")
	}
	resource, name := match[1], match[2]
	verb := "get "
	if name == "" {
		verb = "list "
	}
	if slices.Contains(m.forbidden, verb+resource) {
		return failure(http.StatusForbidden, "Forbidden")
	}
	o := m.objects[resource+"/"+name]
	if o != nil {
		return http.StatusOK, o
	}
	if name != "" {
		return failure(http.StatusNotFound, "NotFound")
	}
	selector, _ := labels.Parse(r.URL.Query().Get("labelSelector"))
	_, onNode, _ := strings.Cut(r.URL.Query().Get("fieldSelector"), "spec.nodeName=")
	items := []any{}
	for _, key := range slices.Sorted(maps.Keys(m.objects)) {
		o := m.objects[key]
		node, _, _ := unstructured.NestedString(o.Object, "spec", "nodeName")
		if strings.HasPrefix(key, resource+"/") && selector.Matches(labels.Set(o.GetLabels())) && node == onNode {
			items = append(items, o)
		}
	}
	apiVersion := "v1"
	group, found := strings.CutPrefix(r.URL.Path, "/apis/")
	if found {
		apiVersion = strings.Join(strings.Split(group, "/")[:2], "/")
	}
	kind := strings.ToUpper(resource[:1]) + strings.TrimSuffix(resource[1:], "s") + "List"
	return http.StatusOK, fields{"apiVersion": apiVersion, "kind": kind, "items": items}
}

// run demands the exit code, and that the output holds each phrase. It returns standard output.
func (m *fakeManagement) run(line string, code int, phrases ...string) string {
	m.t.Helper()
	args := strings.Fields("kubectl-cp_" + line + " --kubeconfig " + m.kubeconfig)
	var out, errOut bytes.Buffer
	got := cli.Run(m.t.Context(), args, ui.Terminal{In: strings.NewReader(""), Out: &out, Err: &errOut})
	text := errOut.String() + out.String()
	if got != code {
		m.t.Errorf("%s: exit code %d, want %d:\n%s", line, got, code, text)
	}
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			m.t.Errorf("%s: the output lacks %q:\n%s", line, phrase, text)
		}
	}
	return out.String()
}

func (m *fakeManagement) requireNoWrite() {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.writes) > 0 {
		m.t.Errorf("it sent %q", m.writes)
	}
}

func (m *fakeManagement) forbid(request string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.forbidden = append(m.forbidden, request)
}
