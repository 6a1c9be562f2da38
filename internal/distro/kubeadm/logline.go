package kubeadm

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// shorten leaves out the header of a log line, whose timestamp would make every report differ.
func shorten(line string) string {
	const limit = 400
	line = withoutEtcdFields(strings.TrimSpace(line))
	header, message, found := strings.Cut(line, "] ")
	if found && strings.Contains(header, ".go:") {
		line = message
	}
	if len(line) > limit {
		return strings.ToValidUTF8(line[:limit], "") + "…"
	}
	return line
}

// withoutEtcdFields turns a line of etcd's JSON log at the end of the text into its message and its values.
func withoutEtcdFields(text string) string {
	at := strings.Index(text, `{"level":`)
	var fields map[string]any
	if at < 0 || json.Unmarshal([]byte(text[at:]), &fields) != nil {
		return text
	}
	parts := []string{fmt.Sprint(fields["msg"])}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains([]string{"level", "ts", "caller", "logger", "msg", "stacktrace"}, name) {
			parts = append(parts, fmt.Sprint(fields[name]))
		}
	}
	return text[:at] + strings.Join(parts, ": ")
}
