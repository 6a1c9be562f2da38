// Package gitops tells which tool would put a field back to what Git holds.
package gitops

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Helm puts a field back only when someone upgrades the release.
const Helm = "Helm"

type tool struct {
	name     string
	managers []string
	// marks are labels or annotations by which the tool tracks its objects.
	marks []string
}

func tools() []tool {
	return []tool{
		{
			"Argo CD", []string{"argocd-controller", "argocd-application-controller"},
			[]string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"},
		},
		{
			"Flux", []string{"kustomize-controller", "helm-controller"},
			[]string{"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"},
		},
		{Helm, []string{"helm", "Helm"}, []string{"meta.helm.sh/release-name"}},
	}
}

// Path formats a dotted path as managedFields does.
func Path(dotted string) []string {
	return strings.Split("f:"+strings.ReplaceAll(dotted, ".", ".f:"), ".")
}

// Item formats the entry of a list whose entries are keyed by name.
func Item(name string) string {
	key, _ := json.Marshal(map[string]string{"name": name})
	return "k:" + string(key)
}

// Writer names the tool that is recorded as having written the field, if any.
func Writer(o metav1.Object, path []string) string {
	for _, tool := range tools() {
		if tool.wrote(o, path) {
			return tool.name
		}
	}
	return ""
}

// Owner is [Writer] for a field that manifests usually set, so that a tool which tracks the object is taken to own it.
func Owner(o metav1.Object, path []string) string {
	writer := Writer(o, path)
	if writer != "" {
		return writer
	}
	for _, tool := range tools() {
		// A server-side apply lists exactly what Git holds. Any other kind tells nothing, so assume the worst.
		exact := tool.hasEntry(o, func(e metav1.ManagedFieldsEntry) bool {
			return e.Operation == metav1.ManagedFieldsOperationApply
		})
		if !exact && tool.tracks(o) {
			return tool.name
		}
	}
	return ""
}

// Declarer names the tool whose manifests hold a field that they often leave out, or the ClusterClass that does.
func Declarer(o metav1.Object, dotted string) string {
	path := Path(dotted)
	topology := tool{name: "its ClusterClass", managers: []string{"capi-topology"}}
	if topology.wrote(o, path) {
		return topology.name
	}
	writer := Writer(o, path)
	if writer != "" {
		return writer
	}
	// A later write takes a field away from its manager, and leaves the record of a client-side apply as it was.
	var applied map[string]any
	_ = json.Unmarshal([]byte(o.GetAnnotations()["kubectl.kubernetes.io/last-applied-configuration"]), &applied)
	if _, found, _ := unstructured.NestedFieldNoCopy(applied, strings.Split(dotted, ".")...); found {
		return Owner(o, path)
	}
	return ""
}

func (t tool) hasEntry(o metav1.Object, match func(metav1.ManagedFieldsEntry) bool) bool {
	return slices.ContainsFunc(o.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return slices.Contains(t.managers, e.Manager) && e.Subresource == "" && match(e)
	})
}

func (t tool) wrote(o metav1.Object, path []string) bool {
	return t.hasEntry(o, func(e metav1.ManagedFieldsEntry) bool { return manages(e, path) })
}

func (t tool) tracks(o metav1.Object) bool {
	return slices.ContainsFunc(t.marks, func(key string) bool {
		_, annotated := o.GetAnnotations()[key]
		return annotated || o.GetLabels()[key] != ""
	})
}

func manages(entry metav1.ManagedFieldsEntry, path []string) bool {
	if entry.FieldsV1 == nil {
		return false
	}
	raw, err := entry.FieldsV1.MarshalJSON()
	var fields map[string]any
	if err != nil || json.Unmarshal(raw, &fields) != nil {
		return false
	}
	_, found, _ := unstructured.NestedFieldNoCopy(fields, path...)
	return found
}
