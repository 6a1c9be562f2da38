// Command lab drives the test lab by hand. See docs/lab.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const usage = `Usage: lab COMMAND

  check               say why the lab cannot run here, if it cannot
  build               fill the cache for every profile
  up PROFILE          boot kubeadm, external-etcd, workers, capi or another profile in docs/lab.md
  down                remove the lab
  hosts               list the hosts
  run CMD...          run a command in the lab's network, with its kubeconfig
  exec HOST CMD...    run a command on a host
  cut HOST [PORT...]  drop the packets of these TCP ports, or all packets
  mend HOST           undo cut
  stop HOST           power a host off
  start HOST          power a host on
`

type usageError struct{}

func (usageError) Error() string { return usage }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends a wait that takes no context.
	context.AfterFunc(ctx, stop)
	err := dispatch(ctx, os.Args[1:])
	var child childExit
	switch {
	case err == nil:
	case errors.As(err, &child):
		os.Exit(int(child))
	case errors.Is(err, usageError{}):
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return usageError{}
	}
	verb, args := args[0], args[1:]
	switch {
	case verb == "check" && len(args) == 0:
		return lab.Unavailable()
	case verb == "build" && len(args) == 0:
		return lab.Build(ctx, os.Stderr)
	case verb == "up" && len(args) == 1:
		l, err := lab.Up(ctx, lab.Profile(args[0]), os.Stderr)
		if err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "lab: keys, kubeconfigs and logs are in", l.StateDir())
		return l.Close()
	case verb == "down" && len(args) == 0:
		return lab.Down()
	default:
		act := action(ctx, verb, args)
		if act == nil {
			return usageError{}
		}
		l, err := lab.Open()
		if err != nil {
			return err
		}
		return act(l)
	}
}

// action returns what the arguments ask of a running lab, or nil if they make no sense.
func action(ctx context.Context, verb string, args []string) func(*lab.Lab) error {
	switch {
	case verb == "hosts" && len(args) == 0:
		return listHosts
	case verb == "run" && len(args) >= 1:
		return func(l *lab.Lab) error { return foreground(l.Command(ctx, args[0], args[1:]...)) }
	case verb == "exec" && len(args) >= 2:
		return func(l *lab.Lab) error { return foreground(l.Host(args[0]).Command(ctx, args[1:]...)) }
	case verb == "cut" && len(args) >= 1:
		return func(l *lab.Lab) error { return cut(l.Host(args[0]), args[1:]) }
	case verb == "mend" && len(args) == 1:
		return func(l *lab.Lab) error { return l.Host(args[0]).Reconnect() }
	case verb == "stop" && len(args) == 1:
		return func(l *lab.Lab) error { return l.Host(args[0]).Stop() }
	case verb == "start" && len(args) == 1:
		return func(l *lab.Lab) error { return l.Host(args[0]).Start() }
	}
	return nil
}

func listHosts(l *lab.Lab) error {
	for _, h := range l.Hosts() {
		power := "off"
		if h.Running() {
			power = "on"
		}
		fmt.Printf("%-12s %-4s %s\n", h.Address, power, h.Name)
	}
	return nil
}

func cut(h *lab.Host, args []string) error {
	var ports []int
	for _, arg := range args {
		port, err := strconv.ParseUint(arg, 10, 16)
		if err != nil {
			return fmt.Errorf("%q is not a port", arg)
		}
		ports = append(ports, int(port))
	}
	return h.Cut(ports...)
}

// childExit is the exit code of a command that has already said what went wrong.
type childExit int

func (c childExit) Error() string { return "exit status " + strconv.Itoa(int(c)) }

func foreground(cmd *exec.Cmd) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// The terminal sends Ctrl-C to the command itself, which decides when to end. Other signals are passed on.
	cmd.Cancel = nil
	cmd.WaitDelay = 0
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, syscall.SIGTERM)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Process.Signal(<-terminate) }()
	err := cmd.Wait()
	exit, ok := errors.AsType[*exec.ExitError](err)
	if ok && exit.Exited() {
		return childExit(exit.ExitCode())
	}
	return err
}
