package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
)

// backupFlags are those of cp-etcd backup.
type backupFlags struct {
	s3         s3Flags
	to, from   string
	keep       int
	recipients []string
	plain      bool
	hostRoot   string
	every      time.Duration
}

func (a *app) backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup --to DIR|s3://BUCKET/PREFIX",
		Short: "Save etcd with the keys and configuration that a restore needs",
		Long: `Save etcd with the keys and configuration that a restore needs.

The backup is one archive that tar opens. It is streamed, and counts only once it has been read back
and verified. It holds the cluster's keys, so a bucket needs --encrypt-to. The command never asks.

With --ssh or -i it has the files of every host, and needs neither quorum nor the API. With a
kubeconfig alone, and under Cluster API, it reads one node's through a short-lived pod.`,
		Example: a.examples(`
# To a directory on this machine
cp-etcd backup --ssh --to backups

# To a bucket, keeping this cluster's last 28
cp-etcd backup --ssh --to s3://backups/prod --encrypt-to ~/.ssh/id_ed25519.pub --keep 28

# Try the newest one out
cp-etcd backup verify s3://backups/prod --decrypt-with ~/.ssh/id_ed25519`),
	}
	f := &backupFlags{}
	f.add(command)
	command.AddCommand(a.backupListCommand(), a.backupVerifyCommand())
	command.Args = subcommandOr(func(_ *cobra.Command, typed string) error {
		return fmt.Errorf("%q is not a command; to save a backup there, write --to %[1]q", typed)
	})
	var job live.BackupJob
	a.changeCommand(command, func(ctx context.Context, c change, _ []string) error {
		job.Confirmation = c.confirmation
		job.Yes = true
		if err := c.resolveNamed(ctx); err != nil {
			return c.finish(operation.Failure(err))
		}
		return c.finish(c.Backup(ctx, job))
	})
	// What is wrong with the command line comes before what is wrong with a kubeconfig.
	command.PreRunE = func(command *cobra.Command, _ []string) (err error) {
		job, err = f.job(a, command)
		return err
	}
	withoutTimeout(command)
	return command
}

func (f *backupFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.to, "to", "", "Save it in this `LOCATION`: a directory on this machine, or s3://BUCKET/PREFIX")
	flags.IntVar(&f.keep, "keep", 0,
		"After a good backup, delete all but the newest `N` of this cluster's there (default: keep all)")
	flags.StringArrayVar(&f.recipients, "encrypt-to", nil,
		"Encrypt to this `RECIPIENT`: an age or SSH public key, or a file of them; may be repeated")
	flags.BoolVar(&f.plain, "allow-unencrypted", false, "Let a bucket have the cluster's keys unencrypted")
	flags.StringVar(&f.from, "from", "", "Save the data of the member on this `HOST`, rather than the newest")
	flags.StringVar(&f.hostRoot, hostRootFlag, "",
		"Run on a control-plane node whose file system is at this `DIRECTORY`, such as /")
	flags.DurationVar(&f.every, "every", 0,
		"Tell cp-health how often a schedule runs this, so that it warns when runs fail or are missed")
	f.s3.add(command)
	for _, name := range []string{"to", hostRootFlag} {
		_ = command.MarkFlagDirname(name)
	}
	for _, name := range []string{"keep", "every"} {
		_ = command.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions)
	}
}

const hostRootFlag = "host-root"

func (f *backupFlags) job(a *app, command *cobra.Command) (job live.BackupJob, err error) {
	if err := f.validate(command); err != nil {
		return job, err
	}
	job = live.BackupJob{From: f.from, HostRoot: f.hostRoot, Node: a.getenv("NODE_NAME"), Every: f.every}
	job.To.Keep = f.keep
	job.To.Recipients, err = f.readRecipients()
	if err != nil {
		return job, err
	}
	job.To.Store, err = f.s3.open(a, f.to)
	if err != nil {
		return job, usagef("--to: %w", err)
	}
	if backup.IsRemote(job.To.Store) && len(f.recipients) == 0 && !f.plain {
		return job, usagef("a backup holds every Secret and the cluster's CA keys, so it goes to a bucket only " +
			"with --encrypt-to KEY (make one with `age-keygen`), or with --allow-unencrypted")
	}
	return job, nil
}

func (f *backupFlags) validate(command *cobra.Command) error {
	changed := command.Flags().Changed
	isNoDir := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && !info.IsDir()
	}
	_, rootErr := os.Stat(f.hostRoot)
	switch {
	case f.to == "":
		return usagef("say where the backup goes, with --to DIR or --to s3://BUCKET/PREFIX")
	case f.to == "-" || isNoDir(f.to):
		return usagef("--to takes a directory, in which each backup gets a name of its own")
	case changed("keep") && f.keep < 1:
		return usagef("--keep must be at least 1; leave it out to keep all")
	case changed("every") && f.every < time.Minute:
		return usagef("--every must be at least 1m")
	case f.plain && len(f.recipients) > 0:
		return usagef("--allow-unencrypted and --encrypt-to contradict each other")
	case !changed(hostRootFlag):
	case rootErr != nil || isNoDir(f.hostRoot):
		return usagef("--host-root %q is not a directory", f.hostRoot)
	case changed("ssh") || changed("inventory") || changed("capi-cluster"):
		return usagef("--host-root means the node that this runs on, and does not go with --ssh, -i or --capi-cluster")
	}
	return nil
}

func (f *backupFlags) readRecipients() (all []age.Recipient, err error) {
	for _, value := range f.recipients {
		text, subject := value, "--encrypt-to"
		if !backup.IsKey(value) {
			data, err := readSmallFile(value)
			if err != nil {
				return nil, usagef("--encrypt-to takes a public key, or a file of them: %w", err)
			}
			text, subject = string(data), "--encrypt-to "+value
		}
		recipients, err := backup.ParseRecipients(text)
		if err != nil {
			return nil, usagef("%s: %w", subject, err)
		}
		all = append(all, recipients...)
	}
	if err := backup.CheckRecipients(all); err != nil {
		return nil, usagef("--encrypt-to: %w", err)
	}
	return all, nil
}
