package kubeadm

import (
	"context"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

// IsKubeVIP reports whether a static pod's manifest is kube-vip's, which is the same on every node.
func IsKubeVIP(file string) bool { return strings.Contains(file, "kube-vip") }

// IsLocalProxy reports whether it is a proxy or a VRRP daemon in front of the apiservers. Those
// have a configuration of their own for each host, which we cannot make.
func IsLocalProxy(file string) bool {
	return strings.Contains(file, "haproxy") || strings.Contains(file, "nginx") || strings.Contains(file, "keepalived")
}

// CarryOver gives a host that has joined those of a peer's manifests that can be copied.
func CarryOver(ctx context.Context, h *ssh.Host, manifests map[string]string) error {
	for file, text := range manifests {
		if !IsKubeVIP(file) {
			continue
		}
		// Only the node that ran kubeadm init has super-admin.conf.
		text = strings.ReplaceAll(text, "/etc/kubernetes/super-admin.conf", "/etc/kubernetes/admin.conf")
		if err := h.WriteFile(ctx, manifestDir+file, []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}
