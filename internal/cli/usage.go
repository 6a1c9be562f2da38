package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// nearest returns the name that was most likely meant, or nothing.
func nearest(typed string, names []string) string {
	speller := &cobra.Command{SuggestionsMinimumDistance: 2} // cobra guesses only among commands.
	for _, name := range names {
		if len(name) > 2 && strings.HasPrefix(typed, name) {
			return name
		}
		speller.AddCommand(&cobra.Command{Use: name, Run: func(*cobra.Command, []string) {}})
	}
	guesses := speller.SuggestionsFor(typed)
	misfit := func(name string) int { return max(len(name)-len(typed), len(typed)-len(name)) }
	slices.SortStableFunc(guesses, func(a, b string) int { return misfit(a) - misfit(b) })
	return cmp.Or(guesses...)
}

// explainFlagError puts pflag's errors in a user's words.
func explainFlagError(command *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				names = append(names, flag.Name)
			}
		})
		guess := nearest(unknown.GetSpecifiedName(), names)
		if guess != "" {
			return fmt.Errorf("%w; did you mean --%s?", err, guess)
		}
	}
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if ok {
		flag := invalid.GetFlag()
		wanted := map[string]string{"int": "a whole number",
			"duration": "a duration, such as 90s, 5m or 1h"}[flag.Value.Type()]
		if wanted != "" {
			return fmt.Errorf("--%s takes %s, not %q", flag.Name, wanted, invalid.GetValue())
		}
	}
	return err
}

func noArgument(command *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("it takes no argument, and got %q%s", args[0], sshHint(command))
	}
	return nil
}

// optionalArgument is [oneArgument] for one that may be left out.
func optionalArgument(command *cobra.Command, args []string) error {
	if len(args) > 1 {
		name := strings.Trim(strings.Fields(command.Use)[1], "[]")
		return fmt.Errorf("give at most 1 %s, not %d%s", name, len(args), sshHint(command))
	}
	return nil
}

// oneArgument asks for it by its name in the usage line.
func oneArgument(command *cobra.Command, args []string) error {
	_, name, _ := strings.Cut(command.Use, " ")
	switch {
	case len(args) == 0:
		return fmt.Errorf("give one %s", name)
	case len(args) > 1:
		return fmt.Errorf("give one %s%s", name, sshHint(command))
	}
	return nil
}

// sshHint explains the usual cause of an argument too many: the value of --ssh is optional, so a space ends the flag.
func sshHint(command *cobra.Command) string {
	if command.Flags().Changed("ssh") {
		return "; to name hosts, write --ssh=HOST,..."
	}
	return ""
}

// requireSubcommand makes a mistyped subcommand an error. cobra would print help and succeed.
func requireSubcommand(group *cobra.Command) {
	group.Args = subcommandOr(func(command *cobra.Command, typed string) error {
		return fmt.Errorf("unknown command %q; there are %s", typed, strings.Join(subcommandNames(command), ", "))
	})
	group.RunE = func(command *cobra.Command, _ []string) error {
		_ = command.Help()
		return exitUsage
	}
}

// subcommandOr refuses any argument. explain says why, unless the argument looks like one of the usual slips.
func subcommandOr(explain func(command *cobra.Command, typed string) error) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		guess := nearest(args[0], subcommandNames(command))
		if guess != "" {
			return fmt.Errorf("unknown command %q; did you mean %q?", args[0], guess)
		}
		if command.Flags().Changed("ssh") {
			return noArgument(command, args)
		}
		return explain(command, args[0])
	}
}

func subcommandNames(command *cobra.Command) []string {
	var names []string
	for _, sub := range command.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return names
}
