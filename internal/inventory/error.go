package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const maxProblems = 100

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
type Problem struct {
	Line    int
	Message string
}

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

func (p *parser) problem(line int, format string, args ...any) {
	if p.more || p.overLimit {
		return
	}
	// Many hosts can inherit one bad value.
	problem := Problem{line, fmt.Sprintf(format, args...)}
	switch {
	case slices.Contains(p.problems, problem):
	case len(p.problems) == maxProblems:
		p.more = true
	default:
		p.problems = append(p.problems, problem)
	}
}

func (p *parser) exceed(line, limit int, what string) {
	p.problem(line, "over the limit of %d %s", limit, what)
	p.overLimit = true
}

func (p *parser) failure() *Error {
	slices.SortStableFunc(p.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{Path: p.inv.Path, Problems: p.problems, More: p.more}
}

// shown returns a name for a message, unless it looks like something else.
func shown(name string) string {
	if isName(name) {
		return name
	}
	return "(not a valid name)"
}
