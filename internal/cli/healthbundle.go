package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/bundle"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// validateBundle finds out before anything is collected whether the file can be written.
func (o *healthOptions) validateBundle() error {
	switch {
	case !o.flags.Changed("bundle"):
		return nil
	case o.watch || o.all || o.selector != "":
		return usagef("--bundle is for one check of one cluster, and does not go with --watch, -A or -l")
	case o.bundle == "" || strings.HasPrefix(o.bundle, "-"):
		return usagef("--bundle needs the name of a file, such as incident.tar.gz")
	}
	if _, err := os.Lstat(o.bundle); err == nil {
		return usagef("--bundle: %s exists, and may be the evidence of an earlier incident; name a new file", o.bundle)
	}
	part, err := o.createPart()
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return usagef("--bundle: cannot write in %s: %w", filepath.Dir(o.bundle), failure.Err)
	}
	return errors.Join(err, part.Close(), os.Remove(part.Name()))
}

// createPart makes the file that becomes the bundle once it is whole. Only its owner may read it.
func (o *healthOptions) createPart() (*os.File, error) {
	return os.CreateTemp(filepath.Dir(o.bundle), ".cp-bundle-*.part")
}

// writeBundle follows the check that gave the report. If it is interrupted, it writes what it has by then.
func (o *healthOptions) writeBundle(ctx context.Context, s *session, report *health.Report) error {
	var text strings.Builder
	if err := (ui.Terminal{Out: &text}).PrintReport(ui.Wide, report); err != nil {
		return err
	}
	o.Notify("Collecting manifests, metrics and logs.")
	collected := bundle.Collect(ctx, bundle.Sources{
		Clients:    s.Set,
		Snapshot:   s.Observer.Last(),
		Report:     report,
		ReportText: text.String(),
		Pages:      s.Observer.Pages(),
		Tool:       toolVersion(),
		Env:        o.Env,
	})
	part, err := o.createPart()
	if err != nil {
		return fmt.Errorf("write the bundle: %w", err)
	}
	defer func() { _ = os.Remove(part.Name()) }()
	index, err := collected.Write(part)
	if err = errors.Join(err, part.Close()); err == nil {
		err = os.Rename(part.Name(), o.bundle)
	}
	if err != nil {
		return fmt.Errorf("write the bundle: %w", err)
	}
	o.describeBundle(index)
	return nil
}

func (o *healthOptions) describeBundle(index bundle.Index) {
	var reasons []string
	missing := map[string][]string{}
	for _, gap := range index.Missing {
		if missing[gap.Why] == nil {
			reasons = append(reasons, gap.Why)
		}
		missing[gap.Why] = append(missing[gap.Why], gap.What)
	}
	for _, why := range reasons {
		o.Notify("Not collected: " + prose.ShortList(missing[why]) + " (" + why + ")")
	}
	o.Notify(fmt.Sprintf("Wrote %s: %d files, with secrets redacted.", o.bundle, len(index.Files)+1))
}
