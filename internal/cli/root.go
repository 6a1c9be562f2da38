// Package cli turns a command line into a request, prints the result and chooses the exit code.
// It has a file for each command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// exit is an exit code, and the error of a command that has already said all there is to say.
type exit int

const (
	exitOK      exit = 0
	exitFailed  exit = 1
	exitUsage   exit = 2
	exitUnknown exit = 3
)

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func exitFor(status health.Status) exit {
	return map[health.Status]exit{health.Healthy: exitOK, health.Unhealthy: exitFailed,
		health.Unknown: exitUnknown}[status]
}

func usagef(format string, args ...any) error { return operation.Usagef(format, args...) }

// isUsage reports whether the error is that of a wrong command line or an invalid input file.
func isUsage(err error) bool {
	return operation.IsUsage(err) || errors.As(err, new(clients.TargetError))
}

// app is what every command shares.
type app struct {
	ui.Terminal
	prefix commandPrefix
}

// Run runs the command line, whose first word is the program's own name, and returns the exit code.
func Run(ctx context.Context, args []string, terminal ui.Terminal) int {
	klog.SetLogger(logr.Discard()) // client-go logs each route that fails, which is routine here.
	verb, asked := strings.CutPrefix(filepath.Base(args[0]), completerPrefix)
	if asked {
		args = slices.Concat([]string{"kubectl-cp_" + verb, cobra.ShellCompNoDescRequestCmd}, args[1:])
	}
	prefix, verb := parseProgramName(args[0])
	a := &app{Terminal: terminal, prefix: prefix}
	root := a.rootCommand(verb)
	root.SetArgs(args[1:])
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }

	command, err := root.ExecuteContextC(ctx)
	code := exitFailed
	switch {
	case err == nil:
		return 0
	case errors.As(err, &code):
		return int(code)
	case errors.Is(err, ui.ErrOutputClosed): // As after "| head", where a message would be noise.
		return int(code)
	case !parsed, isUsage(err):
		code = exitUsage
	}
	for line := range strings.Lines("error: " + strings.TrimSpace(err.Error())) {
		a.Notify(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  "))
	}
	if !parsed {
		a.Notify("See '" + command.CommandPath() + " --help'.")
	}
	return int(code)
}

// commands has the constructor of each verb, so that a run builds only its own command.
func (a *app) commands() map[string]func() *cobra.Command {
	return map[string]func() *cobra.Command{
		"drain":   a.drainCommand,
		"etcd":    a.etcdCommand,
		"health":  a.healthCommand,
		"lb":      a.lbCommand,
		"rollout": a.rolloutCommand,
		"scale":   a.scaleCommand,
		"upgrade": a.upgradeCommand,
	}
}

func (a *app) verbs() []string { return slices.Sorted(maps.Keys(a.commands())) }

// rootCommand is the verb's own command when the program's name has a verb in it.
func (a *app) rootCommand(verb string) *cobra.Command {
	root := &cobra.Command{Use: "cp", Short: "Check and change Kubernetes control planes"}
	name := strings.TrimRight(string(a.prefix), " -")
	build, known := a.commands()[verb]
	if known {
		root, name = build(), a.prefix.of(verb)
	} else {
		for _, build := range a.commands() {
			root.AddCommand(build())
		}
		root.AddCommand(a.installCommand())
		requireSubcommand(root)
	}
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: name}
	root.SilenceErrors, root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true, true
	root.Version = toolVersion()
	root.SetHelpFunc(a.help)
	root.SetUsageFunc(a.usage)
	root.SetFlagErrorFunc(explainFlagError)
	return root
}

func toolVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	return info.Main.Version
}
