package cli

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// hostOptions is the part of cp-scale and cp-rollout that works on an inventory's hosts.
type hostOptions struct {
	settings   preflight.Settings
	snapshots  snapshotFlags
	caDir      string
	keepData   bool
	drainLimit time.Duration
	// flags holds these options' flags alone. They say how, not what, so a later run may change them.
	flags *pflag.FlagSet
}

func (h *hostOptions) addFlags(to *pflag.FlagSet, externalEtcd bool) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.BoolVar(&h.settings.SetAside, "set-aside-leftovers", false, "Move old data and certificates on a joining host aside, rather than refuse it")
	flags.StringSliceVar(&h.settings.Join.IgnorePreflightErrors, "ignore-preflight-errors", nil, "kubeadm join's own `CHECKS` to ignore")
	flags.StringVar(&h.settings.Join.Patches, "patches", "", "kubeadm's patches `FOLDER`, on each joining host")
	flags.StringVar(&h.settings.Like, "like", "", "Make new nodes like this `NODE`, where the others differ from it")
	flags.BoolVar(&h.settings.AbandonPinned, "abandon-pinned", false,
		"Remove a node although local volumes or pods can run on no other")
	flags.BoolVar(&h.keepData, "keep-data", false, "Leave a removed member's etcd data on its host")
	flags.BoolVar(&h.settings.Drain.DeleteEmptyDirData, "delete-emptydir-data", false, "Evict pods whose emptyDir data will be lost")
	flags.BoolVar(&h.settings.Drain.Force, "force", false, "Evict pods that no controller will make again")
	flags.DurationVar(&h.drainLimit, "drain-timeout", 10*time.Minute,
		"Give up, and put the node back, if its drain takes longer; 0 is no limit; handovers add to the default")
	if externalEtcd {
		flags.StringVar(&h.caDir, "etcd-ca-dir", "", "A `FOLDER` that holds the key of etcd's CA")
		flags.StringVar(&h.settings.EtcdBinary, "etcd-binary", "", "The etcd `PROGRAM` for new members, rather than a copy of a peer's")
	}
	h.snapshots.add(flags)
	to.AddFlagSet(flags)
	h.flags = flags
}

// spell writes the flags that were given as arguments.
func spell(flags *pflag.FlagSet) []string {
	var args []string
	flags.VisitAll(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if flag.Changed && flag.Value.Type() == "bool" && value == "true" {
				args = append(args, "--"+flag.Name)
			} else if flag.Changed {
				args = append(args, "--"+flag.Name+"="+value)
			}
		}
	})
	return args
}

func (h *hostOptions) complete(inventoryFile string) error {
	if info, err := os.Stat(h.caDir); h.caDir != "" && (err != nil || !info.IsDir()) {
		return usagef("--etcd-ca-dir: %q is no folder", h.caDir)
	}
	if info, err := os.Stat(h.settings.EtcdBinary); h.settings.EtcdBinary != "" && (err != nil || !info.Mode().IsRegular()) {
		return usagef("--etcd-binary: %q is no file", h.settings.EtcdBinary)
	}
	if patches := h.settings.Join.Patches; patches != "" && !path.IsAbs(patches) {
		return usagef("--patches is a folder on the hosts, so its path must be absolute")
	}
	if h.drainLimit < 0 {
		return usagef("--drain-timeout must not be negative")
	}
	if h.settings.CADirs = []string{h.caDir}; h.caDir == "" { // KubeKey works in the folder kubekey, where it is run.
		h.settings.CADirs = slices.Compact([]string{filepath.Join(filepath.Dir(inventoryFile), "kubekey"), "kubekey"})
	}
	return nil
}

func (h *hostOptions) check(op *operation, s *cluster.Snapshot, intent *plan.Intent) *preflight.Check {
	return &preflight.Check{Settings: h.settings, Clients: op.Set, Snapshot: s, Intent: intent}
}

func (h *hostOptions) nodesIntent(ctx context.Context, op *operation, s *cluster.Snapshot, decision scale.Decision) (*plan.Intent, string, error) {
	if decision.Empty() {
		return nil, unchanged(decision), nil
	}
	intent := plan.ScaleNodesIntent(s, decision, !h.snapshots.none)
	intent.DrainLimit, intent.DrainLimitGrows = h.drainLimit, !h.flags.Changed("drain-timeout")
	intent.Removal.DeleteData = !h.keepData
	for _, t := range intent.Leaving {
		if host := s.Host(t.Name); host != nil && host.WorkerGroup {
			intent.Afterwards = append(intent.Afterwards, t.Name+" is no Node any more. To keep it as a worker, join it again as one.")
		}
	}
	return intent, "", h.check(op, s, intent).Nodes(ctx)
}

func (h *hostOptions) etcdIntent(ctx context.Context, op *operation, s *cluster.Snapshot, decision scale.Decision) (*plan.Intent, string, error) {
	intent := plan.ScaleEtcdIntent(s, decision, !h.snapshots.none)
	intent.Removal.DeleteData = !h.keepData
	joining, err := h.check(op, s, intent).Etcd(ctx)
	if err != nil {
		return nil, "", err
	}
	if differs, err := intent.Serve(s, joining, op.options()); err != nil || !differs && decision.Empty() {
		return nil, fmt.Sprintf("etcd already has those members, %d in all, and every apiserver lists them", decision.To), err
	}
	var hosts []string
	for _, t := range slices.Concat(intent.Staying, intent.Joining) {
		if t.Host != "" {
			hosts = append(hosts, t.Host)
		}
	}
	if len(intent.Leaving) > 0 {
		for _, edit := range op.Hosts.Inventory.Edits(inventory.Etcd, hosts) {
			intent.Afterwards = append(intent.Afterwards, "To make the inventory match, edit "+edit.String())
		}
	}
	return intent, "", nil
}
