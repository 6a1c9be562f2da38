//go:build linux

package host

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// closedAddress has no listener.
const closedAddress = "127.0.0.1:1"

func TestOneConnectionServesAllCallers(t *testing.T) {
	forEachClient(t, func(t *testing.T, target func(*sshtest.Server) Target) {
		s := sshtest.Start(t, "MaxSessions 2")
		h := newHost(t, testOptions(t), target(s))
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() {
				if err := ping(t.Context(), h); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		s.Disconnect()
		wantSuccess(t, ping(t.Context(), h))
		if s.Accepted.Load() != 2 {
			t.Errorf("got %d connections, want one before the disconnect and one after", s.Accepted.Load())
		}
		_ = h.pool.Close()
		wantError(t, ping(t.Context(), h), transport.ErrClosed)
		eventually(t, "the connection is closed", func() bool { return s.Open.Load() == 0 })
	})
}

func TestSilentHost(t *testing.T) {
	forEachClient(t, func(t *testing.T, target func(*sshtest.Server) Target) {
		soon := func() context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			t.Cleanup(cancel)
			return ctx
		}
		s, opts := sshtest.Start(t), testOptions(t)
		connected := newHost(t, opts, target(s))
		wantSuccess(t, ping(t.Context(), connected))

		opts.KeepAlive = time.Second
		input, _ := io.Pipe()
		defer func() { _ = input.Close() }()
		silence := writerFunc(func([]byte) { s.Silent.Store(true) })
		probed := newHost(t, opts, target(s))
		_, err := probed.Run(t.Context(), Command{Script: "echo; cat", Stdin: input, Stdout: silence})
		wantError(t, err, ErrUnreachable, "lost")

		wantError(t, ping(soon(), connected), context.DeadlineExceeded, "unreachable", s.User+"@"+s.Address())
		_, err = connected.DialContext(soon(), "tcp", s.Address())
		wantError(t, err, context.DeadlineExceeded)
		wantError(t, ping(soon(), newHost(t, opts, target(s))), context.DeadlineExceeded, "unreachable")
		opts.ConnectTimeout = 50 * time.Millisecond
		wantError(t, connect(t, opts, target(s)), ErrUnreachable)
	})
}

func startEcho(t testing.TB, network, address string) string {
	return sshtest.Serve(t, network, address, func(conn net.Conn) {
		_, _ = io.CopyN(conn, conn, 2)
		_ = conn.Close()
	}).String()
}

func checkEcho(t testing.TB, h *Host, network, address string) {
	t.Helper()
	conn, err := h.DialContext(t.Context(), network, address)
	wantSuccess(t, err)
	defer func() { _ = conn.Close() }()
	sshtest.Must(conn.Write([]byte("hi")))
	got := string(sshtest.Must(io.ReadAll(conn)))
	if got != "hi" {
		t.Errorf("got %q", got)
	}
}

func TestDial(t *testing.T) {
	forEachClient(t, func(t *testing.T, target func(*sshtest.Server) Target) {
		echo := startEcho(t, "tcp", "127.0.0.1:0")
		for _, setting := range []string{"", "AllowTcpForwarding no", "DisableForwarding yes"} {
			h := newHost(t, testOptions(t), target(sshtest.Start(t, setting)))
			// A connection that we close must free its session, of which there are eight.
			for range 10 {
				conn := sshtest.Must(h.DialContext(t.Context(), "tcp", echo))
				_ = conn.SetReadDeadline(time.Now())
				_, err := conn.Read(make([]byte, 1))
				wantError(t, err, os.ErrDeadlineExceeded)
				_ = conn.Close()
			}
			checkEcho(t, h, "tcp", echo)
			_, err := DialFrom(h, closedAddress)(t.Context())
			if probe.Classify(err).State != cluster.Refused {
				t.Errorf("%q: got %v, want a refused connection", setting, err)
			}
			if setting == "" {
				checkEcho(t, h, "unix", startEcho(t, "unix", t.TempDir()+"/s"))
			}
		}
	})
}

// TestSignalsToOurProcessGroup runs itself as the process that gets the signals.
func TestSignalsToOurProcessGroup(t *testing.T) {
	t.Parallel()
	home := os.Getenv("HOST_TEST_HOME")
	if home != "" {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGHUP)
		opts := Options{Home: home, AgentSocket: "none", AcceptNewHostKeys: true, ConnectTimeout: time.Minute}
		run(t, newHost(t, opts, Target{Address: "cp1"}), Command{Script: "cat", Stdin: os.Stdin, Stdout: os.Stdout})
		return
	}
	s, gate := sshtest.Start(t), sshtest.Start(t)
	home, temp := t.TempDir(), sshtest.Must(os.MkdirTemp("", "t"))
	defer func() { _ = os.RemoveAll(temp) }()
	sshtest.Write(t, home+"/.ssh/config", hostBlock("gate", gate)+hostBlock("cp1", s)+"ProxyJump gate\n")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "HOST_TEST_HOME="+home, "TMPDIR="+temp)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin := sshtest.Must(cmd.StdinPipe())
	stdout := bufio.NewReader(sshtest.Must(cmd.StdoutPipe()))
	wantSuccess(t, cmd.Start())
	for _, next := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGKILL} {
		_, _ = fmt.Fprintln(stdin, "alive")
		line, _ := stdout.ReadString('\n')
		if line != "alive\n" {
			t.Fatalf("before %v: got %q", next, line)
		}
		wantSuccess(t, syscall.Kill(-cmd.Process.Pid, next))
	}
	_ = cmd.Wait()
	eventually(t, "ssh has exited", func() bool { return s.Open.Load()+gate.Open.Load() == 0 })
	left := sshtest.Must(os.ReadDir(temp))
	if len(left) > 0 {
		t.Errorf("files were left behind: %v", left)
	}
}

func BenchmarkClients(b *testing.B) {
	s := sshtest.Start(b)
	echo := startEcho(b, "tcp", "127.0.0.1:0")
	for name, target := range clients() {
		opts := testOptions(b)
		h := newHost(b, opts, target(s))
		wantSuccess(b, h.Connect(b.Context()))
		for operation, do := range map[string]func(){
			"login":   func() { wantSuccess(b, newHost(b, opts, target(s)).Connect(b.Context())) },
			"command": func() { wantSuccess(b, ping(b.Context(), h)) },
			"dial":    func() { checkEcho(b, h, "tcp", echo) },
		} {
			b.Run(operation+"/"+name, func(b *testing.B) {
				for b.Loop() {
					do()
				}
			})
		}
	}
}
