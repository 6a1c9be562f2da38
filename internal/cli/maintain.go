package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
)

// maintainFlags are the flags of cp-rollout for work on hosts that stay.
type maintainFlags struct {
	restart, reboot, workers bool
	components               []string
	set, unset, files        []string
	command                  string
	options                  maint.RebootOptions
	// how holds the flags that a later run may change, and still resume the operation.
	how *pflag.FlagSet
}

func (m *maintainFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&m.restart, "restart", false, "Restart the control plane's components, node by node")
	flags.StringSliceVar(&m.components, "component", nil,
		"Restart only these `COMPONENTS`: "+strings.Join(componentWords(), ", "))
	flags.BoolVar(&m.reboot, "reboot", false, "Drain and reboot the control plane's hosts, one at a time")
	flags.StringVar(&m.command, "run", "", "With --reboot, first run this shell `COMMAND` as root on each drained host")
	flags.BoolVar(&m.options.IfRequired, "if-required", false, "With --reboot, skip the hosts that need none")
	flags.BoolVar(&m.workers, "workers", false, "With --reboot, go on to the workers")
	m.how = pflag.NewFlagSet("", pflag.ContinueOnError)
	m.how.SortFlags = false
	m.how.IntVar(&m.options.MaxUnavailable, "max-unavailable", 1, "With --reboot, take `N` workers at a time")
	m.how.DurationVar(&m.options.Timeout, "reboot-timeout", 20*time.Minute,
		"With --reboot, stop if a host takes longer to come back")
	flags.AddFlagSet(m.how)
	flags.StringArrayVar(&m.set, "set", nil, "Give a component a flag, as `COMPONENT.FLAG=VALUE`; may be repeated")
	flags.StringSliceVar(&m.unset, "unset", nil, "Take a flag from a component, as `COMPONENT.FLAG`; may be repeated")
	flags.StringArrayVar(&m.files, "file", nil,
		"Put a file on each host and mount it, as `LOCAL:REMOTE`; may be repeated")
}

// jobs returns the jobs that the command line asks for.
func (o *rolloutOptions) jobs() []plan.Kind {
	asked := map[plan.Kind]bool{
		maint.Restart:     o.maintain.restart,
		maint.Reboot:      o.maintain.reboot,
		maint.Reconfigure: slices.ContainsFunc([]string{"set", "unset", "file"}, o.flags.Changed),
	}
	return plan.Filter([]plan.Kind{maint.Restart, maint.Reboot, maint.Reconfigure}, func(job plan.Kind) bool {
		return asked[job]
	})
}

// refuseFlags is a usage error for the first of the flags that was given.
func (o *rolloutOptions) refuseFlags(why string, names ...string) error {
	for _, name := range names {
		if o.flags.Changed(name) {
			return usagef("--%s %s", name, why)
		}
	}
	return nil
}

// validateJobFlags refuses the flags that belong to another job, which is empty for a replacement.
func (o *rolloutOptions) validateJobFlags(job plan.Kind) error {
	var err error
	if job != maint.Reboot {
		err = o.refuseFlags("goes with --reboot", "run", "if-required", "workers", "max-unavailable", "reboot-timeout")
	}
	if job != maint.Restart && !o.flags.Changed("file") {
		err = cmp.Or(err, o.refuseFlags("goes with --restart or --file", "component"))
	}
	if job == "" {
		return err
	}
	if job != maint.Reboot {
		err = cmp.Or(err, o.refuseFlags("is for a drain, which only --reboot and a replacement make",
			"force", "delete-emptydir-data", "drain-timeout"))
	}
	return cmp.Or(err, o.refuseFlags("does not go with --restart, --reboot, --set, --unset or --file",
		"expired", "abort", "print-rbac", "service-account", "all-namespaces", "selector", "as-of", "max-age",
		"allow-short-max-age", "certs-within", "lead-time", "max-replacements", "max-in-flight", "allow-delete-first",
		"set-aside-leftovers", "ignore-preflight-errors", "patches", "like", "abandon-pinned", "keep-data"))
}

func (o *rolloutOptions) validateMaintenance(jobs []plan.Kind) error {
	m, nodes := &o.maintain, o.policy.Nodes
	switch {
	case len(jobs) > 1:
		return usagef("give one of --restart, --reboot and --set; the last two restart what they must")
	case o.flags.Changed("node") && (len(nodes) == 0 || slices.Contains(nodes, "")):
		return usagef("--node has an empty name")
	case m.workers && len(nodes) > 0:
		return usagef("--workers takes every host; to take some, name them all with --node")
	case o.flags.Changed("run") && strings.TrimSpace(m.command) == "":
		return usagef("--run has no command")
	case m.options.MaxUnavailable < 1 || m.options.Timeout <= 0 || o.timeout < 0:
		return usagef("--max-unavailable and --reboot-timeout must be above 0, and --timeout must not be negative")
	}
	return cmp.Or(o.validateJobFlags(jobs[0]), o.parseValues())
}

// maintenance reads the job from the command line, and its files from the disk.
func (o *rolloutOptions) maintenance(job plan.Kind) (live.Maintenance, error) {
	flags := &o.maintain
	m := live.Maintenance{
		Job: job, Nodes: o.policy.Nodes, Windows: o.windows, Workers: flags.workers, Reboot: flags.options,
		Confirmation: o.confirmation(o.flags),
	}
	m.Command, m.Reboot.RunsCommand = flags.command, flags.command != ""
	var componentsErr, changesErr, filesErr error
	m.Components, componentsErr = parseComponents(flags.components, o.flags.Changed("component"))
	m.Changes, changesErr = parseChanges(flags.set, flags.unset)
	m.Files, filesErr = readLocalFiles(flags.files)
	if job == maint.Reconfigure && len(flags.set)+len(flags.unset)+len(flags.files) == 0 {
		changesErr = usagef("--unset has an empty name")
	}
	m.Invocation = operation.Invocation{
		Verb:      "rollout",
		Args:      o.maintenanceArguments(m),
		ExtraArgs: slices.Concat(givenArgs(flags.how), givenArgs(o.policyFlags), givenArgs(o.hosts.flags)),
	}
	return m, cmp.Or(componentsErr, changesErr, filesErr)
}

// maintenanceArguments returns the request in a canonical form, for resuming.
func (o *rolloutOptions) maintenanceArguments(m live.Maintenance) []string {
	var args, words []string
	add := func(given bool, more ...string) {
		if given {
			args = append(args, more...)
		}
	}
	add(m.Job == maint.Restart, "--restart")
	add(m.Job == maint.Reboot, "--reboot")
	add(m.Command != "", "--run", m.Command)
	add(m.Reboot.IfRequired, "--if-required")
	add(m.Workers, "--workers")
	for _, change := range m.Changes {
		for _, flag := range change.Flags {
			name := componentWord(change.Component) + "." + flag.Name
			add(len(flag.Values) == 0, "--unset", name)
			for _, value := range flag.Values {
				add(true, "--set", name+"="+value)
			}
		}
	}
	for _, file := range slices.Sorted(slices.Values(o.maintain.files)) {
		add(true, "--file", file)
	}
	for _, component := range m.Components {
		words = append(words, componentWord(component))
	}
	add(len(words) > 0, "--component", strings.Join(words, ","))
	add(len(m.Nodes) > 0, "--node", strings.Join(m.Nodes, ","))
	return args
}

func (o *rolloutOptions) runMaintenance(ctx context.Context, args []string, jobs []plan.Kind) error {
	err := o.validateMaintenance(jobs)
	if err != nil {
		return err
	}
	m, err := o.maintenance(jobs[0])
	if err != nil {
		return err
	}
	s, err := o.open(args)
	if err != nil {
		return err
	}
	defer s.Close()
	if s.Hosts == nil && m.Job == maint.Reboot {
		return usagef("--reboot needs SSH access to the hosts: --ssh, or -i FILE. " +
			"Under Cluster API, --restart replaces the Machines")
	}
	m.Scale, err = o.hosts.scaleOptions(s)
	if err != nil {
		return err
	}
	m.Reboot.Drain = plan.Drain{Timeout: m.Scale.DrainTimeout, Grows: m.Scale.DrainTimeoutGrows}
	if m.Job != maint.Reboot {
		m.Reboot = maint.RebootOptions{}
	}
	if s.Hosts != nil && !o.flags.Changed("timeout") { // Each step has a limit of its own, and their number has none.
		m.Timeout = 0
	}
	m.WithoutBalancer = s.withoutBalancer()
	err = s.resolveForChange(ctx)
	if err != nil {
		return s.finish(operation.Failure(err))
	}
	return s.finish(s.Maintain(ctx, m))
}
