package etcdservice

import "strings"

// Env is a systemd environment file, kept line by line so that a copy for a new member reads like
// the original.
type Env struct{ lines []envLine }

// envLine is an assignment, or a comment or blank line if key is empty.
type envLine struct{ text, key, value string }

// ParseEnv reads an environment file as systemd does: comments, quotes, and lines continued by a backslash.
func ParseEnv(text string) Env {
	var env Env
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	for text != "" {
		line, rest, _ := strings.Cut(text, "\n")
		trimmed := strings.TrimLeft(line, " \t")
		key, _, assigns := strings.Cut(trimmed, "=")
		isComment := strings.HasPrefix(trimmed, "#") || strings.HasPrefix(trimmed, ";")
		if !assigns || isComment || key == "" {
			env.lines = append(env.lines, envLine{text: line})
			text = rest
			continue
		}
		start := strings.IndexByte(text, '=') + 1
		value, length := readValue(text[start:])
		env.lines = append(env.lines, envLine{text: text[:start+length], key: strings.TrimSpace(key), value: value})
		text = strings.TrimPrefix(text[start+length:], "\n")
	}
	return env
}

// readValue returns the value at the start of text, and how many bytes it takes up.
func readValue(text string) (value string, length int) {
	var r valueReader
	for ; length < len(text); length++ {
		c := text[length]
		if r.quote == 0 && c == '\n' {
			break
		}
		if c == '\\' && r.quote != '\'' && length+1 < len(text) {
			length++
			r.readEscaped(text[length])
		} else {
			r.read(c)
		}
	}
	return string(r.value[:r.trimmedLength]), length
}

type valueReader struct {
	value []byte
	// trimmedLength is the length of value without its trailing unquoted blanks.
	trimmedLength int
	// quote is the quotation mark that is open, or 0.
	quote byte
	// unquoted is set by the first character outside quotes. From then on, systemd takes quotes literally.
	unquoted bool
}

func (r *valueReader) read(c byte) {
	isBlank := c == ' ' || c == '\t'
	atStart := r.quote == 0 && !r.unquoted
	switch {
	case r.quote != 0 && c == r.quote:
		r.quote = 0
	case atStart && (c == '"' || c == '\''):
		r.quote = c
	case atStart && isBlank:
	default:
		r.value = append(r.value, c)
		r.unquoted = r.unquoted || r.quote == 0
		if r.quote != 0 || !isBlank {
			r.trimmedLength = len(r.value)
		}
	}
}

// readEscaped reads the character after a backslash.
func (r *valueReader) readEscaped(c byte) {
	r.unquoted = r.unquoted || r.quote == 0
	if c == '\n' {
		return
	}
	if r.quote == '"' && !strings.ContainsRune("\"\\`$", rune(c)) {
		r.value = append(r.value, '\\')
	}
	r.value = append(r.value, c)
	r.trimmedLength = len(r.value)
}

// Get returns a variable's last value, or "".
func (e Env) Get(key string) string {
	value := ""
	for _, line := range e.lines {
		if line.key == key {
			value = line.value
		}
	}
	return value
}

// List returns a comma-separated variable's parts.
func (e Env) List(key string) []string {
	return strings.FieldsFunc(e.Get(key), func(r rune) bool { return r == ',' || r == ' ' })
}

// Map returns a copy in which change has been applied to every value.
func (e Env) Map(change func(key, value string) string) Env {
	var mapped Env
	for _, line := range e.lines {
		if line.key != "" {
			value := change(line.key, line.value)
			if value != line.value {
				line = assignment(line.key, value)
			}
		}
		mapped.lines = append(mapped.lines, line)
	}
	return mapped
}

// With returns a copy in which key has that value.
func (e Env) With(key, value string) Env {
	found := false
	changed := e.Map(func(k, v string) string {
		if k != key {
			return v
		}
		found = true
		return value
	})
	if !found {
		changed.lines = append(changed.lines, assignment(key, value))
	}
	return changed
}

// Without returns a copy that does not set key.
func (e Env) Without(key string) Env {
	var rest Env
	for _, line := range e.lines {
		if line.key != key {
			rest.lines = append(rest.lines, line)
		}
	}
	return rest
}

// assignment quotes so that systemd and a shell that sources the file both read the same text.
func assignment(key, value string) envLine {
	text := value
	if strings.ContainsAny(value, " \t\n\r\"'\\`$#;&|<>()*?~") {
		text = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`).Replace(value) + `"`
	}
	return envLine{text: key + "=" + text, key: key, value: value}
}

func (e Env) String() string {
	var text strings.Builder
	for _, line := range e.lines {
		text.WriteString(line.text + "\n")
	}
	return text.String()
}
