package ui

import (
	"context"
	"fmt"
	"strings"

	"charm.land/bubbles/v2/textinput"
	"charm.land/bubbles/v2/viewport"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
)

// Confirm shows the proposal and reports whether the user approved it. No is the default.
func (t Terminal) Confirm(ctx context.Context, p *operation.Proposal) (bool, error) {
	input := textinput.New()
	input.Prompt = ""
	input.SetStyles(textinput.Styles{}) // The default grays vanish on some backgrounds.
	input.Focus()
	final, err := tea.NewProgram(confirmation{proposal: p, input: input, body: viewport.New()},
		tea.WithContext(ctx), tea.WithInput(t.In), tea.WithOutput(t.Err), tea.WithEnvironment(t.Env),
		tea.WithoutSignalHandler()).Run()
	if ctx.Err() != nil {
		return false, nil
	}
	answer, _ := final.(confirmation)
	return answer.approved, err
}

type confirmation struct {
	proposal *operation.Proposal
	body     viewport.Model
	input    textinput.Model
	width    int
	mistyped bool
	approved bool
}

func (c confirmation) Init() tea.Cmd { return nil }

func (c confirmation) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		c.width = msg.Width
		// A word that is longer than a line, as a path can be, would be cut off.
		content := ansi.Hardwrap(strings.TrimSuffix(drawProposal(c.proposal, c.width), "\n"), c.width, true)
		// The question, the answer and two lines around them stay on the screen.
		room := msg.Height - strings.Count(c.question(), "\n") - 3
		c.body.SetWidth(c.width)
		c.body.SetHeight(max(min(room, strings.Count(content, "\n")+1), 1))
		c.body.SetContent(content)
		return c, nil
	case tea.KeyPressMsg:
		switch msg.String() {
		case "ctrl+c", "ctrl+d", "esc":
			return c, tea.Quit
		case "enter":
			return c.answer()
		case "up", "down", "pgup", "pgdown":
			c.body, _ = c.body.Update(msg)
			return c, nil
		}
		c.mistyped = false
	}
	var cmd tea.Cmd
	c.input, cmd = c.input.Update(msg)
	return c, cmd
}

func (c confirmation) answer() (tea.Model, tea.Cmd) {
	typed := strings.TrimSpace(c.input.Value())
	lower := strings.ToLower(typed)
	if c.proposal.Destructive {
		c.approved = typed == confirmationWord(c.proposal)
	} else {
		c.approved = lower == "y" || lower == "yes"
	}
	if c.approved || lower == "" || lower == "n" || lower == "no" {
		return c, tea.Quit
	}
	c.mistyped = true
	c.input.Reset()
	return c, nil
}

func (c confirmation) question() string {
	if c.proposal.Destructive {
		return paragraph(c.width, "",
			"Type "+strong(confirmationWord(c.proposal))+" to go ahead. Enter alone, or Esc, changes nothing.")
	}
	return paragraph(c.width, "", "Go ahead? Type "+strong("y")+". Enter alone, or Esc, changes nothing.")
}

func (c confirmation) View() tea.View {
	var more, complaint string
	hidden := c.body.TotalLineCount() - c.body.YOffset() - c.body.Height()
	if hidden > 0 {
		more = warning(fmt.Sprintf("↓ %s (arrow keys scroll)", plural(hidden, "more line")))
	}
	if c.mistyped {
		complaint = bad("That does not match.")
	}
	above := c.body.View() + "\n" + more + "\n" + c.question()
	view := tea.NewView(above + "> " + c.input.Value() + "\n" + complaint)
	view.AltScreen = true
	view.Cursor = tea.NewCursor(2+c.input.Position(), strings.Count(above, "\n"))
	return view
}
