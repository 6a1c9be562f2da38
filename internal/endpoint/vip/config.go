package vip

import (
	"cmp"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// defaultPriority is that of an instance whose configuration sets none.
const defaultPriority = 100

// config is one file of keepalived's configuration. An edit replaces spans of the text, and so keeps every other byte.
type config struct {
	text string
	root *statement
}

// word is a keyword or a value without its quotes, and its span in the text.
type word struct {
	text       string
	start, end int
}

// statement is the words of one line, and the block that follows them, if any.
type statement struct {
	words []word
	block []*statement
}

// tokenPattern matches a comment, a quoted string, a brace, a line's end or a bare word.
var tokenPattern = regexp.MustCompile(`[#!][^\n]*|"(?:[^"\\\n]|\\.)*"|[{}\n]|(?:\$\{\w*\}|[^\s{}#!\x{feff}])+`)

// parseConfig accepts any text, as keepalived does.
func parseConfig(text string) config {
	root := &statement{}
	open := []*statement{root}
	var last *statement
	lineIsOpen := false
	for _, span := range tokenPattern.FindAllStringIndex(text, -1) {
		token := text[span[0]:span[1]]
		parent := open[len(open)-1]
		switch token[0] {
		case '#', '!', '\n':
			lineIsOpen = false
		case '{':
			open = append(open, cmp.Or(last, &statement{}))
			last, lineIsOpen = nil, false
		case '}':
			open = open[:max(len(open)-1, 1)]
			last, lineIsOpen = nil, false
		default:
			if !lineIsOpen {
				last, lineIsOpen = &statement{}, true
				parent.block = append(parent.block, last)
			}
			last.words = append(last.words, word{text: strings.Trim(token, `"`), start: span[0], end: span[1]})
		}
	}
	return config{text: text, root: root}
}

// at returns the statement's word at an index, or "". s may be nil.
func (s *statement) at(i int) string {
	if s == nil || i >= len(s.words) {
		return ""
	}
	return s.words[i].text
}

// all returns the statements of the block that begin with the keyword.
func (s *statement) all(keyword string) []*statement {
	var matching []*statement
	for _, child := range s.block {
		if child.at(0) == keyword {
			matching = append(matching, child)
		}
	}
	return matching
}

// setting returns the statement of the block that is in force for a keyword, which is the last, or nil.
func (s *statement) setting(keyword string) *statement {
	matching := s.all(keyword)
	if len(matching) == 0 {
		return nil
	}
	return matching[len(matching)-1]
}

// entries returns the statements inside the blocks that the keyword opens.
func (s *statement) entries(keyword string) []*statement {
	var entries []*statement
	for _, list := range s.all(keyword) {
		entries = append(entries, list.block...)
	}
	return entries
}

// walk visits every statement below s, with its parent.
func (s *statement) walk(visit func(parent, child *statement)) {
	for _, child := range s.block {
		visit(s, child)
		child.walk(visit)
	}
}

// instance is a vrrp_instance block.
type instance struct{ *statement }

func (c config) instances() []instance {
	var instances []instance
	for _, s := range c.root.all("vrrp_instance") {
		instances = append(instances, instance{s})
	}
	return instances
}

// addresses returns the virtual addresses without their prefix lengths.
func (i instance) addresses() []string {
	var addresses []string
	for _, entry := range slices.Concat(i.entries("virtual_ipaddress"), i.entries("virtual_ipaddress_excluded")) {
		address, _, _ := strings.Cut(entry.at(0), "/")
		if parsed, err := netip.ParseAddr(address); err == nil {
			addresses = append(addresses, parsed.String())
		}
	}
	return addresses
}

// group identifies the instance across hosts, where its name may differ.
func (i instance) group() string {
	return i.setting("virtual_router_id").at(1) + " " + cmp.Or(i.addresses()...)
}

// priority is 0 if a variable sets it.
func (i instance) priority() int {
	setting := i.setting("priority")
	if setting == nil {
		return defaultPriority
	}
	priority, _ := strconv.Atoi(setting.at(1))
	return priority
}

// takeoverSeconds is how long a standby that hears no holder waits before it takes the address, rounded up.
func (i instance) takeoverSeconds() int {
	interval, err := strconv.ParseFloat(i.setting("advert_int").at(1), 64)
	if err != nil {
		interval = 1
	}
	return int(math.Ceil(4 * interval))
}

func (i instance) peers() []*statement { return i.entries("unicast_peer") }

// edit replaces a span of the text.
type edit struct {
	start, end int
	text       string
}

func (w word) replacedBy(text string) edit { return edit{w.start, w.end, text} }

// apply returns the file with edits that do not overlap.
func (c config) apply(edits []edit) config {
	slices.SortStableFunc(edits, func(a, b edit) int { return a.start - b.start })
	var text strings.Builder
	done := 0
	for _, e := range edits {
		text.WriteString(c.text[done:e.start] + e.text)
		done = e.end
	}
	return parseConfig(text.String() + c.text[done:])
}

// lineBefore returns an edit that puts a line above a statement, indented like it.
func (c config) lineBefore(s *statement, line string) edit {
	start := s.words[0].start
	before := c.text[:start]
	indent := before[len(strings.TrimRight(before, " \t")):]
	newline := "\n"
	if strings.Contains(c.text, "\r\n") {
		newline = "\r\n"
	}
	return edit{start, start, line + newline + indent}
}

// removal returns an edit that deletes a statement, and its whole line unless a brace shares that.
func (c config) removal(s *statement) edit {
	start, end := s.words[0].start, s.words[len(s.words)-1].end
	lineStart := strings.LastIndexByte(c.text[:start], '\n') + 1
	rest, _, hasNewline := strings.Cut(c.text[end:], "\n")
	sharesLine := strings.TrimSpace(c.text[lineStart:start]) != "" || strings.ContainsAny(rest, "{}")
	if sharesLine || !hasNewline {
		return edit{start, end, ""}
	}
	return edit{lineStart, end + len(rest) + 1, ""}
}

// priorities holds a priority for each [instance.group].
type priorities map[string]int

// asStandby returns a file with which keepalived leaves every address where it is. keepalived pre-empts only a holder
// of lower priority, so no instance gets more than its limit. nopreempt would not do: it also keeps a standby from
// taking over when a failed check lowers the holder's priority.
func (c config) asStandby(limits priorities) config {
	var edits []edit
	for _, i := range c.instances() {
		state := i.setting("state")
		if strings.EqualFold(state.at(1), "MASTER") {
			edits = append(edits, state.words[1].replacedBy("BACKUP"))
		}
		limit, limited := limits[i.group()]
		setting := i.setting("priority")
		switch {
		case !limited || i.priority() <= limit:
		case setting != nil:
			edits = append(edits, setting.words[1].replacedBy(strconv.Itoa(limit)))
		case len(i.block) > 0:
			edits = append(edits, c.lineBefore(i.block[0], "priority "+strconv.Itoa(limit)))
		}
	}
	return c.apply(edits)
}

// withPeer adds a host to each list of unicast peers. addressNear returns the host's address in the network of
// another address, or "".
func (c config) withPeer(addressNear func(string) string) config {
	var edits []edit
	for _, i := range c.instances() {
		peers := i.peers()
		if len(peers) == 0 {
			continue
		}
		address := addressNear(peers[0].at(0))
		listed := slices.ContainsFunc(peers, func(peer *statement) bool { return peer.at(0) == address })
		if address != "" && !listed {
			edits = append(edits, c.lineBefore(peers[0], address))
		}
	}
	return c.apply(edits)
}

// withoutPeers takes addresses out of each list of unicast peers. A list's last entry stays, because with an empty
// list keepalived switches to multicast or refuses to run the instance.
func (c config) withoutPeers(addresses []string) config {
	var edits []edit
	for _, i := range c.instances() {
		left := len(i.peers())
		for _, peer := range i.peers() {
			if left > 1 && slices.Contains(addresses, peer.at(0)) {
				edits = append(edits, c.removal(peer))
				left--
			}
		}
	}
	return c.apply(edits)
}

// hostMapping gives one host's own values for those of another. Each function returns any other value as it is.
type hostMapping struct {
	name, address, link func(string) string
}

// forHost replaces what belongs to one host: its name, its source addresses and its interfaces.
func (c config) forHost(m hostMapping) config {
	var edits []edit
	c.root.walk(func(parent, s *statement) {
		for i, w := range s.words {
			var previous string
			if i > 0 {
				previous = s.at(i - 1)
			}
			mapped := w.text
			switch {
			case previous == "router_id":
				mapped = m.name(w.text)
			case previous == "unicast_src_ip", previous == "mcast_src_ip", previous == "script":
				mapped = m.address(w.text)
			case previous == "interface", previous == "dev", i == 0 && parent.at(0) == "track_interface":
				mapped = m.link(w.text)
			case previous == "label":
				link, _, _ := strings.Cut(w.text, ":")
				mapped = m.link(link) + w.text[len(link):]
			}
			if mapped != w.text {
				edits = append(edits, w.replacedBy(strings.Replace(c.text[w.start:w.end], w.text, mapped, 1)))
			}
		}
	})
	return c.apply(edits)
}

// hostSpecificLine returns a line whose meaning depends on the host in a way that no edit here can follow, or "".
func (c config) hostSpecificLine() string {
	var found *statement
	c.root.walk(func(parent, s *statement) {
		isConditional := strings.HasPrefix(s.at(0), "@")
		setsIdentity := slices.Contains([]string{"priority", "state", "interface", "unicast_src_ip"}, s.at(0))
		usesVariable := setsIdentity && strings.Contains(s.at(1), "$") ||
			parent.at(0) == "unicast_peer" && strings.Contains(s.at(0), "$")
		if isConditional || usesVariable {
			found = cmp.Or(found, s)
		}
	})
	if found == nil {
		return ""
	}
	return strings.TrimSpace(found.at(0) + " " + found.at(1))
}
