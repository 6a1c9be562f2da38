package kubeadm

import (
	"bytes"
	"context"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// pullScript goes through the runtime's CRI, which knows the site's mirrors.
const pullScript = `socket=$1
shift
if command -v crictl >/dev/null; then
	for image; do crictl --runtime-endpoint "$socket" --image-endpoint "$socket" pull "$image" >/dev/null; done
else
	config=$(mktemp)
	trap 'rm -f "$config"' EXIT
	cat >"$config"
	kubeadm config images pull --config "$config" >/dev/null
fi`

// Pull fetches images onto a host that is to join.
func Pull(ctx context.Context, h host.Verified, config *Config, node *NewNode, images []string) error {
	nodeText, err := config.initConfiguration(node, fields{"advertiseAddress": node.Address})
	if err != nil {
		return err
	}
	_, err = h.Change(ctx, host.Command{
		Script: pullScript,
		Args:   append([]string{"unix://" + node.CRISocket}, images...),
		Stdin:  bytes.NewReader(append(nodeText, config.Text()...)),
	})
	return err
}
