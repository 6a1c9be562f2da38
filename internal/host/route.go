package host

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
)

const maxJumps = 8

// route is a Target completed from ~/.ssh/config.
type route struct {
	address, user string
	via           *route

	password, key  Secret
	keyFile        string   // Named by the Target, so it has to be usable.
	identityFiles  []string // From the config or the defaults, so they may be absent.
	identitiesOnly bool
	agentSocket    string

	hostKeyName string
	knownHosts  []string
	ignored     []string
}

func (r *route) String() string {
	if r.via != nil {
		return fmt.Sprintf("%s@%s via %s", r.user, r.address, r.via)
	}
	return r.user + "@" + r.address
}

func (p *Pool) resolve(t Target) (*route, error) {
	// KubeKey logs in as root, where ssh would use the local user's name.
	return p.resolveHop(t, "root", nil, 0)
}

// resolveHop follows t's own ProxyJump unless via is given, as in ssh's chains.
func (p *Pool) resolveHop(t Target, defaultUser string, via *route, depth int) (*route, error) {
	if depth > maxJumps {
		return nil, fmt.Errorf("%s: ProxyJump loops at %s; give that host `ProxyJump none`", p.opts.ConfigFile, t.Address)
	}
	config := hostConfig{home: p.opts.Home, alias: t.Address, user: t.User, values: map[string]string{}}
	if err := config.read(p.opts.ConfigFile, always, 0); err != nil {
		return nil, err
	}
	for _, message := range config.ignored {
		p.warn(message)
	}
	r, err := p.newRoute(t, &config, defaultUser)
	if err != nil {
		return nil, err
	}
	if r.via = via; via != nil {
		return r, nil
	}
	if notNone(config.get("proxycommand")) != "" {
		return nil, fmt.Errorf("%s sets ProxyCommand for %s, which is not supported; use ProxyJump", p.opts.ConfigFile, t.Address)
	}
	chain := notNone(config.get("proxyjump"))
	if chain == "" {
		return r, nil
	}
	for hop := range strings.SplitSeq(strings.ReplaceAll(chain, "%r", r.user), ",") {
		jump, ok := parseJump(hop)
		if !ok {
			return nil, fmt.Errorf("%s: ProxyJump for %s is not a list of [user@]host[:port]", p.opts.ConfigFile, t.Address)
		}
		if r.via, err = p.resolveHop(jump, localUser(), r.via, depth+1); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (p *Pool) newRoute(t Target, config *hostConfig, defaultUser string) (*route, error) {
	host, port, home := config.hostName(), cmp.Or(config.get("port"), "22"), p.opts.Home
	if t.Port != 0 {
		port = strconv.Itoa(t.Port)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" {
		return nil, fmt.Errorf("host %q and port %q are not an address; see the inventory and %s", host, port, p.opts.ConfigFile)
	}
	r := &route{
		address:        net.JoinHostPort(host, port),
		user:           cmp.Or(t.User, config.get("user"), defaultUser),
		password:       t.Password,
		key:            t.PrivateKey,
		keyFile:        expandHome(t.PrivateKeyPath, home),
		identitiesOnly: strings.EqualFold(config.get("identitiesonly"), "yes"),
		agentSocket:    notNone(p.opts.AgentSocket),
		hostKeyName:    net.JoinHostPort(strings.ToLower(host), port),
		ignored:        config.ignored,
	}
	tokens := strings.NewReplacer("%%", "%", "%d", home, "%h", host, "%n", t.Address, "%p", port, "%r", r.user, "%u", localUser())
	expand := func(path string) string { return expandHome(tokens.Replace(os.ExpandEnv(path)), home) }

	if alias := config.get("hostkeyalias"); alias != "" {
		r.hostKeyName = net.JoinHostPort(alias, "22")
	}
	if socket := config.get("identityagent"); socket != "" && socket != "SSH_AUTH_SOCK" {
		r.agentSocket = notNone(expand(socket))
	}
	for _, file := range config.identityFiles {
		r.identityFiles = append(r.identityFiles, expand(file))
	}
	if len(r.identityFiles) == 0 && home != "" {
		for _, name := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
			r.identityFiles = append(r.identityFiles, filepath.Join(home, ".ssh", name))
		}
	}
	for _, file := range fields(config.values["userknownhostsfile"]) {
		// A file that forgets every key would let a changed one pass as new.
		if notNone(file) != "" && file != "/dev/null" && file != os.DevNull {
			r.knownHosts = append(r.knownHosts, expand(file))
		}
	}
	switch {
	case p.opts.KnownHostsFile != "":
		r.knownHosts = []string{expandHome(p.opts.KnownHostsFile, home)}
	case len(r.knownHosts) > 0:
	case home == "":
		return nil, fmt.Errorf("%w: there is no home directory; pass --known-hosts", ErrHostKey)
	default:
		r.knownHosts = []string{filepath.Join(home, ".ssh", "known_hosts")}
	}
	return r, nil
}

func parseJump(hop string) (Target, bool) {
	u, err := url.Parse("ssh://" + strings.TrimPrefix(strings.TrimSpace(hop), "ssh://"))
	if err != nil || u.Hostname() == "" {
		return Target{}, false
	}
	port, err := strconv.Atoi(cmp.Or(u.Port(), "0"))
	return Target{Address: u.Hostname(), Port: port, User: u.User.Username()}, err == nil
}

func notNone(value string) string {
	if strings.EqualFold(value, "none") {
		return ""
	}
	return value
}

func expandHome(path, home string) string {
	if home != "" && (path == "~" || strings.HasPrefix(path, "~/") || strings.HasPrefix(path, `~\`)) {
		return filepath.Join(home, path[1:])
	}
	return path
}

func localUser() string {
	u, err := user.Current()
	if err != nil {
		return os.Getenv("USER")
	}
	// Windows puts the domain first.
	return u.Username[strings.LastIndexByte(u.Username, '\\')+1:]
}
