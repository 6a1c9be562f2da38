package hostfacts

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
)

// CertificatesDirOf returns kubeadm's certificatesDir, as an apiserver's flags show it.
func CertificatesDirOf(apiServer *corev1.Pod) string {
	container := apiServer.Spec.Containers[0]
	return certificatesDir(nodetemplate.ParseFlags(slices.Concat(container.Command, container.Args)))
}
