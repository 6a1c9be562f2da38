// Package host runs shell scripts as root on a cluster's hosts, moves files to and from them,
// and opens connections from them. Package transport gets it there.
package host

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
)

// Options configure a Pool. Fields that are not described here are those of [transport.Options].
type Options struct {
	KnownHostsFile, ConfigFile string
	AcceptNewHostKeys          bool
	ConnectTimeout, KeepAlive  time.Duration
	Home, AgentSocket          string
	Warn                       func(message string)

	// LockFile is the path on each host. Default /run/lock/kubectl-cp.lock.
	LockFile string
	// LockWait bounds the wait for LockFile, in whole seconds. Default 1m.
	LockWait time.Duration
}

// Target says how to reach one host. Fields that are not described here are those of [transport.Endpoint].
type Target struct {
	// Name is what errors call the host. It defaults to Address.
	Name string
	// Local runs commands on this machine, without SSH.
	Local bool

	Address, Alias string
	Port           int
	// User defaults to what ssh_config says, and then to root, as in KubeKey.
	User string
	// DefaultToLocalUser makes the last default the local user instead, as in ssh and Ansible.
	DefaultToLocalUser bool

	Password Secret
	// SudoPassword defaults to Password.
	SudoPassword Secret
	// PrivateKey is the content of a key file, and takes precedence over PrivateKeyPath.
	PrivateKey     Secret
	PrivateKeyPath string

	ConfigFile string
	Options    []string `json:"-"`
	Jump       *Target
}

func (t Target) endpoint() transport.Endpoint {
	endpoint := transport.Endpoint{
		Address:    t.Address,
		Alias:      t.Alias,
		Port:       t.Port,
		User:       t.User,
		KeyFile:    t.PrivateKeyPath,
		Password:   t.Password.Reveal(),
		PrivateKey: t.PrivateKey.Reveal(),
		ConfigFile: t.ConfigFile,
		Options:    t.Options,
	}
	if !t.DefaultToLocalUser {
		endpoint.DefaultUser = "root"
	}
	if t.Jump != nil {
		endpoint.Jump = new(t.Jump.endpoint())
	}
	return endpoint
}

// Pool keeps one connection to each host. It is safe for concurrent use.
type Pool struct {
	opts   Options
	client *transport.Client

	mu     sync.Mutex
	hosts  map[hostID]*Host
	closed bool
}

type hostID struct {
	name, address, user string
	port                int
	local               bool
}

// NewPool reads no file and opens no connection until a Host is used.
func NewPool(opts Options) *Pool {
	opts.LockFile = cmp.Or(opts.LockFile, "/run/lock/kubectl-cp.lock")
	opts.LockWait = cmp.Or(opts.LockWait, time.Minute)
	client := transport.NewClient(transport.Options{
		KnownHostsFile:    opts.KnownHostsFile,
		AcceptNewHostKeys: opts.AcceptNewHostKeys,
		ConfigFile:        opts.ConfigFile,
		ConnectTimeout:    opts.ConnectTimeout,
		KeepAlive:         opts.KeepAlive,
		Home:              opts.Home,
		AgentSocket:       opts.AgentSocket,
		Warn:              opts.Warn,
	})
	return &Pool{opts: opts, client: client, hosts: map[hostID]*Host{}}
}

// Host returns the same Host for the same name, address, port and user. It connects on first use.
func (p *Pool) Host(t Target) *Host {
	t.Name = cmp.Or(t.Name, t.Address)
	id := hostID{t.Name, t.Address, t.User, t.Port, t.Local}

	p.mu.Lock()
	defer p.mu.Unlock()
	if h, ok := p.hosts[id]; ok {
		return h
	}
	h := &Host{pool: p, name: t.Name, transport: transport.Local{}}
	h.sudo.password = cmp.Or(t.SudoPassword, t.Password)
	h.sudo.testing = make(chan struct{}, 1)
	if !t.Local {
		h.transport = p.client.SSH(t.endpoint())
	}
	if p.closed {
		h.transport.Close()
	}
	p.hosts[id] = h
	return h
}

// Close ends every connection. Commands under the lock finish on their hosts.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, h := range p.hosts {
		h.transport.Close()
	}
	return nil
}

func (p *Pool) isClosed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// LogInInteractively logs in to the hosts in parallel. For each host that refuses within the timeout, it then lets ssh
// prompt on the terminal, one host at a time. No other login prompts, because callers have deadlines that a person
// cannot meet. Failures are left for the hosts' next use to report.
func LogInInteractively(ctx context.Context, hosts []*Host, timeout time.Duration) {
	unattended, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	errs := make([]error, len(hosts))
	var logins sync.WaitGroup
	for i, h := range hosts {
		logins.Go(func() { errs[i] = h.Connect(unattended) })
	}
	logins.Wait()
	for i, h := range hosts {
		refused := errors.Is(errs[i], transport.ErrAuth) || errors.Is(errs[i], transport.ErrHostKey)
		remote, ok := h.transport.(*transport.SSH)
		if ok && refused && ctx.Err() == nil {
			_ = remote.Prompt(ctx)
		}
	}
}
