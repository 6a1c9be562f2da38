// Package act takes a plan's steps on the real cluster, each through the package of the system
// that it touches.
package act

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// World is the real [apply.World].
type World struct {
	*observe.Observer
	// Notes collects what the operator must know afterwards.
	Notes []string
}

// task is one step with what it is taken on.
type task struct {
	*World
	intent *plan.Intent
	step   plan.Step
	// target is nil for a step whose subject is no host.
	target   *plan.Target
	snapshot *cluster.Snapshot
}

type action struct {
	limit time.Duration
	take  func(task, context.Context) error
}

func actions() map[plan.Action]action {
	return map[plan.Action]action{
		plan.Mark:     {time.Minute, task.mark},
		plan.Unmark:   {time.Minute, task.unmark},
		plan.Hold:     {time.Minute, task.hold},
		plan.Release:  {time.Minute, task.release},
		plan.SetCount: {time.Minute, task.setCount},
	}
}

// Do implements [apply.World].
func (w *World) Do(ctx context.Context, intent *plan.Intent, step plan.Step, s *cluster.Snapshot) error {
	action, known := actions()[step.Action]
	if !known {
		return apply.Final{Err: fmt.Errorf("unknown action %q", step.Action)}
	}
	ctx, cancel := context.WithTimeout(ctx, action.limit)
	defer cancel()
	err := action.take(task{World: w, intent: intent, step: step, target: intent.Target(step.Subject), snapshot: s}, ctx)
	if kube.Rejected(err) && !apierrors.IsConflict(err) && !apierrors.IsTooManyRequests(err) {
		return apply.Final{Err: err}
	}
	return err
}
