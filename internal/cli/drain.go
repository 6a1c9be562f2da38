package cli

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
)

// drainFlags are those of kubectl drain, under the same names, and --abort.
type drainFlags struct {
	options          kube.DrainOptions
	nodeSelector     string
	gracePeriod      int
	ignoreDaemonSets bool
	abort            bool
}

func (a *app) drainCommand() *cobra.Command {
	var f drainFlags
	command := &cobra.Command{
		Use:   "drain NODE...",
		Short: "Drain a node, and hand its pods' data over first",
		Long: `Drain a node, and hand its pods' data over first.

A pod whose workload has the annotation kubectl-cp/handover gets a replacement on another node,
and goes only when the application says that its data has moved. Other pods are evicted as by
kubectl drain. It needs nothing installed, and the same command finishes an interrupted run.
Unless --timeout is given, each handover adds the deadlines of its policy to it.

Exit codes: 0 done, 1 refused, declined or failed, 2 wrong usage.`,
		Example: a.examples(`
# See which pods would be handed over
cp-drain worker-3 --dry-run

# Drain a node of a Cluster API Cluster
cp-drain worker-3 --capi-cluster prod --delete-emptydir-data

# Cordon a pool of nodes, and drain one after the other
cp-drain -l pool=blue --grace-period 60`),
		Args: func(_ *cobra.Command, args []string) error {
			if (len(args) == 0) == (f.nodeSelector == "") {
				return errors.New("give one NODE or more, or else --selector")
			}
			return nil
		},
	}
	f.add(command.Flags())
	command.AddCommand(a.guardCommand())
	return a.changeCommand(command, func(ctx context.Context, c change, args []string) error {
		names, err := f.complete(args)
		if err != nil {
			return err
		}
		if c.ContextAPI == nil {
			return errNoKubeconfig
		}
		request := c.Drain(live.DrainOptions{
			Names:        names,
			Selector:     f.nodeSelector,
			Drain:        f.options,
			Abort:        f.abort,
			ListCommands: c.confirmation.DryRun,
		})
		return c.run(ctx, request, action.Options{
			Settings: inspect.Settings{Drain: f.options}, AbortHandovers: f.abort,
		})
	})
}

func (f *drainFlags) add(flags *pflag.FlagSet) {
	o := &f.options
	flags.StringVarP(&f.nodeSelector, "selector", "l", "", "Drain the nodes that have these `LABELS`")
	flags.StringVar(&o.PodSelector, "pod-selector", "", "Hand over and evict only the pods that have these `LABELS`")
	flags.BoolVar(&o.DeleteEmptyDirData, "delete-emptydir-data", false,
		"Evict pods whose emptyDir data will be lost, since they are not handed over")
	flags.BoolVar(&o.Force, "force", false, "Evict pods that no controller will make again")
	flags.BoolVar(&f.ignoreDaemonSets, "ignore-daemonsets", true,
		"Leave the pods of DaemonSets; if false, refuse a node that has one")
	flags.IntVar(&f.gracePeriod, "grace-period", -1, "Give each pod these `SECONDS` to end; if negative, its own")
	flags.BoolVar(&o.DisableEviction, "disable-eviction", false,
		"Delete pods, whatever their disruption budgets say; a pod that opted in is still handed over first")
	flags.IntVar(&o.SkipWaitSeconds, "skip-wait-for-delete-timeout", 0,
		"Stop waiting for a pod whose deletion is overdue by these `SECONDS`; 0 always waits")
	flags.Int64Var(&o.ChunkSize, "chunk-size", 500, "List pods in chunks of `N`; 0 lists them at once")
	flags.BoolVar(&f.abort, "abort", false,
		"Undo the node's unfinished handovers, or finish those that are past undoing")
}

// complete checks the flags, and returns the names of the nodes.
func (f *drainFlags) complete(args []string) ([]string, error) {
	_, err := labels.Parse(f.nodeSelector)
	if err != nil {
		return nil, usagef("--selector: %v", err)
	}
	_, err = labels.Parse(f.options.PodSelector)
	if err != nil {
		return nil, usagef("--pod-selector: %v", err)
	}
	if f.options.SkipWaitSeconds < 0 || f.options.ChunkSize < 0 {
		return nil, usagef("--skip-wait-for-delete-timeout and --chunk-size must not be negative")
	}
	if int64(f.options.SkipWaitSeconds) > math.MaxInt64/int64(time.Second) {
		return nil, usagef("--skip-wait-for-delete-timeout is too large")
	}
	if f.gracePeriod >= 0 {
		f.options.GracePeriod = new(int64(f.gracePeriod))
	}
	f.options.RefuseDaemonSets = !f.ignoreDaemonSets
	var names []string
	for _, arg := range args {
		name := strings.TrimPrefix(strings.TrimPrefix(arg, "node/"), "nodes/")
		if name == "" {
			return nil, usagef("the node's name is empty")
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}
