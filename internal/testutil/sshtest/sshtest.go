//go:build linux

// Package sshtest runs OpenSSH's sshd on loopback for tests.
package sshtest

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/programs"
)

// SudoPassword is what the server's sudo asks for, unless the file nopasswd exists in its Home.
const SudoPassword = `p a$s'w"0rd`

// fakeSudo stands in for sudo, which a test cannot configure without changing the machine. It logs each attempt.
const fakeSudo = `#!/bin/sh
prompt=
while [ "$1" != -- ]; do [ "$1" = -p ] && prompt=$2; shift; done; shift
[ -e "$HOME/nopasswd" ] && exec "$@"
[ "$prompt" ] || { echo "sudo: a password is required" >&2; exit 1; }
for attempt in 1 2 3; do
	printf %s "$prompt" >&2
	IFS= read -r answer || exit 1
	echo attempt >>"$HOME/attempts"
	[ "$answer" = "$(cat "$HOME/password")" ] && exec "$@"
	echo "Sorry, try again." >&2
done
exit 1
`

// sshdConfig gives sessions a home of their own, and a login shell that prints noise.
const sshdConfig = `HostKey {home}/host0
HostKey {home}/host1
AuthorizedKeysFile {home}/authorized_keys
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
SetEnv HOME={home} PATH={home}:/usr/bin:/bin
ForceCommand printf 'Welcome\nno newline'; echo noise >&2; eval "$SSH_ORIGINAL_COMMAND"
`

// Server is an sshd on 127.0.0.1 that lets the user who runs the test log in with Key.
type Server struct {
	Home, User string
	Port       int
	Key        ed25519.PrivateKey
	KeyFile    string
	// HostKeys are an Ed25519 and an ECDSA key.
	HostKeys []ssh.PublicKey

	// Accepted counts all connections, and Open those that have not ended.
	Accepted, Open atomic.Int32
	// Silent drops whatever sshd sends.
	Silent atomic.Bool

	sockets sync.Map
}

// Start serves until the test ends. The settings are lines of sshd_config.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	programs.Need(t, "/usr/sbin/sshd")
	// As root, sshd insists on this empty directory, which its service would create.
	_ = os.MkdirAll("/run/sshd", 0o755)
	s := &Server{Home: t.TempDir(), User: Must(user.Current()).Username, Key: NewKey()}
	s.KeyFile = filepath.Join(s.Home, "id")
	Write(t, s.KeyFile, PEM(s.Key))
	Write(t, s.Home+"/authorized_keys", string(ssh.MarshalAuthorizedKey(PublicKey(s.Key))))
	for i, key := range []any{NewKey(), Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))} {
		Write(t, fmt.Sprintf("%s/host%d", s.Home, i), PEM(key))
		s.HostKeys = append(s.HostKeys, PublicKey(key))
	}
	Write(t, s.Home+"/sudo", fakeSudo)
	Write(t, s.Home+"/password", SudoPassword)
	if os.Geteuid() != 0 {
		Write(t, s.Home+"/nopasswd", "")
	}
	config := strings.Join(append(settings, sshdConfig), "\n")
	Write(t, s.Home+"/sshd_config", strings.ReplaceAll(config, "{home}", s.Home))
	s.Port = Serve(t, "tcp", "127.0.0.1:0", s.handle).(*net.TCPAddr).Port
	t.Cleanup(s.Disconnect)
	return s
}

// Address returns the server's host and port.
func (s *Server) Address() string { return fmt.Sprintf("127.0.0.1:%d", s.Port) }

// Disconnect closes every connection.
func (s *Server) Disconnect() {
	for socket := range s.sockets.Range {
		_ = socket.(net.Conn).Close()
	}
}

// handle runs sshd as inetd would, so that the test stands between it and the client.
func (s *Server) handle(socket net.Conn) {
	s.sockets.Store(socket, true)
	s.Accepted.Add(1)
	s.Open.Add(1)
	defer s.Open.Add(-1)
	cmd := exec.Command("/usr/sbin/sshd", "-i", "-e", "-f", s.Home+"/sshd_config")
	cmd.Stdout = lossyWriter{socket, &s.Silent}
	stdin := Must(cmd.StdinPipe())
	go func() {
		_, _ = io.Copy(stdin, socket)
		_ = stdin.Close()
	}()
	_ = cmd.Run()
	_ = socket.Close()
}

type lossyWriter struct {
	to     io.Writer
	silent *atomic.Bool
}

func (w lossyWriter) Write(p []byte) (int, error) {
	if w.silent.Load() {
		return len(p), nil
	}
	return w.to.Write(p)
}

// Serve handles connections until the test ends.
func Serve(t testing.TB, network, address string, handle func(net.Conn)) net.Addr {
	listener := Must(new(net.ListenConfig).Listen(t.Context(), network, address))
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

// Write creates a private, executable file and its directory.
func Write(t testing.TB, file, content string) {
	t.Helper()
	err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(content), 0o700))
	if err != nil {
		t.Fatal(err)
	}
}

// Must panics on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// NewKey generates a private key.
func NewKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

// PublicKey returns the public half of a private key.
func PublicKey(key any) ssh.PublicKey { return Must(ssh.NewSignerFromKey(key)).PublicKey() }

// PEM returns the content of a key file.
func PEM(key any) string { return string(pem.EncodeToMemory(Must(ssh.MarshalPrivateKey(key, "")))) }
