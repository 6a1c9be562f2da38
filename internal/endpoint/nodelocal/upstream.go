package nodelocal

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
)

// upstream is a list of servers in a proxy's configuration: an upstream block of nginx, or a backend of HAProxy.
type upstream struct {
	name    string
	entries []entry
}

// entry is one server directive.
type entry struct {
	// start and end are its offsets in the file, without indentation or a comment.
	start, end int
	// name is empty for nginx.
	name    string
	host    string
	port    int
	options []string
}

var (
	quotedOrComment = regexp.MustCompile(`"(?:\\.|[^"\\\n])*"|'[^'\n]*'|\\.|#[^\r\n]*`)

	nginxUpstream = regexp.MustCompile(`\bupstream\s+([^\s{]+)\s*\{([^}]*)\}`)
	nginxServer   = regexp.MustCompile(`\b(server\s+()([^\s;]+)([^;]*);)`)

	// HAProxy's sections have no end. Servers occur only in those that are named here.
	haproxySection = regexp.MustCompile(`(?m)^[ \t]*(?:backend|listen|peers|ring)[ \t]+(\S+).*`)
	haproxyServer  = regexp.MustCompile(`(?m)^[ \t]*(server[ \t]+(\S+)[ \t]+(\S+)((?:[ \t]+\S+)*))`)

	// plainWord matches what neither program would read as anything but one word.
	plainWord = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
)

func parseUpstreams(program proxy.Program, config string) []upstream {
	// Comments are blanked out, so that offsets stay valid.
	code := quotedOrComment.ReplaceAllStringFunc(config, func(match string) string {
		if match[0] != '#' {
			return match
		}
		return strings.Repeat(" ", len(match))
	})
	var upstreams []upstream
	if program == proxy.Nginx {
		for _, at := range nginxUpstream.FindAllStringSubmatchIndex(code, -1) {
			upstreams = append(upstreams, upstream{code[at[2]:at[3]], parseEntries(nginxServer, code, at[4], at[5])})
		}
		return upstreams
	}
	end := len(code)
	for _, at := range slices.Backward(haproxySection.FindAllStringSubmatchIndex(code, -1)) {
		upstreams = append(upstreams, upstream{code[at[2]:at[3]], parseEntries(haproxyServer, code, at[1], end)})
		end = at[0]
	}
	slices.Reverse(upstreams)
	return upstreams
}

// parseEntries takes a pattern whose groups are the directive, its name, its address and its options.
func parseEntries(pattern *regexp.Regexp, code string, start, end int) []entry {
	var entries []entry
	for _, at := range pattern.FindAllStringSubmatchIndex(code[start:end], -1) {
		group := func(i int) string { return code[start+at[2*i] : start+at[2*i+1]] }
		e := entry{start: start + at[2], end: start + at[3], name: group(2), options: strings.Fields(group(4))}
		// KubeKey writes IPv6 addresses without brackets, which HAProxy accepts.
		address := strings.Trim(group(3), `"'`)
		colon := strings.LastIndexByte(address, ':')
		e.host = strings.Trim(address[:max(colon, 0)], "[]")
		e.port, _ = strconv.Atoi(address[colon+1:])
		entries = append(entries, e)
	}
	return entries
}

func (e entry) isActive() bool {
	return !slices.Contains(e.options, "down") && !slices.Contains(e.options, "disabled")
}

// proxyConfig is the configuration file of a node's proxy.
type proxyConfig struct {
	program proxy.Program
	file    string
	text    string
	// resolve returns a host's addresses on that node.
	resolve func(host string) []string
}

// serverOf returns the server in the list that an entry leads to, or nil.
func (p proxyConfig) serverOf(e entry, list Servers) *Server {
	server := list.at(append([]string{e.host}, p.resolve(e.host)...)...)
	if server == nil || server.Port != e.port {
		return nil
	}
	return server
}

// apiUpstreams returns the lists of apiservers. The installers' own are known by name, however stale they are.
func (p proxyConfig) apiUpstreams(c Change) []upstream {
	isKnown := func(e entry) bool { return p.serverOf(e, slices.Concat(c.Serving, c.Removed)) != nil }
	var found []upstream
	for _, u := range parseUpstreams(p.program, p.text) {
		fromInstaller := u.name == "kube_apiserver" || u.name == "kube_api_backend"
		if fromInstaller && len(u.entries) > 0 || slices.ContainsFunc(u.entries, isKnown) {
			found = append(found, u)
		}
	}
	return found
}

// dependsOn returns a removed server if the proxy sends requests to it, and to none that serves.
func (p proxyConfig) dependsOn(c Change) *Server {
	for _, u := range p.apiUpstreams(c) {
		serves := func(e entry) bool { return e.isActive() && p.serverOf(e, c.Serving) != nil }
		removed := slices.IndexFunc(u.entries, func(e entry) bool { return p.serverOf(e, c.Removed) != nil })
		if removed >= 0 && !slices.ContainsFunc(u.entries, serves) {
			return p.serverOf(u.entries[removed], c.Removed)
		}
	}
	return nil
}

// edit returns the file after the change, and the servers that it gains. No other byte differs.
func (p proxyConfig) edit(c Change) (text string, added Servers, err error) {
	text = p.text
	// Working from the end keeps the earlier offsets valid.
	for _, u := range slices.Backward(p.apiUpstreams(c)) {
		var directives []string
		for _, server := range c.Serving {
			if slices.ContainsFunc(u.entries, func(e entry) bool { return p.serverOf(e, Servers{server}) != nil }) {
				continue
			}
			if !isIP(server.Address) && !plainWord.MatchString(server.Address) || !plainWord.MatchString(server.Name) {
				return "", nil, fmt.Errorf("%q at %q is not a valid server", server.Name, server.Address)
			}
			directives = append(directives, p.directive(u, server))
			added = append(added, server)
		}
		text = insertAfter(text, u.entries[len(u.entries)-1], directives)
		text, err = p.removeEntries(text, u, c, len(directives) > 0)
		if err != nil {
			return "", nil, err
		}
	}
	return text, added, nil
}

func (p proxyConfig) removeEntries(text string, u upstream, c Change, hasNewEntry bool) (string, error) {
	serves := hasNewEntry
	for _, e := range slices.Backward(u.entries) {
		if p.serverOf(e, c.Removed) != nil {
			text = cut(text, e)
		} else if e.isActive() && p.serverOf(e, c.Serving) != nil {
			serves = true
		}
	}
	if !serves {
		return "", fmt.Errorf("every apiserver that stays is disabled in %s", u.name)
	}
	return text, nil
}

// directive lists a server with the options of the first entry, other than those that are that entry's own.
func (p proxyConfig) directive(u upstream, server Server) string {
	model := u.entries[0]
	words := []string{"server"}
	if p.program == proxy.HAProxy {
		name := server.Name
		for slices.ContainsFunc(u.entries, func(e entry) bool { return e.name == name }) {
			name += "_"
		}
		words = append(words, name)
	}
	words = append(words, server.hostPort())
	for i, option := range model.options {
		isID := option == "id" || i > 0 && model.options[i-1] == "id"
		switch {
		case isID, option == "down", option == "disabled", option == "backup":
		case option == model.host:
			words = append(words, server.Address)
		case option == model.name:
			words = append(words, server.Name)
		default:
			words = append(words, option)
		}
	}
	if p.program == proxy.Nginx {
		return strings.Join(words, " ") + ";"
	}
	return strings.Join(words, " ")
}

// lineOf returns the bounds of an entry's line, with its ending, and whether nothing else but a comment is on it.
func lineOf(text string, e entry) (start, end int, alone bool) {
	start = strings.LastIndexByte(text[:e.start], '\n') + 1
	rest, _, _ := strings.Cut(text[e.end:], "\n")
	code, _, _ := strings.Cut(rest, "#")
	return start, min(e.end+len(rest)+1, len(text)), strings.TrimSpace(text[start:e.start]+code) == ""
}

func insertAfter(text string, e entry, directives []string) string {
	if len(directives) == 0 {
		return text
	}
	start, end, alone := lineOf(text, e)
	if !alone {
		return text[:e.end] + " " + strings.Join(directives, " ") + text[e.end:]
	}
	ending := "\n"
	if strings.Contains(text, "\r\n") {
		ending = "\r\n"
	}
	indent := text[start:e.start]
	lines := indent + strings.Join(directives, ending+indent) + ending
	if !strings.HasSuffix(text[:end], "\n") {
		lines = ending + lines
	}
	return text[:end] + lines + text[end:]
}

func cut(text string, e entry) string {
	start, end, alone := lineOf(text, e)
	if !alone {
		return strings.TrimSuffix(text[:e.start], " ") + text[e.end:]
	}
	return text[:start] + text[end:]
}
