package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func (a *app) etcdCommand() *cobra.Command {
	group := &cobra.Command{
		Use:   "etcd",
		Short: "List, save and repair a control plane's etcd",
		Long: `List, save and repair a control plane's etcd.

These are the repairs that the health check points to. Each has a narrow gate of its own, so it
works on a sick cluster, beside an unfinished operation, and when the lock cannot be written.`,
		Example: a.examples(`
# After a NOSPACE alarm
cp-etcd defrag
cp-etcd disarm

# A backup of a Cluster API cluster
cp-etcd snapshot prod.db --capi-cluster prod`),
	}
	group.AddCommand(a.membersCommand(), a.snapshotCommand(), a.moveLeaderCommand(), a.removeCommand(),
		a.repairCommand("defrag", "Give each member's free space back, one at a time and the leader last", repair, plan.Repairs.Defragment),
		a.repairCommand("disarm", "Clear the alarms whose causes are gone", repair, plan.Repairs.Disarm))
	requireSubcommand(group)
	return group
}

type decideRepair = func(plan.Repairs) (*plan.Intent, string, error)

func (op *operation) repairs(decide decideRepair) {
	op.FindBalancer = nil // A balancer that is down must not slow a repair of etcd.
	op.decide = func(_ context.Context, s *cluster.Snapshot) (*plan.Intent, string, error) {
		return decide(plan.RepairsFor(s, op.options()))
	}
}

func (a *app) repairCommand(use, short string, s standing, decide decideRepair) *cobra.Command {
	return a.errandCommand(&cobra.Command{Use: use, Short: short}, s, func(op *operation, _ []string) error {
		op.repairs(decide)
		return nil
	})
}

func (a *app) moveLeaderCommand() *cobra.Command {
	command := &cobra.Command{Use: "move-leader [MEMBER]", Short: "Hand leadership to a member, or to the newest", Args: optionalArgument}
	return a.errandCommand(command, errand, func(op *operation, args []string) error {
		if slices.Contains(args, "") {
			return usagef("the member's name is empty")
		}
		op.repairs(func(r plan.Repairs) (*plan.Intent, string, error) { return r.MoveLeader(strings.Join(args, "")) })
		return nil
	})
}

func (a *app) removeCommand() *cobra.Command {
	var snapshots snapshotFlags
	command := &cobra.Command{Use: "remove MEMBER", Short: "Remove an orphan or a stuck learner, by ID or name", Args: oneArgument}
	snapshots.add(command.Flags())
	return a.errandCommand(command, repair, func(op *operation, args []string) (err error) {
		op.repairs(func(r plan.Repairs) (*plan.Intent, string, error) { return r.Remove(args[0], !snapshots.none) })
		op.world.Snapshots, err = snapshots.place(a)
		return err
	})
}

func (a *app) snapshotCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "snapshot FILE", Short: "Save a verified snapshot that etcdutl can restore", Args: oneArgument,
		Long: `Save a verified snapshot that etcdutl can restore.

It needs no quorum. The file holds every Secret, so only you may read it. With a kubeconfig alone
nothing can leave the etcd pod, so the snapshot is saved on the node. It asks first only then, or
if FILE exists.`,
	}
	from := command.Flags().String("from", "", "Save the data of the member on this `HOST`, rather than the newest")
	return a.errandCommand(command, reading, func(op *operation, args []string) error {
		file := args[0]
		existing, err := os.Stat(file)
		if folder, folderErr := os.Stat(filepath.Dir(file)); file == "" || folderErr != nil || !folder.IsDir() {
			return usagef("%q is in no folder that exists", file)
		}
		if err == nil && !existing.Mode().IsRegular() || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return usagef("%q is not a plain file", file)
		}
		op.world.Snapshots.File = file
		op.repairs(func(r plan.Repairs) (*plan.Intent, string, error) {
			intent, why, err := r.Save(*from)
			switch {
			case intent == nil:
			case strings.HasPrefix(plan.Source(r.Snapshot, *from).Via, "etcdctl"):
				intent.Notes = append(intent.Notes, "With a kubeconfig alone nothing can leave the pod, so it is saved on the node, in etcd's data folder. -i or etcd's certificates bring it here.")
			case existing != nil:
				intent.Notes = append(intent.Notes, file+" exists, and will be replaced.")
			default:
				op.yes = true
			}
			return intent, why, err
		})
		return nil
	})
}

func (a *app) membersCommand() *cobra.Command {
	return a.listingCommand("members", "List the members, as each of them sees it", func(ctx context.Context, s *session) error {
		s.FindBalancer = nil
		report, err := s.report(ctx)
		if err != nil {
			return err
		}
		findings := slices.DeleteFunc(slices.Clone(report.Findings), func(f health.Finding) bool {
			explains := f.Check == health.CheckNodeDown || len(report.Etcd.Members) == 0 || f.Check == health.CheckAccess
			return !strings.HasPrefix(f.Check, "etcd.") && !explains
		})
		if err := a.PrintMembers(s.format, report, findings); err != nil {
			return err
		}
		return exitForFindings(findings)
	})
}
