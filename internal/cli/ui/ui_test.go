package ui

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"

	"charm.land/bubbles/v2/textinput"
	"charm.land/bubbles/v2/viewport"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func evaluate(c *scenario.Cluster) *health.Report {
	report := health.Evaluate(c.Snapshot(), health.Options{})
	return &report
}

func proposal(name string) *operation.Proposal {
	return &operation.Proposal{
		Target: cluster.Target{Name: name, Namespace: "default", Context: "mgmt"}, Summary: "scale from 3 to 1",
		Health: health.Healthy, FaultTolerance: &operation.Tolerance{Before: 1},
		Nodes: []operation.NodeChange{
			{Name: name, Change: operation.Leaves, Role: "follower", Zone: "eu-central-1a", Unhealthy: true},
		},
		Steps: []plan.Step{{Title: "Hold " + name + ", so that the controller chooses nobody else",
			Irreversible: true}}, Notes: []string{strings.Repeat(name+" ", 9)},
	}
}

func TestTerminalEscapesStayText(t *testing.T) {
	const odd = "x\x1b[2J\a\r\u009b\u202e"
	c := scenario.Stacked(2)
	c.Join(odd).Zone = odd
	report := evaluate(c.Apply("wipe cp1").Edit(func(s *cluster.Snapshot) {
		s.Target.Context, s.Nodes[0].NotReady, s.Etcd.Access = odd, odd, odd
	}))
	var out strings.Builder
	// With color on, nothing on the way out strips an escape.
	terminal := Terminal{Out: &out, Err: &out, Env: []string{"CLICOLOR_FORCE=1", "TERM=xterm"}}
	for _, format := range []Format{Table, Wide, Prometheus} {
		err := errors.Join(terminal.PrintReport(format, report),
			terminal.PrintReports(format, NewReportList([]health.Report{*report})))
		if err != nil {
			t.Fatal(err)
		}
	}
	err := terminal.PrintResult(Wide, operation.Result{
		Message: odd, Hint: odd, InFlight: odd, Notes: []string{odd}, Findings: report.Findings, Plan: proposal(odd),
	})
	if err != nil {
		t.Fatal(err)
	}
	terminal.Notify(odd)
	_ = terminal.Follow(t.Context(), func(_ context.Context, show func([]operation.Progress)) error {
		show([]operation.Progress{{Step: plan.Step{Title: odd, Waiting: odd}, State: operation.StepRunning}})
		return nil
	})
	text := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(out.String(), "")
	if strings.ContainsAny(text, "\x1b\a\r\u009b\u202e") || !strings.Contains(text, `x\x1b[2J`) {
		t.Errorf("%q", text)
	}
}

func TestItFitsEightyColumns(t *testing.T) {
	texts := []string{drawProposal(proposal("production-control-plane-x7k2p"), 80)}
	for _, fault := range []string{"off cp2", "wipe cp1", "vanish cp3", "alarm cp1 NOSPACE"} {
		texts = append(texts, drawReport(80, evaluate(scenario.Build("capi 3", fault)), false))
	}
	for line := range strings.Lines(strings.Join(texts, "")) {
		width := ansi.StringWidth(line)
		if width > 80 {
			t.Errorf("%d columns: %s", width, ansi.Strip(line))
		}
	}
}

func TestALongLastColumnGoesBelowItsTableInATerminal(t *testing.T) {
	why := strings.Repeat("long ", 15) + "reason"
	header, rows := []string{"NODE", "AGE", "WHY"}, [][]string{{"cp1", "1d", why}, {"cp2", "2d", why}}
	got := fittedTable(80, header, rows, 0, "")
	if lipgloss.Width(got) > 80 || !strings.Contains(got, "cp1, cp2: long") || strings.Count(got, "reason") != 1 {
		t.Errorf("in a terminal:\n%s", got)
	}
	if piped := fittedTable(0, header, rows, 0, ""); piped != table(header, rows) {
		t.Errorf("in a pipe:\n%s", piped)
	}
}

func TestAConfirmationShowsAllOfALongPath(t *testing.T) {
	p := proposal("cp1")
	p.Summary = "restore /" + strings.Repeat("x", 90) + "END"
	shown, _ := confirmation{proposal: p, body: viewport.New()}.Update(tea.WindowSizeMsg{Width: 80, Height: 60})
	if screen := shown.View().Content; !strings.Contains(screen, "END") {
		t.Error(screen)
	}
}

func TestMetricsRepeatNoSeries(t *testing.T) {
	text := metrics([]health.Report{
		*evaluate(scenario.Build("stacked 3", "crash cp1 scheduler", "crash cp1 controller-manager",
			"unseen cp2 kubelet")),
		*evaluate(scenario.Build("capi 3", "wipe cp1")),
	})
	seen, sample := map[string]bool{}, regexp.MustCompile(`^(kubectl_cp_\w+\{.*\}) \d+\n$`)
	for line := range strings.Lines(text) {
		m := sample.FindStringSubmatch(line)
		if m != nil && !seen[m[1]] {
			seen[m[1]] = true
		} else if !strings.HasPrefix(line, "# ") {
			t.Errorf("malformed or repeated: %s", line)
		}
	}
	if !strings.Contains(text, `subject="cp1"} 2`) ||
		seen[`kubectl_cp_component_up{cluster="prod",namespace="",node="cp2",component="kubelet"}`] {
		t.Errorf("want two crash loops counted, and no value for what was not seen:\n%s", text)
	}
}

func TestNoClustersIsNotHealthy(t *testing.T) {
	got := NewReportList(nil).Status
	if got != health.Unknown {
		t.Error(got)
	}
}

func TestOnlyTheRightWordConfirms(t *testing.T) {
	for _, test := range []struct {
		typed                 string
		destructive, approved bool
	}{{"", false, false}, {"n", false, false}, {"Y", false, true}, {"", true, false}, {"yes", true, false},
		{"PROD", true, false}, {"prod", true, true}} {
		c := confirmation{proposal: proposal("prod"), input: textinput.New()}
		c.proposal.Destructive = test.destructive
		c.input.SetValue(test.typed)
		after, _ := c.Update(tea.KeyPressMsg{Code: tea.KeyEnter})
		if after.(confirmation).approved != test.approved {
			t.Errorf("%+v: the opposite happened", test)
		}
	}
}
