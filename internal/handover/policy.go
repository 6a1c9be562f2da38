// Package handover moves a pod's data to a replacement before the pod goes.
//
// A handover is a state machine whose state is kept in a Lease beside the workload, so that
// whichever process holds that Lease can take the next step.
package handover

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	// PolicyKey is the policy's key in its ConfigMap.
	PolicyKey     = "policy.yaml"
	policyVersion = "kubectl-cp/v1"
	policyKind    = "HandoverPolicy"
	policyLimit   = 64 << 10
	// defaultDeadline holds for every wait that a policy does not bound itself.
	defaultDeadline = 10 * time.Minute
)

// Policy says how one application hands its data over.
type Policy struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// GateOnly starts no replacement: the pod goes as soon as Safe passes.
	GateOnly bool      `json:"gateOnly,omitempty"`
	Replicas *Replicas `json:"replicas,omitempty"`
	// IgnoreScalers goes ahead although an autoscaler or a GitOps tool has a claim on the count.
	IgnoreScalers bool `json:"ignoreScalers,omitempty"`
	// PodDeadline bounds each wait for a pod to come or go.
	PodDeadline metav1.Duration `json:"podDeadline,omitzero"`

	// Humio stands for all the steps.
	Humio       *Humio `json:"humio,omitempty"`
	Identify    *Step  `json:"identify,omitempty"`
	Safe        *Step  `json:"safe,omitempty"`
	Transfer    *Step  `json:"transfer,omitempty"`
	Transferred *Step  `json:"transferred,omitempty"`
	Unregister  *Step  `json:"unregister,omitempty"`
}

// Replicas names the count of a custom resource that owns the pods, directly or not.
type Replicas struct {
	Kind  string `json:"kind"`
	Field string `json:"field"`
	// Removes is needed where the operator makes the pods itself.
	Removes Removal `json:"removes,omitempty"`
}

// Removal is which pod goes when the count falls.
type Removal string

// The removals.
const (
	// RemovesLast is the pod that the raised count added, as in a StatefulSet.
	RemovesLast Removal = "last"
	// RemovesNone leaves it to us to evict one.
	RemovesNone Removal = "none"
	// removesCheapest is a ReplicaSet's, which goes by the pods' deletion cost.
	removesCheapest Removal = "cheapest"
)

// Step is a command or an HTTP call, in the workload's own pods. It is tried until it passes.
type Step struct {
	// In is from, to, peer or peers.
	In        string   `json:"in,omitempty"`
	Container string   `json:"container,omitempty"`
	Command   []string `json:"command,omitempty"`
	HTTP      *Call    `json:"http,omitempty"`
	// Expect is a regular expression that the output must match as well.
	Expect   string          `json:"expect,omitempty"`
	Deadline metav1.Duration `json:"deadline,omitzero"`
}

// Endpoint is a port of a pod.
type Endpoint struct {
	Port   int    `json:"port"`
	Scheme string `json:"scheme,omitempty"`
	// Token is sent as a bearer token.
	Token *SecretKey `json:"token,omitempty"`
}

// SecretKey is a value in a Secret of the policy's namespace.
type SecretKey struct {
	Secret string `json:"secret"`
	Key    string `json:"key"`
}

// Call is an HTTP request, which passes with a status of 2xx.
type Call struct {
	Endpoint
	Method      string `json:"method,omitempty"`
	Path        string `json:"path"`
	Body        string `json:"body,omitempty"`
	ContentType string `json:"contentType,omitempty"`
}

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

var (
	documentBreak = regexp.MustCompile(`(?m)^---\s*\n(?:\s*(?:#.*)?\n)*[^#\s]`)
	fieldPattern  = regexp.MustCompile(`^spec(\.[\w-]+)+$`)
	placeholder   = regexp.MustCompile(`\{\{\s*([a-z]+\.[a-z]+)\s*\}\}`)
)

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

// deadline is that of the step, which may be nil.
func (s *Step) deadline() time.Duration {
	if s == nil {
		return defaultDeadline
	}
	return cmp.Or(s.Deadline.Duration, defaultDeadline)
}

func (p *Policy) deadline(phase Phase) time.Duration {
	switch phase {
	case Safe:
		return p.Safe.deadline()
	case Transfer:
		return p.Transfer.deadline()
	case Transferred:
		if p.Humio != nil {
			return cmp.Or(p.Humio.Deadline.Duration, humioDeadline)
		}
		return p.Transferred.deadline()
	case Unregister:
		return p.Unregister.deadline()
	}
	return cmp.Or(p.PodDeadline.Duration, defaultDeadline)
}
