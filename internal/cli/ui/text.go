package ui

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Only the terminal's own palette is used, since its owner has made that readable on their background.
func good(text string) string { return lipgloss.NewStyle().Foreground(lipgloss.Green).Render(text) }

func bad(text string) string {
	return lipgloss.NewStyle().Foreground(lipgloss.Red).Bold(true).Render(text)
}

func warning(text string) string {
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
	// Two clocks may differ by a little. A start that lies further ahead tells nothing of the age.
	if then.IsZero() || then.Sub(now) > time.Minute {
		return "-"
	}
	return duration.HumanDuration(max(now.Sub(then), 0))
}

func orDash(text string) string {
	return Clean(cmp.Or(text, "-"))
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

func capitalize(text string) string {
	if text == "" || text[0] < 'a' || text[0] > 'z' {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}
