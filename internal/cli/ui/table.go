package ui

import (
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/tw"
)

// table lays rows out as kubectl does. Cells must already be [Clean].
func table(header []string, rows [][]string) string {
	var out strings.Builder
	t := tablewriter.NewTable(&out,
		tablewriter.WithRendition(tw.Rendition{
			Borders: tw.BorderNone, Settings: tw.Settings{Lines: tw.LinesNone, Separators: tw.SeparatorsNone},
		}),
		tablewriter.WithPadding(tw.Padding{Right: "  ", Overwrite: true}),
		tablewriter.WithHeaderAutoFormat(tw.Off),
		tablewriter.WithHeaderAlignment(tw.AlignLeft),
		tablewriter.WithRowAlignment(tw.AlignLeft),
	)
	t.Header(header)
	_, _ = t.Bulk(rows), t.Render() // A Builder does not fail.

	var trimmed strings.Builder
	for line := range strings.Lines(out.String()) {
		// tablewriter puts a reset after the padding of a colored cell, which has its own.
		line = strings.TrimSuffix(strings.TrimRight(line, " \n"), " \x1b[0m")
		trimmed.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return trimmed.String()
}
