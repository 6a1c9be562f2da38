package inventory

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

func isName(text string) bool {
	return text != "" && len(text) <= 253 && text[0] != '-' && !strings.ContainsFunc(text, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
	})
}

// addHost reports whether the host is valid and new, and so was added.
func (p *parser) addHost(name string, line int) bool {
	switch first, taken := p.hostIndex[name]; {
	case !isName(name):
		p.Problemf(line, "a host needs a name of letters, digits, dots, dashes and underscores")
	case taken:
		p.Problemf(line, "the host %s is already defined at line %d", name, p.inv.Hosts[first].Line)
	case len(p.inv.Hosts) == MaxHosts:
		p.Exceed(line, MaxHosts, "hosts")
	default:
		p.hostIndex[name] = len(p.inv.Hosts)
		p.inv.Hosts = append(p.inv.Hosts, Host{Name: name, Line: line})
		return true
	}
	return false
}

// setting is a value, with what the file calls it.
type setting struct {
	name  string
	value *yamlfile.Value
}

// sshSettings are the keys that both formats have, under different names.
type sshSettings struct {
	address, port, user, password, key, keyPath setting
}

func (p *parser) readSSH(in sshSettings) SSH {
	s := SSH{
		Address:    p.address(in.address),
		Port:       22,
		Password:   host.NewSecret(p.Verbatim(in.password.value, in.password.name)),
		PrivateKey: host.NewSecret(p.Verbatim(in.key.value, in.key.name)),
	}
	// KubeKey writes 0 for a port that was not set.
	if text := p.Text(in.port.value, in.port.name); text != "" && text != "0" {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil || text[0] == '0' {
			p.Problemf(in.port.value.Line, "%s must be a number from 1 to 65535, with no leading zero", in.port.name)
		}
		s.Port, s.PortStated = int(port), true
	}
	user := p.Text(in.user.value, in.user.name)
	if strings.ContainsFunc(user, func(r rune) bool { return r == ':' || unicode.IsSpace(r) || unicode.IsControl(r) }) {
		p.Problemf(in.user.value.Line, "%s is not a user name", in.user.name)
	}
	s.User, s.UserStated = cmp.Or(user, "root"), user != ""

	s.PrivateKeyPath = p.Text(in.keyPath.value, in.keyPath.name)
	if path := s.PrivateKeyPath; len(path) > 255 || strings.Contains(path, "PRIVATE KEY") || strings.ContainsFunc(path, unicode.IsControl) {
		p.Problemf(in.keyPath.value.Line, "%s must be a path; a key itself belongs in %s", in.keyPath.name, in.key.name)
	}
	if !s.PrivateKey.IsZero() && !strings.Contains(s.PrivateKey.Reveal(), "PRIVATE KEY") {
		p.Problemf(in.key.value.Line, "%s must be the text of a private key; a path belongs in %s", in.key.name, in.keyPath.name)
	}
	return s
}

func (p *parser) address(s setting) string {
	text := p.Text(s.value, s.name)
	if ip, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil && (ip.Zone() == "" || isName(ip.Zone())) {
		return ip.Unmap().String()
	}
	// A resolver would read 10.1 or 010.0.0.1 as some other address.
	if text != "" && (!isName(text) || strings.Trim(text, "0123456789.") == "") {
		p.Problemf(s.value.Line, "%s must be an IP address or a host name, with no user or port", s.name)
		return ""
	}
	return text
}

// internalAddresses reads one address, or several with commas between them.
func (p *parser) internalAddresses(s setting) []netip.Addr {
	var addresses []netip.Addr
	for text := range strings.SplitSeq(p.Text(s.value, s.name), ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		ip, err := netip.ParseAddr(text)
		if err != nil || ip.Zone() != "" || ip.IsUnspecified() || len(addresses) == 2 {
			p.Problemf(s.value.Line, "%s must be an IP address, or an IPv4 and an IPv6 one", s.name)
			return nil
		}
		addresses = append(addresses, ip.Unmap())
	}
	return addresses
}

// checkHostsInUse makes sure that each host with a role is a machine of its
// own that we can reach: removing one name must not wipe another.
func (p *parser) checkHostsInUse() {
	inUse := setOf(slices.Concat(p.inv.ControlPlane, p.inv.Workers, p.inv.Etcd))
	owners := map[string]Host{}
	for _, h := range p.inv.Hosts {
		if !inUse[h.Name] {
			continue
		}
		if line, ok := p.notSSH[h.Name]; ok {
			p.Problemf(line, "%s has a role in the cluster, so its connector.type must be ssh or local", h.Name)
			continue
		}
		var claims []string
		for _, ip := range h.InternalAddresses {
			claims = append(claims, "internal address "+ip.String())
		}
		if h.SSH.Local {
			claims = append(claims, "local connector")
		} else if h.SSH.Address != "" {
			claims = append(claims, "SSH address "+net.JoinHostPort(strings.ToLower(h.SSH.Address), strconv.Itoa(h.SSH.Port)))
		}
		for _, claim := range claims {
			if owner, taken := owners[claim]; taken && owner.Name != h.Name {
				p.Problemf(h.Line, "%s has the same %s as %s (line %d)", h.Name, claim, owner.Name, owner.Line)
				break
			}
			owners[claim] = h
		}
	}
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
