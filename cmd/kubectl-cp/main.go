// Command kubectl-cp checks and changes Kubernetes control planes. It is a kubectl and clusterctl
// plugin, and reads the name that it was called by.
package main

import (
	"context"
	"os"
	_ "time/tzdata" // A window's zone must load in an image that holds nothing else, and on Windows.

	"github.com/kubectlcp/kubectl-cp/internal/cli"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
)

func main() {
	ctx, stop := context.WithCancelCause(context.Background())
	stopOnSignals(stop)
	closed := func() { stop(ui.ErrOutputClosed) }
	os.Exit(cli.Run(ctx, os.Args, ui.Terminal{
		In:  os.Stdin,
		Out: ui.WatchPipe(os.Stdout, closed),
		Err: ui.WatchPipe(os.Stderr, closed),
		Env: os.Environ(),
	}))
}
