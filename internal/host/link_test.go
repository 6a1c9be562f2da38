//go:build linux

package host

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

func TestOneConnectionServesAllCallers(t *testing.T) {
	for _, limit := range []int32{10, 2} {
		s, pool := newServer(t), newPool(t, testOptions(t))
		s.maxSessions.Store(limit)
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() {
				if err := ping(t.Context(), pool.Host(s.target())); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		s.cut()
		run(t, pool.Host(s.target()), Command{Script: ":"})
		if n := s.connections.Load(); n != 2 {
			t.Errorf("got %d connections, want one before the cut and one after", n)
		}
		_ = pool.Close()
		wantError(t, ping(t.Context(), pool.Host(s.target())), ErrClosed)
	}
}

func TestSilentHost(t *testing.T) {
	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	s, opts := newServer(t), testOptions(t)
	connected := newPool(t, opts).Host(s.target())
	run(t, connected, Command{Script: ":"})
	opts.KeepAlive = 200 * time.Millisecond
	probed := newPool(t, opts).Host(s.target())
	_, err := probed.Run(t.Context(), Command{Script: "echo; cat", Stdin: blocked{t}, Stdout: writerFunc(func([]byte) { s.silent.Store(true) })})
	wantError(t, err, ErrUnreachable, "lost")

	wantError(t, ping(soon(), connected), context.DeadlineExceeded, "unreachable")
	_, err = connected.DialContext(soon(), "tcp", s.address())
	wantError(t, err, context.DeadlineExceeded)
	wantError(t, ping(soon(), newPool(t, opts).Host(s.target())), context.DeadlineExceeded, "unreachable")
	opts.ConnectTimeout = 50 * time.Millisecond
	wantError(t, ping(t.Context(), newPool(t, opts).Host(s.target())), ErrUnreachable)
}

// blocked is input that stays open until the test ends.
type blocked struct{ t *testing.T }

func (b blocked) Read([]byte) (int, error) {
	<-b.t.Context().Done()
	return 0, io.EOF
}

func TestDial(t *testing.T) {
	s := newServer(t)
	h := newPool(t, testOptions(t)).Host(s.target())
	echo := serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) { _, _ = io.Copy(c, c) }).String()
	conn := must(h.DialContext(t.Context(), "tcp", echo))
	defer func() { _ = conn.Close() }()
	must(conn.Write([]byte("hi")))
	if got := must(io.ReadAll(io.LimitReader(conn, 2))); string(got) != "hi" {
		t.Errorf("got %q", got)
	}
	_ = conn.SetReadDeadline(time.Now())
	_, err := conn.Read(make([]byte, 1))
	wantError(t, err, os.ErrDeadlineExceeded)

	s.noForwarding.Store(true)
	_, err = h.DialContext(t.Context(), "tcp", echo)
	wantError(t, err, ErrForwardingDenied, "AllowTcpForwarding")
}

func TestLogins(t *testing.T) {
	s := newServer(t)
	login := func(opts Options, target Target) error {
		target.Address, target.Port = "127.0.0.1", s.port
		return ping(t.Context(), newPool(t, opts).Host(target))
	}
	succeeds := func(name string, err error) {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	opts := testOptions(t)
	wantError(t, login(opts, Target{}), ErrAuth, "no usable key")
	wantError(t, login(opts, Target{PrivateKeyPath: "~/absent"}), ErrAuth, "absent")
	succeeds("password", login(opts, Target{Password: NewSecret(testPassword)}))

	h := newPool(t, opts).Host(Target{Address: "127.0.0.1", Port: s.port, Password: NewSecret("wrong")})
	s.passwordTries.Store(0)
	for range 3 {
		wantError(t, ping(t.Context(), h), ErrAuth)
	}
	if n := s.passwordTries.Load(); n != 1 {
		t.Errorf("a wrong password was tried %d times", n)
	}
	s.interactiveOnly.Store(true)
	succeeds("keyboard-interactive", login(opts, Target{Password: NewSecret(testPassword)}))

	write(t, filepath.Join(opts.Home, "locked"), string(pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(s.userKey, "", []byte("x"))))))
	wantError(t, login(opts, Target{PrivateKeyPath: "~/locked"}), ErrAuth, "encrypted", "ssh-add")
	keyring, withAgent := agent.NewKeyring(), opts
	for range 8 {
		_ = keyring.Add(agent.AddedKey{PrivateKey: newKey()})
	}
	_ = keyring.Add(agent.AddedKey{PrivateKey: s.userKey})
	withAgent.AgentSocket = serve(t, "unix", filepath.Join(opts.Home, "agent"), func(c net.Conn) { _ = agent.ServeAgent(keyring, c) }).String()
	succeeds("named key in a full agent", login(withAgent, Target{PrivateKeyPath: "~/locked"}))
	succeeds("password beside a full agent", login(withAgent, Target{Password: NewSecret(testPassword)}))

	write(t, filepath.Join(opts.Home, ".ssh", "id_ed25519"), pemOf(s.userKey))
	succeeds("default key", login(opts, Target{}))
}

func TestHostKeys(t *testing.T) {
	s := newServer(t)
	line := func(key ssh.PublicKey) string { return knownhosts.Line([]string{s.address()}, key) }
	first, second := s.hostKeys[0].PublicKey(), s.hostKeys[1].PublicKey()
	for name, c := range map[string]struct {
		file, refusal string
		acceptNew     bool
	}{
		"unknown":         {refusal: ssh.FingerprintSHA256(first)},
		"other port":      {file: knownhosts.Line([]string{"127.0.0.1"}, first), refusal: "--accept-new-host-keys"},
		"accepted":        {file: "# no newline", acceptNew: true},
		"other algorithm": {file: line(second)},
		"hashed":          {file: knownhosts.HashHostname(knownhosts.Normalize(s.address())) + " " + string(ssh.MarshalAuthorizedKey(second))},
		"changed":         {file: line(publicOf(newKey())), acceptNew: true, refusal: "has changed"},
		"revoked":         {file: "@revoked " + line(first), acceptNew: true, refusal: "revoked"},
	} {
		t.Run(name, func(t *testing.T) {
			opts := testOptions(t)
			opts.KnownHostsFile, opts.AcceptNewHostKeys = filepath.Join(opts.Home, "known"), c.acceptNew
			write(t, opts.KnownHostsFile, c.file)
			if c.refusal != "" {
				wantError(t, ping(t.Context(), newPool(t, opts).Host(s.target())), ErrHostKey, c.refusal)
				return
			}
			run(t, newPool(t, opts).Host(s.target()), Command{Script: ":"})
			opts.AcceptNewHostKeys = false
			run(t, newPool(t, opts).Host(s.target()), Command{Script: ":"})
		})
	}
}

func TestJumpsAreShared(t *testing.T) {
	opts := testOptions(t)
	var config strings.Builder
	var servers []*server
	for _, name := range []string{"outer", "inner", "cp1", "cp2"} {
		s := newServer(t)
		servers = append(servers, s)
		write(t, filepath.Join(opts.Home, "my keys", name), pemOf(s.userKey))
		fmt.Fprintf(&config, "Host %s\n\tHostName 127.0.0.1\n\tPort=%d # comment\n\tIdentityFile \"~/my keys/%%n\"\n", name, s.port)
	}
	write(t, filepath.Join(opts.Home, ".ssh", "config"), config.String()+"Host cp*\n ProxyJump ops@outer,inner\n")
	pool := newPool(t, opts)
	run(t, pool.Host(Target{Address: "cp1"}), Command{Script: ":"})
	run(t, pool.Host(Target{Address: "cp2"}), Command{Script: ":"})
	for i, s := range servers {
		if n := s.connections.Load(); n != 1 {
			t.Errorf("server %d had %d connections", i, n)
		}
	}
}

func TestConfig(t *testing.T) {
	for name, c := range map[string]struct {
		config, want, warning string
		target                Target
	}{
		"defaults":       {want: "root@cp1:22"},
		"first wins":     {config: "Host a\tcp?\r\n User ops\r\nHost *\r\n User x\r\n Port 2\r\n", want: "ops@cp1:2"},
		"target wins":    {config: "User ops\nPort 2", target: Target{User: "me", Port: 3}, want: "me@cp1:3"},
		"negation":       {config: "Host * !cp1\n User ops", want: "root@cp1:22"},
		"include":        {config: "Include conf.d/*\nPort 2", want: "included@cp1:22"},
		"match":          {config: "HostName %h.test\nMatch host a,*.test !originalhost b\n User ops", want: "ops@cp1.test:22"},
		"match exec":     {config: "Match exec \"test a b\"\n User x\nHost cp1\n Port 2", want: "root@cp1:2", warning: "config:2: ignored user"},
		"match not ours": {config: "Match host other exec true\n User x", want: "root@cp1:22"},
		"proxy command":  {config: "ProxyCommand nc %h %p", want: "sets ProxyCommand for cp1"},
		"jump first":     {config: "Host cp1\n ProxyJump u@[::1]:2\n ProxyCommand nc", want: "root@cp1:22 via u@[::1]:2"},
		"jump loop":      {config: "ProxyJump bastion", want: "ProxyJump loops"},
		"include loop":   {config: "Include config", want: "nested"},
	} {
		t.Run(name, func(t *testing.T) {
			opts, warnings := testOptions(t), ""
			opts.Warn = func(message string) { warnings += message }
			write(t, filepath.Join(opts.Home, ".ssh", "config"), c.config)
			write(t, filepath.Join(opts.Home, ".ssh", "conf.d", "a"), "Host cp1\n User included\n Port 22\nMatch exec true\n Compression yes")
			c.target.Address = "cp1"
			r, err := newPool(t, opts).resolve(c.target)
			if err != nil {
				wantError(t, err, nil, c.want)
			} else if r.String() != c.want {
				t.Errorf("got %s, want %s", r, c.want)
			}
			if !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
				t.Errorf("warnings: %q", warnings)
			}
		})
	}
}
