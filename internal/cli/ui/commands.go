package ui

import (
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// drawCommands quotes each word as a shell would need it, and wraps nothing, so that it is plain where a word ends.
func drawCommands(commands []plan.Command) string {
	var text strings.Builder
	for _, command := range commands {
		label := command.Step + ", in " + command.In
		if command.Container != "" {
			label += ", container " + command.Container
		}
		if command.TokenFrom != "" {
			label += ", with the token in the Secret " + command.TokenFrom
		}
		if command.Expect != "" {
			label += ", expecting " + health.ShellQuote(command.Expect)
		}
		text.WriteString("    " + Clean(label) + ":\n")
		for line := range strings.SplitSeq(commandLine(command), "\n") {
			text.WriteString(strings.TrimRight("      "+Clean(line), " ") + "\n")
		}
	}
	return text.String()
}

func commandLine(command plan.Command) string {
	if command.URL != "" {
		return strings.TrimSuffix(command.Method+" "+command.URL+"\n"+command.Body, "\n")
	}
	words := make([]string, len(command.Args))
	for i, word := range command.Args {
		words[i] = health.ShellQuote(word)
	}
	return strings.Join(words, " ")
}
