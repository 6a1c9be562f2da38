package ui

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	keptChanges = 200
	// shownChanges stay on the screen however long the report is. One fault's recovery can take five.
	shownChanges = 7
)

// changes describes what differs between two reports. Messages hold ages and sizes that move all
// the time, so findings are compared by check, subject and severity.
func changes(before, after *health.Report) []string {
	if before == nil {
		return []string{"Watching: " + status(after.Status)}
	}
	has := func(r *health.Report, f health.Finding) bool {
		return slices.ContainsFunc(r.Findings, func(g health.Finding) bool {
			return f.Check == g.Check && f.Subject == g.Subject && f.Severity == g.Severity
		})
	}
	var lines []string
	for _, f := range before.Findings {
		if !has(after, f) {
			lines = append(lines, good("✓")+" "+Clean(f.Subject)+": "+f.Check+" has cleared")
		}
	}
	for _, f := range after.Findings {
		if !has(before, f) {
			lines = append(lines, severity(f.Severity)+" "+Clean(f.Subject+": "+f.Message))
		}
	}
	for _, node := range after.Nodes {
		if len(before.Nodes) > 0 && !hasNode(before, node.Name) {
			lines = append(lines, Clean(node.Name)+" has appeared")
		}
	}
	for _, node := range before.Nodes {
		if len(after.Nodes) > 0 && !hasNode(after, node.Name) {
			lines = append(lines, Clean(node.Name)+" is gone")
		}
	}
	now := leaderOf(after)
	if now != "" && now != leaderOf(before) {
		lines = append(lines, Clean(now)+" leads etcd")
	}
	if before.Status != after.Status {
		lines = append(lines, "Now "+status(after.Status))
	}
	return lines
}

func hasNode(r *health.Report, name string) bool {
	return slices.ContainsFunc(r.Nodes, func(n health.NodeReport) bool { return n.Name == name })
}

func leaderOf(r *health.Report) string {
	for _, m := range r.Etcd.Members {
		if m.Role == "leader" {
			return m.Name
		}
	}
	return ""
}

// Watch shows reports as they come, until the channel closes or the user quits, and returns
// the last one. With no terminal it writes the first, and each that differs, as a line of JSON.
func (t Terminal) Watch(ctx context.Context, format Format, reports <-chan *health.Report) (*health.Report, error) {
	if t.Live() && format.ForPeople() {
		program := tea.NewProgram(dashboard{reports: reports, wide: format == Wide},
			tea.WithContext(ctx), tea.WithInput(t.In), tea.WithOutput(t.Out), tea.WithEnvironment(t.Env),
			tea.WithoutSignalHandler())
		final, err := program.Run()
		if errors.Is(err, tea.ErrProgramKilled) && ctx.Err() != nil {
			err = nil
		}
		last, _ := final.(dashboard)
		if last.report != nil && err == nil { // The alternate screen leaves nothing behind.
			err = t.PrintReport(format, last.report)
		}
		return last.report, err
	}
	var last *health.Report
	for report := range reports {
		if len(changes(last, report)) > 0 {
			err := t.printJSON(report, "")
			if err != nil {
				return last, err
			}
		}
		last = report
	}
	return last, nil
}

type dashboard struct {
	reports       <-chan *health.Report
	report        *health.Report
	wide          bool
	log           []string // Newest first.
	width, height int
}

func (d dashboard) Init() tea.Cmd { return d.next }

func (d dashboard) next() tea.Msg {
	report, ok := <-d.reports
	if ok {
		return report
	}
	return tea.Quit()
}

func (d dashboard) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		d.width, d.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		switch msg.String() {
		case "q", "esc", "ctrl+c":
			return d, tea.Quit
		case "w":
			d.wide = !d.wide
		}
	case *health.Report:
		for _, line := range changes(d.report, msg) {
			d.log = slices.Insert(d.log, 0, clock(msg.Time)+"  "+line)
		}
		d.report, d.log = msg, d.log[:min(len(d.log), keptChanges)]
		return d, d.next
	}
	return d, nil
}

func clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }

func (d dashboard) View() tea.View {
	view := tea.NewView("Checking…")
	view.AltScreen = true
	if d.report == nil {
		return view
	}
	lines := strings.Split(drawReport(d.width, d.report, d.wide), "\n")
	// The verdict and the latest changes matter more than the last findings' hints.
	room := max(d.height-2-min(max(len(d.log), 3), shownChanges), 4)
	if len(lines) > room {
		lines = append(lines[:room-3], "…", strings.TrimSuffix(verdict(0, d.report), "\n"), "")
	}
	lines = append(append(lines, strong("Changes")), d.log...)
	lines = lines[:max(min(len(lines), d.height-1), 0)]
	for len(lines) < d.height-1 {
		lines = append(lines, "")
	}
	lines = append(lines, "Checked at "+clock(d.report.Time)+" · w: more detail · q: quit")
	for i := range lines {
		lines[i] = ansi.Truncate(lines[i], d.width, "…")
	}
	view.SetContent(strings.Join(lines, "\n"))
	return view
}
