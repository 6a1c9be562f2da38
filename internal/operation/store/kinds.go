package store

import (
	"fmt"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scaleetcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scalenodes"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
	"github.com/kubectlcp/kubectl-cp/internal/plan/workers"
)

// newSpec is the table of the kinds of operation that keep a record.
func newSpec(kind plan.Kind) (plan.Spec, error) {
	for _, spec := range []plan.Spec{
		&scalenodes.Spec{},
		&scaleetcd.Spec{},
		&machines.ScaleSpec{},
		&machines.ReplaceSpec{},
		&machines.RemoveHooksSpec{},
		&workers.Spec{},
		&certs.Spec{},
		&restore.Spec{},
		&upgrade.Spec{},
		&machines.UpgradeSpec{},
		&maint.Spec{Job: maint.Restart},
		&maint.Spec{Job: maint.Reboot},
		&maint.Spec{Job: maint.Reconfigure},
	} {
		if spec.Kind() == kind {
			return spec, nil
		}
	}
	return nil, unknownKind(kind)
}

func unknownKind(kind plan.Kind) error {
	if kind == "" {
		return fmt.Errorf("%w: it names no kind of operation", ErrDamaged)
	}
	return fmt.Errorf("the recorded operation is of kind %q, which this release does not know: %w", kind, ErrNewer)
}
