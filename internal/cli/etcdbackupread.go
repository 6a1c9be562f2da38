package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/backup/trial"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
)

// addFormat gives -o to a command that needs no cluster.
func addFormat(command *cobra.Command) *ui.Format {
	format := new(ui.Format)
	formats := oneOf(format, ui.Table, ui.Wide, ui.JSON, ui.YAML)
	commonFlags.add(command.Flags(), func(flags *pflag.FlagSet) {
		flags.VarP(formats, "output", "o", "Output `FORMAT`: "+formats.words())
	})
	_ = command.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions(strings.Split(formats.words(), ", "), cobra.ShellCompDirectiveNoFileComp))
	return format
}

// usageIfMissing makes a path that does not exist an error of the command line.
func usageIfMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return usagef("%w", err)
	}
	return err
}

func (a *app) backupListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "list DIR|URL",
		Short: "List the backups in a directory or a bucket, oldest first",
		Long: `List the backups in a directory or a bucket, oldest first.

It goes by their names, so it needs no private key and no cluster.`,
		Args:              oneArgument,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	var s3 s3Flags
	s3.add(command)
	format := addFormat(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		store, err := s3.open(a, args[0])
		if err != nil {
			return usagef("%w", err)
		}
		entries, err := backup.List(command.Context(), store)
		if err != nil {
			return usageIfMissing(err)
		}
		return a.PrintBackups(*format, store.String(), entries, time.Now())
	}
	return command
}

func (a *app) backupVerifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify FILE|DIR|URL",
		Short: "Restore a backup into a scratch directory, and say what is in it",
		Long: `Restore a backup into a scratch directory, and say what is in it.

A directory or a prefix means its newest backup. A plain snapshot will do too. Every checksum is
checked, etcd's own code restores the data, and the backup's encryption keys are tried on every
encrypted object. It needs no cluster, and exits 1 if the backup would not do for a rebuild.`,
		Args: oneArgument,
	}
	var read backupReadFlags
	read.add(command)
	format := addFormat(command)
	workDir := command.Flags().String("work-dir", "",
		"Keep two copies of the data in this `DIRECTORY` during the run (default: ~/.local/state/kubectl-cp)")
	_ = command.MarkFlagDirname("work-dir")
	command.RunE = func(command *cobra.Command, args []string) error {
		options, err := read.options(a)
		if err != nil {
			return err
		}
		if _, err := backup.OpenStore(args[0], options.S3); err != nil {
			return usagef("%w", err)
		}
		entry, err := backup.Resolve(command.Context(), args[0], nil, options)
		if err != nil {
			return usageIfMissing(err)
		}
		if a.Interactive() {
			a.Notify("Restoring " + entry.Location + " into a scratch directory.")
		}
		snapshots, _ := (&snapshotFlags{}).destination(a)
		report, err := trial.Run(command.Context(), entry, cmp.Or(*workDir, filepath.Dir(snapshots.Dir)), options)
		if err != nil {
			return usageIfMissing(err)
		}
		if err := a.PrintBackupReport(*format, report, time.Now()); err != nil || report.Restorable {
			return err
		}
		return exitFailed
	}
	return command
}
