package capi

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	kindCluster      = "Cluster"
	kindControlPlane = "KubeadmControlPlane"
	kindMachine      = "Machine"
	kindHealthCheck  = "MachineHealthCheck"
)

// object reads a Cluster API object by dotted paths. Where the two API versions keep a field in
// different places, a caller names both, and the first that is set counts.
type object struct{ *unstructured.Unstructured }

func (o object) key() string { return o.GetNamespace() + "/" + o.GetName() }

func (o object) field(paths ...string) any {
	for _, path := range paths {
		value, found, _ := unstructured.NestedFieldNoCopy(o.Object, strings.Split(path, ".")...)
		if found && value != nil {
			return value
		}
	}
	return nil
}

func (o object) text(paths ...string) string {
	text, _ := o.field(paths...).(string)
	return text
}

func (o object) number(paths ...string) (n int, set bool) {
	value, set := o.field(paths...).(int64)
	return int(value), set
}

func (o object) items(paths ...string) []object {
	list, _ := o.field(paths...).([]any)
	var items []object
	for _, item := range list {
		if fields, ok := item.(map[string]any); ok {
			items = append(items, object{&unstructured.Unstructured{Object: fields}})
		}
	}
	return items
}

func (o object) texts(path string) []string {
	texts, _, _ := unstructured.NestedStringSlice(o.Object, strings.Split(path, ".")...)
	return texts
}

func (o object) annotated(key string) bool {
	_, found, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "annotations", key)
	return found
}

// condition returns a new-style condition's message on one line, and whether it is True.
func (o object) condition(kind string) (message string, holds bool) {
	for _, c := range o.items("status.v1beta2.conditions", "status.conditions") {
		if c.text("type") == kind {
			words := strings.Fields(strings.ReplaceAll(c.text("message"), "* ", ""))
			return strings.Join(words, " "), c.text("status") == "True"
		}
	}
	return "", false
}
