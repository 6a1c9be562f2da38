package handover

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

var specField = regexp.MustCompile(`^spec(\.[\w-]+)+$`)

// ParsePolicy refuses whatever it does not know: a misspelt step would otherwise pass for one that is not needed.
func ParsePolicy(text string) (*Policy, error) {
	if len(text) > maxPolicySize {
		return nil, errors.New("it is larger than 64 KiB")
	}
	reader := &yamlfile.Reader{KeepNulls: true}
	var policy *Policy
	root := policyDocument(reader, text)
	if root != nil {
		policy = readPolicy(newSection(reader, "", root.Line, root))
	}
	var problems []string
	for _, problem := range reader.SortedProblems() {
		if problem.Line == 0 {
			problems = append(problems, problem.Message)
		} else {
			problems = append(problems, fmt.Sprintf("line %d: %s", problem.Line, problem.Message))
		}
	}
	if len(problems) > 0 {
		return nil, errors.New(strings.Join(problems, "; "))
	}
	return policy, nil
}

// policyDocument returns the text's one document, or nil after a problem.
func policyDocument(reader *yamlfile.Reader, text string) *yamlfile.Value {
	const header = "a policy must begin with apiVersion: " + policyVersion + " and kind: " + policyKind
	roots, valid := reader.Documents([]byte(text))
	switch {
	case !valid:
		return nil
	case len(roots) == 0:
		reader.Problemf(0, "it is empty, and "+header)
		return nil
	case len(roots) > 1:
		reader.Problemf(roots[1].Line, "there is more than one YAML document; keep one policy in each ConfigMap")
		return nil
	}
	root := reader.Expand(roots[0])
	version := reader.Text(root.Get("apiVersion"), "apiVersion")
	kind := reader.Text(root.Get("kind"), "kind")
	if version != policyVersion || kind != policyKind {
		line := roots[0].Line
		if version == policyVersion {
			line = max(line, root.Entry("kind").Line)
		}
		reader.Problemf(line, header+", and this has %.40q and %.40q", version, kind)
		return nil
	}
	return root
}

func readPolicy(top *section) *Policy {
	top.known = []string{"apiVersion", "kind"} // policyDocument has checked them.
	p := &Policy{
		GateOnly:      top.boolean("gateOnly"),
		IgnoreScalers: top.boolean("ignoreScalers"),
		PodDeadline:   top.duration("podDeadline"),
		Replicas:      readReplicas(top.section("replicas")),
		Humio:         readHumio(top.section("humio")),
	}
	from := []string{"from"}
	both := []string{"from", "to"}
	anywhere := []string{"from", "to", "peer", "peers"}
	p.Identify = readStep(top.section("identify"), from, placeholdersOf(from, false))
	hasID := p.Identify != nil
	p.Safe = readStep(top.section("safe"), []string{"from", "peer", "peers"}, placeholdersOf(from, hasID))
	p.Transfer = readStep(top.section("transfer"), anywhere, placeholdersOf(both, hasID))
	p.Transferred = readStep(top.section("transferred"), anywhere, placeholdersOf(both, hasID))
	p.Unregister = readStep(top.section("unregister"), []string{"peer", "peers"}, placeholdersOf(from, hasID))
	top.refuseOtherKeys()

	// A step that is misspelt or empty would be reported a second time, as missing.
	if len(top.reader.Problems) == 0 {
		checkCombination(top, p)
	}
	return p
}

func checkCombination(top *section, p *Policy) {
	movesData := p.Transfer != nil || p.Transferred != nil || p.Unregister != nil
	hasSteps := movesData || p.Identify != nil || p.Safe != nil
	switch {
	case p.Humio != nil && hasSteps:
		top.problem("humio", "replaces all the steps; remove it or them")
	case p.GateOnly && (movesData || p.Replicas != nil):
		top.problem("gateOnly", "starts no replacement, so it takes no transfer, transferred, unregister or replicas")
	case p.Humio != nil:
	case p.GateOnly && p.Safe == nil:
		top.problem("gateOnly", "needs the step safe")
	case !p.GateOnly && p.Transferred == nil:
		top.problem("transferred", "is needed, since only the application can tell that its data has moved; "+
			"or set gateOnly")
	}
}

func readReplicas(s *section) *Replicas {
	if s == nil {
		return nil
	}
	replicas := &Replicas{
		Kind:    s.text("kind"),
		Field:   s.text("field"),
		Removes: Removal(s.oneOf("removes", string(RemovesLast), string(RemovesNone))),
	}
	s.require("kind", "field")
	if replicas.Field != "" && !specField.MatchString(replicas.Field) {
		s.problem("field", "must be a field under spec, such as spec.nodeCount")
	}
	s.refuseOtherKeys()
	return replicas
}

func readHumio(s *section) *Humio {
	if s == nil {
		return nil
	}
	humio := &Humio{Endpoint: readEndpoint(s), Deadline: s.duration("deadline")}
	humio.Port = cmp.Or(humio.Port, humioPort)
	s.require("token")
	s.refuseOtherKeys()
	return humio
}

// readStep reads a step that may run in one of places, the first by default, and use these placeholders.
func readStep(s *section, places, placeholders []string) *Step {
	if s == nil {
		return nil
	}
	step := &Step{
		In:        cmp.Or(s.oneOf("in", places...), places[0]),
		Container: s.text("container"),
		Command:   readCommand(s, placeholders),
		HTTP:      readCall(s.section("http"), placeholders),
		Expect:    s.verbatim("expect"),
		Deadline:  s.duration("deadline"),
	}
	if s.has("command") == s.has("http") {
		s.reader.Problemf(s.line, "%s needs either command or http", s.path)
	}
	if _, err := regexp.Compile(step.Expect); err != nil {
		s.problem("expect", "is not a valid regular expression: %q", err)
	}
	if placeholderLike.MatchString(step.Expect) {
		s.problem("expect", "cannot hold a placeholder; compare in the command instead")
	}
	s.refuseOtherKeys()
	return step
}

func readCommand(s *section, placeholders []string) []string {
	var command []string
	for _, item := range s.list("command", "words, such as [store-admin, is-empty]") {
		word := s.scalar(item, "a word of "+s.name("command"))
		checkPlaceholders(s.reader, item.Line, word, placeholders)
		if len(command) == 0 && item.Text == "" && len(s.reader.Problems) == 0 {
			s.problem("command", "must begin with an executable")
		}
		command = append(command, word)
	}
	return command
}

func readCall(s *section, placeholders []string) *Call {
	if s == nil {
		return nil
	}
	call := &Call{
		Endpoint:    readEndpoint(s),
		Method:      cmp.Or(s.text("method"), http.MethodGet),
		Path:        s.text("path"),
		Body:        s.verbatim("body"),
		ContentType: s.text("contentType"),
	}
	s.require("port", "path")
	if call.Path != "" && !strings.HasPrefix(call.Path, "/") {
		s.problem("path", "must begin with /")
	}
	checkPlaceholders(s.reader, s.lineOf("path"), call.Path, placeholders)
	checkPlaceholders(s.reader, s.lineOf("body"), call.Body, placeholders)
	s.refuseOtherKeys()
	return call
}

func readEndpoint(s *section) Endpoint {
	endpoint := Endpoint{Port: s.port("port"), Scheme: cmp.Or(s.oneOf("scheme", "http", "https"), "http")}
	token := s.section("token")
	if token != nil {
		endpoint.Token = &SecretKey{Secret: token.text("secret"), Key: token.text("key")}
		token.require("secret", "key")
		token.refuseOtherKeys()
	}
	return endpoint
}

func checkPlaceholders(reader *yamlfile.Reader, line int, text string, known []string) {
	for _, found := range placeholderLike.FindAllString(text, -1) {
		match := placeholder.FindStringSubmatch(found)
		if match != nil && slices.Contains(known, match[1]) {
			continue
		}
		hint := "this step has {{" + strings.Join(known, "}}, {{") + "}}"
		if !slices.Contains(known, "from.id") {
			hint += ", and an id only after identify"
		}
		reader.Problemf(line, "%s is not known here (%s)", strings.Join(strings.Fields(found), " "), hint)
	}
}
