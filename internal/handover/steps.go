package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// queryTimeout bounds a request to the application that has no phase, and so no deadline, of its own.
const queryTimeout = time.Minute

var errNoPeer = errors.New("no other pod is ready to be asked")

// application returns what runs the policy's steps in this reconcile.
func (w *workload) application(client podClient, state *State, now time.Time) application {
	var app application = steps{w.policy, client}
	if w.policy.Humio != nil {
		app = humio{endpoint: w.policy.Humio.Endpoint, client: client, evictedFor: now.Sub(state.Since)}
	}
	if w.policy.GateOnly {
		return lockedGate{app, w}
	}
	return app
}

// steps is the [application] of a policy that spells its steps out.
type steps struct {
	policy *Policy
	client podClient
}

// An ID goes into commands and URLs, so it may hold nothing that means something there.
var idPattern = regexp.MustCompile(`^\w[\w.:-]*$`)

func isID(text string) bool { return len(text) <= 128 && idPattern.MatchString(text) }

func (s steps) identify(ctx context.Context, pods participants) (string, error) {
	step := s.policy.Identify
	if step == nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(step.Deadline, queryTimeout))
	defer cancel()
	output, err := s.runIn(ctx, step, pods.from, pods)
	if err != nil {
		return "", fmt.Errorf("identify %s: %w", pods.from.Name, err)
	}
	match := regexp.MustCompile(step.Expect).FindStringSubmatch(output)
	if len(match) > 1 {
		output = match[1]
	}
	id := strings.TrimSpace(output)
	if !isID(id) {
		return "", fmt.Errorf("identify %s: %.80q is not a valid ID, which is one word of letters, digits and _.:-",
			pods.from.Name, id)
	}
	return id, nil
}

func (s steps) run(ctx context.Context, phase Phase, pods participants) error {
	step := s.policy.step(phase)
	neverRegistered := phase == Unregister && s.policy.Identify != nil && pods.from.ID == ""
	if step == nil || neverRegistered {
		return nil
	}
	targets := map[string][]PodRef{
		"from":  {pods.from},
		"to":    {pods.to},
		"peer":  pods.peers[:min(len(pods.peers), 1)],
		"peers": pods.peers,
	}[step.In]
	if len(targets) == 0 {
		return errNoPeer
	}
	for _, target := range targets {
		if _, err := s.runIn(ctx, step, target, pods); err != nil {
			return err
		}
	}
	return nil
}

func (s steps) runIn(ctx context.Context, step *Step, target PodRef, pods participants) (output string, err error) {
	filled, unknown := step.filled(pods)
	switch {
	case unknown != "":
		return "", fmt.Errorf("%s is not known yet", unknown)
	case filled.HTTP != nil:
		output, err = s.client.call(ctx, target, *filled.HTTP)
	default:
		output, err = s.client.exec(ctx, target, step.Container, filled.Command)
	}
	if err == nil && !regexp.MustCompile(step.Expect).MatchString(output) {
		err = fmt.Errorf("%s said %q, and %q is expected", target.Name, lastLine(output), step.Expect)
	}
	return output, err
}

func lastLine(output string) string {
	output = strings.TrimSpace(output)
	line := output[strings.LastIndexByte(output, '\n')+1:]
	return strings.ToValidUTF8(line[:min(len(line), 200)], "")
}
