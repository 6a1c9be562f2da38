package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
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
	a.errandCommand(command, reading, func(op *operation, args []string) error {
		replaces, err := a.directSnapshot(op, args[0])
		if err != nil {
			return err
		}
		op.yes = op.yes || !replaces
		op.repairs(func(r plan.Repairs) (*plan.Intent, string, error) {
			intent, why, err := r.Save(*from)
			if intent != nil && replaces {
				intent.Notes = append(intent.Notes, args[0]+" exists, and will be replaced.")
			}
			return intent, why, err
		})
		return nil
	})
	// A download ends when it stalls, so a slow link needs no other limit.
	timeout := command.Flags().Lookup("timeout")
	timeout.DefValue = "0s"
	_ = timeout.Value.Set(timeout.DefValue)
	return command
}

// directSnapshot sends the snapshot to the file, and reports whether that replaces one.
func (a *app) directSnapshot(op *operation, file string) (replaces bool, err error) {
	if file == "-" {
		stdout, isFile := a.Out.(*os.File)
		if isFile && term.IsTerminal(int(stdout.Fd())) && !op.dryRun {
			return false, usagef("standard output is a terminal; redirect it, or name a file")
		}
		// Nothing but the snapshot may go there, so the outcome joins the progress.
		op.world.Snapshots.Stream = a.Out
		a.Out = a.Err
		return false, nil
	}
	dir, err := os.Stat(filepath.Dir(file))
	if file == "" || err != nil || !dir.IsDir() {
		return false, usagef("%q is in no folder that exists", file)
	}
	op.world.Snapshots.File = file
	existing, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil || !existing.Mode().IsRegular() {
		return false, usagef("%q is not a plain file; for a pipe, use - and redirect it", file)
	}
	// A link is followed: replacing it would leave the file that it names as it was.
	op.world.Snapshots.File, err = filepath.EvalSymlinks(file)
	return true, err
}
