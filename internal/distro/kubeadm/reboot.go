package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed reboot.sh
var rebootScript string

const (
	// CommandLog holds the output of the latest command that was run before a reboot.
	CommandLog = "/var/lib/kubectl-cp/reboot.v1/command.log"
	bootIDFile = "/proc/sys/kernel/random/boot_id"
)

// Reboot is one operation's reboot of a host. The host remembers it, so that it happens only once.
type Reboot struct {
	Host host.Verified
	// Operation is the operation's ID.
	Operation string
}

// RebootState is how far a [Reboot] has come. It is empty before it has begun.
type RebootState string

// The states.
const (
	RebootBegun   RebootState = "begun"
	RebootSkipped RebootState = "skipped"
	RebootDone    RebootState = "back"
)

// CommandState is how the command before a [Reboot] stands.
type CommandState struct {
	// Lost is true if it has ended with no exit code, as it does when the host goes down.
	Running, Lost bool
	ExitCode      int
	// Output is the end of what it has printed.
	Output string
}

// BootID returns the ID that a host's kernel has until it next boots.
func BootID(ctx context.Context, h *host.Host) (string, error) {
	id, err := h.ReadFile(ctx, bootIDFile)
	return strings.TrimSpace(string(id)), err
}

// OwnBootID is [BootID] for the machine that this process runs on, even in a container. It is empty except on Linux.
func OwnBootID() string {
	id, _ := os.ReadFile(bootIDFile)
	return strings.TrimSpace(string(id))
}

func (r Reboot) command(args ...string) host.Command {
	// The ID is read from a record, and becomes part of a script and of a pattern.
	id := strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' {
			return c
		}
		return -1
	}, r.Operation)
	return host.Command{Script: componentsScript + rebootScript, Args: append([]string{id}, args...)}
}

// Required reports whether the host's updates call for a reboot, by Debian's or Red Hat's convention.
func (r Reboot) Required(ctx context.Context) (bool, error) {
	out, err := r.Host.Run(ctx, r.command("required"))
	answer := strings.TrimSpace(string(out))
	if err == nil && answer != "yes" && answer != "no" {
		err = errors.New(answer)
	}
	return answer == "yes", err
}

// BeginCommand starts a shell command as root, unless that has been done.
func (r Reboot) BeginCommand(ctx context.Context, text string) error {
	command := r.command("begin_command", strconv.Itoa(len(text)))
	command.Stdin = strings.NewReader(text)
	_, err := r.Host.Change(ctx, command)
	return err
}

// CommandState changes nothing.
func (r Reboot) CommandState(ctx context.Context) (CommandState, error) {
	out, err := r.Host.Run(ctx, r.command("command_state"))
	first, output, _ := strings.Cut(string(out), "\n")
	code, notANumber := strconv.Atoi(first)
	running := first == "running"
	return CommandState{
		Running: running, Lost: notANumber != nil && !running, ExitCode: code, Output: strings.TrimSpace(output),
	}, err
}

// ForgetCommand lets the next [Reboot.BeginCommand] start the command again.
func (r Reboot) ForgetCommand(ctx context.Context) error {
	_, err := r.Host.Change(ctx, r.command("forget_command"))
	return err
}

// Begin has systemd reboot the host after a delay, unless it has been rebooted.
func (r Reboot) Begin(ctx context.Context, ifRequired bool, delay time.Duration) error {
	seconds := strconv.Itoa(int(delay.Seconds()))
	_, err := r.Host.Change(ctx, r.command("begin_reboot", strconv.FormatBool(ifRequired), seconds))
	return err
}

// State changes nothing.
func (r Reboot) State(ctx context.Context) (RebootState, error) {
	out, err := r.Host.Run(ctx, r.command("reboot_state"))
	return RebootState(strings.TrimSpace(string(out))), err
}
