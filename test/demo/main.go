// Demo shows kubectl-cp at work on a real control plane, and fails if a command does not end as the
// story expects. `make demo` runs it.
//
//	demo [-embedded] BIN_DIR
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

func main() {
	// The handler stays until the end, so that a second Ctrl-C cannot skip the clean-up.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	code := run(ctx, os.Args[1:], console{in: os.Stdin, out: os.Stdout}, os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, s console, stderr io.Writer) int {
	flags := flag.NewFlagSet("demo", flag.ContinueOnError)
	flags.SetOutput(stderr)
	embedded := flags.Bool("embedded", false, "use three embedded etcd members even where the lab can run")
	flags.Usage = func() {
		_, _ = fmt.Fprintln(stderr, "usage: demo [-embedded] BIN_DIR\n\nBIN_DIR is where `make build` puts the plugin.")
		flags.PrintDefaults()
	}
	if flags.Parse(args) != nil {
		return 2
	}
	if flags.NArg() != 1 {
		flags.Usage()
		return 2
	}
	binDir, err := filepath.Abs(flags.Arg(0))
	if err == nil {
		_, err = os.Stat(filepath.Join(binDir, "kubectl-cp_health"))
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "demo: the plugin is not built (run `make build`): %v\n", err)
		return 2
	}

	story := labStory
	unavailable := lab.Unavailable()
	if *embedded {
		story = embeddedStory
	} else if unavailable != nil {
		s.say("The full demo cannot run here: %v.\n# This shorter one needs only Go.", unavailable)
		story = embeddedStory
	}
	if err := story(ctx, s, binDir); err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("interrupted: %w", err)
		}
		_, _ = fmt.Fprintln(stderr, "demo:", err)
		return 1
	}
	s.say("Done. Every command ended as expected.")
	return 0
}
