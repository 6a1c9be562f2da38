package ui

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"

	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func judge(c *scenario.Cluster) *health.Report {
	report := health.Evaluate(c.Snapshot(), health.Options{})
	return &report
}

func proposal(name string) *Proposal {
	return &Proposal{
		Target: cluster.Target{Name: name, Namespace: "default", Context: "mgmt"}, Summary: "scale from 3 to 1", Health: health.Healthy, FaultTolerance: &Tolerance{Before: 1},
		Nodes: []NodeChange{{Name: name, Change: Leaves, Role: "follower", Zone: "eu-central-1a", Unhealthy: true}},
		Steps: []plan.Step{{Title: "Hold " + name + ", so that the controller chooses nobody else", Commits: true}}, Notes: []string{strings.Repeat(name+" ", 9)},
	}
}

func TestTerminalEscapesStayText(t *testing.T) {
	const odd = "x\x1b[2J\a\r\u009b\u202e"
	c := scenario.Stacked(2)
	c.Join(odd).Zone = odd
	report := judge(c.Apply("wipe cp1").Edit(func(s *cluster.Snapshot) { s.Target.Context, s.Nodes[0].NotReady, s.Etcd.Access = odd, odd, odd }))
	var out strings.Builder
	// With colour on, nothing on the way out strips an escape.
	terminal := Terminal{Out: &out, Err: &out, Env: []string{"CLICOLOR_FORCE=1", "TERM=xterm"}}
	for _, format := range []Format{Table, Wide, Prometheus} {
		if err := errors.Join(terminal.PrintReport(format, report), terminal.PrintReports(format, NewReportList([]health.Report{*report}))); err != nil {
			t.Fatal(err)
		}
	}
	if err := terminal.PrintOutcome(Wide, Outcome{Message: odd, Hint: odd, InFlight: odd, Notes: []string{odd}, Findings: report.Findings, Plan: proposal(odd)}); err != nil {
		t.Fatal(err)
	}
	terminal.Notify(odd)
	_ = terminal.Follow(t.Context(), func(_ context.Context, show func([]plan.Progress)) error {
		show([]plan.Progress{{Step: plan.Step{Title: odd, Waiting: odd}, State: plan.Running}})
		return nil
	})
	text := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(out.String(), "")
	if strings.ContainsAny(text, "\x1b\a\r\u009b\u202e") || !strings.Contains(text, `x\x1b[2J`) {
		t.Errorf("%q", text)
	}
}

func TestItFitsEightyColumns(t *testing.T) {
	texts := []string{proposal("production-control-plane-x7k2p").draw(80)}
	for _, fault := range []string{"off cp2", "wipe cp1", "vanish cp3", "alarm cp1 NOSPACE"} {
		texts = append(texts, drawReport(80, judge(scenario.Build("capi 3", fault)), false))
	}
	for line := range strings.Lines(strings.Join(texts, "")) {
		if width := ansi.StringWidth(line); width > 80 {
			t.Errorf("%d columns: %s", width, ansi.Strip(line))
		}
	}
}

func TestMetricsRepeatNoSeries(t *testing.T) {
	text := metrics([]health.Report{
		*judge(scenario.Build("stacked 3", "crash cp1 scheduler", "crash cp1 controller-manager", "unseen cp2 kubelet")),
		*judge(scenario.Build("capi 3", "wipe cp1")),
	})
	seen, sample := map[string]bool{}, regexp.MustCompile(`^(kubectl_cp_\w+\{.*\}) \d+\n$`)
	for line := range strings.Lines(text) {
		if m := sample.FindStringSubmatch(line); m != nil && !seen[m[1]] {
			seen[m[1]] = true
		} else if !strings.HasPrefix(line, "# ") {
			t.Errorf("malformed or repeated: %s", line)
		}
	}
	if !strings.Contains(text, `subject="cp1"} 2`) || seen[`kubectl_cp_component_up{cluster="prod",namespace="",node="cp2",component="kubelet"}`] {
		t.Errorf("want two crash loops counted, and no value for what was not seen:\n%s", text)
	}
}

func TestNoClustersIsNotHealthy(t *testing.T) {
	if got := NewReportList(nil).Status; got != health.Unknown {
		t.Error(got)
	}
}

func TestOnlyTheRightWordConfirms(t *testing.T) {
	for _, test := range []struct {
		typed                 string
		destructive, approved bool
	}{{"", false, false}, {"n", false, false}, {"Y", false, true}, {"", true, false}, {"yes", true, false}, {"PROD", true, false}, {"prod", true, true}} {
		c := confirmation{proposal: proposal("prod"), input: textinput.New()}
		c.proposal.Destructive = test.destructive
		c.input.SetValue(test.typed)
		if after, _ := c.Update(tea.KeyPressMsg{Code: tea.KeyEnter}); after.(confirmation).approved != test.approved {
			t.Errorf("%+v: the opposite happened", test)
		}
	}
}
