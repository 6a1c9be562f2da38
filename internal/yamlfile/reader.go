// Package yamlfile reads YAML that a person wrote. Values keep the text that was typed, and every problem has a line
// and a cause in plain words. No problem quotes a value, since an indentation mistake can put a password anywhere.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
)

// The limits keep a wrong or runaway file from costing much time or memory.
const (
	// MaxValues counts keys and values, with aliases expanded.
	MaxValues   = 500_000
	MaxDepth    = 64
	maxProblems = 100
)

// Problem is one error in the file. Line is 0 when it concerns the whole file.
type Problem struct {
	Line    int
	Message string
}

// Reader reads one file. It carries on past a problem, so that one run reports them all.
type Reader struct {
	// KeepNulls reads null, ~ and a missing value as a [Value] with that text, instead of as nil.
	KeepNulls bool

	Problems []Problem
	// More is set when there were too many problems to list.
	More bool
	// OverLimit stops the work, since what follows would be slow or misleading.
	OverLimit bool

	values   int
	bareTags map[position]bool
}

// Problemf records a problem, once: many places can inherit one bad value.
func (r *Reader) Problemf(line int, format string, args ...any) {
	if r.More || r.OverLimit {
		return
	}
	problem := Problem{line, fmt.Sprintf(format, args...)}
	switch {
	case slices.Contains(r.Problems, problem):
	case len(r.Problems) == maxProblems:
		r.More = true
	default:
		r.Problems = append(r.Problems, problem)
	}
}

// Exceed records that the file is over a limit.
func (r *Reader) Exceed(line, limit int, what string) {
	r.Problemf(line, "over the limit of %d %s", limit, what)
	r.OverLimit = true
}

// SortedProblems returns the problems in the order of their lines.
func (r *Reader) SortedProblems() []Problem {
	return slices.SortedStableFunc(slices.Values(r.Problems), func(a, b Problem) int {
		return cmp.Compare(a.Line, b.Line)
	})
}

// Documents returns the root of each document that is not empty, or false after a syntax error.
// The decoder handles UTF-8 and UTF-16 byte order marks, and CRLF.
func (r *Reader) Documents(data []byte) (roots []*yaml.Node, valid bool) {
	r.bareTags = findBareTags(data)
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return roots, true
		}
		if err != nil {
			r.syntaxProblem(data, err)
			return nil, false
		}
		for _, root := range document.Content {
			if root.ShortTag() != "!!null" {
				roots = append(roots, root)
			}
		}
	}
}

// position counts lines and characters from 1, as the decoder does.
type position struct{ line, column int }

// findBareTags returns where a ! stands by itself. At the start of a value the decoder drops it and leaves no trace,
// which would turn the shell command "! grep lagging" into its opposite.
func findBareTags(data []byte) map[position]bool {
	found := map[position]bool{}
	text := string(bytes.TrimPrefix(data, []byte("\ufeff"))) + "\n"
	at := position{line: 1}
	for offset, character := range text {
		at.column++
		switch {
		case character == '\n':
			at = position{line: at.line + 1}
		case character == '!' && text[offset+1] <= ' ':
			found[at] = true
		}
	}
	return found
}
