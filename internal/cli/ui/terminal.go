// Package ui draws reports, plans and progress. It knows no client.
package ui

import (
	"io"
	"log/slog"
	"os"

	"github.com/charmbracelet/colorprofile"
	"golang.org/x/term"
)

// Terminal is the process's streams. Results go to Out; questions and progress go to Err.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
	// Env decides on color.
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
	file, ok := w.(*os.File)
	if ok {
		width, _, err := term.GetSize(int(file.Fd()))
		if err == nil {
			return width
		}
	}
	return 0
}

// show writes what draw gives for the stream's width, with as much color as the stream takes.
func (t Terminal) show(w io.Writer, draw func(width int) string) error {
	_, err := io.WriteString(colorprofile.NewWriter(w, t.Env), draw(widthOf(w)))
	return err
}

// Notify writes a line of progress.
func (t Terminal) Notify(message string) {
	if t.Log != nil {
		t.Log.Info(message)
		return
	}
	_ = t.show(t.Err, func(width int) string { return paragraph(width, "", Clean(message)) })
}
