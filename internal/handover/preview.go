package handover

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Command is one thing that a policy runs in a pod: a command line or an HTTP request.
type Command struct {
	// Step is the policy's name for it.
	Step string
	// In is the pod: from, to, peer or peers.
	In        string
	Container string
	Args      []string

	Method string
	URL    string
	Body   string
	// TokenFrom is SECRET/KEY.
	TokenFrom string

	// Expect is a regular expression that the output must match.
	Expect string
}

// Commands lists what the subject's policy runs, in order. The placeholders that remain are those that only the run
// can fill in. A token is named by its Secret, and is not read.
func (r *Runner) Commands(ctx context.Context, subject Subject) ([]Command, error) {
	policy, err := r.Policy(ctx, subject)
	if err != nil {
		return nil, err
	}
	from := subject.Pod
	p, err := r.API.Conn().CoreV1().Pods(subject.Namespace).Get(ctx, from.Name, metav1.GetOptions{})
	if ignoreNotFound(err) != nil {
		return nil, err
	}
	if err == nil && p.UID == from.UID {
		from.IP = p.Status.PodIP
	}
	return policy.commands(from), nil
}

func (p *Policy) commands(from PodRef) []Command {
	var commands []Command
	for _, named := range p.namedSteps() {
		if named.step == nil {
			continue
		}
		step, _ := named.step.filled(participants{from: from})
		command := Command{
			Step:      named.name,
			In:        step.In,
			Container: step.Container,
			Args:      step.Command,
			Expect:    step.Expect,
		}
		call := step.HTTP
		if call != nil {
			command.Method = call.Method
			command.URL = call.url()
			command.Body = call.Body
		}
		if call != nil && call.Token != nil {
			command.TokenFrom = call.Token.Secret + "/" + call.Token.Key
		}
		commands = append(commands, command)
	}
	return commands
}

type namedStep struct {
	name string
	step *Step
}

func (p *Policy) namedSteps() []namedStep {
	if p.Humio == nil {
		return []namedStep{
			{"identify", p.Identify},
			{"safe", p.Safe},
			{"transfer", p.Transfer},
			{"transferred", p.Transferred},
			{"unregister", p.Unregister},
		}
	}
	post := func(name, in, document string) namedStep {
		call := &Call{Endpoint: p.Humio.Endpoint, Method: http.MethodPost, Path: "/graphql", Body: document}
		return namedStep{name, &Step{In: in, HTTP: call}}
	}
	gate := []namedStep{post("safe", "from", humioClusterQuery)}
	if p.GateOnly {
		return gate
	}
	return append(gate,
		post("transfer", "to", humioEvict),
		post("transferred", "to", humioClusterQuery),
		post("transferred", "to", humioRefresh),
		post("unregister", "peer", humioUnregister))
}
