package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Proposal is a change as the user is asked to approve it.
type Proposal struct {
	Target  cluster.Target `json:"-"`
	Time    time.Time      `json:"-"`
	Summary string         `json:"summary"`
	// Health is the verdict before the change, and empty where none is needed.
	Health         health.Status `json:"health,omitempty"`
	FaultTolerance *Tolerance    `json:"faultTolerance,omitempty"`
	Nodes          []NodeChange  `json:"nodes,omitempty"`
	Readiness      []plan.Check  `json:"readiness,omitempty"`
	Steps          []plan.Step   `json:"steps"`
	Notes          []string      `json:"notes,omitempty"`
	// Destructive asks for the cluster's name rather than for a y.
	Destructive bool `json:"-"`
}

// Tolerance is how many failures the cluster can take.
type Tolerance struct {
	Before int `json:"before"`
	After  int `json:"after"`
}

// Change is what becomes of a host.
type Change string

// The changes.
const (
	Stays  Change = "stays"
	Leaves Change = "leaves"
	Joins  Change = "joins"
)

// NodeChange is one host before and after. Name is empty for a Machine that is yet to be created.
type NodeChange struct {
	Name      string    `json:"name,omitempty"`
	Change    Change    `json:"change"`
	Role      string    `json:"etcdRole,omitempty"`
	Zone      string    `json:"zone,omitempty"`
	Created   time.Time `json:"created,omitzero"`
	Unhealthy bool      `json:"unhealthy,omitempty"`
	// Gone is true in the plan of a resumed operation, for a host that has already left.
	Gone bool `json:"gone,omitempty"`
}

// Propose describes what remains of an operation, from the same planner that will run it.
func Propose(op *plan.Operation, s *cluster.Snapshot, hints health.Options) (*Proposal, error) {
	state := plan.NewState(op, s, hints)
	steps, err := op.Spec.Planner(state).Remaining()
	if err != nil {
		return nil, err
	}
	p := newProposal(state, op.Summary, steps)
	p.Notes = slices.Clone(op.Notes)
	p.Readiness = op.Readiness
	p.Destructive = state.Scope.Destructive || len(state.Scope.Leaving) > 0
	size := state.Scope.Size
	if size == nil {
		return p, nil
	}
	p.FaultTolerance = &Tolerance{Before: state.Report.FaultTolerance, After: size.FaultTolerance}
	p.addNodes(state, Leaves, state.Scope.Leaving)
	p.addNodes(state, Stays, state.Scope.Staying)
	p.addNodes(state, Joins, state.Scope.Joining)
	for range size.To - len(state.Scope.Staying) - len(state.Scope.Joining) {
		p.Nodes = append(p.Nodes, NodeChange{Change: Joins})
	}
	return p, nil
}

func proposeAbort(op *plan.Operation, s *cluster.Snapshot, hints health.Options) *Proposal {
	op.Status.Aborted = true
	state := plan.NewState(op, s, hints)
	planner := op.Spec.Planner(state)
	p := newProposal(state, fmt.Sprintf("abort %q", op.Summary), planner.Rollback())
	incomplete := planner.Incomplete()
	if incomplete != "" {
		p.Notes = []string{"As it stands, " + incomplete + "."}
	}
	return p
}

func newProposal(state *plan.State, summary string, steps []plan.Step) *Proposal {
	return &Proposal{
		Target:  state.Target,
		Time:    state.Time,
		Summary: summary,
		Health:  state.Report.Status,
		Steps:   append([]plan.Step{}, steps...),
	}
}

func (p *Proposal) addNodes(state *plan.State, change Change, targets []plan.Target) {
	for _, t := range targets {
		row := NodeChange{Name: t.Name, Change: change}
		row.Unhealthy = slices.ContainsFunc(state.Report.Blockers(), func(f health.Finding) bool {
			return f.Subject == t.Name
		})
		for _, member := range state.Report.Etcd.Members {
			if member.Host == t.Name {
				row.Role = member.Role
			}
		}
		node, host := state.Node(t.Name), state.Host(t.Name)
		if node != nil && !state.Scope.OfEtcd {
			row.Zone = node.Zone
			row.Created = node.Created
		} else if host != nil && host.EtcdService != nil {
			row.Created = host.EtcdService.CreatedAt
		}
		nodeIsGone := node == nil && state.Observed(cluster.SourceNodes)
		memberIsGone := len(state.Members.Members) > 0 && state.MemberOf(t) == nil
		row.Gone = change == Leaves && memberIsGone && (nodeIsGone || state.Scope.OfEtcd)
		p.Nodes = append(p.Nodes, row)
	}
}

// confirm returns nil if the run is to go on.
func (r *run) confirm(ctx context.Context, record *store.Record, s *cluster.Snapshot, resumed bool) error {
	var p *Proposal
	var err error
	if r.request.Abort {
		p = proposeAbort(record.Operation, s, r.Hints())
	} else {
		p, err = Propose(record.Operation, s, r.Hints())
	}
	refusal, isRefusal := errors.AsType[*health.Refusal](err)
	if isRefusal && resumed {
		refusal.Hint = "Abort the unfinished operation: " + r.abortCommand()
	}
	if err == nil && !resumed && !r.request.Abort {
		err = r.checkBearing(ctx, record.Operation, p.Steps)
	}
	if err != nil {
		return err
	}
	if resumed {
		note := fmt.Sprintf("%s began this at %s, and did not finish.", record.Actor, started(record))
		p.Notes = slices.Insert(p.Notes, 0, note)
	}
	if r.request.View.ConnectOnly {
		p.Health = ""
	}
	return r.approve(ctx, p)
}

func (r *run) approve(ctx context.Context, p *Proposal) error {
	r.result.Plan = p
	if r.request.DryRun {
		return ending{Planned, "nothing was changed (dry run)"}
	}
	approved, err := Ask(ctx, r.Prompter, p, r.request.Yes)
	if err != nil {
		return err
	}
	r.result.PlanShown = true
	if !approved {
		return ending{Declined, "nothing was changed"}
	}
	r.Prompter.ShowProposal(p)
	return nil
}

// Ask reports whether the user approves a proposal, as they have beforehand if yes is true.
func Ask(ctx context.Context, prompter Prompter, p *Proposal, yes bool) (bool, error) {
	switch {
	case yes:
		return true, nil
	case !prompter.Interactive():
		return false, plan.Refuse("Add --yes to go ahead.", "there is no terminal on which to confirm this")
	}
	return prompter.Confirm(ctx, p)
}
