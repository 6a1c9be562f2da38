package etcdmaint

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// BackupSpec is a backup, which changes nothing in the cluster and so has no gate.
type BackupSpec struct{ Step plan.Step }

// Kind implements [plan.Spec].
func (*BackupSpec) Kind() plan.Kind { return "Backup" }

// Scope implements [plan.Spec].
func (*BackupSpec) Scope() plan.Scope { return plan.Scope{IgnoresBalancer: true} }

// Planner implements [plan.Spec].
func (s *BackupSpec) Planner(state *plan.State) plan.Planner { return backupPlanner{state, s.Step} }

type backupPlanner struct {
	*plan.State
	step plan.Step
}

func (p backupPlanner) Remaining() ([]plan.Step, error) { return p.NotDone([]plan.Step{p.step}), nil }

func (backupPlanner) Gate(plan.Step) error { return nil }

func (backupPlanner) Rollback() []plan.Step { return nil }

func (backupPlanner) Incomplete() string { return "" }

// Backup saves etcd's data with the cluster's keys. With no name it takes the newest member at each attempt, so it
// outlives the loss of one. Like [Save], it needs no quorum.
func Backup(s *cluster.Snapshot, from, to string, hints health.Options) (*plan.Operation, error) {
	op, err := Save(s, from, hints)
	if err != nil {
		return nil, err
	}
	report := health.Evaluate(s, hints)
	isMismatch := func(f health.Finding) bool { return f.Check == health.CheckInventory }
	if mismatches := plan.Filter(report.Findings, isMismatch); len(mismatches) > 0 {
		return nil, &health.Refusal{Reason: "the keys could be those of another cluster", Findings: mismatches}
	}
	isReadableNode := func(h cluster.Host) bool { return h.SSH.OK() && s.Node(h.Name) != nil }
	if len(s.Hosts) > 0 && !slices.ContainsFunc(s.Hosts, isReadableNode) {
		return nil, &health.Refusal{
			Reason:   "no control-plane host can be read over SSH, and a snapshot without the keys is no backup",
			Findings: report.Blockers(),
		}
	}
	source := plan.SnapshotSource(s, from)
	if from == "" && plan.IsCorrupt(s, source.ID) {
		return nil, plan.Refuse("To save it nevertheless, name it with --from.",
			"the only member that answers, %s, has a CORRUPT alarm", source.Name())
	}
	step := plan.Step{Action: plan.SaveBackup, Title: "Back up etcd and the cluster's keys to " + to}
	if from != "" {
		step.Subject, step.Target = from, &plan.Target{Name: from}
	}
	op.Summary, op.Spec, op.NextSteps = "back up the control plane", &BackupSpec{Step: step}, nil
	return op, nil
}
