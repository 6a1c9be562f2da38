// Package action takes a plan's steps on the real cluster, each through the package of the system
// that it touches.
package action

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// World carries out steps on the real cluster.
type World struct {
	*clients.Set
	preflight.Settings
	Snapshots Snapshots
	// Identity is unique to this process.
	Identity string

	runner       *handover.Runner
	handoverTime handoverTime
	// drains holds the unfinished drains by node name.
	drains map[string]*nodeDrain
	// heartbeatsAtStop holds the nodes' Leases as they were when a leaver's apiserver had stopped.
	heartbeatsAtStop map[string]heartbeats
}

// task is one step with what it is taken on.
type task struct {
	*World
	intent *plan.Intent
	// target is nil for a step whose subject is no host.
	target   *plan.Target
	subject  string
	snapshot *cluster.Snapshot
}

type action struct {
	limit time.Duration
	take  func(task, context.Context) error
}

func actions() map[plan.Action]action {
	const (
		// A call that hangs on a dead connection should give way to another soon.
		call  = 30 * time.Second
		brief = time.Minute
		long  = 6 * time.Minute
		// bulk is for what moves images or a whole database.
		bulk = 30 * time.Minute
		// A handover's policy sets its own deadlines, and a snapshot ends when it stalls.
		day = 24 * time.Hour
	)
	return map[plan.Action]action{
		plan.Mark:     {brief, task.mark},
		plan.Unmark:   {brief, task.unmark},
		plan.Hold:     {brief, task.hold},
		plan.Release:  {brief, task.release},
		plan.Hook:     {brief, task.hook},
		plan.Unhook:   {brief, task.unhook},
		plan.SetCount: {brief, task.setCount},

		plan.SetRollout:    {brief, task.setRollout},
		plan.RaiseCount:    {brief, task.raiseCount},
		plan.LowerCount:    {brief, task.lowerCount},
		plan.RetractCount:  {brief, task.retractCount},
		plan.DeleteMachine: {brief, task.deleteMachine},
		plan.Remediate:     {brief, task.remediate},
		plan.Reprieve:      {brief, task.reprieve},
		plan.SkipDrain:     {brief, task.skipDrain},
		plan.KeepDrain:     {brief, task.keepDrain},

		plan.Renew:      {long, task.renew},
		plan.Restart:    {long, task.restart},
		plan.EndRenewal: {brief, task.endRenewal},

		plan.Admit:      {long, task.admit},
		plan.Promote:    {long, task.promote},
		plan.Enable:     {long, task.enable},
		plan.Withdraw:   {long, task.withdraw},
		plan.Disconnect: {long, task.disconnect},
		plan.Forget:     {call, task.forget},
		plan.Drop:       {long, task.drop},
		plan.SetMonitor: {bulk, task.setMonitor},

		plan.Save:          {day, task.save},
		plan.AddLearner:    {call, task.addLearner},
		plan.PromoteMember: {call, task.promoteMember},
		plan.MoveLeader:    {call, task.moveLeader},
		plan.TakeLead:      {call, task.takeLead},
		plan.RemoveMember:  {call, task.removeMember},
		plan.Compact:       {bulk, task.compact},
		plan.Defragment:    {bulk, task.defragment},
		plan.Disarm:        {call, task.disarm},

		plan.Pull:           {bulk, task.pull},
		plan.SetAside:       {bulk, task.setAside},
		plan.Join:           {bulk, task.join},
		plan.Cordon:         {call, task.cordon},
		plan.HandOver:       {day, task.handOver},
		plan.Drain:          {day, task.drain},
		plan.Uncordon:       {call, task.uncordon},
		plan.StopAPIServer:  {long, task.stopAPIServer},
		plan.VerifyKubelets: {call, task.verifyKubelets},
		plan.StartAPIServer: {long, task.startAPIServer},
		plan.Reset:          {bulk, task.reset},
		plan.DeleteNode:     {call, task.deleteNode},
		plan.Repoint:        {long, task.repoint},
		plan.RepointKubeadm: {brief, task.repointKubeadm},

		plan.InstallEtcd: {bulk, task.installEtcd},
		plan.StartEtcd:   {long, task.startEtcd},
		plan.RetireEtcd:  {bulk, task.retireEtcd},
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
	if step.Action == plan.Pull || step.Action == plan.Save { // These can take long, and leave nothing to undo.
		ctx, cancel = apply.Interruptible(ctx)
		defer cancel()
	}
	switch err := action.take(task{World: w, intent: intent, target: step.On, subject: step.Subject, snapshot: s}, ctx); {
	case errors.Is(err, host.ErrLock):
		return apply.Pending("an earlier command still runs on the host")
	case kube.Rejected(err) && !apierrors.IsConflict(err) && !apierrors.IsTooManyRequests(err), retry.IsPermanent(err):
		return apply.Final{Err: err}
	default:
		return err
	}
}

// host is the target's host, bound to the machine that was confirmed.
func (t task) host() host.Verified {
	return host.Verified{Host: t.Hosts.SSH(t.target.Host), MachineID: t.target.MachineID}
}

// finalIfItRan is for a script whose failure would only repeat.
func finalIfItRan(err error) error {
	if errors.As(err, new(*host.ExitError)) {
		return apply.Final{Err: err}
	}
	return err
}

// until polls a condition that is due within moments. Its errors count only if it never holds.
func until(ctx context.Context, limit time.Duration, what string, holds func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last error
	for ; ctx.Err() == nil; clock.Sleep(ctx, 200*time.Millisecond) {
		ok, err := holds(ctx)
		if ok && err == nil {
			return nil
		}
		if ctx.Err() == nil {
			last = err
			apply.Report(ctx, waitingText(what, err))
		}
	}
	if last != nil {
		return fmt.Errorf("waited %s until %s: %w", limit, what, last)
	}
	return fmt.Errorf("waited %s in vain until %s", limit, what)
}

func waitingText(what string, last error) string {
	if last == nil {
		return "until " + what
	}
	return fmt.Sprintf("until %s: %v", what, last)
}
