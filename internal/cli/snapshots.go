package cli

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/action"
)

// keptSnapshots is how many of one cluster's stay in the default directory.
const keptSnapshots = 5

// snapshotFlags belong to the commands that save a snapshot before they change etcd's membership.
type snapshotFlags struct {
	dir  string
	none bool
}

func (f *snapshotFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.dir, "snapshot-dir", "",
		"Save etcd's snapshot in this `DIRECTORY` (default: keep the last five under ~/.local/state/kubectl-cp)")
	flags.BoolVar(&f.none, "no-snapshot", false, "Save no snapshot before changing etcd's membership")
}

func (f *snapshotFlags) destination(a *app) (action.Snapshots, error) {
	switch {
	case f.none && f.dir != "":
		return action.Snapshots{}, usagef("--no-snapshot and --snapshot-dir contradict each other")
	case f.none, f.dir != "":
		return action.Snapshots{Dir: f.dir}, nil
	}
	state := a.getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, _ := os.UserHomeDir() // With none, the directory cannot be made, and the step says so.
		state = filepath.Join(cmp.Or(home, os.DevNull), ".local", "state")
	}
	return action.Snapshots{Dir: filepath.Join(state, "kubectl-cp", "snapshots"), Keep: keptSnapshots}, nil
}
