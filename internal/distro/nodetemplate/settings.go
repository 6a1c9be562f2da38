package nodetemplate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Settings returns what decides the behaviour of a pod's first container, in the manifest's order.
// Probes, resource requests and the mounts of the system's CAs are left out: hosts may differ in those without harm.
func Settings(pod *corev1.Pod) []cluster.Setting {
	if pod == nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	return containerSettings(pod, &pod.Spec.Containers[0])
}

func containerSettings(pod *corev1.Pod, container *corev1.Container) []cluster.Setting {
	var settings []cluster.Setting
	add := func(kind cluster.SettingKind, name, value string, secret bool) {
		at := slices.IndexFunc(settings, func(s cluster.Setting) bool { return s.Kind == kind && s.Name == name })
		if at < 0 {
			at = len(settings)
			settings = append(settings, cluster.Setting{Kind: kind, Name: name})
		}
		settings[at].Values = append(settings[at].Values, value)
		settings[at].Secret = settings[at].Secret || secret
	}
	add(cluster.SettingImage, "", container.Image, false)
	for _, arg := range argumentsOf(container) {
		if arg.flag == "" {
			add(cluster.SettingCommand, "", arg.value, true)
		} else {
			add(cluster.SettingFlag, arg.flag, arg.value, mayBeSecret(arg))
		}
	}
	for _, env := range container.Env {
		value := env.Value
		if env.ValueFrom != nil {
			value = env.ValueFrom.String()
		}
		add(cluster.SettingVariable, env.Name, value, true)
	}
	for _, mount := range container.VolumeMounts {
		if !isSystemCADir(mount.MountPath) {
			add(cluster.SettingMount, mount.MountPath, hostPath(pod, container, mount.MountPath), false)
		}
	}
	return settings
}

// HostPath returns where a path in a pod's first container is on its host, or "" if it is not there.
func HostPath(pod *corev1.Pod, file string) string {
	if pod == nil || len(pod.Spec.Containers) == 0 || file == "" {
		return ""
	}
	return hostPath(pod, &pod.Spec.Containers[0], file)
}

// Generic puts placeholders where text has the host's own name or addresses, so that its peers' can be compared.
func (h Host) Generic(text string) string {
	mentioned := func(own string) bool { return own != "" && strings.Contains(text, own) }
	if !mentioned(h.Name) && !mentioned(h.Address) && !slices.ContainsFunc(h.Addresses, mentioned) {
		return text
	}
	text = addressPattern.ReplaceAllStringFunc(text, func(address string) string {
		if address == h.Address || slices.Contains(h.Addresses, address) {
			return "<address>"
		}
		return address
	})
	return Host{Name: h.Name}.mapIdentity(text, Host{Name: "<name>"})
}
