package haproxy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const apiPort = 6443

// config is a configuration file. Joining its lines gives back the same bytes.
type config []line

func parseConfig(text string) config {
	var c config
	for text := range strings.Lines(text) {
		c = append(c, parseLine(text))
	}
	return c
}

func (c config) String() string {
	var text strings.Builder
	for _, l := range c {
		text.WriteString(l.text)
	}
	return text.String()
}

func (l line) opensSection() bool {
	switch l.at(0) {
	case "global", "defaults", "frontend", "backend", "listen", "peers", "resolvers", "userlist", "mailers",
		"program", "http-errors", "ring", "cache", "log-forward", "fcgi-app", "crt-store", "traces", "acme":
		return true
	}
	return false
}

// section returns the lines from the header at index start to the next header.
func (c config) section(start int) config {
	end := start + 1
	for end < len(c) && !c[end].opensSection() {
		end++
	}
	return c[start:end:end]
}

// all returns the lines that start with the words.
func (c config) all(words ...string) config {
	var found config
	for _, l := range c {
		if l.startsWith(words...) {
			found = append(found, l)
		}
	}
	return found
}

func (c config) lastIndex(match func(line) bool) int {
	for i, l := range slices.Backward(c) {
		if match(l) {
			return i
		}
	}
	return -1
}

// adminSocket returns the path of the first Unix socket that may change servers, or "".
func (c config) adminSocket() string {
	for _, l := range c.all("stats", "socket") {
		path := strings.TrimPrefix(l.at(2), "unix@")
		if l.after("level") == "admin" && strings.HasPrefix(path, "/") {
			return path
		}
	}
	return ""
}

// chooseBackend returns the only backend, or else the only one that has servers on the API's port.
func (c config) chooseBackend() (string, error) {
	var names, likely []string
	for i, l := range c {
		if l.at(0) != "backend" && l.at(0) != "listen" {
			continue
		}
		servers := c.section(i).all("server")
		if l.at(0) == "backend" || len(servers) > 0 { // A listen section without servers shows statistics.
			names = append(names, l.at(1))
		}
		if slices.ContainsFunc(servers, func(s line) bool { _, port := s.endpoint(); return port == apiPort }) {
			likely = append(likely, l.at(1))
		}
	}
	switch {
	case len(names) == 0:
		return "", errors.New("no backend section")
	case len(names) == 1:
		return names[0], nil
	case len(likely) == 1:
		return likely[0], nil
	}
	return "", fmt.Errorf("cannot tell which backend holds the apiservers; name one of %s with --lb-backend",
		strings.Join(names, ", "))
}

// endpoint returns a server line's address and port. The port is 0 where it is absent or an offset.
func (l line) endpoint() (address string, port int) {
	address = strings.TrimPrefix(strings.TrimPrefix(l.at(2), "ipv4@"), "ipv6@")
	i := strings.LastIndexByte(address, ':')
	if i >= 0 && !strings.HasSuffix(address, "]") {
		if number, err := strconv.ParseUint(address[i+1:], 10, 16); err == nil {
			port = int(number)
		}
		address = address[:i]
	}
	return strings.Trim(address, "[]"), port
}

// backend is one backend or listen section, cut out of its file so that it can be edited.
type backend struct {
	before, after config
	// lines starts with the header.
	lines config
	// defaults is the section that it inherits from.
	defaults config
}

func (c config) backend(name string) (*backend, error) {
	isHeader := func(l line) bool { return l.startsWith("backend", name) || l.startsWith("listen", name) }
	start := slices.IndexFunc(c, isHeader)
	if start < 0 {
		return nil, fmt.Errorf("no backend %q", name)
	}
	lines := c.section(start)
	return &backend{
		before:   c[:start],
		lines:    slices.Clone(lines),
		after:    c[start+len(lines):],
		defaults: c.inherited(start),
	}, nil
}

// inherited returns the defaults in force for the section at start, the most distant first.
func (c config) inherited(start int) config {
	from := c[start].after("from")
	if from == "" && c[start].at(0) == "defaults" {
		return nil
	}
	i := c[:start].lastIndex(func(l line) bool { return l.at(0) == "defaults" && (from == "" || l.at(1) == from) })
	if i < 0 {
		return nil
	}
	return slices.Concat(c.inherited(i), c.section(i))
}

func (b *backend) file() string { return slices.Concat(b.before, b.lines, b.after).String() }

func (b *backend) name() string { return b.lines[0].at(1) }

// editable refuses a section whose servers cannot be read from its lines alone.
func (b *backend) editable() error {
	for _, keyword := range []string{"server-template", ".if", ".elif", ".else"} {
		if len(b.lines.all(keyword)) > 0 {
			return fmt.Errorf("backend %s uses %s, so a change cannot be written to it; list its servers one by one",
				b.name(), keyword)
		}
	}
	return nil
}

// defaultsAt returns what a server on line i gets from the default-server lines above it.
func (b *backend) defaultsAt(i int) options {
	var list options
	for _, l := range slices.Concat(b.defaults, b.lines[:i]).all("default-server") {
		list = append(list, l.options()...)
	}
	return list.resolved()
}

func (b *backend) optionsAt(i int) options {
	return append(b.defaultsAt(i), b.lines[i].options()...).resolved()
}

// server returns the index of the server's line, or -1.
func (b *backend) server(name string) int {
	return b.lines.lastIndex(func(l line) bool { return l.startsWith("server", name) })
}

// end is the index after the last directive. Comments below that introduce the next section.
func (b *backend) end() int {
	return 1 + b.lines.lastIndex(func(l line) bool { return len(l.words) > 0 })
}

// insert adds a line at index i, indented and ended like its neighbours.
func (b *backend) insert(i int, text string) {
	indent, ending := "    ", "\n"
	last := b.end() - 1
	if last > 0 {
		indent = b.lines[last].indent()
	}
	if strings.HasSuffix(b.lines[0].text, "\r\n") {
		ending = "\r\n"
	}
	previous := b.lines[i-1].text
	if !strings.HasSuffix(previous, "\n") {
		b.lines[i-1] = parseLine(previous + ending)
	}
	b.lines = slices.Insert(b.lines, i, parseLine(indent+text+ending))
}
