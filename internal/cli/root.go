// Package cli turns a command line into options and wires the other packages together.
// It has a file for each command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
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
	return map[health.Status]exit{health.Healthy: exitOK, health.Unhealthy: exitFailed, health.Unknown: exitUnknown}[status]
}

// usageError is a wrong command line or an invalid input file.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// app is what every command shares.
type app struct {
	ui.Terminal
	spelling spelling
}

// Run runs the command line, whose first word is the program's own name, and returns the exit code.
func Run(ctx context.Context, args []string, terminal ui.Terminal) int {
	klog.SetLogger(logr.Discard()) // client-go logs each route that fails, which is routine here.
	if verb, asked := strings.CutPrefix(filepath.Base(args[0]), completerPrefix); asked {
		args = slices.Concat([]string{"kubectl-cp_" + verb, cobra.ShellCompNoDescRequestCmd}, args[1:])
	}
	spelling, verb := spellingOf(args[0])
	a := &app{Terminal: terminal, spelling: spelling}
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
	case !parsed, errors.As(err, &usageError{}):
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

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.drainCommand(), a.etcdCommand(), a.healthCommand(), a.lbCommand(), a.rolloutCommand(), a.scaleCommand(),
	}
}

// rootCommand is the verb's own command when the program's name has a verb in it.
func (a *app) rootCommand(verb string) *cobra.Command {
	root, name := &cobra.Command{Use: "cp", Short: "Check and change Kubernetes control planes"}, strings.TrimRight(string(a.spelling), " -")
	commands := a.commands()
	at := slices.IndexFunc(commands, func(command *cobra.Command) bool { return command.Name() == verb })
	if at >= 0 {
		root, name = commands[at], a.spelling.of(verb)
	} else {
		root.AddCommand(append(commands, a.installCommand())...)
		requireSubcommand(root)
	}
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: name}
	root.SilenceErrors, root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true, true
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.SetUsageFunc(a.usage)
	root.SetFlagErrorFunc(explainFlagError)
	return root
}
