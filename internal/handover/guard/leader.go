package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

const (
	scanEvery      = 500 * time.Millisecond
	reconcileEvery = time.Second
	// retryAfter is the pause between a failed handover and the next attempt.
	retryAfter = time.Minute
)

// lead runs one handover for each workload that needs it, until ctx ends.
func (g *guard) lead(ctx context.Context) {
	g.Log.Info("leading")
	g.metrics.leader.Set(1)
	var (
		running sync.Map
		drivers sync.WaitGroup
		warned  = map[types.UID]bool{}
	)
	defer g.metrics.resetLeaderGauges()
	defer drivers.Wait()
	drivers.Go(func() { g.keepBudgets(ctx) })
	for clock.Sleep(ctx, scanEvery) {
		if !g.caches.synced() {
			continue
		}
		requests := g.requests(ctx)
		warned = g.watchDeadlines(ctx, requests, warned)
		for _, subject := range g.due(requests) {
			_, busy := running.LoadOrStore(subject.Workload.UID, true)
			if busy {
				continue
			}
			drivers.Go(func() {
				defer running.Delete(subject.Workload.UID)
				g.drive(ctx, subject)
				clock.Sleep(ctx, reconcileEvery) // The caches do not show yet how it ended.
			})
		}
	}
}

// request is a pod that a drainer is waiting for.
type request struct {
	handover.Subject
	failed time.Time
}

// requests lists the pending evictions, the oldest first. It removes our annotations from pods whose drainer has
// stopped retrying.
func (g *guard) requests(ctx context.Context) []request {
	var requests []request
	for _, p := range byIndex[*corev1.Pod](g.caches, kindPod, requestedIndex, requestedIndex) {
		if g.api.Now().Sub(annotatedTime(p, handover.RetriedAnnotation)) > handover.RequestTTL {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			removed := map[string]string{handover.RequestedAnnotation: "", handover.RetriedAnnotation: ""}
			_ = handover.PatchPod(ctx, g.api.Conn(), p, nil, removed) // The next scan tries again.
			cancel()
			continue
		}
		subject, _ := handover.SubjectOf(p, g.caches.find)
		if subject != nil {
			subject.Requested = annotatedTime(p, handover.RequestedAnnotation)
			requests = append(requests, request{*subject, annotatedTime(p, handover.FailedAnnotation)})
		}
	}
	slices.SortFunc(requests, func(a, b request) int { return a.Requested.Compare(b.Requested) })
	return requests
}

// due lists the handovers to run. The unfinished ones come first, whoever began them.
func (g *guard) due(requests []request) []handover.Subject {
	var subjects []handover.Subject
	for _, state := range g.caches.handovers() {
		subjects = append(subjects, state.Subject)
	}
	g.metrics.active.Set(float64(len(subjects)))
	for _, r := range requests {
		if g.api.Now().Sub(r.failed) > retryAfter {
			subjects = append(subjects, r.Subject)
		}
	}
	return subjects
}

// annotatedTime returns the time that an annotation begins with, or the zero time.
func annotatedTime(p *corev1.Pod, key string) time.Time {
	text, _, _ := strings.Cut(p.Annotations[key], " ")
	parsed, _ := time.Parse(time.RFC3339, text)
	return parsed
}

// drive reconciles a workload's handover until it ends, or another process turns out to be running it.
func (g *guard) drive(ctx context.Context, subject handover.Subject) {
	lastLogged := ""
	wasStuck := false
	for ctx.Err() == nil {
		result, err := g.runner.Reconcile(ctx, subject)
		switch {
		case err != nil:
			if lastLogged != err.Error() && ctx.Err() == nil {
				lastLogged = err.Error()
				g.Log.Warn("a handover could not be reconciled", "pod", subject.String(), "error", err)
			}
		case result.State == nil, result.Holder != "":
			return
		case result.Ended:
			g.recordEnd(ctx, result.State)
			return
		case result.Stuck && !wasStuck:
			g.recordEvent(ctx, result.Subject, true, "HandoverStuck", result.Progress())
		case result.Advanced && (result.Phase == handover.Raise || result.Phase == handover.Transfer):
			g.recordEvent(ctx, result.Subject, false, "HandingOver", result.Progress())
		case result.Progress() != lastLogged:
			lastLogged = result.Progress()
			g.Log.Info(lastLogged, "pod", result.String())
		}
		wasStuck = result.State != nil && result.Stuck
		if !result.Advanced {
			clock.Sleep(ctx, reconcileEvery)
		}
	}
}

func (g *guard) recordEnd(ctx context.Context, state *handover.State) {
	switch {
	case state.Failure != "":
		g.metrics.handovers.WithLabelValues("failed").Inc()
		g.recordEvent(ctx, state.Subject, true, "HandoverFailed", state.Failure)
	case len(state.Peers) == 0: // It ended before the step safe had passed.
		g.metrics.handovers.WithLabelValues("dropped").Inc()
		g.recordEvent(ctx, state.Subject, false, "HandoverDropped", "its eviction is no longer wanted")
	default:
		g.metrics.handovers.WithLabelValues("done").Inc()
		g.recordEvent(ctx, state.Subject, false, "HandedOver", "it has left "+state.Node)
	}
}

// watchDeadlines warns once of each pod that has waited for four fifths of the time that its drainer allows.
// It returns those pods, which the next call takes as warned.
func (g *guard) watchDeadlines(ctx context.Context, requests []request, warned map[types.UID]bool) map[types.UID]bool {
	near := map[types.UID]bool{}
	var longest time.Duration
	for _, r := range requests {
		waited := g.api.Now().Sub(r.Requested)
		longest = max(longest, waited)
		if waited < g.Deadline*4/5 {
			continue
		}
		near[r.Pod.UID] = true
		if !warned[r.Pod.UID] {
			message := fmt.Sprintf("its eviction has waited for %s, and may be forced after %s",
				waited.Round(time.Second), g.Deadline)
			g.recordEvent(ctx, r.Subject, true, "HandoverNearDeadline", message)
		}
	}
	g.metrics.nearDeadline.Set(float64(len(near)))
	g.metrics.longestWait.Set(longest.Seconds())
	return near
}

// recordEvent records the Event on the workload, which outlives the pod.
func (g *guard) recordEvent(ctx context.Context, s handover.Subject, warning bool, reason, message string) {
	g.Log.Info(message, "pod", s.String(), "event", reason)
	about := corev1.ObjectReference{
		APIVersion: s.Workload.APIVersion,
		Kind:       s.Workload.Kind,
		Namespace:  s.Namespace,
		Name:       s.Workload.Name,
		UID:        s.Workload.UID,
	}
	if err := g.api.Event(ctx, about, warning, reason, "Pod "+s.Pod.Name+": "+message); err != nil {
		g.Log.Warn("an Event could not be recorded", "error", err)
	}
}
