package health

import (
	"regexp"
	"strings"
)

// Options affect a report's wording. The zero value is ready to use.
type Options struct {
	// Command returns a kubectl-cp command line for this cluster, for hints: given "scale" it might return
	// "kubectl cp-scale prod". The default is "kubectl cp-" and the verb.
	Command func(verb string) string
}

// CommandLine returns the command line of a kubectl-cp verb, followed by args.
func (o Options) CommandLine(verb string, args ...string) string {
	command := "kubectl cp-" + verb
	if o.Command != nil {
		command = o.Command(verb)
	}
	for _, arg := range args {
		command += " " + ShellQuote(arg)
	}
	return command
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellQuote makes a word safe to paste into a POSIX shell, and leaves a plain one as it is.
func ShellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
