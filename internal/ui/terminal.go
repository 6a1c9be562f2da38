// Package ui draws reports, plans and progress. It knows no client.
package ui

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Terminal is the process's streams. Results go to Out; questions and progress go to Err.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
	// Env decides on colour.
	Env []string
	// Log, if set, takes the progress in place of Err.
	Log *slog.Logger
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Interactive reports whether a person can be asked.
func (t Terminal) Interactive() bool { return isTerminal(t.In) && isTerminal(t.Err) && t.Log == nil }

// Live reports whether results can be redrawn in place.
func (t Terminal) Live() bool { return isTerminal(t.In) && isTerminal(t.Out) }

// widthOf is 0 for a file or a pipe, where a wrapped line would only hinder grep.
func widthOf(w io.Writer) int {
	if file, ok := w.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			return width
		}
	}
	return 0
}

// show writes what draw gives for the stream's width, with as much colour as the stream takes.
func (t Terminal) show(w io.Writer, draw func(width int) string) error {
	_, err := io.WriteString(colorprofile.NewWriter(w, t.Env), draw(widthOf(w)))
	return err
}

// Say writes a line of progress.
func (t Terminal) Say(message string) {
	if t.Log != nil {
		t.Log.Info(message)
		return
	}
	_ = t.show(t.Err, func(width int) string { return paragraph(width, "", Clean(message)) })
}

// Only the terminal's own palette is used, since its owner has made that readable on their background.
func good(text string) string { return lipgloss.NewStyle().Foreground(lipgloss.Green).Render(text) }
func bad(text string) string {
	return lipgloss.NewStyle().Foreground(lipgloss.Red).Bold(true).Render(text)
}
func doubtful(text string) string {
	return lipgloss.NewStyle().Foreground(lipgloss.Magenta).Render(text)
}
func strong(text string) string { return lipgloss.NewStyle().Bold(true).Render(text) }

// Clean makes text from a cluster safe for a terminal, by spelling out whatever is not printable.
func Clean(text string) string {
	var clean strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\ufffd") {
		if unicode.IsGraphic(r) {
			clean.WriteRune(r)
		} else {
			clean.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return clean.String()
}

// paragraph hangs text after lead. It breaks at spaces only, so that names and flags stay whole.
func paragraph(width int, lead, text string) string {
	indent := ansi.StringWidth(lead)
	var out strings.Builder
	out.WriteString(lead)
	column := indent
	for i, word := range strings.Split(text, " ") {
		length := ansi.StringWidth(word)
		switch {
		case i == 0:
		case width > 0 && column+1+length > width:
			out.WriteString("\n" + strings.Repeat(" ", indent))
			column = indent
		default:
			out.WriteByte(' ')
			column++
		}
		out.WriteString(word)
		column += length
	}
	return out.String() + "\n"
}

func age(now, then time.Time) string {
	if then.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(now.Sub(then), 0))
}

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return Clean(text)
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// heading names the target, with which every table and plan begins.
func heading(width int, target cluster.Target) string {
	var details []string
	name := "Control plane"
	switch {
	case target.Name != "":
		name = "Cluster " + target.Namespace + "/" + target.Name
		if target.Context != "" {
			details = append(details, "context "+target.Context)
		}
	case target.Context != "":
		name = "Context " + target.Context
	}
	if target.Server != "" {
		details = append(details, target.Server)
	}
	text := strong(Clean(name))
	if len(details) > 0 {
		text += " (" + Clean(strings.Join(details, ", ")) + ")"
	}
	return paragraph(width, "", text)
}
