package haproxy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (l line) choosesCheck() bool {
	kind := l.at(1)
	return l.at(0) == "option" && (strings.HasSuffix(kind, "chk") || strings.HasSuffix(kind, "-check"))
}

func (l line) isHTTPRule() bool {
	return l.at(0) == "http-check" && slices.Contains([]string{"connect", "send", "expect"}, l.at(1))
}

// check returns the line that chooses the kind of check, and the section that holds its rules.
func (b *backend) check() (line, config) {
	i := b.lines.lastIndex(line.choosesCheck)
	if i >= 0 {
		return b.lines[i], b.lines
	}
	i = b.defaults.lastIndex(line.choosesCheck)
	if i < 0 {
		return line{}, nil
	}
	// A backend's own rules replace all inherited ones, the request on the option's line included.
	kind := b.defaults[i].at(1)
	if kind == "httpchk" && slices.ContainsFunc(b.lines, line.isHTTPRule) {
		return parseLine("option " + kind), b.lines
	}
	return b.defaults[i], b.defaults
}

// monitor describes how the servers are checked. The fallbacks are HAProxy's own.
func (b *backend) monitor() *cluster.Monitor {
	server := b.defaultsAt(b.end())
	peer := b.peer()
	if peer >= 0 {
		server = b.optionsAt(peer)
	}
	if !server.has("check") {
		return nil
	}
	m := &cluster.Monitor{Type: balancer.TCP, Delay: parseTime(server.argument("inter", "2s"))}
	m.MaxRetries, _ = strconv.Atoi(server.argument("rise", "2"))
	m.MaxRetriesDown, _ = strconv.Atoi(server.argument("fall", "3"))
	m.Timeout = m.Delay
	for _, l := range slices.Concat(b.defaults, b.lines).all("timeout", "check") {
		m.Timeout = parseTime(l.at(2))
	}
	secure := server.has("check-ssl", "ssl")
	check, section := b.check()
	switch {
	case check.at(1) == "httpchk":
		describeHTTP(m, check, section, secure)
	case check.at(1) != "" && (check.at(1) != "tcp-check" || len(section.all("tcp-check")) > 0):
		m.Type = check.at(1)
	case secure:
		m.Type = "TLS"
	}
	return m
}

func describeHTTP(m *cluster.Monitor, check line, section config, secure bool) {
	m.Type = "HTTP"
	m.URLPath = cmp.Or(check.at(3), check.at(2), "/")
	m.ExpectedCodes = "200-399"
	for _, l := range section.all("http-check") {
		switch l.at(1) {
		case "connect":
			secure = secure || slices.ContainsFunc(l.words, func(w word) bool { return w.value == "ssl" })
		case "send":
			m.URLPath = cmp.Or(l.after("uri"), m.URLPath)
		case "expect":
			m.ExpectedCodes = ""
			if l.after("!") == "" {
				m.ExpectedCodes = l.after("status")
			}
		}
	}
	if secure {
		m.Type = balancer.HTTPS
	}
}

// setMonitor moves the check's settings to one default-server line, so that they survive the removal of any server.
func (b *backend) setMonitor(m cluster.Monitor) {
	verifies := b.defaultsAt(b.firstServer()).has("verify")
	for i := range b.lines {
		// "verify none" would also loosen a backend that re-encrypts its traffic.
		verifies = verifies || b.optionsAt(i).has("ssl", "ca-file")
	}
	b.dropMonitor()

	settings := fmt.Sprintf("check inter %s rise %d fall %d", formatTime(m.Delay), m.MaxRetries, m.MaxRetriesDown)
	directives := []string{"timeout check " + formatTime(m.Timeout)}
	if m.Type == balancer.HTTPS {
		settings += " check-ssl"
		if !verifies {
			settings = "verify none " + settings
		}
		directives = append(directives,
			"option httpchk GET "+escape(m.URLPath), "http-check expect status "+m.ExpectedCodes)
	} else {
		if b.defaultsAt(0).has("check-ssl") {
			settings += " no-check-ssl"
		}
		if b.defaults.lastIndex(line.choosesCheck) >= 0 { // An inherited check cannot be negated, only replaced.
			directives = append(directives, "option tcp-check")
		}
	}

	at := b.lines[:b.firstServer()].lastIndex(func(l line) bool { return l.at(0) == "default-server" })
	if at < 0 {
		at = b.firstServer()
		b.insert(at, "default-server")
	}
	b.lines[at] = b.lines[at].with(settings)
	for i, directive := range directives {
		b.insert(at+i, directive)
	}
}

func (b *backend) dropMonitor() {
	b.lines = slices.DeleteFunc(b.lines, func(l line) bool {
		return l.choosesCheck() || l.at(0) == "http-check" || l.at(0) == "tcp-check" || l.startsWith("timeout", "check")
	})
	for i, l := range b.lines {
		b.lines[i] = l.without("check", "no-check", "check-ssl", "no-check-ssl", "inter", "rise", "fall")
	}
}

// firstServer returns the index of the first server's line, or of where it would go.
func (b *backend) firstServer() int {
	i := slices.IndexFunc(b.lines, func(l line) bool { return l.at(0) == "server" })
	if i >= 0 {
		return i
	}
	return b.end()
}

// parseTime reads HAProxy's time format, whose default unit is the millisecond. Invalid text gives 0.
func parseTime(text string) time.Duration {
	if days, found := strings.CutSuffix(text, "d"); found {
		d, _ := time.ParseDuration(days + "h")
		return 24 * d
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		d, _ = time.ParseDuration(text + "ms")
	}
	return d
}

func formatTime(d time.Duration) string {
	if d%time.Second == 0 {
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dms", d.Milliseconds())
}
