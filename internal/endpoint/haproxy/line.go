package haproxy

import (
	"slices"
	"strings"
)

// line is one line of the configuration, with its ending. An edit leaves the rest of the line as it is.
type line struct {
	text  string
	words []word
}

// word is a value, without quotes and escapes, and its position in the line.
type word struct {
	value      string
	start, end int
}

func parseLine(text string) line {
	l := line{text: text}
	for i := 0; i < len(text) && !strings.ContainsRune("#\r\n", rune(text[i])); {
		if text[i] == ' ' || text[i] == '\t' {
			i++
			continue
		}
		w := parseWord(text, i)
		l.words = append(l.words, w)
		i = w.end
	}
	return l
}

func parseWord(text string, start int) word {
	var value []byte
	var quote byte
	i := start
	for ; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\r' || c == '\n', quote == 0 && (c == ' ' || c == '\t' || c == '#'):
			return word{string(value), start, i}
		case c == '\\' && quote != '\'' && i+1 < len(text) && strings.IndexByte(` #\'"`, text[i+1]) >= 0:
			i++
			value = append(value, text[i])
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		default:
			value = append(value, c)
		}
	}
	return word{string(value), start, i}
}

// escape makes value one word of the configuration.
func escape(value string) string {
	return strings.NewReplacer(`\`, `\\`, `#`, `\#`, `'`, `\'`, `"`, `\"`, ` `, `\ `).Replace(value)
}

// at returns the value of word i, or nothing.
func (l line) at(i int) string {
	if i >= len(l.words) {
		return ""
	}
	return l.words[i].value
}

func (l line) startsWith(values ...string) bool {
	for i, value := range values {
		if l.at(i) != value {
			return false
		}
	}
	return true
}

// after returns the word that follows the first one with that value.
func (l line) after(value string) string {
	i := slices.IndexFunc(l.words, func(w word) bool { return w.value == value })
	if i < 0 {
		return ""
	}
	return l.at(i + 1)
}

func (l line) indent() string { return l.text[:l.words[0].start] }

// with adds text after the last word, so before any comment.
func (l line) with(text string) line {
	end := l.words[len(l.words)-1].end
	return parseLine(l.text[:end] + " " + text + l.text[end:])
}

// without drops server options, each with the space before it.
func (l line) without(keywords ...string) line {
	text := l.text
	for _, o := range slices.Backward(l.options()) {
		if slices.Contains(keywords, o.keyword) {
			text = text[:l.words[o.first-1].end] + text[l.words[o.last].end:]
		}
	}
	return parseLine(text)
}

// option is a keyword of a server or default-server line, with its argument.
type option struct {
	keyword, argument string
	// text is the option as written. first and last are its words' indexes.
	text        string
	first, last int
}

type options []option

func (l line) options() options {
	first := len(l.words)
	switch l.at(0) {
	case "server":
		first = 3
	case "default-server":
		first = 1
	}
	var found options
	for i := first; i < len(l.words); i++ {
		o := option{keyword: l.at(i), first: i}
		if takesArgument(o.keyword) && i+1 < len(l.words) {
			i++
			o.argument = l.at(i)
		}
		o.last = i
		o.text = l.text[l.words[o.first].start:l.words[i].end]
		found = append(found, o)
	}
	return found
}

// takesArgument keeps an argument, as in "cookie disabled", from being read as a keyword.
func takesArgument(keyword string) bool {
	switch keyword {
	case "addr", "agent-addr", "agent-inter", "agent-port", "agent-send", "alpn", "ca-file", "check-alpn",
		"check-proto", "check-sni", "ciphers", "ciphersuites", "cookie", "crl-file", "crt", "downinter",
		"error-limit", "fall", "fastinter", "guid", "hash-key", "id", "init-addr", "init-state", "inter",
		"max-reuse", "maxconn", "maxqueue", "minconn", "namespace", "npn", "observe", "on-error",
		"on-marked-down", "on-marked-up", "pool-low-conn", "pool-max-conn", "pool-purge-delay", "port", "proto",
		"proxy-v2-options", "redir", "resolve-net", "resolve-opts", "resolve-prefer", "resolvers", "rise",
		"slowstart", "sni", "socks4", "source", "ssl-max-ver", "ssl-min-ver", "tcp-ut", "track", "usesrc",
		"verify", "verifyhost", "weight", "ws":
		return true
	}
	return false
}

// resolved keeps the last of each keyword, and lets a negation cancel what it negates.
func (list options) resolved() options {
	var result options
	for _, o := range list {
		switch o.keyword {
		case "enabled":
			result = result.except("disabled")
		case "no-check", "no-check-ssl", "no-backup", "no-ssl", "no-agent-check", "no-send-proxy", "no-send-proxy-v2":
			result = result.except(strings.TrimPrefix(o.keyword, "no-"))
		default:
			result = append(result.except(o.keyword), o)
		}
	}
	return result
}

func (list options) except(keywords ...string) options {
	return slices.DeleteFunc(slices.Clone(list), func(o option) bool { return slices.Contains(keywords, o.keyword) })
}

func (list options) has(keywords ...string) bool { return len(list.except(keywords...)) < len(list) }

func (list options) argument(keyword, fallback string) string {
	for _, o := range slices.Backward(list) {
		if o.keyword == keyword {
			return o.argument
		}
	}
	return fallback
}

func (list options) texts() []string {
	texts := make([]string, len(list))
	for i, o := range list {
		texts[i] = o.text
	}
	return texts
}
