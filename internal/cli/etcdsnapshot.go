package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kubectlcp/kubectl-cp/internal/action"
)

func (a *app) snapshotCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save a verified snapshot that etcdutl can restore",
		Args:  oneArgument,
		Long: `Save a verified snapshot that etcdutl can restore.

FILE is on this machine, and - is standard output. It holds every Secret, so only you may read it.
The command asks first only if FILE exists.

With -i or etcd's certificates it needs no quorum. With a kubeconfig alone the snapshot comes through
a short-lived pod in kube-system, which writes nothing to its node.`,
	}
	from := command.Flags().String("from", "", "Save the data of the member on this `HOST`, rather than the newest")
	a.changeCommand(command, func(ctx context.Context, c change, args []string) error {
		destination, replaces, err := a.snapshotFile(args[0], c.confirmation.DryRun)
		if err != nil {
			return err
		}
		var notes []string
		if replaces {
			notes = []string{args[0] + " exists, and will be replaced."}
		} else {
			c.confirmation.Yes = true
		}
		return c.run(ctx, c.SaveSnapshot(*from, notes...), action.Options{Snapshots: destination})
	})
	withoutTimeout(command)
	return command
}

// withoutTimeout is for a download, which ends when it stalls, so that a slow link needs no other limit.
func withoutTimeout(command *cobra.Command) {
	timeout := command.Flags().Lookup("timeout")
	timeout.DefValue = "0s"
	_ = timeout.Value.Set(timeout.DefValue)
}

// snapshotFile checks where the snapshot is to go, and reports whether that replaces one.
func (a *app) snapshotFile(file string, dryRun bool) (to action.Snapshots, replaces bool, err error) {
	if file == "-" {
		stdout, isFile := a.Out.(*os.File)
		if isFile && term.IsTerminal(int(stdout.Fd())) && !dryRun {
			return to, false, usagef("standard output is a terminal; redirect it, or name a file")
		}
		// Nothing but the snapshot may go there, so the outcome joins the progress.
		to.Stream = a.Out
		a.Out = a.Err
		return to, false, nil
	}
	dir, err := os.Stat(filepath.Dir(file))
	if file == "" || err != nil || !dir.IsDir() {
		return to, false, usagef("%q is not in a directory that exists", file)
	}
	to.File = file
	existing, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return to, false, nil
	}
	if err != nil || !existing.Mode().IsRegular() {
		return to, false, usagef("%q is not a plain file; for a pipe, use - and redirect it", file)
	}
	// A link is followed: replacing it would leave the file that it names as it was.
	to.File, err = filepath.EvalSymlinks(file)
	return to, true, err
}
