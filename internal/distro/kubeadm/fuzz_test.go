package kubeadm

import (
	"slices"
	"strings"
	"testing"
)

func FuzzAnEditIsMadeOrRefused(f *testing.F) {
	f.Add(editedManifest, "2h")
	f.Add("\ufeff"+strings.ReplaceAll(editedManifest, "\n", "\r\n"), "a: b # c")
	f.Add("x: &words [kube-apiserver, --event-ttl=1h]\nspec: {containers: [{command: *words}]}", "2h")
	f.Add("x: &flag --event-ttl=1h\nspec: {containers: [{command: [kube-apiserver, *flag]}]}", "2h")
	f.Add("spec: {containers: [{<<: {command: [kube-apiserver]}}]}", "2h")
	f.Fuzz(func(t *testing.T, manifest, value string) {
		edited, err := EditManifest(manifest, ofAPIServer(flagOf("event-ttl", value)))
		if err != nil {
			return
		}
		pod, err := ParsePod(edited)
		if err != nil || !slices.Equal(FlagValues(pod, "event-ttl"), []string{value}) {
			t.Errorf("%q is not set in %q: %v", value, edited, err)
		}
	})
}
