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
)

func run(t *testing.T, h *Host, c Command) string {
	t.Helper()
	out, err := h.Run(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func ping(ctx context.Context, h *Host) error {
	_, err := h.Run(ctx, Command{Script: ":"})
	return err
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func TestEveryWayToRootKeepsValuesAsText(t *testing.T) {
	values := []string{"", "a b", "it's", `"q"`, "a;b", "x\ny\n", "$(echo no)", "`echo no`", `\`, "*", "-n", "!!", "\xff\r", "$kcp_nl", ready}
	input := "first\n" + ready + "\n\x00last"
	for _, way := range []string{"root", "local", "sudo -n", "sudo asks", "sudo does not ask"} {
		t.Run(way, func(t *testing.T) {
			s := newServer(t)
			target := s.target()
			target.Local = way == "local"
			if strings.HasPrefix(way, "sudo") {
				target.User = "ops"
			}
			if strings.Contains(way, "ask") {
				target.Password = NewSecret(testPassword)
			}
			if way != "sudo asks" {
				write(t, filepath.Join(s.home, "nopasswd"), "")
			}
			h := newPool(t, testOptions(t)).Host(target)
			if target.Local {
				h.machine = localMachine{root: true}
			}
			for _, lock := range []bool{false, true} {
				got := run(t, h, Command{Script: "printf '<%s>' \"$@\" \"$LC_ALL\"\ncat", Args: values, Stdin: strings.NewReader(input), Lock: lock})
				if want := "<" + strings.Join(values, "><") + "><C>" + input; got != want {
					t.Errorf("lock %v: got %q, want %q", lock, got, want)
				}
				out, err := h.Run(t.Context(), Command{Script: "cat; echo out; echo oops >&2; exit 7", Lock: lock})
				var exit *ExitError
				if !errors.As(err, &exit) || *exit != (ExitError{"cp1", 7, "oops"}) || string(out) != "out\n" {
					t.Errorf("lock %v: got %q, %v", lock, out, err)
				}
			}
		})
	}
}

func TestSudoRefusals(t *testing.T) {
	s := newServer(t)
	target := s.target()
	target.User = "ops"
	wantError(t, ping(t.Context(), newPool(t, testOptions(t)).Host(target)), ErrSudo, "a password is required", "NOPASSWD")

	target.Password = NewSecret("wrong-secret")
	h := newPool(t, testOptions(t)).Host(target)
	var group sync.WaitGroup
	for range 5 {
		group.Go(func() {
			if err := ping(t.Context(), h); !errors.Is(err, ErrSudo) || strings.Contains(err.Error(), "wrong-secret") {
				t.Errorf("got %v", err)
			}
		})
	}
	group.Wait()
	if tries := string(must(os.ReadFile(filepath.Join(s.home, "tries")))); tries != "try\n" {
		t.Errorf("a wrong password must be tried once, got %q", tries)
	}
}

func TestStreams(t *testing.T) {
	h := newPool(t, testOptions(t)).Host(newServer(t).target())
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
	s, opts := newServer(t), testOptions(t)
	opts.LockWait = time.Second
	h, dir := newPool(t, opts).Host(s.target()), t.TempDir()
	result := make(chan error)
	go func() {
		_, err := h.Run(t.Context(), Command{Lock: true, Args: []string{dir}, Script: `set -e; cd "$1"; touch started
			until [ -e go ] || [ ! -e started ]; do sleep 0.01; done
			head -c 1000000 /dev/zero; head -c 1000000 /dev/zero >&2; touch finished`})
		result <- err
	}()
	eventually(t, "start", func() bool { return exists(filepath.Join(dir, "started")) })
	s.cut()
	wantError(t, <-result, ErrUnreachable)

	_, err := h.Run(t.Context(), Command{Script: ":", Lock: true})
	wantError(t, err, ErrLock, "still holds")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = h.Run(ctx, Command{Script: `touch "$1/late"`, Args: []string{dir}, Lock: true})
	wantError(t, err, context.DeadlineExceeded)

	write(t, filepath.Join(dir, "go"), "")
	eventually(t, "all sessions end", func() bool { return s.sessions.Load() == 0 && exists(filepath.Join(dir, "finished")) })
	if exists(filepath.Join(dir, "late")) {
		t.Error("a script started after its caller gave up")
	}
}

func TestDaemonDoesNotKeepTheLock(t *testing.T) {
	h := newPool(t, testOptions(t)).Host(newServer(t).target())
	pid := run(t, h, Command{Script: `sleep 100 >/dev/null 2>&1 & printf %s $!`, Lock: true})
	run(t, h, Command{Script: `kill "$1"`, Args: []string{pid}, Lock: true})
}

func TestFiles(t *testing.T) {
	h := newPool(t, testOptions(t)).Host(newServer(t).target())
	dir := filepath.Join(t.TempDir(), "new $(dir)")
	file := filepath.Join(dir, "it's; a\nfile")
	_, err := h.ReadFile(t.Context(), file)
	wantError(t, err, fs.ErrNotExist)
	for _, content := range []string{"", "a\x00b\n"} {
		if err := h.WriteFile(t.Context(), file, []byte(content), 0o640); err != nil {
			t.Fatal(err)
		}
		if got := must(h.ReadFile(t.Context(), file)); string(got) != content || must(os.Stat(file)).Mode() != 0o640 {
			t.Errorf("got %q with mode %v", got, must(os.Stat(file)).Mode())
		}
	}

	_, err = h.Run(t.Context(), Command{Script: writeFileScript, Args: []string{file, dir, "0600", "9"}, Stdin: strings.NewReader("cut"), Lock: true})
	wantError(t, err, nil, "received 3 of 9")
	if string(must(os.ReadFile(file))) != "a\x00b\n" || len(must(os.ReadDir(dir))) != 1 {
		t.Error("a short transfer left a trace")
	}
	wantError(t, h.WriteFile(t.Context(), dir, nil, 0o600), nil, "is a directory")
	wantError(t, h.WriteFile(t.Context(), "relative", nil, 0o600), nil, "absolute")
}

func TestNoFileIsWrittenToAnotherMachine(t *testing.T) {
	other := Verified{Host: newPool(t, testOptions(t)).Host(newServer(t).target()), MachineID: "another"}
	file := filepath.Join(t.TempDir(), "ca.key")
	wantError(t, other.WriteFile(t.Context(), file, []byte("key"), 0o600), nil, "not the machine that was confirmed")
	_, err := os.Stat(file)
	wantError(t, err, fs.ErrNotExist)
}
