package transport

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// privateDir is a temporary directory that only we can enter. It holds the files of one run of ssh.
type privateDir string

func (d privateDir) config() string     { return filepath.Join(string(d), "config") }
func (d privateDir) userConfig() string { return filepath.Join(string(d), "user") }
func (d privateDir) socket() string     { return filepath.Join(string(d), "s") }
func (d privateDir) remove()            { _ = os.RemoveAll(string(d)) }

// usableTempDir is short, because the path of a socket has at most 104 bytes of which ssh adds 17,
// and plain, because ssh passes -F to a jump host's ssh through a shell without quoting it.
var usableTempDir = regexp.MustCompile(`^/[\w./-]{0,55}$`)

// writeConfig writes an ssh_config that wraps the user's own. ssh keeps the first value of each keyword, so what we
// enforce comes before the user's files, and our defaults after them. Unlike options on the command line, the file
// also applies to jump hosts.
func (c *Client) writeConfig(r *route, interactive bool) (privateDir, error) {
	parent := os.TempDir()
	if runtime.GOOS != "windows" && !usableTempDir.MatchString(parent) {
		parent = "/tmp"
	}
	path, err := os.MkdirTemp(parent, "kubectl-cp-")
	if err != nil {
		return "", err
	}
	dir := privateDir(path)
	includes, err := c.includes(r.endpoint, dir)
	if err == nil {
		lines := append(c.enforcedOptions(r, interactive), "LogLevel INFO")
		lines = append(lines, includes...)
		lines = append(lines, c.defaultOptions(r.endpoint)...)
		err = os.WriteFile(dir.config(), []byte(strings.Join(lines, "\n")+"\n"), 0o600)
	}
	if err != nil {
		dir.remove()
	}
	return dir, err
}

// enforcedOptions override the user's configuration.
func (c *Client) enforcedOptions(r *route, interactive bool) []string {
	batchMode, hostKeyChecking := "yes", "yes"
	if interactive {
		batchMode, hostKeyChecking = "no", "ask"
	}
	if c.opts.AcceptNewHostKeys {
		hostKeyChecking = "accept-new"
	}
	options := []string{
		"BatchMode " + batchMode,
		"StrictHostKeyChecking " + hostKeyChecking,
		"UpdateHostKeys no",
		"ConnectTimeout " + wholeSeconds(c.opts.ConnectTimeout),
		"ServerAliveInterval " + wholeSeconds(c.opts.KeepAlive),
		"ServerAliveCountMax " + strconv.Itoa(maxMissedKeepAlives),
		// These belong to the user's interactive sessions.
		"ClearAllForwardings yes",
		"PermitLocalCommand no",
	}
	if r.overrideKnownHosts {
		options = append(options, pathOption("UserKnownHostsFile", r.knownHosts[0]))
	}
	if c.opts.AgentSocket != "" {
		options = append(options, pathOption("IdentityAgent", c.opts.AgentSocket))
	}
	return options
}

func (c *Client) configFile(e Endpoint) string {
	return c.expandHome(cmp.Or(c.opts.ConfigFile, e.ConfigFile))
}

func (c *Client) includes(e Endpoint, dir privateDir) ([]string, error) {
	file := c.configFile(e)
	if file == "" {
		system := "/etc/ssh/ssh_config"
		if runtime.GOOS == "windows" {
			system = filepath.Join(os.Getenv("ProgramData"), "ssh", "ssh_config")
		}
		return []string{"Include " + quote(c.inSSHDir("config")), "Include " + quote(system)}, nil
	}
	// Include refuses a group-writable file, which ssh -F accepts, so a copy is included.
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	err = os.WriteFile(dir.userConfig(), bytes.TrimPrefix(data, []byte("\ufeff")), 0o600)
	return []string{"Include " + quote(dir.userConfig())}, err
}

// defaultOptions apply where the user's configuration says nothing.
func (c *Client) defaultOptions(e Endpoint) []string {
	var options []string
	if e.Jump != nil && e.Jump.KeyFile != "" {
		options = append(options, "Host "+e.Jump.Address, pathOption("IdentityFile", c.expandHome(e.Jump.KeyFile)))
	}
	if e.DefaultUser != "" {
		options = append(options, "Host "+e.Address, "User "+e.DefaultUser)
	}
	// ssh takes the home directory from the password database. Like kubectl, we follow $HOME.
	if c.opts.Home != "" && c.opts.Home != localUser().HomeDir {
		options = append(options, "Host *", pathOption("UserKnownHostsFile", c.inSSHDir("known_hosts")))
		options = append(options, "IdentityFile none")
		for _, file := range c.defaultKeyFiles() {
			if _, err := os.Stat(file); err == nil {
				options = append(options, pathOption("IdentityFile", file))
			}
		}
	}
	return options
}

// hostArguments are the options that apply to the host itself, and not to its jump hosts.
func (c *Client) hostArguments(r *route) []string {
	e := r.endpoint
	var args []string
	option := func(text string) { args = append(args, "-o", text) }
	if e.User != "" {
		args = append(args, "-l", e.User)
	}
	if e.Port != 0 {
		args = append(args, "-p", strconv.Itoa(e.Port))
	}
	if e.KeyFile != "" {
		option(pathOption("IdentityFile", c.expandHome(e.KeyFile)))
	}
	for _, text := range e.Options {
		option(text)
	}
	if e.Jump != nil {
		option("ProxyJump " + e.Jump.asJumpHost())
	}
	return args
}

func (e Endpoint) asJumpHost() string {
	text := e.Address
	if e.Port != 0 {
		text = net.JoinHostPort(text, strconv.Itoa(e.Port))
	} else if strings.Contains(text, ":") {
		text = "[" + text + "]"
	}
	if e.User != "" {
		text = e.User + "@" + text
	}
	return text
}

// pathOption is for the keywords in whose value ssh expands % tokens.
func pathOption(keyword, path string) string {
	return keyword + " " + quote(strings.ReplaceAll(path, "%", "%%"))
}

// quote makes path one argument on one line. ssh_config cannot express a line break,
// so such a path names a file that does not exist.
func quote(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(filepath.ToSlash(path)) + `"`
}

func wholeSeconds(d time.Duration) string { return fmt.Sprint(math.Ceil(d.Seconds())) }
