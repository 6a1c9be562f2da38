package haproxy

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// validateName keeps a name from being read as more than a name, in the file or on the socket.
func validateName(name string) error {
	if !regexp.MustCompile(`^[[:alnum:]_.:-]{1,255}$`).MatchString(name) {
		return fmt.Errorf("%q is not a name that HAProxy allows: use letters, digits and _ . : -", name)
	}
	return nil
}

// serversAt returns the names that the file or the process has for the target's address and port.
func (b *backend) serversAt(target cluster.Backend, running servers) ([]string, error) {
	var names []string
	for _, s := range running {
		if s.port == 0 && s.hasAddress(target.Address) {
			return nil, fmt.Errorf("server %s has no port of its own; give it one in the file, and reload", s.name)
		}
		if s.port == target.Port && s.hasAddress(target.Address) {
			names = append(names, s.name)
		}
	}
	for _, l := range b.lines.all("server") {
		address, port := l.endpoint()
		isTarget := port == target.Port && balancer.SameAddress(address, target.Address)
		if isTarget && !slices.Contains(names, l.at(1)) {
			names = append(names, l.at(1))
		}
	}
	for _, name := range names {
		if err := b.checkConsistent(name, running); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// listedServers reads the pool from the file, which knows neither health nor connections.
func (b *backend) listedServers() ([]cluster.Backend, error) {
	if err := b.editable(); err != nil {
		return nil, err
	}
	var pool []cluster.Backend
	for i, l := range b.lines {
		if l.at(0) != "server" {
			continue
		}
		address, port := l.endpoint()
		options := b.optionsAt(i)
		listed := cluster.Backend{
			Name:    l.at(1),
			Address: address,
			Port:    port,
			Enabled: !options.has("disabled") && options.argument("weight", "") != "0",
		}
		if err := cmp.Or(validateName(listed.Name), balancer.ValidateEndpoint(listed)); err != nil {
			return nil, fmt.Errorf("without an admin socket, each server needs a literal ADDRESS:PORT: %w", err)
		}
		pool = append(pool, listed)
	}
	return pool, nil
}

// checkConsistent refuses a name that means one apiserver in the file and another in the process.
func (b *backend) checkConsistent(name string, running servers) error {
	i, s := b.server(name), running.named(name)
	if i >= 0 && s != nil {
		address, port := b.lines[i].endpoint()
		if balancer.IsIP(address) && !s.hasAddress(address) || port != 0 && port != s.port {
			return fmt.Errorf("server %s is %s in the file and %s in the running HAProxy; correct the file or reload",
				name, b.lines[i].at(2), net.JoinHostPort(s.address, strconv.Itoa(s.port)))
		}
	}
	return validateName(name)
}

// lacks reports whether the file has no such server. A file with templates or conditions cannot tell.
func (b *backend) lacks(name string) bool { return b.server(name) < 0 && b.editable() == nil }

// freeName returns wanted, with a number added if it is taken.
func (b *backend) freeName(wanted string, running servers) string {
	name := wanted
	for n := 2; b.server(name) >= 0 || running.named(name) != nil; n++ {
		name = wanted + "-" + strconv.Itoa(n)
	}
	return name
}

// peer returns the line of the server that a new one is modelled on, or -1.
func (b *backend) peer() int {
	isServer := func(l line) bool { return l.at(0) == "server" }
	i := b.lines.lastIndex(func(l line) bool { return isServer(l) && !l.options().has("backup") })
	if i >= 0 {
		return i
	}
	return b.lines.lastIndex(isServer)
}

// addServer writes a server below its peer, where the same default-server lines apply.
func (b *backend) addServer(name, address string, port int) error {
	if err := validateName(name); err != nil {
		return err
	}
	if !balancer.IsIP(address) {
		return fmt.Errorf("a server can be added only by its IP address, not by %q", address)
	}
	words := []string{"server", name, net.JoinHostPort(address, strconv.Itoa(port))}
	at := b.end()
	peer := b.peer()
	if peer >= 0 {
		own := b.lines[peer].options()
		if own.has("track", "addr") {
			return fmt.Errorf("server %s is checked through another address, which cannot be copied; "+
				"add %s to the file by hand", b.lines[peer].at(1), name)
		}
		if own.argument("weight", "") == "0" { // That peer is being drained.
			own = own.except("weight")
		}
		at = peer + 1
		words = append(words, own.except("id", "guid", "cookie", "disabled", "enabled", "backup").texts()...)
	} else {
		words = append(words, b.firstServerOptions()...)
	}
	b.insert(at, strings.Join(words, " "))
	return nil
}

// firstServerOptions makes sure that a server with no peer to copy is checked.
func (b *backend) firstServerOptions() []string {
	defaults := b.defaultsAt(b.end())
	if defaults.has("check") {
		return nil
	}
	words := []string{"check"}
	check, _ := b.check()
	if check.at(1) == "httpchk" {
		words = append(words, "check-ssl")
		if !defaults.has("verify", "ca-file", "ssl") {
			words = append(words, "verify none")
		}
	}
	return words
}

// setEnabled edits a server's line, unless it already means what is wanted.
func (b *backend) setEnabled(name string, enabled bool) {
	i := b.server(name)
	if enabled && b.optionsAt(i).argument("weight", "") == "0" {
		b.lines[i] = b.lines[i].without("weight").with("weight " + b.usualWeight())
	}
	if b.optionsAt(i).has("disabled") != enabled {
		return
	}
	b.lines[i] = b.lines[i].without("disabled", "enabled")
	inherited := b.defaultsAt(i).has("disabled")
	switch {
	case enabled && inherited:
		b.lines[i] = b.lines[i].with("enabled")
	case !enabled && !inherited:
		b.lines[i] = b.lines[i].with("disabled")
	}
}

func (b *backend) usualWeight() string {
	for i, l := range b.lines {
		weight, _ := strconv.Atoi(b.optionsAt(i).argument("weight", "1"))
		if l.at(0) == "server" && weight > 0 {
			return strconv.Itoa(weight)
		}
	}
	return "1"
}

func (b *backend) removeServer(name string) {
	b.lines = slices.DeleteFunc(b.lines, func(l line) bool { return l.startsWith("server", name) })
}

// addCommand spells out every option, since a server added at run time inherits none.
func (b *backend) addCommand(name string) (string, error) {
	i := b.server(name)
	words := []string{"add server", b.name() + "/" + name, b.lines[i].at(2)}
	// Such a server starts in maintenance, and has no host name to resolve.
	unsupported := []string{"disabled", "init-addr", "resolvers", "resolve-net", "resolve-opts", "resolve-prefer"}
	for _, o := range b.optionsAt(i).except(unsupported...) {
		words = append(words, o.keyword)
		if o.last > o.first {
			words = append(words, o.argument)
		}
	}
	for _, w := range words[1:] {
		if w == "" || strings.ContainsAny(w, `;\$<`) || strings.ContainsFunc(w, func(r rune) bool { return r <= ' ' }) {
			return "", fmt.Errorf("the options of server %s hold a variable or a special character, "+
				"which the socket cannot take", name)
		}
	}
	return strings.Join(words, " "), nil
}
