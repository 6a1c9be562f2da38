package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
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
cp-etcd snapshot prod.db --capi-cluster prod

# A compressed backup, with no copy on any disk before it
cp-etcd snapshot - | gzip > backup.db.gz`),
	}
	group.AddCommand(a.membersCommand(), a.snapshotCommand(), a.moveLeaderCommand(), a.removeCommand(),
		a.defragCommand(), a.disarmCommand())
	requireSubcommand(group)
	return group
}

type decideRepair = func(plan.Repairs) (*plan.Intent, string, error)

func (op *operation) repairs(decide decideRepair) {
	op.SkipBalancer = true // A balancer that is down must not slow a repair of etcd.
	op.decide = func(_ context.Context, s *cluster.Snapshot) (*plan.Intent, string, error) {
		return decide(plan.RepairsFor(s, op.options()))
	}
}

func (a *app) defragCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "defrag",
		Short: "Give each member's free space back, one at a time and the leader last",
		Long: `Give each member's free space back, one at a time and the leader last.

A member answers nothing meanwhile. So it first hands over its leadership, and its node leaves the
load balancer. If the pause will be long and -i reaches the node, its apiserver is stopped too, which
moves the pods that use it to another. The plan has each member's size and expected pause.`,
	}
	return a.errandCommand(command, repair, func(op *operation, _ []string) error {
		op.decide = func(ctx context.Context, s *cluster.Snapshot) (*plan.Intent, string, error) {
			intent, why, err := plan.RepairsFor(s, op.options()).Defragment()
			if err != nil {
				return nil, why, err
			}
			if intent.Through == "" { // A balancer that is down must not slow every step.
				op.SkipBalancer = true
			}
			takesWrites := intent.Errands[0].Action != plan.Compact
			if len(intent.Repointed) > 0 && takesWrites {
				// Two runs that each stop an apiserver could take the API down, so this one needs the lock.
				op.standing = errand
			}
			check := &preflight.Check{Clients: op.Set, Snapshot: s, Intent: intent}
			return intent, why, check.Defragmentation(ctx)
		}
		return nil
	})
}

func (a *app) disarmCommand() *cobra.Command {
	command := &cobra.Command{Use: "disarm", Short: "Clear the alarms whose causes are gone"}
	return a.errandCommand(command, repair, func(op *operation, _ []string) error {
		op.SkipBalancer = true
		op.decide = func(ctx context.Context, s *cluster.Snapshot) (*plan.Intent, string, error) {
			if plan.RepairsFor(s, op.options()).DisarmNeedsHashes() {
				op.Notify("Comparing the members' data, since the alarm names none of them.")
				op.Deep = true
				s = op.Observe(ctx)
			}
			return plan.RepairsFor(s, op.options()).Disarm()
		}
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

func (a *app) membersCommand() *cobra.Command {
	return a.listingCommand("members", "List the members, as each of them sees it", func(ctx context.Context, s *session) error {
		s.SkipBalancer = true
		report, err := s.report(ctx)
		if err != nil {
			return err
		}
		findings := slices.DeleteFunc(slices.Clone(report.Findings), func(f health.Finding) bool {
			explains := f.Check == health.CheckNodeDown || len(report.Etcd.Members) == 0 || f.Check == health.CheckAccess
			return f.Component() != health.ComponentEtcd && !explains
		})
		if err := a.PrintMembers(s.format, report, findings); err != nil {
			return err
		}
		return exitForFindings(findings)
	})
}
