package inventory

import (
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// Error lists what is wrong with a file. It quotes names and valid addresses
// but no other value, since a slip in indentation can put a password anywhere.
type Error struct {
	Path     string
	Problems []Problem
	// More is set when there were too many problems to list.
	More bool

	cause error
}

// Problem is one fault. Line is 0 when it concerns the whole file.
type Problem = yamlfile.Problem

func (e *Error) Error() string {
	var lines []string
	for _, p := range e.Problems {
		lines = append(lines, position(e.Path, p.Line)+": "+p.Message)
	}
	if e.More {
		lines = append(lines, e.Path+": further problems are not listed")
	}
	return strings.Join(lines, "\n")
}

// Unwrap returns why the file could not be read, if that was the problem.
func (e *Error) Unwrap() error { return e.cause }

func position(path string, line int) string {
	if line == 0 {
		return path
	}
	return fmt.Sprintf("%s:%d", path, line)
}

func (p *parser) failure() *Error {
	return &Error{Path: p.inv.Path, Problems: p.SortedProblems(), More: p.More}
}

// shown returns a name for a message, unless it looks like something else.
func shown(name string) string {
	if isName(name) {
		return name
	}
	return "(not a valid name)"
}
