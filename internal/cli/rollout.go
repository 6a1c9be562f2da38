package cli

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/rollout"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

type rolloutOptions struct {
	*connectionFlags
	confirmFlags
	policy expiry.Policy
	// policyFlags are spelled again in the command that finishes a run.
	policyFlags         *pflag.FlagSet
	hosts               hostFlags
	maintain            maintainFlags
	expired, all, abort bool
	windows             []string
	selector, asOf      string
	logFormat           string
	printRBAC           bool
	serviceAccount      string
}

func (a *app) rolloutCommand() *cobra.Command {
	o := &rolloutOptions{}
	command := &cobra.Command{
		Use:   "rollout [CLUSTER] --restart | --reboot | --set COMPONENT.FLAG=VALUE | --expired | --node NODE,...",
		Short: "Restart, reboot, reconfigure or replace the machines in turn",
		Long: `Restart, reboot, reconfigure or replace the machines in turn.

--restart, --reboot and --set take each host out of service, do their work, verify the host and put
it back. etcd's leader and the holder of a virtual IP go last. A host whose component does not come
back with a new flag gets its old manifest again, and the run stops. Under Cluster API, --restart
and --set replace the control plane's Machines.

With --expired, only expired machines go: the control plane first, the oldest first, the new before
the old, and each behind a health check. That also finishes or undoes any abandoned change of a
Cluster API control plane. If any run is interrupted, the same command finishes the job.

With no CLUSTER, that covers every Cluster API Cluster of the namespace. The annotation
kubectl-cp/max-age on a Machine, its group or its Cluster overrides --max-age; "never" opts out.

With -i it covers a kubeadm control plane: an expired node is swapped for a spare host, and
certificates that are due are renewed in place.

Exit codes: 0 done or nothing to do, 1 refused, failed, or a machine is overdue, 2 wrong usage or
no valid policy.`,
		Example: a.examples(`
# Restart the control plane
cp-rollout --ssh --restart

# Patch and reboot every host, three workers at a time
cp-rollout --ssh --reboot --run unattended-upgrade --if-required --workers --max-unavailable 3

# Change a flag, in kubeadm-config too
cp-rollout --ssh --set apiserver.event-ttl=2h

# Every machine with its age, and why it would or would not go
cp-rollout --expired --max-age 30d --dry-run

# From a CronJob
cp-rollout -A --expired --window "Sat,Sun 02:00-06:00 Europe/Berlin" --lead-time 7d --yes

# The rights that the CronJob needs for one Cluster
cp-rollout prod --print-rbac

# Replace a control-plane Machine that has died
cp-rollout prod --node prod-cp-x7k2p

# Renew a kubeadm cluster's certificates, behind HAProxy
cp-rollout -i inventory.yaml --expired --certs-within 30d --lb-host lb1,lb2`),
		Args: optionalArgument,
		RunE: func(command *cobra.Command, args []string) error { return o.run(command.Context(), args) },
	}
	flags, policy := command.Flags(), pflag.NewFlagSet("", pflag.ContinueOnError)
	o.maintain.addFlags(flags)
	flags.BoolVar(&o.expired, "expired", false, "Replace the machines that have expired")
	flags.StringSliceVar(&o.policy.Nodes, "node", nil,
		"Take only these `NODES` or Machines; by itself, replace them whatever their age")
	policy.SortFlags = false
	policy.Var(ageFlag{&o.policy.MaxAge}, "max-age",
		"The maximum age where no annotation sets one, such as 30d, 12h or 1d12h")
	policy.BoolVar(&o.policy.AllowShort, "allow-short-max-age", false, "Accept an age under 2 hours")
	policy.Var(ageFlag{&o.policy.CertsWithin}, "certs-within",
		"Also expire a control-plane machine whose certificates expire this soon")
	policy.Var(ageFlag{&o.policy.LeadTime}, "lead-time", "Start this long before a machine expires")
	policy.StringArrayVar(&o.windows, "window", nil,
		"Start on a machine only in this `WINDOW`: \"[DAYS] HH:MM-HH:MM [ZONE]\"; may be repeated")
	policy.IntVar(&o.policy.MaxReplacements, "max-replacements", 0,
		"Replace at most `N` machines in this run; 0 is no limit")
	policy.IntVar(&o.policy.MaxInFlight, "max-in-flight", 1,
		"At most `N` workers of a group may be missing, unhealthy or being replaced")
	policy.BoolVar(&o.policy.AllowDeleteFirst, "allow-delete-first", false,
		"Delete a worker before its replacement exists, where Argo CD, Flux or Helm owns replicas")
	flags.AddFlagSet(policy)
	o.policyFlags = policy
	flags.StringVar(&o.asOf, "as-of", "",
		"With --dry-run, report for this `TIME`: 2030-01-31, an RFC 3339 time, or +7d")
	flags.BoolVarP(&o.all, "all-namespaces", "A", false, "Cover the Clusters of every namespace")
	flags.StringVarP(&o.selector, "selector", "l", "", "Cover the Clusters that have these `LABELS`")
	flags.Var(oneOf(&o.logFormat, "plain", "json"), "log-format", "The `FORMAT` of the progress: plain, json")
	flags.BoolVar(&o.printRBAC, "print-rbac", false,
		"Print the Roles that let the CronJob replace these Clusters' Machines, and change nothing")
	flags.StringVar(&o.serviceAccount, "service-account", cronJobAccount,
		"With --print-rbac, the `NAMESPACE/NAME` of the CronJob's ServiceAccount")
	o.hosts.addFlags(flags, false)
	flags.BoolVar(&o.abort, "abort", false, "Abort an unfinished operation, and undo what can safely be undone")
	o.addFlags(flags)
	flags.Lookup("timeout").Usage = "Stop at the next safe point when one replacement has taken this long; " +
		"0 is no limit"
	o.connectionFlags = a.addConnectionFlags(command)
	o.addMaintenanceCompletions(command)
	return command
}

func (o *rolloutOptions) validate(args []string) error {
	p, named := &o.policy, o.flags.Changed("node")
	switch {
	case o.printRBAC && (o.expired || named || o.abort):
		return usagef("--print-rbac takes no --expired, --node or --abort")
	case !o.printRBAC && o.flags.Changed("service-account"):
		return usagef("--service-account goes with --print-rbac")
	case o.abort && (o.expired || named || o.all || o.selector != ""):
		return usagef("--abort is for one cluster, and takes no --expired and no --node")
	case !o.abort && !o.printRBAC && o.expired == named:
		return usagef("give either --expired or --node NODE, or one of --restart, --reboot and --set")
	case named && (len(p.Nodes) == 0 || slices.Contains(p.Nodes, "")):
		return usagef("--node has an empty name")
	case named && (p.MaxAge > 0 || p.CertsWithin > 0 || p.LeadTime > 0 || o.asOf != ""):
		return usagef("--node replaces a machine whatever its age; --max-age, --certs-within, " +
			"--lead-time and --as-of go with --expired")
	case o.asOf != "" && !o.dryRun:
		return usagef("--as-of only looks ahead, so it needs --dry-run")
	case p.MaxReplacements < 0 || p.MaxInFlight < 1 || o.timeout < 0:
		return usagef("--max-replacements and --timeout must not be negative, and --max-in-flight must be at least 1")
	case (o.all || o.selector != "") && (len(args) > 0 || o.capiCluster != ""):
		return usagef("name one Cluster, or select several with -A or -l, not both")
	}
	return o.parseValues()
}

func (o *rolloutOptions) parseValues() error {
	p := &o.policy
	err := p.CheckAge(p.MaxAge)
	if err != nil {
		return usagef("--max-age: %w", err)
	}
	_, err = labels.Parse(o.selector)
	if err != nil {
		return usagef("-l: %w", err)
	}
	for _, text := range o.windows {
		window, err := expiry.ParseWindow(text)
		if err != nil {
			return usagef("--window: %w", err)
		}
		p.Windows = append(p.Windows, window)
	}
	_, err = o.parseAsOf(time.Now())
	return err
}

// parseAsOf returns the time for which the run decides.
func (o *rolloutOptions) parseAsOf(now time.Time) (time.Time, error) {
	if o.asOf == "" {
		return now, nil
	}
	ahead, err := expiry.ParseAge(strings.TrimPrefix(o.asOf, "+"))
	if err == nil {
		return now.Add(ahead), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		t, err := time.Parse(layout, o.asOf)
		if err == nil {
			return t, nil
		}
	}
	return now, usagef("--as-of: %q is not a time; write 2030-01-31, 2030-01-31T02:00:00+01:00 or +7d", o.asOf)
}

// arguments returns the request in a canonical form, for resuming. A policy only chooses, so any run of --expired
// finishes another's work.
func (o *rolloutOptions) arguments() []string {
	if o.expired {
		return []string{"--expired"}
	}
	return []string{"--node", strings.Join(o.policy.Nodes, ",")}
}

func (o *rolloutOptions) run(ctx context.Context, args []string) error {
	nodes := o.policy.Nodes
	for i := range nodes {
		nodes[i] = strings.TrimSpace(nodes[i])
	}
	o.policy.Nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	if o.logFormat == "json" {
		o.Log = slog.New(slog.NewJSONHandler(o.Err, nil))
	}
	if len(o.jobs()) > 0 {
		return o.runMaintenance(ctx, args, o.jobs())
	}
	err := cmp.Or(o.validateJobFlags(""), o.validate(args))
	if err != nil {
		return err
	}
	s, err := o.open(args)
	if err != nil {
		return err
	}
	defer s.Close()
	if o.printRBAC {
		return o.printGrants(ctx, s)
	}
	request, err := o.request(s)
	if err != nil {
		return err
	}
	if o.abort {
		abort := operation.Request{Invocation: request.Invocation, Confirmation: request.Confirmation, Abort: true}
		return s.runResumable(ctx, abort, request.Scale.Actions)
	}
	request.WithoutBalancer = s.withoutBalancer()
	return s.finishRollout(rollout.Run(ctx, s.Cluster, request))
}

func (o *rolloutOptions) request(s *session) (rollout.Request, error) {
	if s.Hosts != nil && (o.all || o.selector != "") {
		return rollout.Request{}, usagef("-A and -l are for Cluster API, and do not go with an inventory")
	}
	options, err := o.hosts.scaleOptions(s)
	if err == nil && s.Hosts == nil && s.capiCluster == "" {
		err = o.refuseFlagsForOne("several Clusters; name one")
	}
	var asOf func(time.Time) time.Time
	if o.asOf != "" {
		asOf = func(now time.Time) time.Time {
			then, _ := o.parseAsOf(now) // It has been validated.
			return then
		}
	}
	extraArgs := slices.Concat(givenArgs(o.policyFlags), givenArgs(o.hosts.flags))
	return rollout.Request{
		Invocation:    operation.Invocation{Verb: "rollout", Args: o.arguments(), ExtraArgs: extraArgs},
		Confirmation:  o.confirmation(o.flags),
		Policy:        o.policy,
		Scale:         options,
		Cluster:       o.capiCluster,
		AllNamespaces: o.all,
		Selector:      o.selector,
		ShowResult:    o.ShowResult,
		AsOf:          asOf,
	}, err
}

// finishRollout prints the report, unless the command line is wrong, and returns the exit code.
func (s *session) finishRollout(report rollout.Report) error {
	if isUsage(report.Err) {
		return report.Err
	}
	expired := s.expiredLogin(report.Err)
	if expired != nil {
		report.SetError(expired)
	}
	err := s.PrintRollout(s.format, report)
	switch {
	case err != nil:
		return err
	case report.InvalidPolicy:
		return exitUsage
	case expired != nil && len(report.Operations) == 0:
		return exitUnknown
	case report.Unserved || !report.Status.Succeeded():
		return exitFailed
	}
	return nil
}
