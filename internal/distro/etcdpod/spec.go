package etcdpod

import (
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	labelKey  = "app.kubernetes.io/name"
	name      = "kubectl-cp-snapshot"
	container = "etcdctl"

	// mainScript ends the pod, and with it the download, once the heartbeat has stopped. A client
	// that was killed or cut off would otherwise keep etcd's read transaction open.
	mainScript = `/bin/sleep 45; while /bin/rm /work/heartbeat; do /bin/sleep 45; done`
	// heartbeatScript must run more often than mainScript checks for it.
	heartbeatScript = `: >/work/heartbeat`

	// saveScript has etcdctl write to a pipe, by a link at the name of its temporary file. etcdctl
	// then fails to sync that file, so only the snapshot's checksum tells whether it is complete.
	// The sleep is there because a runtime may drop output that is still buffered when a process exits.
	saveScript = `/bin/ln -s /proc/self/fd/3 /work/snapshot.part || exit
etcdctl --endpoints="$1" --cacert=/tls/trusted-ca-file --cert=/tls/cert-file --key=/tls/key-file \
	snapshot save /work/snapshot 3>&1 1>&2 | /bin/cat
/bin/sleep 15`
)

// snapshotPod returns a pod with the image, the user and the certificates of an etcd pod, for its node.
// It can write to nothing on that node.
func snapshotPod(etcd *corev1.Pod, node *corev1.Node) (*corev1.Pod, error) {
	model := etcd.Spec.Containers[0]
	security := &corev1.SecurityContext{}
	if model.SecurityContext != nil {
		security = model.SecurityContext.DeepCopy()
	}
	security.ReadOnlyRootFilesystem = new(true)
	security.AllowPrivilegeEscalation = new(false)
	security.Privileged = nil

	pod := podBeside(etcd, mainScript)
	pod.Spec.SecurityContext = etcd.Spec.SecurityContext
	pod.Spec.Containers[0].SecurityContext = security
	for _, flag := range []string{"trusted-ca-file", "cert-file", "key-file"} {
		file := pathOnNode(etcd, kube.Flag(etcd, flag))
		if file == "" {
			return nil, fmt.Errorf("the --%s of pod %s is not a file on its node", flag, etcd.Name)
		}
		mountFromNode(pod, flag, file, "/tls/"+flag, corev1.HostPathFile)
	}
	mountShell(pod, node)
	return pod, nil
}

// podBeside returns a pod that runs a script on the model's node, in its image. It needs [mountShell].
func podBeside(model *corev1.Pod, script string) *corev1.Pod {
	inMemory := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: name + "-",
			Namespace:    model.Namespace,
			Labels:       map[string]string{labelKey: name},
		},
		Spec: corev1.PodSpec{
			NodeName:                     model.Spec.NodeName,
			HostNetwork:                  true,
			RestartPolicy:                corev1.RestartPolicyNever,
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false),
			Volumes:                      []corev1.Volume{{Name: "work", VolumeSource: inMemory}},
			Containers: []corev1.Container{{
				Name:                     container,
				Image:                    model.Spec.Containers[0].Image,
				ImagePullPolicy:          corev1.PullIfNotPresent,
				Command:                  []string{"/bin/sh", "-c", script},
				VolumeMounts:             []corev1.VolumeMount{{Name: "work", MountPath: "/work"}},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
}

func mountShell(pod *corev1.Pod, node *corev1.Node) {
	for _, dir := range shellDirs(node.Status.NodeInfo) {
		mountFromNode(pod, "host"+strings.ReplaceAll(dir, "/", "-"), dir, dir, corev1.HostPathDirectory)
	}
}

// mountFromNode adds a read-only mount.
func mountFromNode(pod *corev1.Pod, name, from, to string, kind corev1.HostPathType) {
	source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: from, Type: &kind}}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: to, ReadOnly: true})
}

// shellDirs are the node's directories that its shell needs. etcd's binaries are in none of them.
func shellDirs(info corev1.NodeSystemInfo) []string {
	dirs := []string{"/bin", "/lib", "/usr/bin", "/usr/lib"}
	// A pod that mounts a missing directory never starts, and Debian has no /lib64 on ARM.
	debian := strings.Contains(info.OSImage, "Debian") || strings.Contains(info.OSImage, "Ubuntu")
	if debian && strings.HasPrefix(info.Architecture, "arm") {
		return dirs
	}
	return append(dirs, "/lib64")
}

// pathOnNode returns where a file of the pod's first container is on the node, or "".
func pathOnNode(pod *corev1.Pod, file string) string {
	var innermost corev1.VolumeMount
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		mount.MountPath = path.Clean(mount.MountPath)
		contains := file == mount.MountPath || strings.HasPrefix(file, mount.MountPath+"/")
		if contains && len(mount.MountPath) > len(innermost.MountPath) {
			innermost = mount
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == innermost.Name && volume.HostPath != nil {
			return path.Join(volume.HostPath.Path, innermost.SubPath, strings.TrimPrefix(file, innermost.MountPath))
		}
	}
	return ""
}
