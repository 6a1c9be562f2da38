package capi

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// gitOpsOwner names the tool that would put the field at path back, if any.
func gitOpsOwner(o object, path string) string {
	tools := []struct {
		name     string
		managers []string
		// marks are labels or annotations by which the tool tracks its objects.
		marks []string
	}{
		{"Argo CD", []string{"argocd-controller", "argocd-application-controller"}, []string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"}},
		{"Flux", []string{"kustomize-controller", "helm-controller"}, []string{"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"}},
		{"Helm", []string{"helm", "Helm"}, []string{"meta.helm.sh/release-name"}},
	}
	for _, tool := range tools {
		appliesServerSide := false
		for _, entry := range o.GetManagedFields() {
			if !slices.Contains(tool.managers, entry.Manager) || entry.Subresource != "" {
				continue
			}
			if manages(entry, path) {
				return tool.name
			}
			appliesServerSide = appliesServerSide || entry.Operation == metav1.ManagedFieldsOperationApply
		}
		// A server-side apply lists exactly what Git holds. Any other kind tells nothing, so assume the worst.
		if appliesServerSide {
			continue
		}
		if slices.ContainsFunc(tool.marks, func(key string) bool { return o.annotated(key) || o.GetLabels()[key] != "" }) {
			return tool.name
		}
	}
	return ""
}

func manages(entry metav1.ManagedFieldsEntry, path string) bool {
	if entry.FieldsV1 == nil {
		return false
	}
	raw, err := entry.FieldsV1.MarshalJSON()
	var fields map[string]any
	if err != nil || json.Unmarshal(raw, &fields) != nil {
		return false
	}
	_, found, _ := unstructured.NestedFieldNoCopy(fields, strings.Split("f:"+strings.ReplaceAll(path, ".", ".f:"), ".")...)
	return found
}
