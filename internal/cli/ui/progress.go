package ui

import (
	"context"
	"errors"
	"strings"
	"time"

	"charm.land/bubbles/v2/spinner"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

var (
	// ErrInterrupted is the cause with which Ctrl-C cancels the work.
	ErrInterrupted = errors.New("interrupted")
	// ErrStepAbandoned means that a second Ctrl-C did not wait for the work to stop.
	ErrStepAbandoned = errors.New("interrupted in the middle of a step")
)

// Work is an operation that reports its steps through show.
type Work func(ctx context.Context, show func([]plan.Progress)) error

// Follow runs work and shows its progress: live on a terminal, and otherwise as plain lines.
func (t Terminal) Follow(ctx context.Context, work Work) error {
	if !t.Interactive() {
		return t.followPlainly(ctx, work)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	program := tea.NewProgram(liveProgress{interrupt: cancel, spinner: spinner.New(spinner.WithSpinner(spinner.MiniDot))},
		tea.WithInput(t.In), tea.WithOutput(t.Err), tea.WithEnvironment(t.Env), tea.WithoutSignalHandler())
	defer context.AfterFunc(ctx, func() { program.Send(stopAsked{}) })()
	result := make(chan error, 1)
	go func() {
		result <- work(ctx, func(steps []plan.Progress) { program.Send(steps) })
		program.Send(workEnded{})
	}()
	// A terminal that fails is no reason to stop halfway.
	final, _ := program.Run()
	shown, _ := final.(liveProgress)
	_ = t.show(t.Err, shown.record)
	if shown.interrupts > 1 {
		return ErrStepAbandoned
	}
	return <-result
}

const stopping = "Stopping at the next safe point…"

func elapsed(step plan.Progress, now time.Time) string {
	if !step.Ended.IsZero() {
		now = step.Ended
	}
	return now.Sub(step.Started).Round(time.Second).String()
}

type (
	workEnded struct{}
	// stopAsked follows Ctrl-C, and also a signal.
	stopAsked struct{}
)

type liveProgress struct {
	steps         []plan.Progress
	spinner       spinner.Model
	interrupt     context.CancelCauseFunc
	interrupts    int
	stopping      bool
	ended         bool
	width, height int
}

func (l liveProgress) Init() tea.Cmd { return l.spinner.Tick }

func (l liveProgress) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		l.width, l.height = msg.Width, msg.Height
	case []plan.Progress:
		l.steps = msg
	case spinner.TickMsg:
		l.spinner, cmd = l.spinner.Update(msg)
	case tea.KeyPressMsg:
		if msg.String() == "ctrl+c" {
			l.interrupt(ErrInterrupted)
			if l.interrupts++; l.interrupts > 1 {
				l.ended, cmd = true, tea.Quit
			}
		}
	case stopAsked:
		l.stopping = true
	case workEnded:
		l.ended, cmd = true, tea.Quit
	}
	return l, cmd
}

func (l liveProgress) draw(width int, step plan.Progress) string {
	title := Clean(step.Title)
	switch step.State {
	case plan.Finished:
		return paragraph(width, good("✓")+" ", title+" ("+elapsed(step, step.Ended)+")")
	case plan.Abandoned:
		return paragraph(width, bad("✗")+" ", title+" ("+elapsed(step, step.Ended)+")")
	case plan.Running:
		text := paragraph(width, l.spinner.View()+" ", strong(title)+" ("+elapsed(step, time.Now())+")")
		if step.Waiting != "" {
			text += paragraph(width, "  ↳ ", ansi.Truncate(Clean(step.Waiting), 3*max(width-10, 20), "…"))
		}
		return text
	}
	return paragraph(width, "· ", title)
}

// record is what stays in the scrollback: every step that was begun.
func (l liveProgress) record(width int) string {
	var text strings.Builder
	for _, step := range l.steps {
		if step.State != plan.Planned {
			text.WriteString(l.draw(width, step))
		}
	}
	return text.String() + "\n"
}

func (l liveProgress) View() tea.View {
	if l.ended {
		return tea.NewView("")
	}
	var lines []string
	running := 0
	for _, step := range l.steps {
		if step.State == plan.Running {
			running = len(lines)
		}
		lines = append(lines, strings.Split(strings.TrimSuffix(l.draw(l.width, step), "\n"), "\n")...)
	}
	if room := max(l.height-3, 3); len(lines) > room { // Keep the running step in the middle.
		first := min(max(running-room/2, 0), len(lines)-room)
		lines = lines[first : first+room]
	}
	footer := "Ctrl-C stops at the next safe point."
	if l.interrupts > 0 {
		footer = doubtful(stopping + " Ctrl-C again quits at once.")
	} else if l.stopping {
		footer = doubtful(stopping)
	}
	return tea.NewView(strings.Join(append(lines, "", footer), "\n"))
}
