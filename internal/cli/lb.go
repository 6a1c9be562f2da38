package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

var errNoBalancer = usagef("no load balancer is known; name it with --lb haproxy, --lb-id or --lb-exec, or in the inventory or the Cluster's annotations")

func (a *app) lbCommand() *cobra.Command {
	group := &cobra.Command{
		Use:   "lb",
		Short: "Keep the API load balancer in step with the control plane",
		Long: `Keep the API load balancer in step with the control plane.

A node joins the pool as down, and is promoted once its apiserver is ready. It drives HAProxy,
Octavia, or any other load balancer through a program of yours.`,
		Example: a.examples(`
# HAProxy on a keepalived pair
cp-lb status -i inventory.yaml --lb-host lb1,lb2

# A cluster on OpenStack, whose balancer is found from its OpenStackCluster
cp-lb sync --capi-cluster prod --watch --yes`),
	}
	group.AddCommand(a.lbStatusCommand(), a.syncCommand(),
		a.backendCommand("promote NODE", "Send requests to a node that is ready", repair, plan.PoolChanges.Promote),
		a.backendCommand("drain NODE", "Send a node no new connections, until it is promoted", errand, plan.PoolChanges.Drain),
		a.monitorCommand())
	requireSubcommand(group)
	return group
}

func (op *operation) changesPool(decide func(context.Context, plan.PoolChanges) (*plan.Intent, string, error)) {
	op.decide = func(ctx context.Context, s *cluster.Snapshot) (*plan.Intent, string, error) {
		if s.Balancer == nil {
			return nil, "", errNoBalancer
		}
		changes, err := plan.PoolChangesFor(s, op.options())
		if err != nil {
			return nil, "", err
		}
		return decide(ctx, changes)
	}
}

func (a *app) backendCommand(use, short string, s standing, decide func(plan.PoolChanges, string) (*plan.Intent, string, error)) *cobra.Command {
	return a.errandCommand(&cobra.Command{Use: use, Short: short, Args: oneArgument}, s, func(op *operation, args []string) error {
		op.changesPool(func(_ context.Context, p plan.PoolChanges) (*plan.Intent, string, error) { return decide(p, args[0]) })
		return nil
	})
}

func (a *app) lbStatusCommand() *cobra.Command {
	return a.listingCommand("status", "Show each backend beside its node's real readiness", func(ctx context.Context, s *session) error {
		return s.showPool(ctx, true)
	})
}

func (s *session) showPool(ctx context.Context, withBackends bool) error {
	if err := s.findNamed(ctx); err != nil {
		return err
	}
	snapshot := s.Observe(ctx)
	if snapshot.Balancer == nil {
		return errNoBalancer
	}
	status := ui.PoolStatus{Target: snapshot.Target, Balancer: snapshot.Balancer, Backends: []lb.Entry{}}
	status.Findings = slices.DeleteFunc(health.Evaluate(snapshot, s.options()).Findings, func(f health.Finding) bool {
		if !withBackends {
			return f.Check != health.CheckLBMonitor && f.Check != health.CheckLBUnreadable
		}
		return f.Component() != health.ComponentBalancer && snapshot.Observed(cluster.SourceNodes) // Without the nodes, every backend looks stray.
	})
	if withBackends {
		status.Backends = append(status.Backends, lb.Compare(snapshot, lb.Policy{})...)
	}
	if err := s.PrintPool(s.format, status); err != nil {
		return err
	}
	return exitForFindings(status.Findings)
}

func (a *app) syncCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "sync", Short: "Make the pool match the control plane",
		Long: `Make the pool match the control plane.

A node whose apiserver is ready is enabled. Any other joins as down, but for the first of an empty
pool. An enabled node is left to the balancer's monitor, and a drained one stays drained.`,
	}
	flags := command.Flags()
	joinAsDown := flags.Bool("join-as-down", true, "Add a node that is not ready as down, rather than enabled")
	prune := flags.Bool("prune", false, "Remove the backends that belong to no node")
	watch := flags.BoolP("watch", "w", false, "Keep doing it until stopped; needs --yes")
	return a.errandCommand(command, errand, func(op *operation, _ []string) error {
		if *watch && (!op.yes || op.dryRun) {
			return usagef("--watch makes changes unattended, so it needs --yes, and takes no --dry-run")
		}
		op.repeats = *watch
		op.changesPool(func(_ context.Context, p plan.PoolChanges) (*plan.Intent, string, error) {
			return p.Sync(lb.Policy{JoinEnabled: !*joinAsDown, Prune: *prune})
		})
		return nil
	})
}
