// Package rollout runs cp-rollout: a series of operations on one cluster or many, each with its own lock and record.
// Which machines are due is decided by pkg/rollout, imported here as expiry.
package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// clustersAtOnce bounds the memory and the sockets of a run over many Clusters.
const clustersAtOnce = 8

// Request is what the user has asked for.
type Request struct {
	operation.Invocation
	operation.Confirmation
	// Policy names no nodes if the expired machines are to be replaced.
	Policy expiry.Policy
	Scale  live.ScaleOptions
	// Cluster names one Cluster. Without it, AllNamespaces and Selector choose among them.
	Cluster       string
	AllNamespaces bool
	Selector      string
	// WithoutBalancer is that of [operation.Request], for an earlier run's operation that has to be aborted.
	WithoutBalancer bool
	// AsOf, if set, gives the time for which a dry run decides, from the present one.
	AsOf func(now time.Time) time.Time
	// ShowResult is called after each operation.
	ShowResult func(operation.Result)
}

// series is one run.
type series struct {
	Request
	// root is the inventory's cluster, or the management cluster.
	root     *live.Cluster
	clusters []*clusterState
	report   Report
	// failures says why nothing more is done on a cluster.
	failures map[clusterKey]string
	// batchRefused is true when the checks of a batch have failed before the confirmation.
	batchRefused bool
	// eventsFail is true once the user has been told that an Event could not be recorded.
	eventsFail bool
}

// batch is the machines of one cluster that go in one operation.
type batch []expiry.Verdict

// Run finishes what earlier runs have left, decides which machines are due, asks once, and replaces them.
func Run(ctx context.Context, root *live.Cluster, request Request) Report {
	s := &series{Request: request, root: root, failures: map[clusterKey]string{}}
	s.report.Everything = s.DryRun && s.expired()
	s.report.Machines = []Machine{}
	s.report.Err = s.run(ctx)
	s.report.Target = cmp.Or(s.report.Target, root.Target)
	s.conclude()
	return s.report
}

func (s *series) expired() bool { return len(s.Policy.Nodes) == 0 }

func (s *series) run(ctx context.Context) error {
	finished, now, err := s.finishEarlierRuns(ctx)
	if err != nil {
		return err
	}
	if s.expired() && !expiry.HasPolicy(s.machines(), s.Policy) && len(s.report.Operations) == 0 {
		return operation.Usagef("no policy says when a machine expires: "+
			"give --max-age or --certs-within, or annotate a Cluster with %s", expiry.MaxAgeAnnotation)
	}
	s.report.Time = now
	if s.AsOf != nil {
		s.report.Time = s.AsOf(now)
	}
	verdicts := s.decideWithinLimit(ctx, len(finished))
	err = s.requireNamed(verdicts)
	if err != nil {
		return err
	}
	s.report.Machines = append(s.report.Machines, finished...)
	for _, v := range verdicts {
		s.report.Machines = append(s.report.Machines, Machine{Verdict: v})
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	batches := batchesOf(verdicts)
	if s.DryRun {
		s.reportPlans(batches)
		return nil
	}
	approved, err := s.confirm(ctx, batches)
	if !approved {
		s.report.Status = operation.Declined
		return err
	}
	for _, b := range batches {
		s.replace(ctx, b)
	}
	s.announceUnreplaced(ctx)
	return context.Cause(ctx)
}

// decideWithinLimit counts towards --max-replacements what was finished for an earlier run.
func (s *series) decideWithinLimit(ctx context.Context, finished int) []expiry.Verdict {
	limit := s.Policy.MaxReplacements
	if limit > 0 {
		s.Policy.MaxReplacements = max(limit-finished, 1)
	}
	verdicts := s.decide(ctx)
	for i := range verdicts {
		if verdicts[i].Selected() && limit > 0 && finished >= limit {
			unselect(&verdicts[i], expiry.Defer, fmt.Sprintf("--max-replacements %d is reached", limit))
		}
	}
	return verdicts
}

func unselect(v *expiry.Verdict, action expiry.Action, reason string) {
	v.Action = action
	v.Reason = reason
	v.Method = ""
	v.Batch = 0
}

func batchesOf(verdicts []expiry.Verdict) []batch {
	var batches []batch
	for _, v := range verdicts {
		for len(batches) < v.Batch {
			batches = append(batches, nil)
		}
		if v.Batch > 0 {
			batches[v.Batch-1] = append(batches[v.Batch-1], v)
		}
	}
	return batches
}

func (b batch) names() []string {
	var names []string
	for _, v := range b {
		names = append(names, v.Machine)
	}
	return names
}

func (b batch) String() string { return prose.ShortList(b.names()) }

// replace runs one batch, and reports what came of it.
func (s *series) replace(ctx context.Context, b batch) {
	now := time.Now()
	if s.root.ContextAPI != nil {
		now = s.root.ContextAPI.Now()
	}
	action, reason := s.runBatch(ctx, b, now)
	for i := range s.report.Machines {
		m := &s.report.Machines[i]
		switch {
		case m.Batch != b[0].Batch:
		case action == "":
			m.Done = true
		default:
			unselect(&m.Verdict, action, reason)
			m.Overdue = action == expiry.Skip && m.Expired(now)
		}
	}
}

// runBatch returns no action if the batch is done, and otherwise what has become of its machines, and why.
func (s *series) runBatch(ctx context.Context, b batch, now time.Time) (expiry.Action, string) {
	const stopped = "the run was stopped"
	first := b[0]
	state := s.clusterOf(first)
	switch {
	case ctx.Err() != nil:
		return expiry.Defer, stopped
	case s.failures[state.key()] != "":
		return expiry.Skip, "an earlier step on its cluster failed: " + s.failures[state.key()]
	case !s.Policy.Windows.Open(now):
		return expiry.Defer, "the window has closed"
	}
	c, release := s.connect(state)
	defer release()
	decided := false
	request := s.request(func(ctx context.Context, snapshot *cluster.Snapshot) (*plan.Operation, error) {
		decided = true
		return s.decideBatch(ctx, c, state, snapshot, b, state.plans[b.key()].spare)
	})
	request.Yes = true // The series has been confirmed as a whole.
	starting, finished := "Replacing", "Replaced"
	if first.Action == expiry.Renew {
		starting, finished = "Renewing", "Renewed"
		request.Lock = operation.Transient
		request.RecordOnHosts = true
	}
	what := b.String() + " of " + first.Group
	s.announce(ctx, state, first.Node, false, starting, starting+" "+what+": "+first.Reason)
	result := s.runOperation(ctx, c, state, request)
	if result.Status == operation.Stopped {
		s.announceFailure(ctx, state, first.Node, starting+" "+what, result)
	}
	switch {
	case !result.Status.Succeeded() && ctx.Err() != nil:
		return expiry.Defer, stopped
	case !result.Status.Succeeded():
		return expiry.Skip, result.Message
	case !decided:
		return expiry.Defer, "another run's unfinished replacement came first"
	}
	s.announce(ctx, state, first.Node, false, finished, finished+" "+what)
	return "", ""
}

func (s *series) request(decide operation.Decide) operation.Request {
	view := operation.View{Groups: s.root.Hosts == nil}
	return operation.Request{
		Invocation:   s.Invocation,
		Confirmation: s.Confirmation,
		View:         view,
		Decide:       decide,
		// Without a KubeadmControlPlane the only groups are of workers, which Cluster API replaces on any cluster.
		AnyDistribution: view.Groups,
	}
}

// runOperation runs one operation. After a failure, its cluster is left alone.
func (s *series) runOperation(
	ctx context.Context, c *live.Cluster, state *clusterState, request operation.Request,
) operation.Result {
	result := c.Run(ctx, request, s.Scale.Actions)
	s.report.Operations = append(s.report.Operations, result)
	if !result.Status.Succeeded() {
		s.failures[state.key()] = result.Message
	}
	s.ShowResult(result)
	return result
}

func (s *series) notef(format string, args ...any) {
	s.report.Notes = appendNew(s.report.Notes, fmt.Sprintf(format, args...))
}

func appendNew(list []string, text string) []string {
	if slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}
