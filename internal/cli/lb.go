package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func (a *app) lbCommand() *cobra.Command {
	group := &cobra.Command{
		Use:   "lb",
		Short: "Keep the API load balancer in sync with the control plane",
		Long: `Keep the API load balancer in sync with the control plane.

A node joins the pool as down, and is promoted once its apiserver is ready. It drives HAProxy,
Octavia, or any other load balancer through an executable of yours.`,
		Example: a.examples(`
# HAProxy on a keepalived pair
cp-lb status -i inventory.yaml --lb-host lb1,lb2

# A cluster on OpenStack, whose balancer is found from its OpenStackCluster
cp-lb sync --capi-cluster prod --watch --yes`),
	}
	group.AddCommand(a.lbStatusCommand(), a.syncCommand(),
		a.backendCommand("promote NODE", "Send requests to a node that is ready", (*live.Cluster).PromoteBackend),
		a.backendCommand("drain NODE",
			"Send a node no new connections, until it is promoted", (*live.Cluster).DrainBackend),
		a.monitorCommand())
	requireSubcommand(group)
	return group
}

func (a *app) backendCommand(use, short string, request func(*live.Cluster, string) operation.Request) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: oneArgument}
	return a.changeCommand(command, func(ctx context.Context, c change, args []string) error {
		return c.run(ctx, request(c.Cluster, args[0]), action.Options{})
	})
}

func (a *app) lbStatusCommand() *cobra.Command {
	const short = "Show each backend beside its node's real readiness"
	return a.listingCommand("status", short, func(ctx context.Context, s *session) error {
		return s.showPool(ctx, true)
	})
}

func (s *session) showPool(ctx context.Context, withBackends bool) error {
	err := s.resolveNamed(ctx)
	if err != nil {
		return err
	}
	snapshot := s.Observe(ctx, operation.View{})
	if snapshot.Balancer == nil {
		return live.ErrNoBalancer
	}
	status := ui.PoolStatus{Target: snapshot.Target, Balancer: snapshot.Balancer, Backends: []lb.Entry{}}
	status.Findings = slices.DeleteFunc(health.Evaluate(snapshot, s.Hints()).Findings, func(f health.Finding) bool {
		if !withBackends {
			return f.Check != health.CheckLBMonitor && f.Check != health.CheckLBUnreadable
		}
		// Without the nodes, every backend looks stray.
		return f.Component() != health.ComponentBalancer && snapshot.Observed(cluster.SourceNodes)
	})
	if snapshot.Distribution != nil { // The backends are compared with its servers, or each would look stray.
		for _, server := range snapshot.Distribution.Servers {
			if server.RunsAPIServer {
				snapshot.Nodes = append(snapshot.Nodes, server.Node)
			}
		}
	}
	if withBackends {
		status.Backends = append(status.Backends, lb.Compare(snapshot, lb.Policy{})...)
	}
	err = s.PrintPool(s.format, status)
	if err != nil {
		return err
	}
	return exitForFindings(status.Findings)
}

func (a *app) syncCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "sync", Short: "Make the pool match the control plane",
		Long: `Make the pool match the control plane.

A node whose apiserver is ready is enabled. Any other joins as down, except for the first of an empty
pool. An enabled node is left to the balancer's monitor, and a drained one stays drained.`,
	}
	flags := command.Flags()
	joinAsDown := flags.Bool("join-as-down", true, "Add a node that is not ready as down, rather than enabled")
	prune := flags.Bool("prune", false, "Remove the backends that belong to no node")
	watch := flags.BoolP("watch", "w", false, "Keep doing it until stopped; needs --yes")
	return a.changeCommand(command, func(ctx context.Context, c change, _ []string) error {
		request := c.SyncPool(lb.Policy{JoinEnabled: !*joinAsDown, Prune: *prune})
		switch {
		case !*watch:
			return c.run(ctx, request, action.Options{})
		case !c.confirmation.Yes || c.confirmation.DryRun:
			return usagef("--watch makes changes unattended, so it needs --yes, and takes no --dry-run")
		}
		return c.watch(ctx, request)
	})
}
