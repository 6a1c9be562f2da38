//go:build linux

package host

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

const testPassword = `p a$s'w"0rd`

// fakeSudo asks for the password as sudo does, and logs each try.
const fakeSudo = `#!/bin/sh
prompt=
while [ "$1" != -- ]; do [ "$1" = -p ] && prompt=$2; shift; done; shift
[ -e "$HOME/nopasswd" ] && exec "$@"
[ "$prompt" ] || { echo "sudo: a password is required" >&2; exit 1; }
for try in 1 2 3; do
	printf %s "$prompt" >&2
	IFS= read -r answer || exit 1
	echo try >>"$HOME/tries"
	[ "$answer" = "$PASSWORD" ] && exec "$@"
	echo "Sorry, try again." >&2
done
exit 1
`

// server is an sshd on loopback whose login shell is noisy.
type server struct {
	home     string
	port     int
	hostKeys []ssh.Signer
	userKey  ed25519.PrivateKey

	connections, passwordTries, sessions, maxSessions atomic.Int32
	silent, noForwarding, interactiveOnly             atomic.Bool

	mu      sync.Mutex
	sockets []net.Conn
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func publicOf(key ed25519.PrivateKey) ssh.PublicKey { return must(ssh.NewPublicKey(key.Public())) }

func pemOf(key ed25519.PrivateKey) string {
	return string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, ""))))
}

func write(t *testing.T, file, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(content), 0o700)); err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, network, address string, handle func(net.Conn)) net.Addr {
	listener := must(new(net.ListenConfig).Listen(t.Context(), network, address))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go handle(conn)
		}
	}()
	return listener.Addr()
}

func newServer(t *testing.T) *server {
	s := &server{home: t.TempDir(), userKey: newKey(), hostKeys: []ssh.Signer{
		must(ssh.NewSignerFromKey(newKey())),
		must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))),
	}}
	s.maxSessions.Store(10)
	write(t, filepath.Join(s.home, "sudo"), fakeSudo)
	s.port = serve(t, "tcp", "127.0.0.1:0", s.handle).(*net.TCPAddr).Port
	t.Cleanup(s.cut)
	return s
}

func (s *server) address() string { return "127.0.0.1:" + strconv.Itoa(s.port) }

func (s *server) target() Target {
	return Target{Name: "cp1", Address: "127.0.0.1", Port: s.port, PrivateKey: NewSecret(pemOf(s.userKey))}
}

func (s *server) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, socket := range s.sockets {
		_ = socket.Close()
	}
}

// lossy drops what the server sends while it is silent.
type lossy struct {
	net.Conn
	silent *atomic.Bool
}

func (c lossy) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (s *server) config() *ssh.ServerConfig {
	allow := func(ok bool) (*ssh.Permissions, error) {
		if !ok {
			return nil, errors.New("denied")
		}
		return &ssh.Permissions{}, nil
	}
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		return allow(bytes.Equal(key.Marshal(), publicOf(s.userKey).Marshal()))
	}}
	if s.interactiveOnly.Load() {
		config.KeyboardInteractiveCallback = func(_ ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
			answers, err := ask("", "", []string{"Password: "}, []bool{false})
			return allow(err == nil && answers[0] == testPassword)
		}
	} else {
		config.PasswordCallback = func(_ ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			s.passwordTries.Add(1)
			return allow(string(password) == testPassword)
		}
	}
	for _, key := range s.hostKeys {
		config.AddHostKey(key)
	}
	return config
}

func (s *server) handle(socket net.Conn) {
	s.connections.Add(1)
	s.mu.Lock()
	s.sockets = append(s.sockets, socket)
	s.mu.Unlock()
	_, channels, requests, err := ssh.NewServerConn(lossy{socket, &s.silent}, s.config())
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for request := range channels {
		if request.ChannelType() == "session" {
			go s.session(request)
		} else {
			go s.forward(request)
		}
	}
}

func (s *server) session(request ssh.NewChannel) {
	defer s.sessions.Add(-1)
	if s.sessions.Add(1) > s.maxSessions.Load() {
		_ = request.Reject(ssh.ConnectionFailed, "open failed")
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer func() { _ = channel.Close() }()
	var payload struct{ Line string }
	first := <-requests
	if first == nil || ssh.Unmarshal(first.Payload, &payload) != nil {
		return
	}
	_ = first.Reply(true, nil)
	go ssh.DiscardRequests(requests)

	cmd := exec.Command("/bin/sh", "-c", "printf 'Welcome\\nno newline'; echo noise >&2; "+payload.Line)
	cmd.Env = []string{"HOME=" + s.home, "PATH=" + s.home + ":/usr/bin:/bin", "PASSWORD=" + testPassword}
	cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
	stdin := must(cmd.StdinPipe())
	go func() {
		_, _ = io.Copy(stdin, channel)
		_ = stdin.Close()
	}()
	_ = cmd.Run()
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(cmd.ProcessState.ExitCode())}))
}

func (s *server) forward(request ssh.NewChannel) {
	var to struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	if ssh.Unmarshal(request.ExtraData(), &to) != nil || to.Host != "127.0.0.1" || s.noForwarding.Load() {
		_ = request.Reject(ssh.Prohibited, "open failed")
		return
	}
	conn, err := net.Dial("tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, "Connection refused")
		return
	}
	defer func() { _ = conn.Close() }()
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	go func() {
		_, _ = io.Copy(channel, conn)
		_ = channel.Close()
	}()
	_, _ = io.Copy(conn, channel)
}

// testOptions keep a Pool away from the real home, agent and lock.
func testOptions(t *testing.T) Options {
	home := t.TempDir()
	return Options{Home: home, AgentSocket: "none", AcceptNewHostKeys: true, LockFile: filepath.Join(home, "lock")}
}

func newPool(t *testing.T, opts Options) *Pool {
	pool := NewPool(opts)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}
