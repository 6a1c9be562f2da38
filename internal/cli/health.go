package cli

import (
	"cmp"
	"context"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	// checkEvery is the pause between the checks of --watch and --wait.
	checkEvery = 2 * time.Second
	// clustersAtOnce bounds the memory and the sockets of -A.
	clustersAtOnce = 8
)

type healthOptions struct {
	*connectionFlags
	all, watch, deep bool
	noShortcuts      bool
	selector, bundle string
	wait             time.Duration
}

func (a *app) healthCommand() *cobra.Command {
	o := &healthOptions{}
	command := &cobra.Command{
		Use:   "health [CLUSTER]",
		Short: "Check a control plane, and name what is wrong with it",
		Long: `Check a control plane, and name what is wrong with it.

It asks every etcd member, apiserver, controller manager, scheduler and kubelet for a live
answer, and changes nothing. CLUSTER is a Cluster API Cluster; with none, it checks the
kubeconfig's own cluster.

Exit codes: 0 healthy (warnings allowed), 1 unhealthy, 2 wrong usage, 3 could not tell.`,
		Example: a.examples(`
# The kubeconfig's own cluster, with how etcd was reached
cp-health -o wide

# Every Cluster API cluster
cp-health -A

# In a pipeline, after a change
cp-health prod --wait 5m

# When the API is down
cp-health --ssh=cp1,cp2,cp3

# One archive for a ticket, with manifests, metrics and logs
cp-health --ssh --bundle incident.tar.gz`),
		Args: optionalArgument,
		RunE: func(command *cobra.Command, args []string) error { return o.run(command.Context(), args) },
	}
	flags := command.Flags()
	flags.BoolVarP(&o.all, "all-namespaces", "A", false, "Check every Cluster API Cluster, a row each")
	flags.StringVarP(&o.selector, "selector", "l", "", "Check the Clusters that have these `LABELS`")
	flags.BoolVarP(&o.watch, "watch", "w", false,
		"Keep checking: a dashboard, or a line of JSON for each change when piped")
	flags.DurationVar(&o.wait, "wait", 0, "Wait this long for it to be healthy twice in a row")
	flags.BoolVar(&o.deep, "deep", false,
		"Also sample metrics, and compare the members' data, which stalls each in turn while it reads its database")
	flags.StringVar(&o.bundle, "bundle", "",
		"Also write the report, manifests, metrics and logs, without secrets, to this new tar.gz `FILE`")
	flags.BoolVar(&o.noShortcuts, "no-shortcuts", false, "Do not dial a node's etcd directly when other routes fail")
	o.connectionFlags = a.addConnectionFlags(command, ui.Prometheus)
	return command
}

func (o *healthOptions) validate(args []string) error {
	many := o.all || o.selector != ""
	switch {
	case o.wait < 0:
		return usagef("--wait must not be negative")
	case o.watch && (many || o.wait > 0 || o.deep):
		return usagef("--watch does not go with -A, -l, --wait or --deep")
	case o.watch && (o.format == ui.YAML || o.format == ui.Prometheus):
		return usagef("--watch draws a dashboard or writes lines of JSON, not %s", o.format)
	case many && (len(args) > 0 || o.capiCluster != ""):
		return usagef("name one Cluster, or select several with -A or -l, not both")
	}
	if err := o.validateBundle(); err != nil {
		return err
	}
	_, err := labels.Parse(o.selector)
	if err != nil {
		return usagef("-l: %w", err)
	}
	if many {
		return o.refuseFlagsForOne("-A or -l")
	}
	return nil
}

func (o *healthOptions) view() operation.View {
	return operation.View{Thorough: true, Deep: o.deep, Watch: o.watch}
}

// checkResult is one round of checking, ready to be printed.
type checkResult struct {
	status health.Status
	// fault is the first thing wrong, for progress.
	fault string
	print func() error
}

func (o *healthOptions) run(ctx context.Context, args []string) error {
	err := o.validate(args)
	if err != nil {
		return err
	}
	if !o.watch && !o.all && o.selector == "" {
		// One check ends with a few megabytes, and collecting those would take a fifth of its processor time.
		const rarely = 800
		defer debug.SetGCPercent(debug.SetGCPercent(rarely))
	}
	s, err := o.open(args)
	if err != nil {
		return err
	}
	defer s.Close()
	s.Observer.NoDirectDial = o.noShortcuts
	if o.watch {
		return o.keepWatching(ctx, s)
	}
	check := o.checkOne
	if o.all || o.selector != "" {
		check = o.checkMany
	}
	v, err := o.checkUntilHealthy(ctx, s, check)
	if err != nil {
		return err
	}
	err = v.print()
	if err != nil {
		return err
	}
	return exitFor(v.status)
}

func (o *healthOptions) checkUntilHealthy(
	ctx context.Context, s *session, check func(context.Context, *session) (checkResult, error),
) (checkResult, error) {
	deadline := time.Now().Add(o.wait)
	var previous checkResult
	for {
		v, err := check(ctx, s)
		if ctx.Err() != nil {
			o.Notify("Interrupted.")
			return v, exitUnknown
		}
		healthy := v.status == health.Healthy
		// One good answer at the deadline still gets its second check.
		if err != nil || o.wait == 0 || healthy && previous.status == health.Healthy ||
			!healthy && time.Now().After(deadline) {
			return v, err
		}
		if !healthy && v.fault != previous.fault {
			o.Notify("Waiting: " + v.fault)
		}
		previous = v
		clock.Sleep(ctx, checkEvery)
	}
}

func (o *healthOptions) checkOne(ctx context.Context, s *session) (checkResult, error) {
	report, err := s.report(ctx, o.view())
	if err != nil {
		return checkResult{}, err
	}
	show := func() error {
		err := o.PrintReport(o.format, report)
		if o.bundle == "" {
			return err
		}
		// The bundle is written even if whatever reads the report has gone.
		return cmp.Or(o.writeBundle(ctx, s, report), err)
	}
	return checkResult{status: report.Status, fault: plan.Problem(report.Faults()), print: show}, nil
}

func (o *healthOptions) keepWatching(ctx context.Context, s *session) error {
	first, err := s.report(ctx, o.view())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	reports := make(chan *health.Report)
	go func() {
		defer close(reports)
		for report := first; report != nil &&
			ctx.Err() == nil; report, _ = s.report(ctx, o.view()) {
			reports <- report
			clock.Sleep(ctx, checkEvery)
		}
	}()
	last, err := o.Watch(ctx, o.format, reports)
	stop()
	for range reports { // Lets the observer finish before it is closed.
	}
	switch {
	case err != nil:
		return err
	case last == nil:
		return exitUnknown
	}
	return exitFor(last.Status)
}
