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

// identifyLimit bounds a question that has no phase, and so no deadline, of its own.
const identifyLimit = time.Minute

// channel leads into the workload's own pods, and nowhere else.
type channel interface {
	exec(ctx context.Context, in PodRef, container string, command []string) (output string, err error)
	call(ctx context.Context, in PodRef, request Call) (body string, err error)
}

func applicationOf(policy *Policy, pods channel) application {
	if policy.Humio != nil {
		return humio{Humio: policy.Humio, channel: pods}
	}
	return steps{policy, pods}
}

// application returns what takes the policy's steps in this turn of the handover.
func (w *workload) application(pods channel, state *State, now time.Time) application {
	app := applicationOf(w.policy, pods)
	if logScale, ok := app.(humio); ok {
		logScale.evictedFor = now.Sub(state.Since)
		app = logScale
	}
	if w.policy.GateOnly {
		return lockedGate{app, w}
	}
	return app
}

// steps is the [application] that a policy spells out.
type steps struct {
	*Policy
	channel
}

// An ID goes into commands and URLs, so it may hold nothing that means something there.
var idPattern = regexp.MustCompile(`^\w[\w.:-]*$`)

func isID(text string) bool { return len(text) <= 128 && idPattern.MatchString(text) }

func (s steps) identify(ctx context.Context, c cast) (string, error) {
	if s.Identify == nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(s.Identify.Deadline.Duration, identifyLimit))
	defer cancel()
	output, err := s.runIn(ctx, s.Identify, c.from, c)
	if match := regexp.MustCompile(s.Identify.Expect).FindStringSubmatch(output); len(match) > 1 {
		output = match[1]
	}
	if output = strings.TrimSpace(output); err == nil && !isID(output) {
		err = fmt.Errorf("%.80q is no ID: that is one word of letters, digits and _.:-", output)
	}
	if err != nil {
		return "", fmt.Errorf("identify %s: %w", c.from.Name, err)
	}
	return output, nil
}

func (s steps) take(ctx context.Context, phase Phase, c cast) error {
	step := map[Phase]*Step{Safe: s.Safe, Transfer: s.Transfer, Transferred: s.Transferred, Unregister: s.Unregister}[phase]
	if step == nil || phase == Unregister && s.Identify != nil && c.from.ID == "" {
		return nil
	}
	places := map[string][]PodRef{"from": {c.from}, "to": {c.to}, "peer": c.peers[:min(len(c.peers), 1)], "peers": c.peers}[step.In]
	if len(places) == 0 {
		return errors.New("no other pod is ready to be asked")
	}
	for _, place := range places {
		if _, err := s.runIn(ctx, step, place, c); err != nil {
			return err
		}
	}
	return nil
}

func (s steps) runIn(ctx context.Context, step *Step, place PodRef, c cast) (output string, err error) {
	filled, unknown := step.filled(c)
	switch {
	case unknown != "":
		return "", fmt.Errorf("%s is not known yet", unknown)
	case filled.HTTP != nil:
		output, err = s.call(ctx, place, *filled.HTTP)
	default:
		output, err = s.exec(ctx, place, step.Container, filled.Command)
	}
	if err == nil && !regexp.MustCompile(step.Expect).MatchString(output) {
		err = fmt.Errorf("%s said %q, and %q is expected", place.Name, lastLine(output), step.Expect)
	}
	return output, err
}

func lastLine(output string) string {
	output = strings.TrimSpace(output)
	line := output[strings.LastIndexByte(output, '\n')+1:]
	return strings.ToValidUTF8(line[:min(len(line), 200)], "")
}
