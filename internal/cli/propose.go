package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// propose describes what remains of a record's operation, from the same planner that will run it.
func (op *operation) propose(record *journal.Record, s *cluster.Snapshot, resumed bool) (*ui.Proposal, error) {
	intent, report := &record.Intent, health.Evaluate(s, op.options())
	planner, err := op.planFor(intent, s)
	if err != nil {
		return nil, err
	}
	p := &ui.Proposal{Target: s.Target, Time: s.Time, Summary: intent.Summary, Health: report.Status, Steps: []plan.Step{}}
	if op.ConnectOnly {
		p.Health = ""
	}
	if resumed {
		p.Notes = []string{fmt.Sprintf("%s began this at %s, and did not finish.", record.Actor, record.Started.UTC().Format(time.RFC3339))}
	}
	if op.abort {
		p.Summary, p.Steps = fmt.Sprintf("give up %q", intent.Summary), append(p.Steps, planner.Unwind()...)
		if inFlight := planner.InFlight(); inFlight != "" {
			p.Notes = append(p.Notes, "As it stands, "+inFlight+".")
		}
		return p, nil
	}
	steps, err := planner.Remaining()
	if refusal := (*health.Refusal)(nil); errors.As(err, &refusal) && resumed {
		refusal.Hint = "Give the unfinished operation up: " + op.options().CommandLine("scale", "--abort")
	}
	if err != nil {
		return nil, err
	}
	p.Steps, p.Notes = append(p.Steps, steps...), append(p.Notes, intent.Notes...)
	p.Destructive = len(intent.Leaving) > 0
	if intent.To > 0 {
		p.Nodes, p.FaultTolerance = fates(intent, s, &report), &ui.Tolerance{Before: report.FaultTolerance, After: intent.Tolerance}
	}
	return p, nil
}

func fates(intent *plan.Intent, s *cluster.Snapshot, report *health.Report) []ui.NodeChange {
	var all []ui.NodeChange
	add := func(change ui.Change, targets []plan.Target) {
		for _, target := range targets {
			fate := ui.NodeChange{Name: target.Name, Change: change}
			fate.Unhealthy = slices.ContainsFunc(report.Blockers(), func(f health.Finding) bool { return f.Subject == target.Name })
			if i := slices.IndexFunc(report.Etcd.Members, func(m health.MemberReport) bool { return m.Host == target.Name }); i >= 0 {
				fate.Role = report.Etcd.Members[i].Role
			}
			if node := s.Node(target.Name); node != nil && intent.Kind != plan.ScaleEtcd {
				fate.Zone, fate.Created = node.Zone, node.Created
			} else if host := s.Host(target.Name); host != nil && host.EtcdService != nil {
				fate.Created = host.EtcdService.CreatedAt
			}
			all = append(all, fate)
		}
	}
	add(ui.Leaves, intent.Leaving)
	add(ui.Stays, intent.Staying)
	add(ui.Joins, intent.Joining)
	for range intent.To - len(intent.Staying) - len(intent.Joining) {
		all = append(all, ui.NodeChange{Change: ui.Joins})
	}
	return all
}

// consent is the flags of every command that changes something.
type consent struct {
	dryRun, yes bool
	timeout     time.Duration
}

func (c *consent) addFlags(command *cobra.Command, timeout time.Duration) {
	command.Flags().VarPF(dryRunFlag{&c.dryRun}, "dry-run", "", "Print the plan, and change nothing").NoOptDefVal = "true"
	command.Flags().BoolVarP(&c.yes, "yes", "y", false, "Do not ask for confirmation")
	command.Flags().DurationVar(&c.timeout, "timeout", timeout, "Stop at the next safe point after this long; 0 is no limit")
}

func (op *operation) confirm(ctx context.Context, record *journal.Record, s *cluster.Snapshot, resumed bool) (bool, error) {
	proposal, err := op.propose(record, s, resumed)
	if err != nil {
		return false, err
	}
	return op.approve(ctx, proposal)
}

// approve asks the operator. If the answer is no, it has ended the operation.
func (op *operation) approve(ctx context.Context, proposal *ui.Proposal) (bool, error) {
	op.outcome.Plan = proposal
	switch {
	case op.dryRun:
		return false, op.end(ui.Planned, "nothing was changed (dry run)")
	case op.yes:
	case !op.Interactive():
		return false, &health.Refusal{Reason: "there is no terminal on which to confirm this", Hint: "Add --yes to go ahead."}
	default:
		if approved, err := op.Confirm(ctx, proposal); err != nil {
			return false, err
		} else if !approved {
			op.outcome.PlanShown = true
			return false, op.end(ui.Declined, "nothing was changed")
		}
	}
	op.ShowProposal(proposal)
	op.outcome.PlanShown = true
	return true, nil
}
