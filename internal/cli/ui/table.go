package ui

import (
	"strings"

	"charm.land/lipgloss/v2"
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

// fittedTable moves the last column below the table if a terminal would wrap the rows. A width of 0 is no terminal.
// nameColumn and label are for [byValue].
func fittedTable(width int, header []string, rows [][]string, nameColumn int, label string) string {
	text := table(header, rows)
	if width == 0 || lipgloss.Width(text) <= width {
		return text
	}
	last := len(header) - 1
	var shorter [][]string
	for _, row := range rows {
		shorter = append(shorter, row[:last])
	}
	return table(header[:last], shorter) + "\n" + byValue(width, rows, nameColumn, label)
}

// byValue says what the last column would have, once for each value. The given column names the rows.
func byValue(width int, rows [][]string, nameColumn int, label string) string {
	var values []string
	names := map[string][]string{}
	for _, row := range rows {
		value := row[len(row)-1]
		if names[value] == nil {
			values = append(values, value)
		}
		names[value] = append(names[value], row[nameColumn])
	}
	var text strings.Builder
	for _, value := range values {
		if value != "" {
			text.WriteString(paragraph(width, "", label+strings.Join(names[value], ", ")+": "+value))
		}
	}
	return text.String()
}
