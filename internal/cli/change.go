package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
)

// confirmFlags belong to every command that changes something.
type confirmFlags struct {
	dryRun, yes bool
	timeout     time.Duration
}

func (c *confirmFlags) addFlags(flags *pflag.FlagSet) {
	commonFlags.add(flags, func(flags *pflag.FlagSet) {
		flags.VarPF(dryRunFlag{&c.dryRun}, "dry-run", "", "Print the plan, and change nothing").NoOptDefVal = "true"
		flags.BoolVarP(&c.yes, "yes", "y", false, "Do not ask for confirmation")
	})
	flags.DurationVar(&c.timeout, "timeout", time.Hour, "Stop at the next safe point after this long; 0 is no limit")
}

func (c *confirmFlags) confirmation(flags *pflag.FlagSet) operation.Confirmation {
	return operation.Confirmation{
		DryRun: c.dryRun, Yes: c.yes, Timeout: c.timeout, TimeoutGrows: !flags.Changed("timeout"),
	}
}

// change is what a command needs to run a request.
type change struct {
	*session
	confirmation operation.Confirmation
}

// changeCommand completes a command that takes the connection and confirmation flags.
func (a *app) changeCommand(command *cobra.Command, run func(context.Context, change, []string) error) *cobra.Command {
	var confirm confirmFlags
	confirm.addFlags(command.Flags())
	x := a.addConnectionFlags(command)
	if command.Args == nil {
		command.Args = noArgument
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		if confirm.timeout < 0 {
			return usagef("--timeout must not be negative")
		}
		s, err := x.open(nil)
		if err != nil {
			return err
		}
		defer s.Close()
		return run(command.Context(), change{s, confirm.confirmation(x.flags)}, args)
	}
	return command
}

// run runs a request on the Cluster that is named, or else on the kubeconfig's own cluster.
func (c change) run(ctx context.Context, request operation.Request, options action.Options) error {
	request.Confirmation = c.confirmation
	err := c.resolveNamed(ctx)
	if err != nil {
		return c.finish(operation.Failure(err))
	}
	return c.finish(c.Run(ctx, request, options))
}

// watch runs a request again and again until ctx ends, and prints each result that is news.
func (c change) watch(ctx context.Context, request operation.Request) error {
	request.Confirmation = c.confirmation
	err := c.resolveNamed(ctx)
	if err != nil {
		return c.finish(operation.Failure(err))
	}
	for last := ""; err == nil; clock.Sleep(ctx, checkEvery) {
		result := c.Run(ctx, request, action.Options{})
		switch {
		case ctx.Err() != nil:
			return nil
		case isUsage(result.Err):
			return result.Err
		case result.Message != last || result.Status == operation.Done:
			err = c.PrintResult(c.format, result)
		}
		last = result.Message
	}
	return err
}

// runResumable runs a request of cp-scale or cp-rollout, which may resume or abort an unfinished operation.
// Unlike [change.run], it looks for a Cluster API Cluster if the command line names neither one nor any hosts.
func (s *session) runResumable(ctx context.Context, request operation.Request, options action.Options) error {
	request.WithoutBalancer = s.withoutBalancer()
	err := s.resolveForChange(ctx)
	if err != nil {
		return s.finish(operation.Failure(err))
	}
	return s.finish(s.Run(ctx, request, options))
}

func (s *session) withoutBalancer() bool { return s.flags.Lookup("lb").Value.String() == "none" }

// finish prints the result, unless the command line is wrong, and returns the exit code.
func (s *session) finish(result operation.Result) error {
	if isUsage(result.Err) {
		return result.Err
	}
	result.Target = cmp.Or(result.Target, s.Target)
	code := exitFailed
	expired := s.expiredLogin(result.Err)
	if expired != nil && result.Status == operation.Refused {
		result.Message = expired.Reason
		result.Hint = expired.Hint
		result.Findings = nil
		code = exitUnknown
	} else if expired != nil { // The change has begun, so it has failed.
		result.Hint = strings.TrimSpace(expired.Hint + ". " + result.Hint)
	}
	err := s.PrintResult(s.format, result)
	if err != nil || result.Status.Succeeded() {
		return err
	}
	return code
}
