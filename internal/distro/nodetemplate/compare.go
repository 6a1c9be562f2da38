package nodetemplate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// setting is the value of one flag, variable, image or mount of a pod.
type setting struct {
	value string
	// secret is true if the value must not be shown.
	secret bool
}

// settingsOf returns what decides a pod's behaviour, in a form that order and spelling do not change.
// Probes and resource requests are left out: they may differ between hosts without harm.
func settingsOf(pod *corev1.Pod) map[string]setting {
	settings := map[string]setting{}
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		for _, s := range containerSettings(pod, container) {
			name := s.Label()
			switch s.Kind {
			case cluster.SettingVariable:
				name = "the variable " + s.Name
			case cluster.SettingMount:
				name = "the mount at " + s.Name
			}
			if i > 0 {
				name += " of the container " + container.Name
			}
			settings[name] = setting{value: strings.Join(s.Values, " "), secret: s.Secret}
		}
	}
	return settings
}

func mayBeSecret(arg argument) bool {
	namesASecret := slices.ContainsFunc([]string{"secret", "password", "token", "key"}, func(word string) bool {
		return strings.Contains(arg.flag, word)
	})
	return namesASecret && !strings.HasPrefix(arg.value, "/") || strings.Contains(arg.value, "@")
}

// differences describes each setting in which the pods of two hosts differ.
func differences(first, second *corev1.Pod, firstHost, secondHost string) []string {
	a, b := settingsOf(first), settingsOf(second)
	names := slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b)))
	slices.Sort(names)
	var found []string
	for _, name := range slices.Compact(names) {
		inFirst, firstHas := a[name]
		inSecond, secondHas := b[name]
		switch {
		case !secondHas:
			found = append(found, fmt.Sprintf("%s has %s, and %s does not", firstHost, name, secondHost))
		case !firstHas:
			found = append(found, fmt.Sprintf("%s has %s, and %s does not", secondHost, name, firstHost))
		case inFirst.value == inSecond.value:
		case inFirst.secret || inSecond.secret:
			found = append(found, fmt.Sprintf("%s differs between %s and %s", name, firstHost, secondHost))
		default:
			const format = "%s is %s on %s, and %s on %s"
			found = append(found, fmt.Sprintf(format, name, inFirst.value, firstHost, inSecond.value, secondHost))
		}
	}
	return found
}
