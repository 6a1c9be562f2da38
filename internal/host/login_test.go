//go:build linux

package host

import (
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func hostBlock(alias string, s *sshtest.Server) string {
	const format = "Host %s\nHostName 127.0.0.1\nPort %d\nUser %s\nIdentityFile %s\n"
	return fmt.Sprintf(format, alias, s.Port, s.User, s.KeyFile)
}

func encrypted(s *sshtest.Server) string {
	return string(pem.EncodeToMemory(sshtest.Must(ssh.MarshalPrivateKeyWithPassphrase(s.Key, "", []byte("sesame")))))
}

func TestHostKeys(t *testing.T) {
	forEachClient(t, func(t *testing.T, target func(*sshtest.Server) Target) {
		s := sshtest.Start(t)
		line := func(key ssh.PublicKey) string { return knownhosts.Line([]string{s.Address()}, key) + "\n" }
		first, second := s.HostKeys[0], s.HostKeys[1]
		changed := line(sshtest.PublicKey(sshtest.NewKey()))
		hashed := knownhosts.HashHostname(knownhosts.Normalize(s.Address()))
		for name, c := range map[string]struct {
			file, refusal string
			acceptNew     bool
		}{
			"unknown":         {refusal: ssh.FingerprintSHA256(first)},
			"accepted":        {file: "# no newline", acceptNew: true},
			"other algorithm": {file: line(second)},
			"hashed":          {file: hashed + " " + string(ssh.MarshalAuthorizedKey(second))},
			"changed":         {file: changed, acceptNew: true, refusal: "has changed"},
			"revoked":         {file: "@revoked " + line(first), acceptNew: true, refusal: "revoked"},
		} {
			t.Run(name, func(t *testing.T) {
				opts := testOptions(t)
				opts.KnownHostsFile = filepath.Join(opts.Home, "known 100%")
				opts.AcceptNewHostKeys = c.acceptNew
				sshtest.Write(t, opts.KnownHostsFile, c.file)
				if c.refusal != "" {
					wantError(t, connect(t, opts, target(s)), transport.ErrHostKey, c.refusal)
					return
				}
				wantSuccess(t, connect(t, opts, target(s)))
				opts.AcceptNewHostKeys = false
				wantSuccess(t, connect(t, opts, target(s)))
			})
		}

		opts, lax := testOptions(t), target(s)
		lax.Options = []string{"StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"}
		sshtest.Write(t, opts.Home+"/.ssh/known_hosts", changed)
		wantError(t, connect(t, opts, lax), transport.ErrHostKey, "has changed")
		opts.KnownHostsFile = "/proc/known_hosts"
		wantError(t, connect(t, opts, lax), transport.ErrHostKey, "cannot be recorded")
	})
}

func TestProxies(t *testing.T) {
	forEachClient(t, func(t *testing.T, target func(*sshtest.Server) Target) {
		s, gate, opts := sshtest.Start(t), sshtest.Start(t), testOptions(t)
		opts.ConfigFile = opts.Home + "/my config"
		hosts := hostBlock("gate", gate) + hostBlock("strict", sshtest.Start(t, "AllowTcpForwarding no")) +
			"Host down\nHostName 127.0.0.1\nPort 1\nUser ops\n"
		through := func(proxy string, port int) error {
			sshtest.Write(t, opts.ConfigFile, hosts+"Match originalhost 127.0.0.1 exec true\n"+proxy+"\n")
			_ = os.Chmod(opts.ConfigFile, 0o666)
			behind := target(s)
			behind.Port = port
			return ping(t.Context(), newHost(t, opts, behind))
		}
		wantSuccess(t, through("ProxyJump gate,gate", s.Port))
		const proxyCommand = "ProxyCommand ssh -F /dev/null -o UserKnownHostsFile=%s -i %s -p %d -W %%h:%%p 127.0.0.1"
		knownHosts := opts.Home + "/.ssh/known_hosts"
		wantSuccess(t, through(fmt.Sprintf(proxyCommand, knownHosts, gate.KeyFile, gate.Port), s.Port))
		if gate.Accepted.Load() != 3 {
			t.Errorf("the jump host had %d connections, want 3", gate.Accepted.Load())
		}

		err := through("ProxyJump down", s.Port)
		wantError(t, err, ErrUnreachable, "the jump host down (ops@127.0.0.1:1) cannot be reached")
		if probe.Classify(err).State != cluster.Unknown {
			t.Errorf("a jump host that is down counts against the host: %v", err)
		}
		err = through("ProxyJump gate", 1)
		wantError(t, err, ErrUnreachable, s.User+"@127.0.0.1:1 via the jump host gate")
		if probe.Classify(err).State != cluster.Refused {
			t.Errorf("got %v, want a refused connection", err)
		}
		wantError(t, through("ProxyJump strict", s.Port), transport.ErrForwardingDenied, "jump host strict")
		wantError(t, through("ProxyCommand false --token hunter2", s.Port), ErrUnreachable, "ProxyCommand false failed")
		wantError(t, through("Nonsense yes", s.Port), nil, opts.ConfigFile+": line ")

		opts.ConfigFile = ""
		behind := target(s)
		behind.Jump = new(targetOf(gate))
		wantSuccess(t, connect(t, opts, behind))
		opts.AcceptNewHostKeys = false
		sshtest.Write(t, knownHosts, knownhosts.Line([]string{s.Address()}, s.HostKeys[0])+"\n")
		wantError(t, connect(t, opts, behind), transport.ErrHostKey, "the jump host", gate.Address())
	})
}

func TestCertificates(t *testing.T) {
	t.Parallel()
	authority := sshtest.Must(ssh.NewSignerFromKey(sshtest.NewKey()))
	authorityLine := string(ssh.MarshalAuthorizedKey(authority.PublicKey()))
	sign := func(key ssh.PublicKey, kind uint32, principal string) string {
		certificate := &ssh.Certificate{Key: key, CertType: kind, ValidBefore: ssh.CertTimeInfinity}
		certificate.ValidPrincipals = []string{principal}
		wantSuccess(t, certificate.SignCert(rand.Reader, authority))
		return string(ssh.MarshalAuthorizedKey(certificate))
	}
	s := sshtest.Start(t, "AuthorizedKeysFile none", "TrustedUserCAKeys {home}/ca", "HostCertificate {home}/host.crt")
	sshtest.Write(t, s.Home+"/ca", authorityLine)
	sshtest.Write(t, s.Home+"/host.crt", sign(s.HostKeys[0], ssh.HostCert, "127.0.0.1"))
	opts := testOptions(t)
	opts.AcceptNewHostKeys = false
	sshtest.Write(t, opts.Home+"/system", "@cert-authority * "+authorityLine)
	config := "GlobalKnownHostsFile " + opts.Home + "/system\n"
	sshtest.Write(t, opts.Home+"/.ssh/config", config)
	wantError(t, connect(t, opts, targetOf(s)), transport.ErrAuth, s.User+"@"+s.Address(), "Permission denied")

	sshtest.Write(t, opts.Home+"/user.crt", sign(sshtest.PublicKey(s.Key), ssh.UserCert, s.User))
	sshtest.Write(t, opts.Home+"/.ssh/config", config+"CertificateFile "+opts.Home+"/user.crt\n")
	wantSuccess(t, connect(t, opts, targetOf(s)))
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	opts := testOptions(t)
	sshtest.Write(t, opts.Home+"/.ssh/config", "Host cp1\nHostName 127.0.0.1\nUser ops\nHost *\nPort 1\n")
	for want, target := range map[string]Target{
		"root@127.0.0.1:1":      {Address: "127.0.0.1", Alias: "cp2"},
		"ops@127.0.0.1:1":       {Address: "127.0.0.2", Alias: "cp1"},
		"me@127.0.0.1:2":        {Address: "cp1", User: "me", Port: 2},
		"not a valid host name": {Address: "-oProxyCommand=true"},
		"not a valid user name": {Address: "cp1", User: "$(true)"},
	} {
		wantError(t, connect(t, opts, target), nil, want)
	}
}

func TestOnlyAnInteractiveLoginPrompts(t *testing.T) {
	s, opts := sshtest.Start(t), testOptions(t)
	sshtest.Write(t, s.KeyFile, encrypted(s))
	sshtest.Write(t, opts.Home+"/askpass", "#!/bin/sh\ncase $1 in *passphrase*) echo sesame;; *) echo yes;; esac\n")
	t.Setenv("SSH_ASKPASS", opts.Home+"/askpass")
	t.Setenv("SSH_ASKPASS_REQUIRE", "force")
	wantError(t, connect(t, opts, targetOf(s)), transport.ErrAuth)

	opts = testOptions(t)
	opts.AcceptNewHostKeys = false
	h := newHost(t, opts, targetOf(s))
	LogInInteractively(t.Context(), []*Host{h}, time.Minute)
	wantSuccess(t, ping(t.Context(), h))
	_ = h.pool.Close()
	eventually(t, "ssh has exited", func() bool { return s.Open.Load() == 0 })
}

func TestKeysWithoutSSH(t *testing.T) {
	s, opts := sshtest.Start(t), testOptions(t)
	t.Setenv("PATH", "")
	withKey := func(file string) error {
		target := targetOf(s)
		target.PrivateKeyPath = file
		return connect(t, opts, target)
	}
	wantError(t, withKey(""), transport.ErrAuth, "no usable key")
	wantError(t, withKey("~/absent"), transport.ErrAuth, "absent")
	sshtest.Write(t, opts.Home+"/locked", encrypted(s))
	wantError(t, withKey("~/locked"), transport.ErrAuth, "encrypted", "ssh-add")
	opts.AgentSocket = startFullAgent(t, s.Key)
	wantSuccess(t, withKey("~/locked"))

	opts.AgentSocket = "none"
	sshtest.Write(t, opts.Home+"/.ssh/id_ed25519", sshtest.PEM(s.Key))
	wantSuccess(t, withKey(""))
}

// startFullAgent serves more keys than sshd lets a client try, with key last.
func startFullAgent(t *testing.T, key any) string {
	keyring := agent.NewKeyring()
	for range 8 {
		_ = keyring.Add(agent.AddedKey{PrivateKey: sshtest.NewKey()})
	}
	_ = keyring.Add(agent.AddedKey{PrivateKey: key})
	return sshtest.Serve(t, "unix", t.TempDir()+"/a", func(c net.Conn) { _ = agent.ServeAgent(keyring, c) }).String()
}

// TestPasswords has a server of its own, because sshd checks only the passwords of the machine's accounts.
func TestPasswords(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int32
	check := func(password string) (*ssh.Permissions, error) {
		attempts.Add(1)
		if password != "sesame" {
			return nil, errors.New("denied")
		}
		return &ssh.Permissions{}, nil
	}
	interactive := func(_ ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
		answers, _ := ask("", "", []string{"Password: "}, []bool{false})
		return check(strings.Join(answers, ""))
	}
	for _, config := range []*ssh.ServerConfig{
		{PasswordCallback: func(_ ssh.ConnMetadata, p []byte) (*ssh.Permissions, error) { return check(string(p)) }},
		{KeyboardInteractiveCallback: interactive},
	} {
		config.PublicKeyCallback = func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) {
			return nil, errors.New("denied")
		}
		config.AddHostKey(sshtest.Must(ssh.NewSignerFromKey(sshtest.NewKey())))
		address := sshtest.Serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) {
			_, _, _, _ = ssh.NewServerConn(c, config)
		})
		opts := testOptions(t)
		opts.AgentSocket = startFullAgent(t, sshtest.NewKey())
		target := Target{Address: "127.0.0.1", Port: address.(*net.TCPAddr).Port, Password: NewSecret("sesame")}
		wantSuccess(t, connect(t, opts, target))

		attempts.Store(0)
		target.Password = NewSecret("wrong")
		h := newHost(t, opts, target)
		for range 3 {
			wantError(t, h.Connect(t.Context()), transport.ErrAuth)
		}
		if attempts.Load() != 1 {
			t.Errorf("a wrong password was tried %d times", attempts.Load())
		}
	}
}
