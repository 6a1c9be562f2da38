package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

const (
	// ownRebootDelay lets a run that reboots its own host store the record, and release the lock.
	ownRebootDelay = 10 * time.Second
	// askLimit bounds one question to a host that may go down at any moment.
	askLimit       = 5 * time.Second
	rebootPollTime = 500 * time.Millisecond
	// silenceLimit is how long a host that runs the command may fail to answer.
	silenceLimit = 5 * time.Minute
)

// rebootOf fails for a host that this run's inventory lacks. No observation covers a worker, so none has told.
func (t task) rebootOf() (kubeadm.Reboot, error) {
	if t.Hosts == nil || t.host().Host == nil {
		return kubeadm.Reboot{}, retry.Permanentf("the inventory no longer lists %s", t.target.Host)
	}
	return kubeadm.Reboot{Host: t.host(), Operation: t.op.ID}, nil
}

func (t task) beginCommand(ctx context.Context) error {
	reboot, err := t.rebootOf()
	if err != nil {
		return err
	}
	if t.Maintenance.Command == "" {
		return retry.Permanentf("this run was given no command")
	}
	return permanentIfItRan(reboot.BeginCommand(ctx, t.Maintenance.Command))
}

// runCommand is not cut short by Ctrl-C, since the host cannot be put back while its packages are being replaced.
func (t task) runCommand(ctx context.Context) error {
	err := t.beginCommand(ctx)
	if err != nil {
		return err
	}
	reboot, _ := t.rebootOf()
	var state kubeadm.CommandState
	for state.Running = true; state.Running; clock.Sleep(ctx, rebootPollTime) {
		// An upgrade may restart sshd, or the network.
		err := until(ctx, silenceLimit, "the command has ended", func(ctx context.Context) (bool, error) {
			var err error
			state, err = reboot.CommandState(ctx)
			return true, err
		})
		if err != nil {
			return err
		}
		progress.Report(ctx, state.Output[strings.LastIndexAny(state.Output, "\r\n")+1:])
	}
	if !state.Lost && state.ExitCode == 0 {
		return t.awaitAPI(ctx)
	}
	outcome := fmt.Sprintf("it exited with %d", state.ExitCode)
	if state.Lost {
		outcome = "it was ended before it finished"
	}
	t.op.Status.Notef("The command's whole output is in %s on %s.", kubeadm.CommandLog, t.target.Name)
	output := cmp.Or(strings.Join(strings.Fields(state.Output), " "), "it printed nothing")
	return retry.Permanent(errors.Join(fmt.Errorf("%s: %s", outcome, output), reboot.ForgetCommand(ctx)))
}

func (t task) beginReboot(ctx context.Context) error {
	reboot, err := t.rebootOf()
	if err != nil {
		return err
	}
	_, err = t.askToReboot(ctx, reboot)
	return err
}

// askToReboot is harmless on a host that has rebooted. It reports whether the host is the one that we run on.
func (t task) askToReboot(ctx context.Context, reboot kubeadm.Reboot) (isOwn bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	bootID, err := kubeadm.BootID(ctx, reboot.Host.Host)
	if err != nil {
		return false, err
	}
	var delay time.Duration
	isOwn = bootID == kubeadm.OwnBootID()
	if isOwn {
		delay = ownRebootDelay
	}
	err = reboot.Begin(ctx, params[plan.RebootParams](t).IfRequired, delay)
	if !errors.As(err, new(*host.ExitError)) {
		return isOwn, err
	}
	// The shutdown itself can end the script, so its failure counts only if the host says that nothing has begun.
	state, stateErr := reboot.State(ctx)
	if stateErr != nil || state != "" {
		return isOwn, nil
	}
	t.op.Status.Forget(t.step.Action, t.step.Subject)
	return isOwn, retry.Permanent(err)
}

// reboot returns when the host has another boot ID. It begins a reboot only at once, while what the step's gate saw
// still holds.
func (t task) reboot(ctx context.Context) error {
	reboot, err := t.rebootOf()
	if err != nil {
		return err
	}
	limit := params[plan.RebootParams](t).Timeout
	waiting, cancel := interruptibleFor(ctx, limit)
	defer cancel()
	asked, status := false, ""
	gated := !params[plan.RebootParams](t).Resumed
	for ; waiting.Err() == nil; clock.Sleep(waiting, rebootPollTime) {
		asking, stop := context.WithTimeout(waiting, askLimit)
		state, err := reboot.State(asking)
		stop()
		switch {
		case waiting.Err() != nil:
		case err != nil:
			status = "it does not answer over SSH"
		case state == kubeadm.RebootSkipped:
			t.op.Status.Notef("%s needed no reboot.", t.target.Name)
			return nil
		case state == kubeadm.RebootDone:
			t.Reconnect()
			return t.awaitAPI(ctx)
		case state == "" && !gated:
			t.op.Status.Forget(t.step.Action, t.step.Subject)
			return errors.New("it has not been told to reboot yet")
		case !asked:
			isOwn, err := t.askToReboot(ctx, reboot)
			if retry.IsPermanent(err) {
				return err
			}
			if isOwn && err == nil {
				return t.leaveOwnHost(ctx, reboot)
			}
			asked, status = err == nil, "it has been told to reboot"
		default:
			status = "it has yet to go down"
		}
		gated = false
		progress.Report(ctx, status)
	}
	if errors.Is(context.Cause(waiting), context.DeadlineExceeded) {
		return retry.Permanentf("it has not come back in %s: %s", limit, status)
	}
	return retry.InProgressError(status)
}

func (t task) leaveOwnHost(ctx context.Context, reboot kubeadm.Reboot) error {
	state, _ := reboot.State(ctx)
	if state == kubeadm.RebootSkipped {
		t.op.Status.Notef("%s needed no reboot.", t.target.Name)
		return nil
	}
	return retry.Permanentf("this command runs on %s, which reboots in %s", t.target.Name, ownRebootDelay)
}
