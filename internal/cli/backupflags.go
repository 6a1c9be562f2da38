package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
)

// s3Flags say how to reach a bucket. The credentials have no flags, since those would show in a list of processes.
type s3Flags struct{ endpoint, region, caFile string }

func (f *s3Flags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.endpoint, "s3-endpoint", "", "The `URL` of an S3 server other than AWS [$AWS_ENDPOINT_URL]")
	flags.StringVar(&f.region, "s3-region", "", "The bucket's `REGION`, if the server does not say [$AWS_REGION]")
	flags.StringVar(&f.caFile, "s3-cacert", "", "Trust the CA in this `FILE` for the S3 server [$AWS_CA_BUNDLE]")
	for _, name := range []string{"s3-endpoint", "s3-region"} {
		_ = command.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions)
	}
}

func (f *s3Flags) options(a *app) (backup.S3Options, error) {
	options := backup.S3Options{Endpoint: f.endpoint, Region: f.region, Getenv: a.getenv}
	file := cmp.Or(f.caFile, a.getenv("AWS_CA_BUNDLE"))
	if file == "" {
		return options, nil
	}
	var err error
	options.CA, err = readSmallFile(file)
	if err != nil {
		return options, usagef("the S3 server's CA: %w", err)
	}
	return options, nil
}

// backupReadFlags belong to the commands that open a backup.
type backupReadFlags struct {
	s3       s3Flags
	keyFiles []string
	command  *cobra.Command
}

func (f *backupReadFlags) add(command *cobra.Command) {
	f.command = command
	f.s3.add(command)
	command.Flags().StringArrayVar(&f.keyFiles, "decrypt-with", nil,
		"Decrypt with the age or SSH private key in this `FILE`; may be repeated")
}

func (f *backupReadFlags) options(a *app) (options backup.Options, err error) {
	options.S3, err = f.s3.options(a)
	if err != nil {
		return options, err
	}
	for _, file := range f.keyFiles {
		if backup.IsKey(file) {
			return options, usagef("--decrypt-with takes the name of a file, and not the key itself")
		}
		data, err := readSmallFile(file)
		if err != nil {
			return options, usagef("--decrypt-with: %w", err)
		}
		identities, err := backup.ParseIdentities(data, func() ([]byte, error) {
			return a.askPassphrase(f.command.Context(), file)
		})
		if err != nil {
			return options, usagef("--decrypt-with %s: %w", file, err)
		}
		options.Identities = append(options.Identities, identities...)
	}
	return options, nil
}

func (a *app) askPassphrase(ctx context.Context, file string) ([]byte, error) {
	in, isFile := a.In.(*os.File)
	if !isFile || !term.IsTerminal(int(in.Fd())) {
		return nil, errors.New(file + " has a passphrase, and there is no terminal to ask for it")
	}
	_, _ = fmt.Fprintf(a.Err, "Passphrase of %s: ", ui.Clean(file))
	defer func() { _, _ = fmt.Fprintln(a.Err) }()
	state, err := term.GetState(int(in.Fd()))
	if err != nil {
		return nil, err
	}
	var passphrase []byte
	typed := make(chan error, 1)
	go func() {
		var err error
		passphrase, err = term.ReadPassword(int(in.Fd()))
		typed <- err
	}()
	select {
	case err := <-typed:
		return passphrase, err
	case <-ctx.Done(): // The read goes on, and would leave the terminal without its echo.
		return nil, errors.Join(context.Cause(ctx), term.Restore(int(in.Fd()), state))
	}
}

// open returns the directory or the bucket at a location, without contacting it.
func (f *s3Flags) open(a *app, location string) (backup.Store, error) {
	options, err := f.options(a)
	if err != nil {
		return nil, err
	}
	return backup.OpenStore(location, options)
}
