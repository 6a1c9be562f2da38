//go:build linux

package host

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
)

// withRoot overrides whether the login user counts as root, because a test has only its own account.
type withRoot struct {
	transport.Transport
	root bool
}

func (w withRoot) IsRoot() bool { return w.root }

func TestEveryLauncherKeepsValuesAsText(t *testing.T) {
	t.Parallel()
	password := NewSecret(sshtest.SudoPassword)
	for name, c := range map[string]struct {
		root, local, sudoAsks bool
		password              Secret
	}{
		"root":              {root: true},
		"local":             {root: true, local: true},
		"sudo -n":           {},
		"sudo asks":         {sudoAsks: true, password: password},
		"sudo does not ask": {password: password},
	} {
		t.Run(name, func(t *testing.T) {
			s := sshtest.Start(t)
			sshtest.Write(t, s.Home+"/nopasswd", "")
			if c.sudoAsks {
				_ = os.Remove(s.Home + "/nopasswd")
			}
			target := targetOf(s)
			target.Local = c.local
			target.SudoPassword = c.password
			h := newHost(t, testOptions(t), target)
			h.transport = withRoot{h.transport, c.root}
			checkValuesStayText(t, h, false)
			checkValuesStayText(t, h, true)
		})
	}
}

func checkValuesStayText(t *testing.T, h *Host, lock bool) {
	values := []string{
		"", "a b", "it's", `"q"`, "a;b", "x\ny\n", "$(echo no)", "`echo no`", `\`, "*", "-n", "!!", "\xff\r",
		"$kcp_nl", ready,
	}
	input := "first\n" + ready + "\n\x00last"
	script := `printf '<%s>' "$@" "$LC_ALL"` + "\ncat"
	got := run(t, h, Command{Script: script, Args: values, Stdin: strings.NewReader(input), Lock: lock})
	want := "<" + strings.Join(values, "><") + "><C>" + input
	if got != want {
		t.Errorf("lock %v: got %q, want %q", lock, got, want)
	}
	out, err := h.Run(t.Context(), Command{Script: "cat; echo out; echo oops >&2; exit 7", Lock: lock})
	var exit *ExitError
	if !errors.As(err, &exit) || *exit != (ExitError{"cp1", 7, "oops"}) || string(out) != "out\n" {
		t.Errorf("lock %v: got %q, %v", lock, out, err)
	}
}

func TestSudoRefusals(t *testing.T) {
	t.Parallel()
	s := sshtest.Start(t)
	_ = os.Remove(s.Home + "/nopasswd")
	withPassword := func(password string) *Host {
		target := targetOf(s)
		target.SudoPassword = NewSecret(password)
		h := newHost(t, testOptions(t), target)
		h.transport = withRoot{h.transport, false}
		return h
	}
	wantError(t, ping(t.Context(), withPassword("")), ErrSudo, "a password is required", "NOPASSWD")

	h := withPassword("wrong-secret")
	var group sync.WaitGroup
	for range 5 {
		group.Go(func() {
			err := ping(t.Context(), h)
			if !errors.Is(err, ErrSudo) || strings.Contains(err.Error(), "wrong-secret") {
				t.Errorf("got %v", err)
			}
		})
	}
	group.Wait()
	attempts := string(sshtest.Must(os.ReadFile(s.Home + "/attempts")))
	if attempts != "attempt\n" {
		t.Errorf("a wrong password must be tried once, got %q", attempts)
	}
}

func TestStreams(t *testing.T) {
	h := startHost(t)
	data := bytes.Repeat([]byte("0123456789abcde\n"), 300_000)
	var got bytes.Buffer
	run(t, h, Command{Script: "cat", Stdin: bytes.NewReader(data), Stdout: &got, Lock: true})
	if !bytes.Equal(got.Bytes(), data) {
		t.Errorf("got %d of %d bytes", got.Len(), len(data))
	}

	reader, writer := io.Pipe()
	_ = reader.Close()
	_, err := h.Run(t.Context(), Command{Script: "echo x", Stdout: writer})
	wantError(t, err, io.ErrClosedPipe)
	_, err = h.Run(t.Context(), Command{Script: "cat", Stdin: iotest.ErrReader(io.ErrNoProgress)})
	wantError(t, err, io.ErrNoProgress)
	_, err = h.Run(t.Context(), Command{Script: ":", Args: []string{"a\x00"}})
	wantError(t, err, nil, "NUL")
}

func TestLockedScriptOutlivesTheConnection(t *testing.T) {
	s, opts := sshtest.Start(t), testOptions(t)
	opts.LockWait = time.Second
	h, dir := newHost(t, opts, targetOf(s)), t.TempDir()
	result := make(chan error)
	go func() {
		_, err := h.Run(t.Context(), Command{Lock: true, Args: []string{dir}, Script: `set -e; cd "$1"; touch started
			until [ -e go ] || [ ! -e started ]; do sleep 0.01; done
			head -c 1000000 /dev/zero; head -c 1000000 /dev/zero >&2; touch finished`})
		result <- err
	}()
	eventually(t, "start", func() bool { return exists(filepath.Join(dir, "started")) })
	s.Disconnect()
	wantError(t, <-result, ErrUnreachable)

	_, err := h.Run(t.Context(), Command{Script: ":", Lock: true})
	wantError(t, err, ErrLock, "still holds")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = h.Run(ctx, Command{Script: `touch "$1/late"`, Args: []string{dir}, Lock: true})
	wantError(t, err, context.DeadlineExceeded)

	sshtest.Write(t, filepath.Join(dir, "go"), "")
	eventually(t, "the script finishes", func() bool { return exists(filepath.Join(dir, "finished")) })
	// Whoever waited for the lock has had it by the time that a later command gets it.
	eventually(t, "the lock is free", func() bool {
		_, err := h.Run(t.Context(), Command{Script: ":", Lock: true})
		return err == nil
	})
	if exists(filepath.Join(dir, "late")) {
		t.Error("a script started after its caller had returned")
	}
}

func TestDaemonDoesNotKeepTheLock(t *testing.T) {
	h := startHost(t)
	pid := run(t, h, Command{Script: `sleep 100 >/dev/null 2>&1 & printf %s $!`, Lock: true})
	run(t, h, Command{Script: `kill "$1"`, Args: []string{pid}, Lock: true})
}

func TestFiles(t *testing.T) {
	h := startHost(t)
	dir := filepath.Join(t.TempDir(), "new $(dir)")
	file := filepath.Join(dir, "it's; a\nfile")
	_, err := h.ReadFile(t.Context(), file)
	wantError(t, err, fs.ErrNotExist)
	for _, content := range []string{"", "a\x00b\n"} {
		if err := h.WriteFile(t.Context(), file, []byte(content), 0o640); err != nil {
			t.Fatal(err)
		}
		got := sshtest.Must(h.ReadFile(t.Context(), file))
		if string(got) != content || sshtest.Must(os.Stat(file)).Mode() != 0o640 {
			t.Errorf("got %q with mode %v", got, sshtest.Must(os.Stat(file)).Mode())
		}
	}

	args := []string{file, dir, "0600", "9"}
	_, err = h.Run(t.Context(), Command{Script: writeFileScript, Args: args, Stdin: strings.NewReader("cut")})
	wantError(t, err, nil, "received 3 of 9")
	if string(sshtest.Must(os.ReadFile(file))) != "a\x00b\n" || len(sshtest.Must(os.ReadDir(dir))) != 1 {
		t.Error("a short transfer changed the directory")
	}
	wantError(t, h.WriteFile(t.Context(), dir, nil, 0o600), nil, "is a directory")
	wantError(t, h.WriteFile(t.Context(), "relative", nil, 0o600), nil, "absolute")
}

func TestNoFileIsWrittenToAnotherMachine(t *testing.T) {
	other := Verified{Host: startHost(t), MachineID: "another"}
	file := filepath.Join(t.TempDir(), "ca.key")
	wantError(t, other.WriteFile(t.Context(), file, []byte("key"), 0o600), nil, "not the machine that was confirmed")
	_, err := os.Stat(file)
	wantError(t, err, fs.ErrNotExist)
}
