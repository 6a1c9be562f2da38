package handover

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/kubetest"
)

// objectStore is as much of an API server as the tests of operators need: one namespace, and no controller.
type objectStore struct {
	mu sync.Mutex
	// objects are kept by RESOURCE/NAME.
	objects map[string]*unstructured.Unstructured
	writes  int
	// refuses maps a resource to the status with which every request for it fails.
	refuses map[string]int
}

// fakeCluster is a namespace named shop, with a client.
type fakeCluster struct {
	*testing.T
	*objectStore
	api *kube.API
}

func newFakeCluster(t *testing.T) fakeCluster {
	store := &objectStore{objects: map[string]*unstructured.Unstructured{}, refuses: map[string]int{}}
	config := kubetest.Serve(t, store)
	config.ContentType = "application/json"
	api, err := kube.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return fakeCluster{t, store, api}
}

func (s *objectStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	code, reply := s.answer(r)
	if reply == nil {
		reply = map[string]any{"apiVersion": "v1", "kind": "Status", "code": code, "message": http.StatusText(code)}
	}
	if code >= http.StatusBadRequest {
		reply["status"] = metav1.StatusFailure
	}
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *objectStore) answer(r *http.Request) (int, map[string]any) {
	_, key, namespaced := strings.Cut(r.URL.Path, "/namespaces/shop/")
	if !namespaced {
		key = path.Base(r.URL.Path)
	}
	key, isEviction := strings.CutSuffix(key, "/eviction")
	resource, name, _ := strings.Cut(key, "/")
	body, _ := io.ReadAll(r.Body)
	stored, sent := s.objects[key], &unstructured.Unstructured{}
	switch {
	case s.refuses[resource] != 0:
		return s.refuses[resource], nil
	case strings.HasPrefix(resource, "v1"): // With no resource listed, the client guesses the plural.
		return http.StatusOK, map[string]any{"apiVersion": "v1", "kind": "APIResourceList"}
	case r.Method == http.MethodGet && name == "":
		return http.StatusOK, s.list(resource, r.URL.Query().Get("labelSelector"), r.URL.Query().Get("fieldSelector"))
	case r.Method == http.MethodPost && name == "":
		_ = sent.UnmarshalJSON(body)
		key = resource + "/" + sent.GetName()
		if s.objects[key] != nil {
			return http.StatusConflict, nil
		}
		sent.SetUID(types.UID(fmt.Sprint("uid-", s.writes)))
		sent.SetNamespace("shop")
	case stored == nil:
		return http.StatusNotFound, nil
	case r.Method == http.MethodGet:
		return http.StatusOK, stored.Object
	case r.Method == http.MethodDelete, isEviction:
		delete(s.objects, key)
		return http.StatusOK, nil
	case r.Method == http.MethodPut:
		if sent.UnmarshalJSON(body) != nil || sent.GetResourceVersion() != stored.GetResourceVersion() {
			return http.StatusConflict, nil
		}
	default:
		patched, err := applyPatch(stored, r.Header.Get("Content-Type"), body)
		if err != nil || sent.UnmarshalJSON(patched) != nil {
			return http.StatusUnprocessableEntity, nil
		}
	}
	s.writes++
	sent.SetResourceVersion(fmt.Sprint(s.writes))
	s.objects[key] = sent
	return http.StatusOK, sent.Object
}

func applyPatch(object *unstructured.Unstructured, kind string, patch []byte) ([]byte, error) {
	old, _ := object.MarshalJSON()
	if kind != string(types.JSONPatchType) {
		return jsonpatch.MergePatch(old, patch)
	}
	operations, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, err
	}
	return operations.Apply(old)
}

func (s *objectStore) list(resource, labelSelector, fieldSelector string) map[string]any {
	selector, _ := labels.Parse(labelSelector)
	items := []any{}
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		object := s.objects[key]
		node, _, _ := unstructured.NestedString(object.Object, "spec", "nodeName")
		onNode := fieldSelector == "" || fieldSelector == "spec.nodeName="+node
		if path.Dir(key) == resource && onNode && selector.Matches(labels.Set(object.GetLabels())) {
			items = append(items, object.Object)
		}
	}
	return map[string]any{"items": items}
}

func (o fakeCluster) must(err error) {
	o.Helper()
	if err != nil {
		o.Fatal(err)
	}
}

func resourceOf(object *unstructured.Unstructured) schema.GroupVersionResource {
	return object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(object.GetKind()) + "s")
}

// create takes YAML.
func (o fakeCluster) create(format string, args ...any) *unstructured.Unstructured {
	o.Helper()
	object := &unstructured.Unstructured{}
	o.must(yaml.Unmarshal(fmt.Appendf([]byte("---\n"), strings.ReplaceAll(format, "\t", " "), args...), object))
	client := o.api.Conn().Dynamic.Resource(resourceOf(object)).Namespace("shop")
	object, err := client.Create(o.Context(), object, metav1.CreateOptions{})
	o.must(err)
	return object
}

func (o fakeCluster) policy(name, text string) {
	o.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {policy.yaml: %q}}`, name, text)
}

func ownedBy(owner *unstructured.Unstructured, controller bool) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: %t}]",
		owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID(), controller)
}

// pod makes one that has an emptyDir. It is Ready if it has a node.
func (o fakeCluster) pod(owner *unstructured.Unstructured, name, node, podLabels string) {
	o.create(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}, %s},
		spec: {nodeName: %q, containers: [{name: main, image: main}], volumes: [{name: tmp, emptyDir: {}}]},
		status: {phase: Pending, conditions: [{type: Ready, status: %q}]}}`,
		name, podLabels, ownedBy(owner, true), node, map[bool]string{true: "True", false: "False"}[node != ""])
}

func (o fakeCluster) pods(selector string) []corev1.Pod {
	pods, err := o.api.Conn().CoreV1().Pods("shop").List(o.Context(), metav1.ListOptions{LabelSelector: selector})
	o.must(err)
	return pods.Items
}

func (o fakeCluster) deletePod(name string) {
	o.must(o.api.Conn().CoreV1().Pods("shop").Delete(o.Context(), name, metav1.DeleteOptions{}))
}

// subjectOn returns the one pod of a node, which must have opted in.
func (o fakeCluster) subjectOn(node string) Subject {
	o.Helper()
	listed, err := (&Runner{API: o.api}).ListPods(o.Context(), node, kube.DrainOptions{DeleteEmptyDirData: true})
	if err != nil || len(listed.Handovers) != 1 {
		o.Fatalf("the handovers from %s are %v, %v", node, listed.Handovers, err)
	}
	return listed.Handovers[0]
}
