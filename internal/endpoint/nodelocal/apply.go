package nodelocal

import (
	"context"
	_ "embed" // For the scripts.
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

var (
	//go:embed setserver.sh
	setServerScript string
	//go:embed closeidle.sh
	closeIdleScript string
)

const dialTimeout = 10 * time.Second

// Apply makes the edits of an inspection, once the node has shown that it can reach each apiserver that is new to
// it. It then reads the node again, to verify that nothing is left to change.
func (n Node) Apply(ctx context.Context, c Change, edits []Edit) error {
	for _, edit := range edits {
		for _, server := range edit.added {
			err := n.dial(ctx, server)
			if err != nil {
				const format = "%s cannot reach the apiserver on %s at %s: %w"
				return fmt.Errorf(format, n.Name, server.Name, server.hostPort(), err)
			}
		}
	}
	for _, edit := range edits {
		err := edit.apply(ctx)
		if err != nil {
			return err
		}
	}
	after, err := n.Inspect(ctx, c)
	if err == nil && len(after.Edits) > 0 {
		return fmt.Errorf("%s: something reverted this change: %s", n.Name, after.Edits[0].Description)
	}
	return err
}

func (n Node) dial(ctx context.Context, server Server) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := n.Host.DialContext(ctx, "tcp", server.hostPort())
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// verifiedRunner runs a proxy's commands only on the machine that the Node reports.
type verifiedRunner struct{ host host.Verified }

func (r verifiedRunner) Run(ctx context.Context, command host.Command) ([]byte, error) {
	return r.host.Change(ctx, command)
}

func (in *inspector) setServer(ctx context.Context, file, old, server string) error {
	restartKubelet := strconv.FormatBool(file == kubeletKubeconfig && in.Root == "")
	args := []string{in.Root + file, old, server, restartKubelet}
	_, err := in.Host.Change(ctx, host.Command{Script: setServerScript, Args: args})
	return err
}

func (in *inspector) reload(ctx context.Context, p proxy.Proxy, from, to string) error {
	err := p.Apply(ctx, from, to)
	if errors.Is(err, proxy.ErrConflict) {
		return fmt.Errorf("%s: %w", in.Name, err)
	}
	if err != nil || !strings.Contains(from, "worker_shutdown_timeout") {
		return err
	}
	// This only spares clients a failed request. If it does not work, nginx closes the connections itself.
	_, port := splitURL(in.settings.kubeletServer())
	_, _ = in.Host.Run(ctx, host.Command{Script: closeIdleScript, Args: []string{port}})
	return nil
}
