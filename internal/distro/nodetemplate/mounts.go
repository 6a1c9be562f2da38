package nodetemplate

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// mountOf returns the mount through which a container sees a path on its host, or nil.
func mountOf(
	pod *corev1.Pod, container *corev1.Container, file string,
) (*corev1.VolumeMount, *corev1.HostPathVolumeSource) {
	var deepest *corev1.VolumeMount
	for i, mount := range container.VolumeMounts {
		deeper := deepest == nil || len(mount.MountPath) > len(deepest.MountPath)
		if deeper && isWithin(file, mount.MountPath) {
			deepest = &container.VolumeMounts[i]
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if deepest != nil && volume.Name == deepest.Name && volume.HostPath != nil {
			return deepest, volume.HostPath
		}
	}
	return nil, nil
}

// hostPath returns where a container's path is on its host, or "" if it is not there.
func hostPath(pod *corev1.Pod, container *corev1.Container, file string) string {
	mount, volume := mountOf(pod, container, file)
	if mount == nil {
		return ""
	}
	return path.Join(volume.Path, mount.SubPath, strings.TrimPrefix(path.Clean(file), path.Clean(mount.MountPath)))
}

// isWithin reports whether file is dir, or lies under it.
func isWithin(file, dir string) bool {
	file, dir = path.Clean(file), path.Clean(dir)
	return file == dir || strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}

// isSystemCADir reports whether kubeadm mounts a directory just because the host's distribution has it.
func isSystemCADir(dir string) bool {
	systemDirs := []string{
		"/etc/ssl/certs",
		"/etc/pki",
		"/etc/ca-certificates",
		"/usr/share/ca-certificates",
		"/usr/local/share/ca-certificates",
	}
	return slices.ContainsFunc(systemDirs, func(system string) bool { return isWithin(dir, system) })
}
