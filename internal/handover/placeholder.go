package handover

import (
	"cmp"
	"regexp"
)

var (
	placeholder = regexp.MustCompile(`\{\{\s*([a-z]+\.[a-z]+)\s*\}\}`)
	// placeholderLike also matches the typos that would reach the pod as text. It leaves other uses of braces alone,
	// such as JSON, ${from_ip} and another tool's {{.State}}.
	placeholderLike = regexp.MustCompile(`(?i)` +
		`\{\{[\s.$-]*(?:from|to)(?:[\s._:-]+[\w.-]*|name|ip|id)?[ \t-]*(?:\|[\w ]*)?\}\}` + // {{.From.IP}}, {{to_ip}}
		`|\{\{\s*(?:\w+\.\w+|name|ip|id)\s*\}\}` + // {{form.name}}, {{name}}
		`|\{\{[ .]*(?:from|to)\.\w+ *\}?` + // {{from.name}
		`|\{[ .]*(?:from|to)\.(?:name|ip|id) *\}\}?`) // {from.name}
)

// placeholdersOf lists the placeholders that a step may use for these pods.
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

// filled returns the step as it runs for these pods. It leaves the placeholders whose values are not known, and
// returns the first of them.
func (s *Step) filled(pods participants) (step Step, unknown string) {
	values := map[string]string{
		"from.name": pods.from.Name, "from.ip": pods.from.IP, "from.id": pods.from.ID,
		"to.name": pods.to.Name, "to.ip": pods.to.IP, "to.id": pods.to.ID,
	}
	fill := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(found string) string {
			value := values[placeholder.FindStringSubmatch(found)[1]]
			if isID(value) { // The values come from a Lease, which others may be able to write.
				return value
			}
			unknown = cmp.Or(unknown, found)
			return found
		})
	}
	step = *s
	step.Command = nil
	for _, word := range s.Command {
		step.Command = append(step.Command, fill(word))
	}
	if s.HTTP != nil {
		call := *s.HTTP
		call.Path = fill(call.Path)
		call.Body = fill(call.Body)
		step.HTTP = &call
	}
	return step, unknown
}
