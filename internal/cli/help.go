package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/mitchellh/go-wordwrap"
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

// helpWidth is that of the narrowest terminal in common use.
const helpWidth = 80

func (a *app) help(command *cobra.Command, _ []string) {
	for paragraph := range strings.SplitSeq(cmp.Or(command.Long, command.Short), "\n\n") {
		if !strings.Contains(paragraph, "\n ") { // A list or a table keeps its lines.
			paragraph = wordwrap.WrapString(strings.ReplaceAll(paragraph, "\n", " "), helpWidth)
		}
		_, _ = fmt.Fprint(command.OutOrStdout(), paragraph, "\n\n")
	}
	_ = a.usage(command) // Nobody is left to tell if the output is closed.
}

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
				fmt.Fprintf(&text, "  %-11s %s\n", sub.Name(), sub.Short)
			}
		}
	} else {
		fmt.Fprintf(&text, "Usage:\n  %s\n", command.UseLine())
	}
	if command.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", command.Example)
	}
	writeFlags(&text, command.Flags())
	_, err := fmt.Fprint(command.OutOrStdout(), text.String())
	return err
}

// flagGroup is a heading in the help.
type flagGroup string

const (
	commonFlags flagGroup = "Common flags"
	ownFlags    flagGroup = "Flags"
	accessFlags flagGroup = "Flags that reach hosts, etcd and the load balancer"
	// kubectlFlags are not listed. There are twenty, and they would bury ours.
	kubectlFlags flagGroup = "kubectl"

	groupAnnotation = "group"
)

// add calls define, and puts the flags that it defines in the group.
func (g flagGroup) add(flags *pflag.FlagSet, define func(*pflag.FlagSet)) {
	added := pflag.NewFlagSet("", pflag.ContinueOnError)
	added.SortFlags = false
	define(added)
	added.VisitAll(func(flag *pflag.Flag) { _ = added.SetAnnotation(flag.Name, groupAnnotation, []string{string(g)}) })
	flags.AddFlagSet(added)
}

func groupOf(flag *pflag.Flag) flagGroup {
	return cmp.Or(flagGroup(strings.Join(flag.Annotations[groupAnnotation], "")), ownFlags)
}

func writeFlags(text *strings.Builder, flags *pflag.FlagSet) {
	flags.SortFlags = false
	hasKubectlFlags := false
	for _, heading := range []flagGroup{commonFlags, ownFlags, accessFlags} {
		group := pflag.NewFlagSet("", pflag.ContinueOnError)
		group.SortFlags = false
		flags.VisitAll(func(flag *pflag.Flag) {
			if groupOf(flag) == kubectlFlags {
				hasKubectlFlags = true
			} else if groupOf(flag) == heading {
				group.AddFlag(flag)
			}
		})
		if group.HasAvailableFlags() {
			fmt.Fprintf(text, "\n%s:\n%s", heading, group.FlagUsagesWrapped(helpWidth))
		}
	}
	if hasKubectlFlags {
		text.WriteString("\nkubectl's connection flags work too: --kubeconfig, --context, -n and the rest\n" +
			"of 'kubectl options'.\n")
	}
}
