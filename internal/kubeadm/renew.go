package kubeadm

import (
	"context"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

// The note comes first, and a second attempt keeps the first one's.
const (
	renewScript = `note=/var/lib/kubectl-cp/renewal
(umask 077 && mkdir -p "$1/kubernetes")
[ -e "$note" ] || echo "$2" >"$note"
cp -a /etc/kubernetes/pki /etc/kubernetes/*.conf "$1/kubernetes/"
kubeadm certs renew all >&2`
	endRenewalScript = `rm -f /var/lib/kubectl-cp/renewal`

	// These hold a kubeconfig's certificate, which they read only once.
	restartScript = `if ! systemctl --quiet is-active kubelet; then
	echo "its kubelet does not run, and would not start them again" >&2
	exit 1
fi
for comm in $(grep -lsxE 'kube-controller|kube-scheduler|kube-vip' /proc/[0-9]*/comm); do
	process=${comm%/comm}
	[ "$process/ns/net" -ef /proc/self/ns/net ] || continue
	kill -TERM "${process#/proc/}" 2>/dev/null || true
done
`
)

// Renew renews a host's certificates, after copying the old ones to aside. It leaves a note, which
// tells a later run whether the node belongs in the load balancer.
func Renew(ctx context.Context, h ssh.Known, aside string, pooled bool) error {
	note := "unpooled"
	if pooled {
		note = "pooled"
	}
	_, err := h.Change(ctx, ssh.Command{Script: renewScript, Args: []string{aside, note}})
	return err
}

// EndRenewal removes the note that [Renew] left.
func EndRenewal(ctx context.Context, h ssh.Known) error {
	_, err := h.Change(ctx, ssh.Command{Script: endRenewalScript})
	return err
}

// Restart tells a host's components, but for etcd, to stop. The kubelet starts them again, so
// unlike a moved manifest this leaves nothing for us to undo.
func Restart(ctx context.Context, h ssh.Known) (APIServer, error) {
	old := APIServer{host: h}
	out, err := h.Change(ctx, ssh.Command{Script: restartScript + processesScript, Args: old.arguments("terminate")})
	old.only = " "
	for line := range strings.Lines(string(out)) {
		id, _, _ := strings.Cut(line, " ")
		old.only += id + " "
	}
	return old, err
}
