package inventory

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

var validName = regexp.MustCompile(`^[\w.][\w.-]*$`)

func isName(text string) bool { return len(text) <= 253 && validName.MatchString(text) }

func (p *parser) hasHost(name string) bool {
	_, ok := p.hostIndex[name]
	return ok
}

// addHost reports whether the host is valid and new, and so was added.
func (p *parser) addHost(name string, line int) bool {
	switch {
	case !isName(name):
		p.Problemf(line, "a host needs a name of letters, digits, dots, dashes and underscores")
	case p.hasHost(name):
		p.Problemf(line, "the host %s is already defined at line %d", name, p.inv.Hosts[p.hostIndex[name]].Line)
	case len(p.inv.Hosts) == maxHosts:
		p.Exceed(line, maxHosts, "hosts")
	default:
		p.hostIndex[name] = len(p.inv.Hosts)
		p.inv.Hosts = append(p.inv.Hosts, Host{Name: name, Line: line})
		return true
	}
	return false
}

// setting is a value, with what the file calls it. The value is nil if it is not set.
type setting struct {
	name  string
	value *yamlfile.Value
}

func (p *parser) text(s setting) string { return p.Text(s.value, s.name) }

func (p *parser) secret(s setting) host.Secret { return host.NewSecret(p.Verbatim(s.value, s.name)) }

// reject records a problem with a setting, without its value.
func (p *parser) reject(s setting, problem string) {
	p.Problemf(s.value.Line, "%s %s", s.name, problem)
}

// sshSettings are the keys that all formats have, under different names.
type sshSettings struct {
	address, port, user, password, key, keyPath setting
}

func (p *parser) readSSH(in sshSettings) host.Target {
	target := host.Target{
		Address:        p.address(in.address),
		Port:           p.port(in.port),
		User:           p.text(in.user),
		Password:       p.secret(in.password),
		PrivateKey:     p.secret(in.key),
		PrivateKeyPath: p.localPath(p.text(in.keyPath)),
	}
	if !transport.IsValidUser(target.User) {
		p.reject(in.user, "is not a valid user name")
	}
	path := p.text(in.keyPath)
	if len(path) > 255 || strings.Contains(path, "PRIVATE KEY") || strings.ContainsFunc(path, unicode.IsControl) {
		p.reject(in.keyPath, "must be a path; a key itself belongs in "+in.key.name)
	}
	if !target.PrivateKey.IsZero() && !strings.Contains(target.PrivateKey.Reveal(), "PRIVATE KEY") {
		p.reject(in.key, "must be the text of a private key; a path belongs in "+in.keyPath.name)
	}
	return target
}

func (p *parser) port(s setting) int {
	text := p.text(s)
	// KubeKey writes 0 for a port that was not set.
	if text == "" || text == "0" {
		return 0
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || text[0] == '0' {
		p.reject(s, "must be a number from 1 to 65535, with no leading zero")
	}
	return int(port)
}

func (p *parser) address(s setting) string {
	text := p.text(s)
	address, valid := parseAddress(text)
	if text != "" && !valid {
		p.reject(s, "must be an IP address or a host name, with no user or port")
	}
	return address
}

// parseAddress returns a host name as it is, and an IP address in its canonical form.
func parseAddress(text string) (address string, valid bool) {
	ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err == nil && (ip.Zone() == "" || isName(ip.Zone())) {
		return ip.Unmap().String(), true
	}
	// A resolver would read 10.1 or 010.0.0.1 as some other address.
	if !isName(text) || strings.Trim(text, "0123456789.") == "" {
		return "", false
	}
	return text, true
}

// internalAddresses reads one address, or two with a comma between them.
func (p *parser) internalAddresses(s setting) []netip.Addr {
	var addresses []netip.Addr
	for text := range strings.SplitSeq(p.text(s), ",") {
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		ip, err := netip.ParseAddr(text)
		if err != nil || ip.Zone() != "" || ip.IsUnspecified() || len(addresses) == 2 {
			p.reject(s, "must be an IP address, or an IPv4 and an IPv6 one")
			return nil
		}
		addresses = append(addresses, ip.Unmap())
	}
	return addresses
}

func (inv *Inventory) hostsWithRole() sets.Set[string] {
	return sets.New(slices.Concat(inv.ControlPlane, inv.Workers, inv.Etcd)...)
}

// checkHostsInUse makes sure that each host with a role is a separate machine that we can reach,
// because removing one name must not wipe another.
func (p *parser) checkHostsInUse() {
	inUse := p.inv.hostsWithRole()
	owners := map[string]Host{}
	for _, h := range p.inv.Hosts {
		if !inUse.Has(h.Name) {
			continue
		}
		if line, ok := p.notSSH[h.Name]; ok {
			p.Problemf(line, "%s has a role in the cluster, so its type of connection must be ssh or local", h.Name)
			continue
		}
		for _, identity := range h.identities() {
			owner, taken := owners[identity]
			if taken && owner.Name != h.Name {
				p.Problemf(h.Line, "%s has the same %s as %s (line %d)", h.Name, identity, owner.Name, owner.Line)
				break
			}
			owners[identity] = h
		}
	}
}

// identities describes what no two machines share.
func (h Host) identities() []string {
	var identities []string
	for _, ip := range h.InternalAddresses {
		identities = append(identities, "internal address "+ip.String())
	}
	if h.SSH.Local {
		return append(identities, "local connector")
	}
	if h.SSH.Address != "" {
		port := strconv.Itoa(cmp.Or(h.SSH.Port, 22))
		identities = append(identities, "SSH address "+net.JoinHostPort(strings.ToLower(h.SSH.Address), port))
	}
	return identities
}
