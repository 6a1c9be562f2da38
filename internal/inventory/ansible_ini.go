package inventory

import (
	"regexp"
	"strings"

	"github.com/google/shlex"
)

var iniSection = regexp.MustCompile(`^\[([^:\]\s]+)(?::(hosts|children|vars))?\]\s*(?:[#;].*)?$`)

// readAnsibleINI is written by hand because the Go libraries for this format keep no line numbers,
// and quote whole lines, passwords included, in their errors.
func (p *parser) readAnsibleINI(text string) bool {
	a := p.newAnsibleReader()
	groupName, sectionType := "ungrouped", ""
	varsSections := map[string]int{}
	for i, content := range strings.Split(text, "\n") {
		line := i + 1
		content = strings.TrimSpace(content)
		section := iniSection.FindStringSubmatch(content)
		switch {
		case isBlankOrComment(content):
		case section != nil:
			groupName, sectionType = section[1], section[2]
			if sectionType == "vars" {
				varsSections[groupName] = line
			} else {
				a.group(groupName, line)
			}
		case strings.HasPrefix(content, "[") && strings.HasSuffix(content, "]"):
			a.Problemf(line, "a section is written [GROUP], [GROUP:children] or [GROUP:vars], with no spaces")
		case strings.Contains(content, "\u00a0"):
			a.Problemf(line, "a no-break space (U+00A0) stands where a plain one is needed")
		case sectionType == "vars":
			a.readINIGroupVariable(groupName, content, line)
		default:
			a.readINIMember(a.group(groupName, line), sectionType == "children", content, line)
		}
	}
	for name, line := range varsSections {
		if p.inv.groups[name] == nil && name != "ungrouped" {
			a.Problemf(line, "there are vars for the group %s, which is not defined", shown(name))
		}
	}
	return a.finish()
}

func (a *ansibleReader) readINIGroupVariable(groupName, content string, line int) {
	key, value, ok := strings.Cut(content, "=")
	if !ok {
		a.Problemf(line, "a variable is written KEY=VALUE")
		return
	}
	if len(a.groupVars[groupName]) == 0 {
		a.groupVars[groupName] = []variables{{}}
	}
	a.define(a.groupVars[groupName][0], strings.TrimSpace(key), scalar(iniValue(value), line))
}

func (a *ansibleReader) readINIMember(g *group, isChild bool, content string, line int) {
	words, err := shlex.Split(content)
	switch {
	case err != nil || len(words) == 0:
		a.Problemf(line, "a quotation mark is not closed, or the line ends in a backslash")
	case isChild && len(words) > 1:
		a.Problemf(line, "a line of [%s:children] holds the name of one group", shown(g.name))
	case isChild:
		g.children = append(g.children, member{text: words[0], line: line})
	default:
		vars := variables{}
		for _, word := range words[1:] {
			key, value, ok := strings.Cut(word, "=")
			if !ok || key == "" {
				a.Problemf(line, "after a host come variables as KEY=VALUE, with no spaces around the =")
			}
			a.define(vars, key, scalar(iniValue(value), line))
		}
		a.addHosts(g, words[0], line, vars)
	}
}

var pythonLiteral = regexp.MustCompile(`^(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|(\d+)\s)\s*(?:#.*)?$`)

// iniValue reads a value as Ansible does: as a Python literal if it is one, and otherwise as text.
func iniValue(text string) string {
	text = strings.TrimSpace(text)
	match := pythonLiteral.FindStringSubmatch(text)
	if match == nil {
		return text
	}
	return strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\n`, "\n").Replace(strings.Join(match[1:], ""))
}
