// Command kubectl-cp checks and changes Kubernetes control planes. It is a kubectl and clusterctl
// plugin, and reads the name that it was called by.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"
	_ "time/tzdata" // A window's zone must load in an image that holds nothing else, and on Windows.

	"github.com/kubectlcp/kubectl-cp/internal/cli"
	"github.com/kubectlcp/kubectl-cp/internal/ui"
)

func main() {
	usual := debug.SetGCPercent(400) // Most runs are over before their few megabytes are worth collecting.
	time.AfterFunc(time.Second, func() { debug.SetGCPercent(usual) })
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // The first signal asks for a safe stop; a second one kills.
	os.Exit(cli.Run(ctx, os.Args, ui.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Env: os.Environ()}))
}
