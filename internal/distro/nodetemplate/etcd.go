package nodetemplate

import (
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// makeNewMembers turns copies of the peers' etcd pods into pods of the joining member.
func makeNewMembers(pods []*corev1.Pod, in Input) {
	// A restore often leaves one member on a directory of its own, which a new member should not inherit.
	dataDirsDiffer := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return EtcdDataDir(pod) != EtcdDataDir(pods[0])
	})
	peerURL := "https://" + net.JoinHostPort(in.Joiner.Address, "2380")
	members := append(slices.Clone(in.InitialCluster), in.Joiner.Name+"="+peerURL)
	for _, pod := range pods {
		if dataDirsDiffer {
			moveDataDir(pod, in.Cluster.EtcdDataDir)
		}
		container := &pod.Spec.Containers[0]
		// These describe how the peer was bootstrapped. With --force-new-cluster the joiner would start a new cluster.
		removeFlags(container, "force-new-cluster", "initial-cluster-token")
		container.Env = slices.DeleteFunc(container.Env, func(env corev1.EnvVar) bool {
			return env.Name == "ETCD_FORCE_NEW_CLUSTER"
		})
		setFlag(container, "name", in.Joiner.Name)
		setFlag(container, "initial-advertise-peer-urls", peerURL)
		setFlag(container, "initial-cluster", strings.Join(members, ","))
		setFlag(container, "initial-cluster-state", "existing")
	}
}

// EtcdDataDir returns the directory on the host in which an etcd pod keeps its data, or "".
func EtcdDataDir(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	return hostPath(pod, &pod.Spec.Containers[0], kube.Flag(pod, "data-dir"))
}

func moveDataDir(pod *corev1.Pod, dir string) {
	container := &pod.Spec.Containers[0]
	mount, volume := mountOf(pod, container, kube.Flag(pod, "data-dir"))
	if mount == nil {
		return
	}
	mount.MountPath, volume.Path = dir, dir
	setFlag(container, "data-dir", dir)
}
