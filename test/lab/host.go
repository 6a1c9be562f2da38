package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Host is a machine in the lab.
type Host struct {
	Name    string
	Address string

	lab    *Lab
	number int
}

// Host returns the named host. If there is none, Exists is false and its methods say so.
func (l *Lab) Host(name string) *Host {
	h := &Host{Name: name, lab: l}
	text, _ := os.ReadFile(h.path("number")) // A host that does not exist has no number.
	if number, err := strconv.Atoi(string(text)); err == nil {
		h.number = number
		h.Address = address(number)
	}
	return h
}

// Hosts returns every host, running or stopped, sorted by name.
func (l *Lab) Hosts() []*Host {
	entries, _ := os.ReadDir(l.path("hosts")) // No directory means no host.
	var hosts []*Host
	for _, entry := range entries {
		hosts = append(hosts, l.Host(entry.Name()))
	}
	return hosts
}

func (l *Lab) named(names []string) []*Host {
	var hosts []*Host
	for _, name := range names {
		hosts = append(hosts, l.Host(name))
	}
	return hosts
}

// each calls do for all hosts at once.
func each(hosts []*Host, do func(*Host) error) error {
	errs := make([]error, len(hosts))
	var running sync.WaitGroup
	for i, h := range hosts {
		running.Go(func() { errs[i] = do(h) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// together runs the tasks at once, and cancels the others when one fails.
func together(ctx context.Context, tasks ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range tasks {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

func (h *Host) path(elements ...string) string {
	return h.lab.path("hosts", h.Name, filepath.Join(elements...))
}

func validName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// Exists reports whether the host has been booted and not destroyed.
func (h *Host) Exists() bool { return validName(h.Name) && exists(h.path()) }

// Running reports whether the host is powered on.
func (h *Host) Running() bool { return h.Exists() && exists(h.lab.path("runc", h.Name)) }

func (h *Host) requireExists() error {
	if !h.Exists() {
		return fmt.Errorf("the lab has no host %q", h.Name)
	}
	return nil
}

func (h *Host) requireRunning() error {
	if h.Exists() && !h.Running() {
		return fmt.Errorf("host %s is powered off", h.Name)
	}
	return h.requireExists()
}

func (l *Lab) runc(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "runc", append([]string{"--root", l.path("runc")}, args...)...)
}

// Command returns a command that runs on the host as root. It works while the host is cut off.
func (h *Host) Command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := h.lab.runc(ctx, append([]string{"exec", h.Name}, argv...)...)
	if err := h.requireRunning(); err != nil {
		cmd.Err = err
	}
	// runc passes SIGTERM on, whereas SIGKILL would leave the program running.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Exec runs a program on the host and returns its standard output. An error holds its standard error.
func (h *Host) Exec(ctx context.Context, argv ...string) (string, error) {
	return output(h.Command(ctx, argv...), h.Name+": "+strings.Join(argv, " "))
}

// Shell is Exec for a script, which stops at the first command that fails.
func (h *Host) Shell(ctx context.Context, script string) (string, error) {
	return h.Exec(ctx, "sh", "-ec", script)
}

// ReadFile reads a file on the running host.
func (h *Host) ReadFile(path string) ([]byte, error) {
	out, err := h.Exec(context.Background(), "cat", "--", path)
	return []byte(out), err
}

// WriteFile replaces a file on the running host atomically, and makes its directories.
func (h *Host) WriteFile(path string, data []byte, mode fs.FileMode) error {
	// The kubelet ignores names that begin with a dot, so a manifest is never seen twice.
	const script = `dir=$(dirname "$1"); mkdir -p "$dir"; new=$(mktemp "$dir/.XXXXXX")
		cat >"$new"; chmod "$2" "$new"; mv -T "$new" "$1"`
	cmd := h.Command(context.Background(), "sh", "-ec", script, "sh", path, fmt.Sprintf("%o", mode.Perm()))
	cmd.Stdin = bytes.NewReader(data)
	_, err := output(cmd, h.Name+": write "+path)
	return err
}

// install renders one of the lab's files to a path on the host.
func (h *Host) install(path string, mode fs.FileMode, template string, data any) error {
	content, err := render(template, data)
	if err != nil {
		return err
	}
	return h.WriteFile(path, content, mode)
}

// Stop cuts the power: nothing shuts down, no connection is closed, and the disk stays.
func (h *Host) Stop() error {
	if err := h.requireExists(); err != nil {
		return err
	}
	ctx := context.Background()
	// The link is removed first, or peers would see the sockets close.
	if err := h.detachNetwork(ctx); err != nil {
		return err
	}
	// runc fails if the pods' cgroups take a moment to empty.
	if err := poll(ctx, h.Name+" to power off", time.Minute, func(ctx context.Context) error {
		if !h.Running() {
			return nil
		}
		_, err := output(h.lab.runc(ctx, "delete", "--force", h.Name), "runc delete")
		return err
	}); err != nil {
		return err
	}
	return deleteNamespace(ctx, h.namespace())
}

// Start powers the host on, unless it is on, and returns when sshd and containerd run.
func (h *Host) Start() error { return h.start(context.Background()) }

func (h *Host) start(ctx context.Context) error {
	if h.Running() {
		return nil
	}
	// Stop clears what an interrupted start left.
	if err := h.Stop(); err != nil {
		return err
	}
	if err := h.attachNetwork(ctx); err != nil {
		return err
	}
	// The host inherits runc's streams, so they cannot be pipes that we wait for.
	console, err := os.Create(h.path("console.log"))
	if err != nil {
		return err
	}
	cmd := h.lab.runc(ctx, "run", "--detach", "--bundle", h.path(), h.Name)
	cmd.Stdout, cmd.Stderr = console, console
	err = errors.Join(cmd.Run(), console.Close())
	if err == nil {
		const check = "test -S /run/containerd/containerd.sock; systemctl is-active ssh; systemctl is-active containerd"
		err = poll(ctx, "sshd and containerd", 2*time.Minute, func(ctx context.Context) error {
			_, err := h.Shell(ctx, check)
			return err
		})
	}
	if err != nil {
		log, _ := os.ReadFile(console.Name())
		return fmt.Errorf("start host %s: %w; its console shows: %s", h.Name, err, lastLines(string(log)))
	}
	return nil
}

// Destroy removes the host and its disk, and frees its address. It does nothing if the host is gone.
func (h *Host) Destroy() error {
	if !h.Exists() {
		return nil
	}
	if err := h.Stop(); err != nil {
		return err
	}
	if err := unmount(h.path("rootfs")); err != nil {
		return err
	}
	if err := os.RemoveAll(h.path()); err != nil {
		return err
	}
	return h.lab.writeKnownHosts(context.Background())
}
