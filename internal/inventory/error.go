package inventory

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// Error lists what is wrong with a file. It quotes names and valid addresses but no other value,
// because a mistake in indentation can put a password anywhere.
type Error struct {
	Path     string
	Problems []yamlfile.Problem
	// More is set when there were too many problems to list.
	More bool
	// Warnings often explain the problems.
	Warnings []string

	cause error
}

func (e *Error) Error() string {
	var lines []string
	for _, p := range e.Problems {
		lines = append(lines, position(e.Path, p.Line)+": "+p.Message)
	}
	if e.More {
		lines = append(lines, e.Path+": further problems are not listed")
	}
	return strings.Join(append(lines, e.Warnings...), "\n")
}

// Unwrap returns why the file could not be read, if that was the problem.
func (e *Error) Unwrap() error { return e.cause }

func position(path string, line int) string {
	if line == 0 {
		return path
	}
	return fmt.Sprintf("%s:%d", path, line)
}

// warnAt records a warning once, since many hosts can inherit one value.
func (p *parser) warnAt(where, format string, args ...any) {
	const maxWarnings = 100
	warning := where + ": " + fmt.Sprintf(format, args...)
	if len(p.inv.Warnings) < maxWarnings && !slices.Contains(p.inv.Warnings, warning) {
		p.inv.Warnings = append(p.inv.Warnings, warning)
	}
}

func (p *parser) warnf(line int, format string, args ...any) {
	p.warnAt(position(p.inv.Path, line), format, args...)
}

// shown returns a name for a message, unless it looks like something else.
func shown(name string) string {
	if isName(name) {
		return name
	}
	return "(not a valid name)"
}
