package handover

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

var (
	documentBreak = regexp.MustCompile(`(?m)^---\s*\n(?:\s*(?:#.*)?\n)*[^#\s]`)
	fieldPattern  = regexp.MustCompile(`^spec(\.[\w-]+)+$`)
	placeholder   = regexp.MustCompile(`\{\{\s*([a-z]+\.[a-z]+)\s*\}\}`)
)

// ParsePolicy refuses whatever it does not know: a misspelt step would otherwise pass for one that is not needed.
func ParsePolicy(text string) (*Policy, error) {
	if len(text) > policyLimit {
		return nil, errors.New("it is larger than 64 KiB")
	}
	var header metav1.TypeMeta
	if err := yaml.Unmarshal([]byte(text), &header); err != nil {
		return nil, plainYAML(err)
	}
	if header.APIVersion != policyVersion || header.Kind != policyKind {
		return nil, fmt.Errorf("it must begin with apiVersion: %s and kind: %s, and has %q and %q", policyVersion, policyKind, header.APIVersion, header.Kind)
	}
	if documentBreak.MatchString(text[max(strings.Index(text, policyKind), 0):]) {
		return nil, errors.New("it holds more than one YAML document")
	}
	p := &Policy{}
	if err := yaml.UnmarshalStrict([]byte(text), p); err != nil {
		return nil, plainYAML(err)
	}
	return p, p.validate()
}

func plainYAML(err error) error {
	return errors.New(strings.NewReplacer("error converting YAML to JSON: ", "", "error unmarshaling JSON: ", "", "while decoding JSON: ", "", "json: ", "").Replace(err.Error()))
}

func (p *Policy) validate() error {
	steps := map[string]*Step{"identify": p.Identify, "safe": p.Safe, "transfer": p.Transfer, "transferred": p.Transferred, "unregister": p.Unregister}
	switch r := p.Replicas; {
	case p.Humio != nil && cmp.Or(p.Identify, p.Safe, p.Transfer, p.Transferred, p.Unregister) != nil:
		return errors.New("humio stands for all the steps, so it goes with none")
	case p.GateOnly && (cmp.Or(p.Transfer, p.Transferred, p.Unregister) != nil || r != nil):
		return errors.New("gateOnly starts no replacement, so it takes no transfer, transferred, unregister or replicas")
	case p.Humio == nil && p.GateOnly && p.Safe == nil:
		return errors.New("gateOnly needs the step safe")
	case p.Humio == nil && !p.GateOnly && p.Transferred == nil:
		return errors.New("the step transferred is needed, since only the application can tell that its data has moved; or set gateOnly")
	case p.PodDeadline.Duration < 0:
		return errors.New("podDeadline must not be negative")
	case r != nil && (r.Kind == "" || !fieldPattern.MatchString(r.Field)):
		return errors.New("replicas needs a kind, and a field under spec, such as spec.nodeCount")
	case r != nil && !slices.Contains([]Removal{"", RemovesLast, RemovesNone}, r.Removes):
		return errors.New("replicas.removes must be last or none")
	case p.Humio != nil:
		return p.Humio.validate()
	}
	for _, name := range []string{"identify", "safe", "transfer", "transferred", "unregister"} {
		if step := steps[name]; step != nil {
			if err := step.validate(name, p.Identify != nil); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func (s *Step) validate(name string, identified bool) error {
	places, sides := []string{"from", "to", "peer", "peers"}, []string{"from", "to"}
	switch name {
	case "identify":
		places, sides, identified = []string{"from"}, sides[:1], false
	case "safe":
		places, sides = []string{"from", "peer", "peers"}, sides[:1]
	case "unregister":
		places, sides = []string{"peer", "peers"}, sides[:1]
	}
	texts := s.Command
	switch s.In = cmp.Or(s.In, places[0]); {
	case (len(s.Command) > 0) == (s.HTTP != nil):
		return errors.New("it needs either command or http")
	case !slices.Contains(places, s.In):
		return fmt.Errorf("in must be one of %s", strings.Join(places, ", "))
	case s.Deadline.Duration < 0:
		return errors.New("deadline must not be negative")
	case s.HTTP != nil && !strings.HasPrefix(s.HTTP.Path, "/"):
		return errors.New("http.path must begin with /")
	case s.HTTP != nil:
		if err := s.HTTP.validate(); err != nil {
			return fmt.Errorf("http: %w", err)
		}
		texts = []string{s.HTTP.Path, s.HTTP.Body}
	}
	for _, match := range placeholder.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		side, fact, _ := strings.Cut(match[1], ".")
		if !slices.Contains(sides, side) || fact != "name" && fact != "ip" && (fact != "id" || !identified) {
			return fmt.Errorf("%s is not known here; there are name, ip and, after identify, id, of %s", match[0], strings.Join(sides, " and "))
		}
	}
	if _, err := regexp.Compile(s.Expect); err != nil {
		return fmt.Errorf("expect: %w", err)
	}
	return nil
}

func (e *Endpoint) validate() error {
	switch {
	case e.Port < 1 || e.Port > 65535:
		return errors.New("port must be between 1 and 65535")
	case !slices.Contains([]string{"", "http", "https"}, e.Scheme):
		return errors.New("scheme must be http or https")
	case e.Token != nil && (e.Token.Secret == "" || e.Token.Key == ""):
		return errors.New("token needs a secret and a key")
	}
	return nil
}
