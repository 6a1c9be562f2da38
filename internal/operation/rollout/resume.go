package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// finishEarlierRuns reads the clusters, and deals with what earlier runs have left, whatever the window says.
// It returns the machines that went, and the time afterwards.
func (s *series) finishEarlierRuns(ctx context.Context) (finished []Machine, now time.Time, err error) {
	now, err = s.readClusters(ctx)
	if err != nil {
		return nil, now, err
	}
	s.Policy.Started = now
	isNamed := func(m cluster.Machine) bool {
		return slices.Contains(s.Policy.Nodes, m.Name) || slices.Contains(s.Policy.Nodes, m.Node)
	}
	for _, state := range s.clusters {
		switch {
		case ctx.Err() != nil:
		case state.unfinished != nil:
			finished = append(finished, s.resume(ctx, state)...)
		case !state.forbidden && state.anyMachine(machines.HasHook) && (s.expired() || state.anyMachine(isNamed)):
			s.removeHooks(ctx, state)
		}
	}
	if len(s.report.Operations) > 0 && ctx.Err() == nil {
		now, err = s.readClusters(ctx)
	}
	return finished, now, err
}

func (c *clusterState) anyMachine(match func(cluster.Machine) bool) bool {
	return slices.ContainsFunc(c.Groups, func(g cluster.Group) bool { return slices.ContainsFunc(g.Machines, match) })
}

func (s *series) resume(ctx context.Context, state *clusterState) []Machine {
	record := state.unfinished
	summary := record.Operation.Summary
	c, release := s.connect(state)
	defer release()
	recovery := s.recovery(ctx, c, record)
	if recovery == machines.LeaveAlone || s.DryRun {
		s.notef("%s%q is unfinished, and comes first: %s", state.prefix(), summary, record.Command)
	}
	if recovery == machines.LeaveAlone {
		return nil
	}
	request := s.request(func(context.Context, *cluster.Snapshot) (*plan.Operation, error) {
		return nil, plan.NothingToDo(fmt.Sprintf("%q no longer applies", summary))
	})
	request.Abort = recovery == machines.Abort
	request.WithoutBalancer = s.WithoutBalancer
	if !s.Matches(record) {
		request.Invocation = operation.Invocation{Verb: record.Request[0], Args: record.Request[1:]}
	}
	scope := record.Operation.Spec.Scope()
	if scope.Method == "" {
		s.recover(ctx, c, state, request, summary, "Finished")
	} else if s.recover(ctx, c, state, request, summary, "Replaced") {
		return state.replacedMachines(scope)
	}
	return nil
}

// recovery lets --expired, which runs on a schedule, clean up after any command that may have left a hook.
// The controller would otherwise wait there until somebody notices.
func (s *series) recovery(ctx context.Context, c *live.Cluster, record *store.Record) machines.Recovery {
	own := s.Matches(record)
	if s.expired() && machines.UsesHooks(record.Operation) && len(record.Request) > 0 {
		_, err := c.Lease().Load(ctx)
		stillRuns := errors.As(err, new(*health.Refusal))
		if !stillRuns {
			return machines.Recover(record.Operation, c.Observe(ctx, operation.View{Groups: true}), own)
		}
	}
	if own { // If it still runs, the attempt is refused with the name of that run.
		return machines.Finish
	}
	return machines.LeaveAlone
}

// removeHooks is for the hooks that no record accounts for.
func (s *series) removeHooks(ctx context.Context, state *clusterState) {
	c, release := s.connect(state)
	defer release()
	request := s.request(func(_ context.Context, snapshot *cluster.Snapshot) (*plan.Operation, error) {
		return machines.RemoveHooks(snapshot, "no hook is left")
	})
	s.recover(ctx, c, state, request, machines.RemoveHooksSummary, "Finished")
}

// recover runs an operation that comes before the series' own, and so has a confirmation of its own.
// It reports whether the operation is done, for which it records an Event with the given reason.
func (s *series) recover(
	ctx context.Context, c *live.Cluster, state *clusterState, request operation.Request, summary, reason string,
) bool {
	if s.DryRun {
		result := c.Run(ctx, request, s.Scale.Actions)
		if result.Plan != nil {
			s.reportPlan(state, 0, result.Plan)
		} else {
			s.notef("%s%s: %s", state.prefix(), summary, result.Message)
		}
		return false
	}
	result := s.runOperation(ctx, c, state, request)
	switch result.Status {
	case operation.Done:
		s.announce(ctx, state, "", false, reason, "Finished an earlier run's work: "+summary)
	case operation.Aborted:
		s.announce(ctx, state, "", true, "Aborted", "Aborted an earlier run's work: "+summary)
	case operation.Refused, operation.Stopped:
		s.announceFailure(ctx, state, "", "Could not finish an earlier run's work: "+summary, result)
	}
	return result.Status == operation.Done
}

// replacedMachines describes the machines that an earlier run chose.
func (c *clusterState) replacedMachines(scope plan.Scope) []Machine {
	group := (&cluster.Snapshot{Groups: c.Groups}).Group(scope.GroupUID)
	var replaced []Machine
	for _, t := range scope.Leaving {
		v := expiry.Verdict{
			Namespace: c.Target.Namespace,
			Cluster:   c.Target.Name,
			Machine:   cmp.Or(t.Machine, t.Name),
			UID:       cmp.Or(t.MachineUID, t.NodeUID),
			Action:    expiry.Replace,
			Method:    scope.Method,
			Reason:    "an earlier run began it",
		}
		if group != nil {
			v.GroupKind = group.Kind
			v.Group = group.Name
			v.ControlPlane = group.IsControlPlane()
		}
		if group != nil && group.Machine(v.UID) != nil {
			v.Node = group.Machine(v.UID).Node
			v.Created = group.Machine(v.UID).RunningSince()
		}
		replaced = append(replaced, Machine{Verdict: v, Done: true})
	}
	return replaced
}
