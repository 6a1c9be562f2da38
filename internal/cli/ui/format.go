package ui

import (
	"encoding/json"

	"sigs.k8s.io/yaml"
)

// Format is a value of -o.
type Format string

// The formats.
const (
	Table      Format = "table"
	Wide       Format = "wide"
	JSON       Format = "json"
	YAML       Format = "yaml"
	Prometheus Format = "prometheus"
)

// ForPeople reports whether the format is a table.
func (f Format) ForPeople() bool { return f == Table || f == Wide }

// print writes document as JSON or YAML, or else what draw makes of it.
func (t Terminal) print(format Format, document any, draw func(width int) string) error {
	switch format {
	case JSON:
		return t.printJSON(document, "  ")
	case YAML:
		data, err := yaml.Marshal(document)
		if err == nil {
			_, err = t.Out.Write(data)
		}
		return err
	}
	return t.show(t.Out, draw)
}

func (t Terminal) printJSON(document any, indent string) error {
	encoder := json.NewEncoder(t.Out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	return encoder.Encode(document)
}
