package cli

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// commandPrefix is what the user types before a verb: "kubectl cp-" or "clusterctl cp ".
type commandPrefix string

func (s commandPrefix) of(verb string) string { return string(s) + verb }

// parseProgramName reads the name that the program was called by. kubectl cannot reach a plugin named
// kubectl-cp, since cp is built in, so each verb has a name of its own, such as kubectl-cp_health.
func parseProgramName(program string) (s commandPrefix, verb string) {
	name := strings.TrimSuffix(filepath.Base(program), ".exe")
	for _, host := range []string{"kubectl", "clusterctl"} {
		verb, ok := strings.CutPrefix(name, host+"-cp_")
		if ok {
			return commandPrefix(host + " cp-"), verb
		}
	}
	if name == "clusterctl-cp" {
		return "clusterctl cp ", ""
	}
	return commandPrefix(name + " "), ""
}

// examples writes each "cp-" at the start of a line as the user types it.
func (a *app) examples(text string) string {
	var out strings.Builder
	for line := range strings.Lines(strings.TrimSpace(text)) {
		rest, ok := strings.CutPrefix(line, "cp-")
		if ok {
			line = a.prefix.of(rest)
		}
		if line != "\n" {
			out.WriteString("  ")
		}
		out.WriteString(line)
	}
	return out.String()
}

// kubectlFlag marks a flag that kubectl has too. There are twenty, and they would bury ours.
const kubectlFlag = "kubectl-flag"

func (a *app) usage(command *cobra.Command) error {
	var text strings.Builder
	if command.HasAvailableSubCommands() {
		text.WriteString("Usage:\n")
		if strings.Contains(command.Use, " ") {
			fmt.Fprintf(&text, "  %s\n", command.UseLine())
		}
		fmt.Fprintf(&text, "  %s COMMAND [flags]\n\nCommands:\n", command.CommandPath())
		for _, sub := range command.Commands() {
			if sub.IsAvailableCommand() {
				fmt.Fprintf(&text, "  %-12s %s\n", sub.Name(), sub.Short)
			}
		}
	} else {
		fmt.Fprintf(&text, "Usage:\n  %s\n", command.UseLine())
	}
	if command.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", command.Example)
	}
	own, shared := pflag.NewFlagSet("", pflag.ContinueOnError), false
	own.SortFlags = false
	command.Flags().SortFlags = false
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Annotations[kubectlFlag] == nil {
			own.AddFlag(flag)
		} else {
			shared = true
		}
	})
	fmt.Fprintf(&text, "\nFlags:\n%s", own.FlagUsagesWrapped(100))
	if shared {
		text.WriteString("\nkubectl's connection flags work too: --kubeconfig, --context, " +
			"-n and the rest of 'kubectl options'.\n")
	}
	_, err := fmt.Fprint(command.OutOrStdout(), text.String())
	return err
}
