// Package action takes a plan's steps on the real cluster, each through the package of the system
// that it touches.
package action

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Options are the user's choices about how steps are taken. They are not recorded.
type Options struct {
	inspect.Settings
	Snapshots Snapshots
	Backups   Backups
	// Restore is set for a restore or a recovery.
	Restore *RestoreInputs
	// AbortHandovers has unfinished handovers undone, and not finished.
	AbortHandovers bool
	Maintenance    Maintenance
}

// Executor takes the steps of one run.
type Executor struct {
	*clients.Set
	Options
	// identity is unique to this process.
	identity string

	runner       *handover.Runner
	handoverTime handoverTime
	// drains holds the unfinished drains by node name.
	drains map[string]*nodeDrain
	// heartbeatsAtStop holds the nodes' Leases as they were when a leaving node's apiserver had stopped.
	heartbeatsAtStop map[string]heartbeats
	// hostsCachedUntil is how long programs on the nodes may go by /etc/hosts as it was before a step changed it.
	hostsCachedUntil time.Time
	// nodeReadyAt holds when the Node that is being verified was first seen to be Ready.
	nodeReadyAt map[string]time.Time
	// silentMembers holds the waits that precede the removal of members that do not answer.
	silentMembers map[cluster.ID]*silentMember
}

// New returns an Executor that holds the locks of handovers under the given identity.
func New(set *clients.Set, options Options, identity string) *Executor {
	return &Executor{Set: set, Options: options, identity: identity, silentMembers: map[cluster.ID]*silentMember{}}
}

// task is one attempt at a step.
type task struct {
	*Executor
	op    *plan.Operation
	scope plan.Scope
	step  plan.Step
	// target is nil for a step that has none.
	target   *plan.Target
	snapshot *cluster.Snapshot
}

// params returns the step's parameters. Each action has one type, and a planner that gives another is a bug.
func params[T any](t task) T { return t.step.Params.(T) }

func (t task) inspector() inspect.Inspector {
	return inspect.Inspector{Settings: t.Settings, Clients: t.Set, Snapshot: t.snapshot, Targets: t.scope.Targets}
}

// handler takes the steps of one action. Its timeout bounds one attempt.
type handler struct {
	timeout time.Duration
	run     func(task, context.Context) error
}

func handlers() map[plan.Action]handler {
	const (
		// A call that hangs on a dead connection should end soon, so that it can be tried again.
		call  = 30 * time.Second
		brief = time.Minute
		long  = 6 * time.Minute
		// bulk is for what moves images or a whole database.
		bulk = 30 * time.Minute
		// A handover's policy sets its own deadlines, and a snapshot ends when it stalls.
		day = 24 * time.Hour
	)
	all := map[plan.Action]handler{
		plan.MarkForDeletion:        {brief, task.markForDeletion},
		plan.UnmarkForDeletion:      {brief, task.unmarkForDeletion},
		plan.AddPreDrainHook:        {brief, task.addPreDrainHook},
		plan.RemovePreDrainHook:     {brief, task.removePreDrainHook},
		plan.AddPreTerminateHook:    {brief, task.addPreTerminateHook},
		plan.RemovePreTerminateHook: {brief, task.removePreTerminateHook},
		plan.SetReplicas:            {brief, task.setReplicas},

		plan.SetRolloutAfter:   {brief, task.setRolloutAfter},
		plan.StartSurge:        {brief, task.setReplicas},
		plan.FinishSurge:       {brief, task.setReplicas},
		plan.CancelSurge:       {brief, task.setReplicas},
		plan.DeleteMachine:     {brief, task.deleteMachine},
		plan.Remediate:         {brief, task.remediate},
		plan.CancelRemediation: {brief, task.cancelRemediation},
		plan.SkipDrain:         {brief, task.skipDrain},
		plan.RestoreDrain:      {brief, task.restoreDrain},

		plan.RenewCertificates:   {long, task.renewCertificates},
		plan.RestartControlPlane: {long, task.restartControlPlane},
		plan.EndRenewal:          {brief, task.endRenewal},

		plan.AddDisabled:      {long, task.addDisabled},
		plan.PromoteBackend:   {long, task.promoteBackend},
		plan.EnableBackend:    {long, task.enableBackend},
		plan.DrainBackend:     {long, task.drainBackend},
		plan.CloseConnections: {long, task.closeConnections},
		plan.ClearDrained:     {call, task.clearDrained},
		plan.RemoveBackend:    {long, task.removeBackend},
		plan.SetMonitor:       {bulk, task.setMonitor},

		plan.MoveVIP:       {long, task.moveVIP},
		plan.StopStandby:   {long, task.stopStandby},
		plan.ResumeVIP:     {long, task.resumeVIP},
		plan.InstallVIP:    {bulk, task.installVIP},
		plan.RemoveVIP:     {long, task.removeVIP},
		plan.RemoveVIPPeer: {long, task.removeVIPPeer},

		plan.SaveSnapshot:   {day, task.saveSnapshot},
		plan.SaveBackup:     {day, task.saveBackup},
		plan.AddLearner:     {call, task.addLearner},
		plan.PromoteLearner: {call, task.promoteLearner},
		plan.MoveLeaderFrom: {call, task.moveLeaderFrom},
		plan.MoveLeaderTo:   {call, task.moveLeaderTo},
		plan.RemoveMember:   {call, task.removeMember},
		plan.Compact:        {bulk, task.compact},
		plan.Defragment:     {bulk, task.defragment},
		plan.Disarm:         {call, task.disarm},

		plan.PullImages:          {bulk, task.pullImages},
		plan.MoveStaleFiles:      {bulk, task.moveStaleFiles},
		plan.Join:                {bulk, task.join},
		plan.Cordon:              {call, task.cordon},
		plan.HandOver:            {day, task.handOver},
		plan.DrainNode:           {day, task.drainNode},
		plan.Uncordon:            {call, task.uncordon},
		plan.StopAPIServer:       {long, task.stopAPIServer},
		plan.VerifyKubelets:      {call, task.verifyKubelets},
		plan.StartAPIServer:      {long, task.startAPIServer},
		plan.Reset:               {bulk, task.reset},
		plan.DeleteNode:          {call, task.deleteNode},
		plan.SetEtcdServers:      {long, task.setEtcdServers},
		plan.SetKubeadmEndpoints: {brief, task.setKubeadmEndpoints},

		plan.UpdateClients:  {day, task.updateClients},
		plan.RestoreClients: {day, task.updateClients},
		plan.RemoveRole:     {call, task.removeRole},

		plan.RestartEtcd:           {bulk, task.restartEtcd},
		plan.RestartAPIServer:      {bulk, task.restartOnlyAPIServer},
		plan.RestartControllers:    {bulk, task.restartControllers},
		plan.BeginCommand:          {long, task.beginCommand},
		plan.RunCommand:            {day, task.runCommand},
		plan.BeginReboot:           {long, task.beginReboot},
		plan.RebootHost:            {day, task.reboot},
		plan.ReconfigureEtcd:       {bulk, task.reconfigure},
		plan.ReconfigureAPIServer:  {bulk, task.reconfigure},
		plan.ReconfigureController: {bulk, task.reconfigure},
		plan.RevertFlags:           {bulk, task.revertFlags},
		plan.KeepFlags:             {brief, task.keepFlags},
		plan.RecordFlags:           {call, task.recordFlags},

		plan.DivertClients: {day, task.divertClients},
		plan.ReturnClients: {day, task.divertClients},
		plan.VerifyNode:    {call, task.verifyNode},
		plan.EndTurn:       {call, task.endTurn},

		plan.PauseCluster:      {brief, task.pauseCluster},
		plan.ResumeCluster:     {brief, task.resumeCluster},
		plan.DeleteLostMachine: {brief, task.deleteLostMachine},
		plan.RebuildNode:       {long, task.rebuildNode},
		plan.RebuildMember:     {bulk, task.rebuildMember},
		plan.StageData:         {day, task.stageData},
		plan.SwapData:          {long, task.swapData},
		plan.PutDataBack:       {long, task.putDataBack},
		plan.StopAll:           {long, task.stopAll},
		plan.StartAll:          {long, task.startAll},
		plan.StartAgain:        {long, task.startAgain},
		plan.RetireHost:        {bulk, task.retireHost},
		plan.ReplaceBackends:   {long, task.replaceBackends},
		plan.ReconcileNodes:    {brief, task.reconcileNodes},
		plan.RestartKubelets:   {day, task.restartKubelets},
		plan.VerifyRestore:     {long, task.verifyRestore},

		plan.InstallEtcd:   {bulk, task.installEtcd},
		plan.StartEtcd:     {long, task.startEtcd},
		plan.UninstallEtcd: {bulk, task.uninstallEtcd},
	}
	maps.Copy(all, upgradeHandlers())
	return all
}

// Do makes one attempt at a step. It records what it learns in the operation's Status.
func (e *Executor) Do(ctx context.Context, op *plan.Operation, step plan.Step, s *cluster.Snapshot) error {
	handler, known := handlers()[step.Action]
	if !known {
		return retry.Permanentf("unknown action %q", step.Action)
	}
	ctx, cancel := context.WithTimeout(ctx, handler.timeout)
	defer cancel()
	t := task{Executor: e, op: op, scope: op.Spec.Scope(), step: step, target: step.Target, snapshot: s}
	err := t.awaitSilentMembers(ctx)
	if err == nil {
		err = t.requireNoHandovers(ctx) // Only a step that makes Cluster API drain Machines can have any.
	}
	if err == nil {
		err = handler.run(t, ctx)
	}
	switch {
	case errors.Is(err, host.ErrLock):
		return retry.InProgressError("an earlier command still runs on the host")
	case isFinalRejection(err):
		return retry.Permanent(err)
	}
	return err
}

// isFinalRejection is true for a request that had no effect, and would fare no better a second time.
func isFinalRejection(err error) bool {
	return kube.Rejected(err) && !apierrors.IsConflict(err) && !apierrors.IsTooManyRequests(err)
}

// host is the target's host, bound to the machine that was confirmed.
func (t task) host() host.Verified {
	return host.Verified{Host: t.Hosts.SSH(t.target.Host), MachineID: t.target.MachineID}
}

// permanentIfItRan makes a script's own failure permanent, since it would only repeat. A failure of SSH is retried.
func permanentIfItRan(err error) error {
	if errors.As(err, new(*host.ExitError)) {
		return retry.Permanent(err)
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
			progress.Report(ctx, waitingText(what, err))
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
