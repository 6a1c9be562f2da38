package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// listingCommand is a command that takes no arguments and changes nothing.
func (a *app) listingCommand(use, short string, list func(context.Context, *session) error) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: noArgument}
	x := a.addConnectionFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		s, err := x.open(nil)
		if err != nil {
			return err
		}
		defer s.Close()
		err = list(command.Context(), s)
		expired := s.expiredLogin(err)
		if expired != nil && !errors.As(err, new(exit)) {
			a.Notify("error: " + expired.Reason + ". " + expired.Hint)
			return exitUnknown
		}
		return err
	}
	return command
}

// exitForFindings is the exit code for a part of a report, whose gravest finding comes first.
func exitForFindings(findings []health.Finding) exit {
	if len(findings) == 0 {
		return exitOK
	}
	return map[health.Severity]exit{health.SeverityError: exitFailed,
		health.SeverityUnknown: exitUnknown}[findings[0].Severity]
}
