package cli

import (
	"context"
	"errors"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
)

type upgradeOptions struct {
	*connectionFlags
	confirmFlags
	request   upgrade.Request
	options   live.UpgradeOptions
	snapshots snapshotFlags
	templates []string
	abort     bool
	// what holds the flags that say what is done, which a later run must repeat. how holds those that it may change.
	what, how *pflag.FlagSet
}

// forHosts names the flags that make no sense under Cluster API.
func (*upgradeOptions) forHosts() []string {
	return []string{
		"etcd-version", "skip-nodes", "from-dir", "max-unavailable", "ignore-preflight-errors", "patches",
		"certificate-renewal", "delete-emptydir-data", "force", "drain-timeout",
	}
}

func (a *app) upgradeCommand() *cobra.Command {
	o := &upgradeOptions{}
	command := &cobra.Command{
		Use:   "upgrade [CLUSTER] [--to VERSION]",
		Short: "Upgrade Kubernetes and etcd, while the API stays up",
		Long: `Upgrade Kubernetes and etcd, while the API stays up.

With no --to it shows the version of everything, and what could come next. With one, its plan begins
with a readiness report, and it asks first. If it is interrupted, the same command finishes the job.

With --ssh or -i it upgrades a kubeadm cluster in place: one control-plane node at a time, and then
the workers. Flags, mounts and patches that were set by hand are kept. The programs come from apt or
dnf, or from --from-dir.

CLUSTER is a Cluster API Cluster. Its version is written to whichever object owns that, and each old
Machine is held until it has left the load balancer.

Exit codes: 0 done or nothing to do, 1 refused, declined or failed, 2 wrong usage, 3 could not tell.`,
		Example: a.examples(`
# Show the versions, and what could come next
cp-upgrade --ssh

# Read the readiness report and the plan
cp-upgrade --ssh --to v1.34.3 --dry-run

# Upgrade from bare programs, three workers at a time
cp-upgrade --ssh --to v1.34.3 --from-dir ./v1.34.3 --max-unavailable 3

# Upgrade only etcd
cp-upgrade --ssh --etcd-version 3.5.32

# Upgrade a Cluster API cluster onto a new image
cp-upgrade prod --to v1.34.3 --machine-template prod-v1.34.3`),
		Args: optionalArgument,
		RunE: func(command *cobra.Command, args []string) error { return o.run(command.Context(), args) },
	}
	flags := command.Flags()
	flags.AddFlagSet(o.whatFlags())
	flags.AddFlagSet(o.howFlags())
	flags.BoolVar(&o.abort, "abort", false, "Abort an unfinished operation, and undo what can safely be undone")
	o.addFlags(flags)
	// Each step has a limit of its own, and the whole takes as long as there are workers.
	o.timeout, flags.Lookup("timeout").DefValue = 0, "0s"
	o.connectionFlags = a.addConnectionFlags(command)
	// These fail only for a flag that has a completion already.
	_ = command.RegisterFlagCompletionFunc("skip-nodes", o.completer(nodeNames, false))
	_ = command.RegisterFlagCompletionFunc("ignore-checks",
		cobra.FixedCompletions(upgrade.IgnorableChecks(), cobra.ShellCompDirectiveNoFileComp))
	_ = command.MarkFlagDirname("from-dir")
	return command
}

func (o *upgradeOptions) whatFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(&o.request.To, "to", "", "The new `VERSION` of Kubernetes, such as v1.34.3")
	flags.StringVar(&o.request.Etcd, "etcd-version", "",
		"The new `VERSION` of etcd (default: kubeadm's choice for a stacked one; an external one stays)")
	flags.BoolVar(&o.request.ControlPlaneOnly, "control-plane-only", false, "Leave the workers as they are")
	flags.StringSliceVar(&o.request.SkipNodes, "skip-nodes", nil, "Leave these `WORKERS` as they are")
	flags.StringSliceVar(&o.templates, "machine-template", nil,
		"The new machine `TEMPLATE` of the control plane, or DEPLOYMENT=TEMPLATE for a MachineDeployment")
	o.what = flags
	return flags
}

func (o *upgradeOptions) howFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	settings := &o.options.Settings
	flags.StringVar((*string)(&settings.Upgrade.FromDir), "from-dir", "",
		"Take the programs from this `DIRECTORY`, and not from the hosts' package manager")
	flags.IntVar(&o.options.MaxUnavailable, "max-unavailable", 1, "Upgrade `N` workers at a time")
	flags.StringSliceVar(&o.request.IgnoreChecks, "ignore-checks", nil,
		"Go on although these `CHECKS` fail: "+strings.Join(upgrade.IgnorableChecks(), ", "))
	flags.StringSliceVar(&settings.Join.IgnorePreflightErrors, "ignore-preflight-errors", nil,
		"kubeadm upgrade's own `CHECKS` to ignore")
	flags.StringVar(&settings.Join.Patches, "patches", "",
		"kubeadm's patches `DIRECTORY` on the hosts, for CoreDNS and the kubelet; those of the pods are kept anyway")
	flags.BoolVar(&o.options.RenewCertificates, "certificate-renewal", true,
		"Renew each node's certificates, as kubeadm upgrade does")
	flags.BoolVar(&settings.Drain.DeleteEmptyDirData, "delete-emptydir-data", false,
		"Evict pods whose emptyDir data will be lost")
	flags.BoolVar(&settings.Drain.Force, "force", false, "Evict pods that no controller will make again")
	flags.DurationVar(&o.options.Drain.Timeout, "drain-timeout", 10*time.Minute,
		"Stop, and put the node back, if its drain takes longer; 0 is no limit; handovers add to the default")
	o.snapshots.add(flags)
	flags.Lookup("no-snapshot").Usage = "Save no backup first"
	dir := flags.Lookup("snapshot-dir")
	dir.Usage = strings.Replace(dir.Usage, "etcd's snapshot", "the backup", 1)
	o.how = flags
	return flags
}

func (o *upgradeOptions) changes() bool {
	return o.flags.Changed("to") || o.flags.Changed("etcd-version")
}

// completeVersions puts each in the one form in which it is recorded.
func (o *upgradeOptions) completeVersions() error {
	r := &o.request
	if o.flags.Changed("to") {
		parsed, err := version.ParseSemantic(r.To)
		if err != nil || parsed.Major() != 1 || parsed.BuildMetadata() != "" {
			return usagef("--to %q is not a release of Kubernetes, such as v1.34.3", r.To)
		}
		r.To = "v" + parsed.String()
	}
	if o.flags.Changed("etcd-version") {
		parsed, err := version.ParseSemantic(r.Etcd)
		if err != nil || parsed.Major() != 3 || parsed.BuildMetadata() != "" {
			return usagef("--etcd-version %q is not a release of etcd, such as 3.6.5", r.Etcd)
		}
		r.Etcd = parsed.String()
	}
	return nil
}

func (o *upgradeOptions) validate() error {
	given := slices.Concat(givenArgs(o.what), givenArgs(o.how))
	if o.yes {
		given = append(given, "--yes")
	}
	settings := o.options.Settings
	info, err := os.Stat(string(settings.Upgrade.FromDir))
	unknown := slices.IndexFunc(o.request.IgnoreChecks, func(name string) bool {
		return !slices.Contains(upgrade.IgnorableChecks(), name)
	})
	switch {
	case o.abort && o.changes():
		return usagef("--abort takes no --to and no --etcd-version")
	case !o.abort && !o.changes() && len(given) > 0:
		name, _, _ := strings.Cut(given[0], "=")
		return usagef("%s needs --to VERSION", name)
	case o.timeout < 0, o.options.Drain.Timeout < 0:
		return usagef("--timeout and --drain-timeout must not be negative")
	case o.options.MaxUnavailable < 1:
		return usagef("--max-unavailable must be at least 1")
	case o.flags.Changed("from-dir") && (err != nil || !info.IsDir()):
		return usagef("--from-dir: %q is not a directory", settings.Upgrade.FromDir)
	case settings.Join.Patches != "" && !path.IsAbs(settings.Join.Patches):
		return usagef("--patches is a directory on the hosts, so its path must be absolute")
	case o.flags.Changed("skip-nodes") && (len(o.request.SkipNodes) == 0 || slices.Contains(o.request.SkipNodes, "")):
		return usagef("--skip-nodes has an empty name")
	case unknown >= 0:
		return usagef("--ignore-checks: %q is not one of %s", o.request.IgnoreChecks[unknown],
			strings.Join(upgrade.IgnorableChecks(), ", "))
	}
	return errors.Join(o.completeVersions(), o.completeTemplates())
}

func (o *upgradeOptions) completeTemplates() error {
	o.options.Templates = map[string]string{}
	if o.flags.Changed("machine-template") && len(o.templates) == 0 {
		return usagef("--machine-template names no template")
	}
	for _, text := range o.templates {
		deployment, template, isPair := strings.Cut(text, "=")
		if !isPair {
			deployment, template = "", text
		}
		if _, taken := o.options.Templates[deployment]; taken || template == "" || isPair && deployment == "" {
			return usagef("--machine-template %q: give one TEMPLATE, and one DEPLOYMENT=TEMPLATE for each deployment",
				text)
		}
		o.options.Templates[deployment] = template
	}
	return nil
}

// arguments returns the flags that say what is to be done, in a canonical form. A later run with the same ones resumes.
func (o *upgradeOptions) arguments() []string {
	var args []string
	add := func(flag string, values ...string) {
		if joined := strings.Join(slices.Compact(slices.Sorted(slices.Values(values))), ","); joined != "" {
			args = append(args, flag, joined)
		}
	}
	add("--to", o.request.To)
	add("--etcd-version", o.request.Etcd)
	add("--skip-nodes", o.request.SkipNodes...)
	add("--machine-template", o.templates...)
	if o.request.ControlPlaneOnly {
		args = append(args, "--control-plane-only")
	}
	return args
}

var releaseName = regexp.MustCompile(`^v?1\.\d+(\.\d+)?$`)

func (o *upgradeOptions) run(ctx context.Context, args []string) error {
	if !o.changes() && slices.ContainsFunc(args, releaseName.MatchString) {
		return usagef("to upgrade to that version, write --to %s", args[0])
	}
	if err := o.validate(); err != nil {
		return err
	}
	s, err := o.open(args)
	if err != nil {
		return err
	}
	defer s.Close()
	if !o.changes() && !o.abort {
		return o.showVersions(ctx, s)
	}
	if i := slices.IndexFunc(o.forHosts(), o.flags.Changed); s.Hosts == nil && i >= 0 {
		return usagef("--%s needs an inventory or SSH access: -i FILE, or --ssh", o.forHosts()[i])
	}
	if s.Hosts != nil && len(o.options.Templates) > 0 {
		return usagef("--machine-template is for Cluster API, and does not go with an inventory")
	}
	destination, err := o.snapshots.destination(s.app)
	if err != nil {
		return err
	}
	if s.Hosts == nil {
		o.options.Settings.Drain = inspect.MachineDrain()
	}
	o.request.FromDir = o.options.Settings.Upgrade.FromDir != ""
	o.options.Backup = !o.snapshots.none
	o.options.Drain.Grows = !o.flags.Changed("drain-timeout")
	request := s.Upgrade(o.request, o.options)
	request.Invocation = operation.Invocation{Verb: "upgrade", Args: o.arguments(), ExtraArgs: givenArgs(o.how)}
	request.Confirmation = o.confirmation(o.flags)
	request.Abort = o.abort
	return s.runResumable(ctx, request, action.Options{Settings: o.options.Settings, Snapshots: destination})
}

func (o *upgradeOptions) showVersions(ctx context.Context, s *session) error {
	var overview upgrade.Overview
	err := s.resolveNamed(ctx)
	if err == nil {
		overview, err = s.Versions(ctx)
	}
	if err == nil {
		return o.PrintVersions(o.format, overview)
	}
	if err = s.finish(operation.Failure(err)); errors.Is(err, exitFailed) {
		return exitUnknown
	}
	return err
}
