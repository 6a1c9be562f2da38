package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/singleflight"
)

// RefusalBackoff is how long a refused password or login is remembered rather than tried again.
// It keeps a caller that polls from getting an account locked, or our address banned.
const RefusalBackoff = time.Minute

const (
	// maxSessions stays under sshd's default MaxSessions of 10, which also counts sessions that are still closing.
	maxSessions = 8
	// maxProxiedLogins stays under sshd's default MaxStartups of 10, past which a jump host drops new connections.
	maxProxiedLogins = 8
	// maxMissedKeepAlives is the number of silent intervals after which a connection is dead.
	maxMissedKeepAlives = 4
)

// Options apply to every host. The zero value uses the user's own SSH files.
type Options struct {
	// KnownHostsFile replaces ~/.ssh/known_hosts and UserKnownHostsFile.
	KnownHostsFile string
	// AcceptNewHostKeys records the key of a host that has none on file.
	AcceptNewHostKeys bool
	// ConfigFile replaces the user's and the system's ssh_config, as ssh -F does.
	ConfigFile string
	// ConnectTimeout bounds TCP, handshake and login for each hop. Default 10s.
	ConnectTimeout time.Duration
	// KeepAlive is the time between probes of a connection. Default 2s.
	KeepAlive time.Duration
	// Home defaults to $HOME.
	Home string
	// AgentSocket defaults to $SSH_AUTH_SOCK. "none" turns the agent off.
	AgentSocket string
	// Warn receives what the user should know about a login that goes ahead.
	Warn func(message string)
}

// Endpoint says how to log in to one host. Zero fields come from ssh_config.
type Endpoint struct {
	// Address is an IP address, a DNS name or an alias in ssh_config.
	Address string
	// Alias is used instead of Address if the user's SSH files know the host by that name.
	Alias string
	Port  int
	User  string
	// DefaultUser applies if neither User nor ssh_config names one. If empty, it is the local user.
	DefaultUser string
	KeyFile     string
	// Password and PrivateKey, the content of a key file, select the built-in client.
	Password, PrivateKey string
	// ConfigFile applies unless [Options.ConfigFile] is set.
	ConfigFile string
	// Options are ssh_config settings in the form Keyword=value.
	Options []string
	// Jump is the jump host, unless Options name one. Only its Address, Port, User and KeyFile are used.
	Jump *Endpoint
}

// Client holds what the connections to all hosts share.
type Client struct {
	opts Options
	// sshPath is empty if there is no ssh.
	sshPath       string
	proxiedLogins chan struct{}
	knownHostsMu  sync.Mutex
	warnOnce      sync.Once
}

// NewClient reads no file and opens no connection.
func NewClient(opts Options) *Client {
	if opts.Home == "" {
		// Without a home directory there are no default files, which is not an error in itself.
		opts.Home, _ = os.UserHomeDir()
	}
	opts.ConnectTimeout = cmp.Or(opts.ConnectTimeout, 10*time.Second)
	opts.KeepAlive = cmp.Or(opts.KeepAlive, 2*time.Second)
	if opts.Warn == nil {
		opts.Warn = func(string) {}
	}
	client := &Client{opts: opts, proxiedLogins: make(chan struct{}, maxProxiedLogins)}
	if path, err := exec.LookPath("ssh"); err == nil {
		client.sshPath = path
	}
	return client
}

// SSH is the connection to one SSH server. It is opened on first use, and again whenever it is lost.
type SSH struct {
	client     *Client
	endpoint   Endpoint
	route      atomic.Pointer[route]
	sessions   chan struct{}
	connecting singleflight.Group
	// lifetime ends with Close, and ends the connection or the login in progress.
	lifetime context.Context
	cancel   context.CancelFunc

	mu        sync.Mutex
	current   *connection
	refusal   error
	refusedAt time.Time
}

// connection is one login.
type connection struct {
	client *ssh.Client
	// lifetime ends when the connection is lost or closed. Its socket and processes are then released.
	lifetime context.Context
	close    context.CancelFunc
}

// SSH returns a transport to the endpoint.
func (c *Client) SSH(endpoint Endpoint) *SSH {
	s := &SSH{client: c, endpoint: endpoint, sessions: make(chan struct{}, maxSessions)}
	s.lifetime, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close ends the connection.
func (s *SSH) Close() { s.cancel() }

// Address implements [Transport].
func (s *SSH) Address() string {
	r := s.route.Load()
	if r == nil {
		return ""
	}
	return r.address()
}

// IsRoot implements [Transport].
func (s *SSH) IsRoot() bool { return s.route.Load().user == "root" }

func (s *SSH) String() string {
	r := s.route.Load()
	if r != nil {
		return r.String()
	}
	return s.endpoint.Address
}

// Connect implements [Transport]. It never prompts.
func (s *SSH) Connect(ctx context.Context) error {
	_, err := s.connect(ctx)
	return err
}

// Prompt logs in after Connect was refused, and lets ssh ask on the terminal for a passphrase, a password,
// a one-time code or the confirmation of a new host key. It does nothing for the built-in client.
func (s *SSH) Prompt(ctx context.Context) error {
	if s.usesBuiltinClient() {
		return nil
	}
	_, err := s.open(ctx, true)
	return err
}

func (s *SSH) usesBuiltinClient() bool {
	canShareConnection := s.client.sshPath != "" && runtime.GOOS != "windows"
	return !canShareConnection || s.endpoint.Password != "" || s.endpoint.PrivateKey != ""
}

// connect shares one attempt among all callers. The attempt has its own deadline,
// so that one caller's cancellation does not fail the others.
func (s *SSH) connect(ctx context.Context) (*connection, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	attempt := s.connecting.DoChan("", func() (any, error) { return s.reuseOrOpen() })
	select {
	case result := <-attempt:
		if s.lifetime.Err() != nil {
			return nil, ErrClosed
		}
		return result.Val.(*connection), result.Err
	case <-ctx.Done():
		return nil, s.noResponse(ctx)
	}
}

func (s *SSH) reuseOrOpen() (*connection, error) {
	s.mu.Lock()
	conn := s.current
	refusal, refusedAt := s.refusal, s.refusedAt
	s.mu.Unlock()
	switch {
	case s.lifetime.Err() != nil:
		return nil, ErrClosed
	case conn != nil && conn.lifetime.Err() == nil:
		return conn, nil
	case refusal != nil && time.Since(refusedAt) < RefusalBackoff:
		return nil, refusal
	}
	return s.open(s.lifetime, false)
}

// open logs in and records the outcome.
func (s *SSH) open(ctx context.Context, interactive bool) (*connection, error) {
	conn := &connection{}
	conn.lifetime, conn.close = context.WithCancel(s.lifetime)
	err := s.logIn(ctx, conn, interactive)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = nil
	if errors.Is(err, ErrAuth) {
		s.refusal = err
		s.refusedAt = time.Now()
	}
	if err != nil {
		conn.close()
		return nil, err
	}
	go func() {
		_ = conn.client.Wait()
		conn.close()
	}()
	s.current = conn
	return conn, nil
}

func (s *SSH) logIn(ctx context.Context, conn *connection, interactive bool) error {
	r := s.route.Load()
	if r == nil {
		resolved, err := s.client.resolve(ctx, s.endpoint)
		if err != nil {
			return err
		}
		r = resolved
		s.route.Store(r)
	}
	if interactive || s.client.opts.AcceptNewHostKeys {
		// ssh neither creates the directory nor ends an unfinished last line. If this fails, so does the login.
		_ = s.client.appendKnownHosts(r, "")
	}
	if len(r.hops) > 0 {
		s.client.proxiedLogins <- struct{}{}
		defer func() { <-s.client.proxiedLogins }()
	}
	limit := s.client.opts.ConnectTimeout * time.Duration(1+len(r.hops))
	if !interactive {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}

	stop := context.AfterFunc(ctx, conn.close)
	var err error
	if s.usesBuiltinClient() {
		err = s.client.logInBuiltin(r, conn)
	} else {
		err = s.client.logInOpenSSH(r, conn, interactive)
	}
	if !stop() {
		return fmt.Errorf("%w: %s: no SSH login within %s: %w", ErrUnreachable, r, limit, ctx.Err())
	}
	return err
}

// noResponse is the error for a context that ended before the host responded.
// A deadline counts against the host, and a cancellation does not.
func (s *SSH) noResponse(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %s: no response: %w", ErrUnreachable, s, ctx.Err())
	}
	return ctx.Err()
}
