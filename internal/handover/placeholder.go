package handover

import "regexp"

var (
	placeholder = regexp.MustCompile(`\{\{\s*([a-z]+\.[a-z]+)\s*\}\}`)
	// placeholderLike also matches the slips that would reach the pod as text. It leaves other uses of braces alone,
	// such as JSON, ${from_ip} and another program's {{.State}}.
	placeholderLike = regexp.MustCompile(`(?i)` +
		`\{\{[\s.$-]*(?:from|to)(?:[\s._:-]+[\w.-]*|name|ip|id)?[ \t-]*(?:\|[\w ]*)?\}\}` + // {{.From.IP}}, {{to_ip}}
		`|\{\{\s*(?:\w+\.\w+|name|ip|id)\s*\}\}` + // {{form.name}}, {{name}}
		`|\{\{[ .]*(?:from|to)\.\w+ *\}?` + // {{from.name}
		`|\{[ .]*(?:from|to)\.(?:name|ip|id) *\}\}?`) // {from.name}
)

// placeholdersOf lists what a step may say of these pods.
func placeholdersOf(pods []string, hasID bool) []string {
	var names []string
	for _, pod := range pods {
		names = append(names, pod+".name", pod+".ip")
		if hasID {
			names = append(names, pod+".id")
		}
	}
	return names
}

// fill replaces the placeholders whose values are known. It leaves the others, and returns the first of them.
func fill(text string, c cast) (filled, unknown string) {
	values := map[string]string{
		"from.name": c.from.Name, "from.ip": c.from.IP, "from.id": c.from.ID,
		"to.name": c.to.Name, "to.ip": c.to.IP, "to.id": c.to.ID,
	}
	filled = placeholder.ReplaceAllStringFunc(text, func(found string) string {
		value := values[placeholder.FindStringSubmatch(found)[1]]
		if isID(value) { // The state is a stored object, which others may be able to write.
			return value
		}
		if unknown == "" {
			unknown = found
		}
		return found
	})
	return filled, unknown
}

// filled returns the step as it runs for these pods, and the first placeholder whose value is not known.
func (s *Step) filled(c cast) (step Step, unknown string) {
	fillIn := func(text string) string {
		text, missing := fill(text, c)
		if unknown == "" {
			unknown = missing
		}
		return text
	}
	step = *s
	step.Command = nil
	for _, word := range s.Command {
		step.Command = append(step.Command, fillIn(word))
	}
	if s.HTTP != nil {
		call := *s.HTTP
		call.Path = fillIn(call.Path)
		call.Body = fillIn(call.Body)
		step.HTTP = &call
	}
	return step, unknown
}
