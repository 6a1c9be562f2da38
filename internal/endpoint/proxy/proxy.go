// Package proxy changes the configuration file of a running HAProxy or nginx, and reloads it without dropping
// connections. The proxy may be a service or a static pod. Its binary need not be on the host.
package proxy

import (
	"context"
	"crypto/sha256"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed proxy.sh
var script string

// Program is the name of a proxy's processes.
type Program string

// The programs that can be reloaded.
const (
	HAProxy Program = "haproxy"
	Nginx   Program = "nginx"
)

// ErrConflict means that the file no longer has the content that a change was based on. Nothing was written.
var ErrConflict = errors.New("someone else changed the file meanwhile")

// Runner runs scripts as root on one machine. [host.Host] is one.
type Runner interface {
	Run(ctx context.Context, command host.Command) ([]byte, error)
}

// Proxy is the proxy on a host that reads one configuration file. Other proxies on that host are left alone.
type Proxy struct {
	Host    Runner
	Program Program
	// File is the path on the host, even if a container sees it under another.
	File string
}

// Read returns the content of the file.
func (p Proxy) Read(ctx context.Context) (string, error) {
	data, err := p.Host.Run(ctx, host.Command{Script: `exec cat "$1"`, Args: []string{p.File}})
	return string(data), err
}

// CheckReloadable returns an error unless the proxy is running in a way that [Proxy.Apply] can reload.
func (p Proxy) CheckReloadable(ctx context.Context) error {
	_, err := p.Host.Run(ctx, p.command("require_reloadable"))
	return err
}

// InContainer reports whether the proxy is known to run with mounts of its own.
func (p Proxy) InContainer(ctx context.Context) bool {
	_, err := p.Host.Run(ctx, p.command("require_container"))
	return err == nil
}

// Write has the proxy's binary check the content to, and stores it if the file still holds from.
// It does not reload, so it is for changes that the running proxy is told of in another way.
func (p Proxy) Write(ctx context.Context, from, to string) error {
	if from == to {
		return nil
	}
	return p.change(ctx, "write", from, to)
}

// Apply is [Proxy.Write] and a reload. It returns once only new workers accept connections, and puts the old
// content back if that does not happen. The whole sequence runs on the host, under its lock, so a lost
// connection cannot leave a file that was written but never loaded.
func (p Proxy) Apply(ctx context.Context, from, to string) error {
	return p.change(ctx, "apply", from, to)
}

func (p Proxy) change(ctx context.Context, function, from, to string) error {
	const conflictExitCode = 75
	command := p.command(function, checksum(from), checksum(to))
	command.Stdin = strings.NewReader(to)
	command.Lock = true
	_, err := p.Host.Run(ctx, command)
	exit, ok := errors.AsType[*host.ExitError](err)
	if ok && exit.Code == conflictExitCode {
		err = ErrConflict
	}
	if err != nil {
		return fmt.Errorf("changing %s: %w", p.File, err)
	}
	return nil
}

func (p Proxy) command(function string, args ...string) host.Command {
	return host.Command{Script: script, Args: append([]string{p.File, string(p.Program), function}, args...)}
}

func checksum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
