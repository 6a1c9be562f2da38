package yamlfile

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text copied from a web page brings these along.
const (
	noBreakSpace        = "\u00a0"
	noBreakSpaceProblem = "a no-break space (U+00A0) stands where YAML needs a plain one"
)

// unquotedTemplate matches {{ at the start of a value, or with no quotes in a list in brackets.
var unquotedTemplate = regexp.MustCompile(`(?m)^ *(?:-|[\w-]+:) +\{\{|^[^#\n]*: *\[[^"'\n]*\{\{`)

// syntaxProblem puts the decoder's error in terms of the mistake that usually causes it.
func (r *Reader) syntaxProblem(data []byte, err error) {
	line := 1
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	m := regexp.MustCompile(`^line (\d+): (.*)`).FindStringSubmatch(message)
	if m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n")) }

	// The decoder can notice a stray character a line or two after it.
	near := func(pattern string) bool {
		for _, match := range regexp.MustCompile(pattern).FindAllIndex(data, maxProblems) {
			at := lineAt(match[0])
			if at >= line-2 && at <= line+1 {
				line = at
				return true
			}
		}
		return false
	}

	anchor := regexp.MustCompile(`unknown anchor '(.*)'`).FindStringSubmatch(message)
	switch {
	case anchor != nil:
		// The decoder quotes the name, which may be a password that starts with *.
		line = lineAt(bytes.Index(data, []byte("*"+anchor[1])))
		message = "an alias has no anchor; put quotes around a value that starts with *"
	case strings.Contains(message, "UTF-8") || strings.Contains(message, "control characters"):
		line = lineAt(bytes.IndexFunc(data, func(c rune) bool {
			return c == utf8.RuneError || c < ' ' && !strings.ContainsRune("\t\r\n", c)
		}))
		message += "; save the file as UTF-8"
	case near("(?m)^```"):
		message = "remove the Markdown code fence"
	case near(`(?m)^ *\t`):
		message = "indent with spaces, not tabs"
	case near(noBreakSpace):
		message = noBreakSpaceProblem
	case strings.Contains(message, "cannot start any token"):
		message += "; put quotes around a value that starts with @, % or `"
	case strings.HasPrefix(message, "did not find expected"):
		// The decoder names the line where the list or mapping begins, which may be far above.
		for _, match := range unquotedTemplate.FindAllIndex(data, maxProblems) {
			if lineAt(match[0]) >= line {
				line = lineAt(match[0])
				message += "; put quotes around a value that holds {{ }}"
				break
			}
		}
	}
	r.Problemf(line, "invalid YAML: %s", message)
}
