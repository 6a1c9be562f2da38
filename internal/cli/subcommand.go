package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// listingCommand is a command that takes no arguments and changes nothing.
func (a *app) listingCommand(use, short string, list func(context.Context, *session) error) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	x := a.newAccess(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		s, err := x.open(nil)
		if err != nil {
			return err
		}
		defer s.Close()
		err = list(command.Context(), s)
		if lapsed := s.lapsedLogin(err); lapsed != nil && !errors.As(err, new(exit)) {
			a.Notify("error: " + lapsed.Reason + ". " + lapsed.Hint)
			return exitUnknown
		}
		return err
	}
	return command
}

// errandCommand is a command that confirms and runs a short operation. prepare gets the arguments,
// and sets at least the operation's decide.
func (a *app) errandCommand(command *cobra.Command, s standing, prepare func(*operation, []string) error) *cobra.Command {
	var c consent
	c.addFlags(command, time.Hour)
	x := a.newAccess(command)
	if command.Args == nil {
		command.Args = cobra.NoArgs
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		session, err := x.open(nil)
		if err != nil {
			return err
		}
		defer session.Close()
		op := &operation{session: session, consent: c, world: &action.World{Set: session.Set}, standing: s}
		if err := prepare(op, args); err != nil {
			return err
		}
		return op.run(command.Context(), session.findNamed)
	}
	return command
}

// exitForFindings is the exit code for a part of a report, whose gravest finding comes first.
func exitForFindings(findings []health.Finding) exit {
	if len(findings) == 0 {
		return exitOK
	}
	return map[health.Severity]exit{health.SeverityError: exitFailed, health.SeverityUnknown: exitUnknown}[findings[0].Severity]
}
