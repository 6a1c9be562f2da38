package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func (a *app) etcdCommand() *cobra.Command {
	group := &cobra.Command{
		Use:   "etcd",
		Short: "List, save and repair a control plane's etcd",
		Long: `List, save and repair a control plane's etcd.

These are the repairs that the health check points to. Each has a narrow gate of its own, so it
works on an unhealthy cluster, beside an unfinished operation, and when the lock cannot be written.`,
		Example: a.examples(`
# After a NOSPACE alarm
cp-etcd defrag
cp-etcd disarm

# A backup of a Cluster API cluster
cp-etcd backup --capi-cluster prod --to backups

# A compressed snapshot, with no copy on any disk before it
cp-etcd snapshot - | gzip > backup.db.gz`),
	}
	group.AddCommand(a.membersCommand(), a.snapshotCommand(), a.moveLeaderCommand(), a.removeCommand(),
		a.defragCommand(), a.disarmCommand(), a.restoreCommand(), a.recoverCommand())
	group.AddCommand(a.backupCommand())
	requireSubcommand(group)
	return group
}

func (a *app) defragCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "defrag",
		Short: "Give free space back, a member at a time and the leader last",
		Long: `Give free space back, a member at a time and the leader last.

A member answers nothing meanwhile. So it first hands over its leadership, and its node leaves the
load balancer. If the pause will be long and -i reaches the node, its apiserver is stopped too, which
moves the pods that use it to another. The plan has each member's size and expected pause.`,
	}
	return a.changeCommand(command, func(ctx context.Context, c change, _ []string) error {
		return c.run(ctx, c.Defragment(), action.Options{})
	})
}

func (a *app) disarmCommand() *cobra.Command {
	command := &cobra.Command{Use: "disarm", Short: "Clear the alarms whose causes are gone"}
	return a.changeCommand(command, func(ctx context.Context, c change, _ []string) error {
		return c.run(ctx, c.Disarm(), action.Options{})
	})
}

func (a *app) moveLeaderCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "move-leader [MEMBER]", Short: "Hand leadership to a member, or to the newest", Args: optionalArgument,
	}
	return a.changeCommand(command, func(ctx context.Context, c change, args []string) error {
		if slices.Contains(args, "") {
			return usagef("the member's name is empty")
		}
		return c.run(ctx, c.MoveLeader(strings.Join(args, "")), action.Options{})
	})
}

func (a *app) removeCommand() *cobra.Command {
	var snapshots snapshotFlags
	command := &cobra.Command{
		Use: "remove MEMBER", Short: "Remove an orphan or a stuck learner, by ID or name", Args: oneArgument,
	}
	snapshots.add(command.Flags())
	return a.changeCommand(command, func(ctx context.Context, c change, args []string) error {
		destination, err := snapshots.destination(a)
		if err != nil {
			return err
		}
		return c.run(ctx, c.RemoveMember(args[0], !snapshots.none), action.Options{Snapshots: destination})
	})
}

func (a *app) membersCommand() *cobra.Command {
	const short = "List the members, as each of them sees it"
	return a.listingCommand("members", short, func(ctx context.Context, s *session) error {
		report, err := s.report(ctx, operation.View{SkipBalancer: true})
		if err != nil {
			return err
		}
		findings := plan.Filter(report.Findings, func(f health.Finding) bool {
			explains := f.Check == health.CheckNodeDown || len(report.Etcd.Members) == 0 ||
				f.Check == health.CheckAccess
			return f.Component() == health.ComponentEtcd || explains
		})
		if report.Distribution != nil && len(s.EtcdEndpoints) == 0 {
			findings = append(findings, health.MembersAreHidden(report.Distribution.Name))
		}
		err = a.PrintMembers(s.format, report, findings)
		if err != nil {
			return err
		}
		return exitForFindings(findings)
	})
}
