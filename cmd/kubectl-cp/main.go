// Command kubectl-cp checks and changes Kubernetes control planes. It is a kubectl and clusterctl
// plugin, and reads the name that it was called by.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // A window's zone must load in an image that holds nothing else, and on Windows.

	"github.com/kubectlcp/kubectl-cp/internal/cli"
	_ "github.com/kubectlcp/kubectl-cp/internal/lategc"
	"github.com/kubectlcp/kubectl-cp/internal/ui"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // The first signal asks for a safe stop; a second one kills.
	os.Exit(cli.Run(ctx, os.Args, ui.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Env: os.Environ()}))
}
