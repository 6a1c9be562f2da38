package nodetemplate

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// reference is a path that a container is told to use.
type reference struct {
	pod       *corev1.Pod
	container *corev1.Container
	// file is the path as the container sees it.
	file   string
	socket bool
}

func (r reference) onHost() string { return hostPath(r.pod, r.container, r.file) }

// referencesOf returns the paths in a pod's flags and variables, and the single files that it mounts.
func referencesOf(pod *corev1.Pod) []reference {
	var references []reference
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		for _, file := range inputPaths(container) {
			references = append(references, reference{pod: pod, container: container, file: file})
		}
	}
	return references
}

func inputPaths(container *corev1.Container) []string {
	var values, outputs []string
	for _, arg := range argumentsOf(container) {
		if namesAnOutput(arg.flag) {
			outputs = append(outputs, arg.value)
		} else {
			values = append(values, strings.FieldsFunc(arg.value, func(r rune) bool { return r == ',' || r == ':' })...)
		}
	}
	for _, env := range container.Env {
		values = append(values, env.Value)
	}
	for _, mount := range container.VolumeMounts {
		if mount.ReadOnly {
			values = append(values, mount.MountPath)
		}
	}
	notAnInput := func(value string) bool { return !path.IsAbs(value) || slices.Contains(outputs, value) }
	return slices.DeleteFunc(values, notAnInput)
}

// namesAnOutput reports whether a flag says where a component writes.
func namesAnOutput(flag string) bool {
	suffixes := []string{"log-path", "log-file", "log-dir", "log-outputs", "data-dir", "wal-dir"}
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(flag, suffix) })
}

// pathValue matches the values in YAML or JSON that could name a file or a socket.
var pathValue = regexp.MustCompile(
	`:\s*["']?(unix://)?(/[\w./@+-]+|[\w./-]+\.(?:ya?ml|json|conf|kubeconfig|pem|crt|key)\b)`,
)

// nested returns the paths that a configuration file names, as an admission configuration names a
// webhook's kubeconfig, and an encryption configuration the socket of a KMS plugin.
func (r reference) nested(content []byte) []reference {
	var references []reference
	for _, match := range pathValue.FindAllSubmatch(content, -1) {
		inner := reference{pod: r.pod, container: r.container, file: string(match[2]), socket: len(match[1]) > 0}
		if !path.IsAbs(inner.file) {
			inner.file = path.Join(path.Dir(r.file), inner.file)
		}
		references = append(references, inner)
	}
	return references
}

// isConfigurationDir reports whether all of a directory's files are worth copying with the pod that mounts it.
func isConfigurationDir(dir string, cluster Cluster) bool {
	containsUnrelatedKeys := slices.ContainsFunc(
		slices.Concat(cluster.SharedFiles, []string{"/etc/kubernetes/manifests", "/etc/ssl"}),
		func(file string) bool { return isWithin(file, dir) },
	)
	isPKI := slices.ContainsFunc(cluster.PKIDirs, func(pki string) bool { return isWithin(dir, pki) })
	return isWithin(dir, "/etc") && !containsUnrelatedKeys && !isPKI && !isSystemCADir(dir)
}

// isHostSpecific reports whether every host has its own version of a file, from kubeadm or from its system.
func isHostSpecific(file string, cluster Cluster) bool {
	own := []string{
		"/etc/hosts", "/etc/hostname", "/etc/machine-id", "/etc/resolv.conf", "/etc/localtime", "/etc/os-release",
		"/etc/passwd", "/etc/group", "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
	}
	kubeconfigs := []string{"admin", "super-admin", "kubelet", "bootstrap-kubelet", "scheduler", "controller-manager"}
	for _, name := range kubeconfigs {
		own = append(own, "/etc/kubernetes/"+name+".conf")
	}
	pairs := []string{
		"apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client",
		"etcd/server", "etcd/peer", "etcd/healthcheck-client",
	}
	for _, pki := range cluster.PKIDirs {
		for _, pair := range pairs {
			own = append(own, path.Join(pki, pair+".crt"), path.Join(pki, pair+".key"))
		}
	}
	isVirtual := isWithin(file, "/proc") || isWithin(file, "/sys") || isWithin(file, "/dev")
	return isVirtual || slices.Contains(own, file)
}
