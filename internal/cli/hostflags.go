package cli

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
)

// hostFlags are the flags of cp-scale and cp-rollout for work on an inventory's hosts.
type hostFlags struct {
	settings     inspect.Settings
	snapshots    snapshotFlags
	caDir        string
	keepData     bool
	drainTimeout time.Duration
	// flags holds these options' flags alone. They say how, not what, so a later run may change them.
	flags *pflag.FlagSet
}

func (h *hostFlags) addFlags(to *pflag.FlagSet, externalEtcd bool) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.BoolVar(&h.settings.MoveStaleFiles, "set-aside-leftovers", false,
		"Move old data and certificates on a joining host aside, rather than refuse it")
	flags.StringSliceVar(&h.settings.Join.IgnorePreflightErrors, "ignore-preflight-errors", nil,
		"kubeadm join's own `CHECKS` to ignore")
	flags.StringVar(&h.settings.Join.Patches, "patches", "", "kubeadm's patches `DIRECTORY`, on each joining host")
	flags.StringVar(&h.settings.Like, "like", "", "Make new nodes like this `NODE`, where the others differ from it")
	flags.BoolVar(&h.settings.AbandonPinned, "abandon-pinned", false,
		"Remove a node although local volumes or pods can run on no other")
	flags.BoolVar(&h.keepData, "keep-data", false, "Leave a removed member's etcd data on its host")
	flags.BoolVar(&h.settings.Drain.DeleteEmptyDirData, "delete-emptydir-data", false,
		"Evict pods whose emptyDir data will be lost")
	flags.BoolVar(&h.settings.Drain.Force, "force", false, "Evict pods that no controller will make again")
	flags.DurationVar(&h.drainTimeout, "drain-timeout", 10*time.Minute,
		"Stop, and put the node back, if its drain takes longer; 0 is no limit; handovers add to the default")
	if externalEtcd {
		flags.StringVar(&h.caDir, "etcd-ca-dir", "", "A `DIRECTORY` that holds the key of etcd's CA")
		flags.StringVar(&h.settings.EtcdBinary, "etcd-binary", "",
			"The etcd `BINARY` for new members, rather than a copy of a peer's")
	}
	h.snapshots.add(flags)
	to.AddFlagSet(flags)
	h.flags = flags
}

// givenArgs returns the flags that were given as arguments.
func givenArgs(flags *pflag.FlagSet) []string {
	var args []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed {
			return
		}
		values := []string{flag.Value.String()}
		list, ok := flag.Value.(pflag.SliceValue)
		if ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if flag.Value.Type() == "bool" && value == "true" {
				args = append(args, "--"+flag.Name)
			} else {
				args = append(args, "--"+flag.Name+"="+value)
			}
		}
	})
	return args
}

func (h *hostFlags) complete(inventoryFile string) error {
	info, err := os.Stat(h.caDir)
	if h.caDir != "" && (err != nil || !info.IsDir()) {
		return usagef("--etcd-ca-dir: %q is not a directory", h.caDir)
	}
	info, err = os.Stat(h.settings.EtcdBinary)
	if h.settings.EtcdBinary != "" && (err != nil || !info.Mode().IsRegular()) {
		return usagef("--etcd-binary: %q is not a file", h.settings.EtcdBinary)
	}
	patches := h.settings.Join.Patches
	if patches != "" && !path.IsAbs(patches) {
		return usagef("--patches is a directory on the hosts, so its path must be absolute")
	}
	if h.drainTimeout < 0 {
		return usagef("--drain-timeout must not be negative")
	}
	h.settings.CADirs = []string{h.caDir}
	if h.caDir == "" { // KubeKey works in the directory kubekey, where it is run.
		h.settings.CADirs = slices.Compact([]string{filepath.Join(filepath.Dir(inventoryFile), "kubekey"), "kubekey"})
	}
	return nil
}

// scaleOptions checks the flags, and returns what they say. With no inventory, nodes are drained as by Cluster API.
func (h *hostFlags) scaleOptions(s *session) (live.ScaleOptions, error) {
	given := givenArgs(h.flags)
	var err error
	switch {
	case s.Hosts != nil:
		err = h.complete(s.inventory)
	case len(given) > 0:
		name, _, _ := strings.Cut(given[0], "=")
		err = usagef("%s needs an inventory or SSH access: -i FILE, or --ssh", name)
	default:
		h.settings.Drain = inspect.MachineDrain()
	}
	destination, destinationErr := h.snapshots.destination(s.app)
	return live.ScaleOptions{
		Actions:           action.Options{Settings: h.settings, Snapshots: destination},
		NoSnapshot:        h.snapshots.none,
		KeepData:          h.keepData,
		DrainTimeout:      h.drainTimeout,
		DrainTimeoutGrows: !h.flags.Changed("drain-timeout"),
	}, cmp.Or(err, destinationErr)
}
