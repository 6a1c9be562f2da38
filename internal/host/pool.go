// Package host runs shell scripts as root on a cluster's hosts, moves files to
// and from them, and opens TCP connections from them.
package host

import (
	"cmp"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// Options configure a Pool. The zero value uses the user's own SSH files.
type Options struct {
	// KnownHostsFile replaces ~/.ssh/known_hosts and UserKnownHostsFile.
	KnownHostsFile string
	// AcceptNewHostKeys records the key of a host that has none on file.
	AcceptNewHostKeys bool
	// ConnectTimeout bounds TCP, handshake and login for each hop. Default 10s.
	ConnectTimeout time.Duration
	// KeepAlive is the time between probes. A peer that is silent for four of
	// them is dead. Default 2s.
	KeepAlive time.Duration
	// LockFile is the path on each host. Default /run/lock/kubectl-cp.lock.
	LockFile string
	// LockWait bounds the wait for LockFile, in whole seconds. Default 1m.
	LockWait time.Duration
	// Warn is told, once each, of settings that had to be ignored.
	Warn func(message string)

	// Home defaults to the user's home directory.
	Home string
	// ConfigFile defaults to .ssh/config in Home.
	ConfigFile string
	// AgentSocket defaults to $SSH_AUTH_SOCK. "none" turns the agent off.
	AgentSocket string
}

// Target says how to reach one host.
type Target struct {
	// Name is what errors call the host. It defaults to Address.
	Name string
	// Address is an IP address, a DNS name or an alias in ~/.ssh/config.
	Address string
	// Port and User, when zero, come from ~/.ssh/config, else are 22 and root.
	Port int
	User string
	// Password answers both the login and sudo.
	Password Secret
	// PrivateKey is the content of a key file, and wins over PrivateKeyPath.
	PrivateKey     Secret
	PrivateKeyPath string
	// Local runs commands on this machine, with no SSH.
	Local bool
}

// Pool keeps one connection to each host. It is safe for concurrent use.
type Pool struct {
	opts     Options
	hostKeys hostKeys
	closed   chan struct{}
	warned   sync.Map

	mu    sync.Mutex
	hosts map[hostID]*Host
	jumps map[string]*link
	links []*link
}

type hostID struct {
	name, address, user string
	port                int
	local               bool
}

// NewPool reads no file and opens no connection until a Host is used.
func NewPool(opts Options) *Pool {
	if opts.Home == "" {
		// With no home there are no default files, which is no error in itself.
		opts.Home, _ = os.UserHomeDir()
	}
	if opts.ConfigFile == "" && opts.Home != "" {
		opts.ConfigFile = filepath.Join(opts.Home, ".ssh", "config")
	}
	opts.AgentSocket = cmp.Or(opts.AgentSocket, os.Getenv("SSH_AUTH_SOCK"))
	opts.ConnectTimeout = cmp.Or(opts.ConnectTimeout, 10*time.Second)
	opts.KeepAlive = cmp.Or(opts.KeepAlive, 2*time.Second)
	opts.LockFile = cmp.Or(opts.LockFile, "/run/lock/kubectl-cp.lock")
	opts.LockWait = cmp.Or(opts.LockWait, time.Minute)
	return &Pool{
		opts:     opts,
		hostKeys: hostKeys{acceptNew: opts.AcceptNewHostKeys},
		closed:   make(chan struct{}),
		hosts:    map[hostID]*Host{},
		jumps:    map[string]*link{},
	}
}

// Host returns the same Host for the same name, address, port and user.
// It connects on first use.
func (p *Pool) Host(t Target) *Host {
	t.Name = cmp.Or(t.Name, t.Address)
	id := hostID{t.Name, t.Address, t.User, t.Port, t.Local}

	p.mu.Lock()
	defer p.mu.Unlock()
	if h, ok := p.hosts[id]; ok {
		return h
	}
	h := &Host{pool: p, name: t.Name, password: t.Password, sudoTurn: make(chan struct{}, 1)}
	if t.Local {
		h.machine = localMachine{root: os.Geteuid() == 0}
	} else {
		h.machine = p.newLink(func() (*route, error) { return p.resolve(t) })
	}
	p.hosts[id] = h
	return h
}

// Close ends every connection. Commands under the lock finish on their hosts.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed() {
		return nil
	}
	close(p.closed)
	for _, l := range p.links {
		l.close()
	}
	return nil
}

func (p *Pool) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}

// jump returns the link that all hosts behind r share.
func (p *Pool) jump(r *route) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := r.String()
	if p.jumps[id] == nil {
		p.jumps[id] = p.newLink(func() (*route, error) { return r, nil })
	}
	return p.jumps[id]
}

// newLink needs p.mu held.
func (p *Pool) newLink(resolve func() (*route, error)) *link {
	l := &link{pool: p, route: sync.OnceValues(resolve), sessions: make(chan struct{}, maxSessions)}
	p.links = append(p.links, l)
	return l
}

func (p *Pool) warn(message string) {
	if _, seen := p.warned.LoadOrStore(message, true); !seen && p.opts.Warn != nil {
		p.opts.Warn(message)
	}
}
