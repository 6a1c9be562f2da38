package cli

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
)

// sshToMachines is the annotation of --ssh on the commands that log in to a Cluster's Machines.
const sshToMachines = "kubectl-cp/machines"

// restoreFlags belong to cp-etcd restore and cp-etcd recover.
type restoreFlags struct {
	live.RestoreOptions
	abort bool
	read  backupReadFlags
	hosts hostFlags
}

func (f *restoreFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.Fenced, "fenced", nil,
		"Go on without these `HOSTS`, and vouch that those that cannot be reached stay off")
	flags.BoolVar(&f.abort, "abort", false,
		"Abort an unfinished restore or recovery, and undo what can safely be undone")
	flags.StringVar(&f.WorkDir, "work-dir", "",
		"Keep copies of the data in this `DIRECTORY` during the run (default: ~/.local/state/kubectl-cp)")
}

func (a *app) restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE|DIR|URL",
		Short: "Restore a backup, or rebuild the cluster on a fresh host",
		Long: `Restore a backup, or rebuild the cluster on a fresh host.

It takes a backup or a plain snapshot. A directory or s3://BUCKET/PREFIX means this cluster's newest.
It needs SSH and no API. The plan says what will be lost and what will come back.

Every apiserver and member is stopped, and every member starts again from the same data, at a revision
that makes all watchers list again. The present data stays on the hosts, and --undo goes back to it.
If it is interrupted, the same command finishes the job.

When every control-plane host is gone, --onto builds one from the backup alone.`,
		Example: a.examples(`
# See what the newest backup would change
cp-etcd restore /backups --ssh --dry-run

# Restore it while the API is down
cp-etcd restore s3://backups/prod --decrypt-with key.txt --ssh=cp1,cp2,cp3

# Go back to the data from before that
cp-etcd restore --undo --ssh

# Rebuild on a fresh host
cp-etcd restore /backups --ssh=cp4 --onto cp4 --fenced cp1,cp2,cp3`),
		Args: optionalArgument,
	}
	f, flags := &restoreFlags{}, command.Flags()
	flags.BoolVar(&f.Undo, "undo", false, "Go back to the data that the latest restore has kept on the hosts")
	flags.StringVar(&f.Onto, "onto", "", "Rebuild the control plane on this fresh `HOST`")
	flags.StringVar(&f.EtcdOnto, "etcd-onto", "", "Rebuild an external etcd on this fresh `HOST`")
	flags.StringVar(&f.hosts.settings.EtcdBinary, "etcd-binary", "",
		"The etcd `BINARY` for --etcd-onto, if it has none")
	flags.StringVar(&f.hosts.caDir, "etcd-ca-dir", "",
		"A `DIRECTORY` that holds the key of etcd's CA, if the backup does not")
	f.add(flags)
	f.read.add(command)
	command.PreRunE = func(_ *cobra.Command, args []string) error { return f.validateRestore(flags, args) }
	return a.restorationCommand(command, f)
}

func (a *app) recoverCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "recover",
		Short: "Get a quorum back from the members that are left",
		Long: `Get a quorum back from the members that are left.

If stopped members only need to be started, it says so and changes nothing. Otherwise the survivor with
the most data becomes a cluster of one, with every write that it had received. The lost nodes are taken
out of the load balancer and the API, and the result has the command that grows the cluster back.

It needs SSH and no API. Each host that it cannot reach and stop must be named in --fenced; --yes does
not stand in for that. If it is interrupted, the same command finishes the job.`,
		Example: a.examples(`
# See what is left, and what it would do
cp-etcd recover --ssh=cp1,cp2,cp3 --dry-run

# cp2 and cp3 are off, and will stay off
cp-etcd recover --ssh=cp1 --fenced cp2,cp3

# The same under Cluster API
cp-etcd recover --capi-cluster prod --ssh --fenced prod-cp-x7k2p,prod-cp-9fq4d`),
	}
	f := &restoreFlags{}
	f.add(command.Flags())
	return a.restorationCommand(command, f)
}

func (f *restoreFlags) validateRestore(flags *pflag.FlagSet, args []string) error {
	f.Source = strings.Join(args, "")
	rebuilds := flags.Changed("onto") || flags.Changed("etcd-onto")
	switch {
	case f.abort && (len(args) > 0 || f.Undo || rebuilds):
		return usagef("--abort takes no backup, no --undo and no --onto")
	case f.Undo && (len(args) > 0 || rebuilds):
		return usagef("--undo takes no backup and no --onto")
	case !f.abort && !f.Undo && f.Source == "":
		return usagef("name the backup: a FILE, a DIR or an s3:// URL")
	case flags.Changed("onto") && f.Onto == "", flags.Changed("etcd-onto") && f.EtcdOnto == "":
		return usagef("--onto and --etcd-onto each need a host")
	case f.Source == "" || strings.Contains(f.Source, "://"):
		return nil
	}
	_, err := os.Stat(f.Source)
	if err != nil {
		return usagef("%w", err)
	}
	// The record holds it, and the run that finishes the job may be in another directory.
	f.Source, err = filepath.Abs(f.Source)
	return err
}

func (a *app) restorationCommand(command *cobra.Command, f *restoreFlags) *cobra.Command {
	a.changeCommand(command, func(ctx context.Context, c change, _ []string) error {
		if err := f.complete(c); err != nil {
			return err
		}
		if err := c.resolveNamed(ctx); err != nil {
			return c.finish(operation.Failure(err))
		}
		request := operation.Request{
			Invocation: operation.Invocation{
				Verb:      "etcd " + command.Name(),
				Args:      f.arguments(),
				ExtraArgs: howFlags(c.flags),
			},
			Confirmation: c.confirmation,
			Abort:        f.abort,
		}
		return c.finish(c.Restore(ctx, request, f.RestoreOptions))
	})
	_ = command.Flags().SetAnnotation("ssh", sshToMachines, []string{})
	return command
}

func (f *restoreFlags) complete(c change) (err error) {
	for i := range f.Fenced {
		f.Fenced[i] = strings.TrimSpace(f.Fenced[i])
	}
	f.Fenced = slices.Compact(slices.Sorted(slices.Values(f.Fenced)))
	switch {
	case c.flags.Changed("fenced") && (len(f.Fenced) == 0 || f.Fenced[0] == ""):
		return usagef("--fenced has an empty name")
	case f.abort && len(f.Fenced) > 0:
		return usagef("--abort takes no --fenced")
	case c.Hosts == nil:
		return usagef("this works on the hosts, so it needs --ssh=HOST,... or -i FILE")
	case len(c.EtcdEndpoints) > 0 && c.flags.Changed("etcd-endpoints"):
		return usagef("--etcd-endpoints could hide members, which are found on the hosts; leave it out")
	}
	c.EtcdEndpoints = nil
	for role, name := range map[inventory.Role]*string{inventory.ControlPlane: &f.Onto, inventory.Etcd: &f.EtcdOnto} {
		if *name == "" {
			continue
		}
		added, err := c.Hosts.AddSpares(role, []string{*name})
		if err != nil {
			return usagef("%w", err)
		}
		*name = added[0]
	}
	if err := f.hosts.complete(c.inventory); err != nil {
		return err
	}
	f.Settings = f.hosts.settings
	if f.WorkDir == "" {
		snapshots, _ := (&snapshotFlags{}).destination(c.app)
		f.WorkDir = filepath.Dir(snapshots.Dir)
	}
	if f.Source != "" {
		f.Backup, err = f.read.options(c.app)
	}
	return err
}

// arguments say what is to be done, in a canonical form. A later run with the same ones resumes the operation.
func (f *restoreFlags) arguments() []string {
	var args []string
	if f.Source != "" {
		args = append(args, f.Source)
	}
	if f.Undo {
		args = append(args, "--undo")
	}
	for _, flag := range [][2]string{
		{"--onto", f.Onto}, {"--etcd-onto", f.EtcdOnto}, {"--fenced", strings.Join(f.Fenced, ",")},
	} {
		if flag[1] != "" {
			args = append(args, flag[0], flag[1])
		}
	}
	return args
}

// howFlags returns the flags that the command which finishes the job needs too, and that no hint has.
func howFlags(flags *pflag.FlagSet) []string {
	how := pflag.NewFlagSet("", pflag.ContinueOnError)
	own := []string{"decrypt-with", "s3-endpoint", "s3-region", "s3-cacert", "etcd-binary", "etcd-ca-dir", "work-dir"}
	for _, name := range append(own, balancerFlags()...) {
		if flag := flags.Lookup(name); flag != nil {
			how.AddFlag(flag)
		}
	}
	return givenArgs(how)
}
