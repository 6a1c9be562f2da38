package ui

import (
	"context"
	"errors"
	"strings"
	"time"

	"charm.land/bubbles/v2/spinner"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
)

// ErrInterrupted is the cause with which Ctrl-C cancels the work.
var ErrInterrupted = errors.New("interrupted")

// Follow runs work and shows its progress: live on a terminal, and otherwise as plain lines.
func (t Terminal) Follow(ctx context.Context, work operation.Work) error {
	if !t.Interactive() {
		return t.followPlainly(ctx, work)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	program := tea.NewProgram(liveProgress{
		interrupt: cancel, spinner: spinner.New(spinner.WithSpinner(spinner.MiniDot)),
	},
		tea.WithInput(t.In), tea.WithOutput(t.Err), tea.WithEnvironment(t.Env), tea.WithoutSignalHandler())
	defer context.AfterFunc(ctx, func() { program.Send(stopAsked{}) })()
	result := make(chan error, 1)
	go func() {
		result <- work(ctx, func(steps []operation.Progress) { program.Send(steps) })
		program.Send(workEnded{})
	}()
	// A terminal that fails is no reason to stop halfway.
	final, _ := program.Run()
	shown, _ := final.(liveProgress)
	_ = t.show(t.Err, shown.record)
	if shown.interrupts > 1 {
		return operation.ErrStepAbandoned
	}
	return <-result
}

const stopping = "Stopping at the next safe point…"

func elapsed(step operation.Progress, now time.Time) string {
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
	steps         []operation.Progress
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
	case []operation.Progress:
		l.steps = msg
	case spinner.TickMsg:
		l.spinner, cmd = l.spinner.Update(msg)
	case tea.KeyPressMsg:
		if msg.String() == "ctrl+c" {
			l.interrupt(ErrInterrupted)
			l.interrupts++
			if l.interrupts > 1 {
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

func (l liveProgress) draw(width int, step operation.Progress) string {
	title := Clean(step.Title)
	switch step.State {
	case operation.StepFinished:
		return paragraph(width, good("✓")+" ", title+" ("+elapsed(step, step.Ended)+")")
	case operation.StepAbandoned:
		return paragraph(width, bad("✗")+" ", title+" ("+elapsed(step, step.Ended)+")")
	case operation.StepRunning:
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
		if step.State != operation.StepPlanned {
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
		if step.State == operation.StepRunning {
			running = len(lines)
		}
		lines = append(lines, strings.Split(strings.TrimSuffix(l.draw(l.width, step), "\n"), "\n")...)
	}
	room := max(l.height-3, 3)
	if len(lines) > room { // Keep the running step in the middle.
		first := min(max(running-room/2, 0), len(lines)-room)
		lines = lines[first : first+room]
	}
	footer := "Ctrl-C stops at the next safe point."
	if l.interrupts > 0 {
		footer = warning(stopping + " Ctrl-C again quits at once.")
	} else if l.stopping {
		footer = warning(stopping)
	}
	return tea.NewView(strings.Join(append(lines, "", footer), "\n"))
}
