package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// route is an Endpoint, completed from ssh_config.
type route struct {
	endpoint         Endpoint
	user, host, port string
	// hops describes the jump hosts, or the ProxyCommand.
	hops []string
	// settings is the output of ssh -G, by lower-case keyword.
	settings map[string][]string
	// knownHosts are the user's files. New keys go to the first.
	knownHosts []string
	// overrideKnownHosts is set if knownHosts replaces what ssh_config says.
	overrideKnownHosts bool
}

func (r *route) address() string { return net.JoinHostPort(r.host, r.port) }

func (r *route) String() string {
	return strings.Join(append([]string{r.user + "@" + r.address()}, r.hops...), " via ")
}

// setting returns the first value of a keyword, or "" if it is unset or none.
func (r *route) setting(keyword string) string {
	values := r.settings[keyword]
	if len(values) == 0 || values[0] == "none" {
		return ""
	}
	return values[0]
}

// ssh puts the host and the user into ProxyCommand, Match exec and the jump host's command line, which a shell runs.
var (
	validHost = regexp.MustCompile(`^[\w:][\w.:%-]*$`)
	validUser = regexp.MustCompile(`^(\w[\w.@\\+-]*)?$`)
)

// IsValidUser reports whether name is empty, or safe to log in as.
func IsValidUser(name string) bool { return validUser.MatchString(name) }

func (e Endpoint) validate() error {
	switch {
	case !validHost.MatchString(e.Address):
		return fmt.Errorf("%q is not a valid host name or IP address", e.Address)
	case !IsValidUser(e.User):
		return fmt.Errorf("%q is not a valid user name", e.User)
	case e.Jump != nil:
		return e.Jump.validate()
	}
	return nil
}

func (c *Client) resolve(ctx context.Context, endpoint Endpoint) (*route, error) {
	if err := endpoint.validate(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, max(c.opts.ConnectTimeout, 10*time.Second))
	defer cancel()
	r, err := c.lookUp(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	if endpoint.Alias != endpoint.Address && validHost.MatchString(endpoint.Alias) {
		endpoint.Address = endpoint.Alias
		byAlias, err := c.lookUp(ctx, endpoint)
		if err != nil {
			return nil, err
		}
		hasHostName := !strings.EqualFold(byAlias.host, endpoint.Alias)
		if hasHostName || c.hasKnownKey(byAlias) && !c.hasKnownKey(r) {
			r = byAlias
		}
	}
	r.hops = c.describeHops(ctx, r)
	return r, nil
}

// lookUp evaluates ssh_config for the endpoint.
func (c *Client) lookUp(ctx context.Context, endpoint Endpoint) (*route, error) {
	r := &route{endpoint: endpoint}
	if c.opts.KnownHostsFile != "" {
		r.knownHosts = []string{c.expandHome(c.opts.KnownHostsFile)}
		r.overrideKnownHosts = true
	}
	var err error
	if c.sshPath == "" {
		r.settings, err = c.defaultSettings(endpoint)
	} else {
		r.settings, err = c.evaluateConfig(ctx, r, append(c.hostArguments(r), "--", endpoint.Address)...)
	}
	if err != nil {
		return nil, err
	}
	r.user = r.setting("user")
	r.host = r.setting("hostname")
	r.port = r.setting("port")
	if r.overrideKnownHosts {
		return r, nil
	}
	r.knownHosts = c.files(r, "userknownhostsfile")
	// With a file that forgets every key, a changed key would pass as a new one.
	if len(r.knownHosts) == 0 || slices.Contains(r.knownHosts, "/dev/null") {
		if c.opts.Home == "" {
			return nil, fmt.Errorf("%w: there is no home directory; pass --known-hosts", ErrHostKey)
		}
		r.knownHosts = []string{c.inSSHDir("known_hosts")}
		r.overrideKnownHosts = true
	}
	return r, nil
}

// evaluateConfig runs ssh -G, which prints the settings for a host and connects to nothing.
func (c *Client) evaluateConfig(ctx context.Context, r *route, args ...string) (map[string][]string, error) {
	dir, err := c.writeConfig(r, false)
	if err != nil {
		return nil, err
	}
	defer dir.remove()
	cmd := exec.CommandContext(ctx, c.sshPath, append([]string{"-G", "-T", "-F", dir.config()}, args...)...)
	cmd.SysProcAttr = detached()
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	exit, ok := errors.AsType[*exec.ExitError](err)
	if ok && len(exit.Stderr) > 0 {
		message := strings.ReplaceAll(string(exit.Stderr), dir.userConfig(), c.configFile(r.endpoint))
		err = errors.New(lastLines(message))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the SSH configuration: %w", err)
	}
	settings := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[keyword] = append(settings[keyword], value)
	}
	return settings, nil
}

// defaultSettings stands in for ssh -G where there is no ssh.
func (c *Client) defaultSettings(e Endpoint) (map[string][]string, error) {
	if e.Jump != nil || c.configFile(e) != "" {
		return nil, errors.New("a jump host or an SSH configuration file needs ssh, which is not on PATH")
	}
	_, err := os.Stat(c.inSSHDir("config"))
	if err == nil || len(e.Options) > 0 {
		c.warnOnce.Do(func() { c.opts.Warn("ssh is not on PATH, so ~/.ssh/config and SSH options are ignored") })
	}
	return map[string][]string{
		"hostname":             {e.Address},
		"port":                 {strconv.Itoa(cmp.Or(e.Port, 22))},
		"user":                 {cmp.Or(e.User, e.DefaultUser, localUser().Username)},
		"identityfile":         c.defaultKeyFiles(),
		"globalknownhostsfile": {"/etc/ssh/ssh_known_hosts"},
	}, nil
}

func (c *Client) describeHops(ctx context.Context, r *route) []string {
	words := strings.Fields(r.setting("proxycommand"))
	if len(words) > 0 {
		// Its arguments may hold a token.
		return []string{"the ProxyCommand " + filepath.Base(words[0])}
	}
	var hops []string
	for _, hop := range r.jumpHosts() {
		description := "the jump host " + hop
		if settings, err := c.evaluateConfig(ctx, r, "--", jumpDestination(hop)); err == nil {
			jump := route{settings: settings}
			address := net.JoinHostPort(jump.setting("hostname"), jump.setting("port"))
			resolved := jump.setting("user") + "@" + address
			if resolved != hop {
				description += " (" + resolved + ")"
			}
		}
		hops = append(hops, description)
	}
	return hops
}

func (r *route) jumpHosts() []string {
	return strings.FieldsFunc(r.setting("proxyjump"), func(c rune) bool { return c == ',' })
}

// jumpDestination turns [USER@]HOST[:PORT] into a destination for ssh.
func jumpDestination(hop string) string { return "ssh://" + strings.TrimPrefix(hop, "ssh://") }

// nextPath matches the start of a further path. ssh -G joins paths with spaces, which they may also contain.
var nextPath = regexp.MustCompile(` ([/~]|[A-Za-z]:|__PROGRAMDATA__)`)

// files returns the paths that a keyword lists.
func (c *Client) files(r *route, keyword string) []string {
	var files []string
	for _, value := range r.settings[keyword] {
		for file := range strings.SplitSeq(nextPath.ReplaceAllString(value, "\n$1"), "\n") {
			if file != "none" {
				files = append(files, c.expandHome(c.expandTokens(r, os.ExpandEnv(file))))
			}
		}
	}
	return files
}

func (c *Client) expandTokens(r *route, text string) string {
	return strings.NewReplacer(
		"%%", "%", "%d", c.opts.Home, "%h", r.host, "%n", r.endpoint.Address,
		"%p", r.port, "%r", r.user, "%u", localUser().Username,
	).Replace(text)
}

func (c *Client) expandHome(path string) string {
	if c.opts.Home != "" && (strings.HasPrefix(path, "~/") || strings.HasPrefix(path, `~\`)) {
		return filepath.Join(c.opts.Home, path[1:])
	}
	return path
}

func (c *Client) inSSHDir(name string) string { return c.expandHome("~/.ssh/" + name) }

func (c *Client) defaultKeyFiles() []string {
	return []string{c.inSSHDir("id_ed25519"), c.inSSHDir("id_ecdsa"), c.inSSHDir("id_rsa")}
}

func localUser() user.User {
	current, err := user.Current()
	if err != nil {
		return user.User{Username: os.Getenv("USER")}
	}
	return *current
}
