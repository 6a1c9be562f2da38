package redact

import (
	"regexp"
	"slices"
	"strings"
)

// rule finds secrets in one line.
type rule struct {
	// The line must have one of the clues, in lower case. That spares most lines the pattern, which is far slower.
	clues []string
	// pattern has the secret as the last of its groups that matches.
	pattern *regexp.Regexp
	// named is true if the first group is a name, which decides whether the value is a secret.
	named bool
}

func newRules() []rule {
	const (
		// A quote is escaped once for each time that the text was put into JSON.
		quote  = `\\*["']`
		quoted = `"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'|\\+"(.*?)\\+"`
	)
	names := []string{"token", "secret", "pass", "pw", "key", "auth", "cookie", "cred", "dsn", "psk"}
	shape := func(pattern string, clues ...string) rule {
		return rule{clues: clues, pattern: regexp.MustCompile(pattern)}
	}
	named := func(pattern string) rule {
		return rule{clues: names, pattern: regexp.MustCompile(pattern), named: true}
	}
	return []rule{
		// At a high verbosity the components log whole objects, Secrets among them, as JSON or as a hex dump.
		shape(`(?:Request|Response) Body"?:?(.+)`, " body"),
		shape(quote+`(?:data|stringData)`+quote+`: ?\{([^}]+)`, `data"`, `data\`),
		shape(`\b[0-9a-f]{8}  ((?:[0-9a-f]{2} +)+\|.*)`, " |"),
		shape(`[\[{]((?:(?:0x[0-9a-f]{1,2}|\d{1,3}),? ){15,}\w*)`, "byte{", "uint8{", ":["),
		// A password may have an @ of its own, so it runs to the last one.
		shape(`://[^\s/:@"']*:([^\s"]+)@[\w\[]`, "://"),
		shape(`://([^\s/:@"']{8,})@[\w\[]`, "://"),
		shape(`\w:([^\s:"']+)@(?:tcp|unix)\(`, "@tcp(", "@unix("),
		shape(`(?:^|[\s"'])(?:--user|-u)[= ]["']?[\w.@-]+:([^\s"']+)`, "--user", "-u "),
		shape(`(?i)\b(?:bearer|authorization[\\"']*[:=]\W{0,5}\w+) +([\w.~+/=-]{6,})`, "bearer ", "authorization"),
		shape(`\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`, "eyj"),
		shape(`K10[0-9a-f]{8,}::([^\s"']+)`, "k10"),
		shape(`\b((?:AKIA|ASIA)[A-Z0-9]{16})\b`, "akia", "asia"),
		shape(`(?i)\bpassword (?:is )?(?:`+quoted+`)`, "password "),
		// A key that was cut off before its last line, which may be too short to look random.
		shape(`([\w+/=]+)(?:\\+n| )?-----END [A-Z ]*PRIVATE`, "-----end"),
		named(`(?:name|Name)(?:` + quote + `)?: ?(?:` + quote + `)?([\w.-]+)(?:` + quote + `)?,? ?(?:` + quote +
			`)?(?:value|Value)(?:` + quote + `)?: ?(?:` + quoted + `|([^\s,}]+))`),
		named(`(--[\w-]+|\bauth_pass)(?:` + quote + `, *| +)(?:` + quoted + `|([^\s"'=:-][^\s"']*))`),
		named(`(-*[A-Za-z][\w.-]*)(?:` + quote + `)?(?: ?= ?|: ?)(?:` + quoted + `|([^\s"'{\[][^\s"']*))`),
	}
}

func (r *Redactor) applyRules(line string) string {
	lower := strings.ToLower(line)
	for _, rule := range r.rules {
		if slices.ContainsFunc(rule.clues, func(clue string) bool { return strings.Contains(lower, clue) }) {
			line = r.apply(rule, line)
		}
	}
	return line
}

func (r *Redactor) apply(rule rule, line string) string {
	var out strings.Builder
	for {
		groups := rule.pattern.FindStringSubmatchIndex(line)
		if groups == nil {
			return out.String() + line
		}
		last := len(groups) - 2
		for groups[last] < 0 {
			last -= 2
		}
		start, end := groups[last], groups[last+1]
		value := line[start:end]
		switch {
		case rule.named && !isSecret(line[groups[2]:groups[3]], value):
			// The value may be a message or a URL with assignments of its own, so the search goes on inside it.
			end = max(start, groups[3])
			out.WriteString(line[:end])
		case isHarmless(value):
			out.WriteString(line[:end])
		default:
			out.WriteString(line[:start] + r.mark(value))
		}
		line = line[end:]
	}
}
