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
	scanEvery = 500 * time.Millisecond
	turnEvery = time.Second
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
	defer g.metrics.resign()
	defer drivers.Wait()
	drivers.Go(func() { g.keepBudgets(ctx) })
	for clock.Sleep(ctx, scanEvery) {
		if !g.caches.synced() {
			continue
		}
		wanted := g.wanted(ctx)
		warned = g.watchDeadlines(ctx, wanted, warned)
		for _, subject := range g.due(wanted) {
			if _, busy := running.LoadOrStore(subject.Workload.UID, true); !busy {
				drivers.Go(func() {
					defer running.Delete(subject.Workload.UID)
					g.drive(ctx, subject)
					clock.Sleep(ctx, turnEvery) // The caches have yet to show how it ended.
				})
			}
		}
	}
}

// request is a pod that a drainer is waiting for.
type request struct {
	handover.Subject
	failed time.Time
}

// wanted lists the requests, the oldest first, and takes the marks off pods whose drainer has given up.
func (g *guard) wanted(ctx context.Context) []request {
	var requests []request
	for _, p := range g.caches.markedPods() {
		subject, _ := handover.SubjectOf(p, g.caches.find)
		if retried, _ := time.Parse(time.RFC3339, p.Annotations[handover.Retried]); g.api.Now().Sub(retried) > handover.RequestLife {
			ctx, cancel := context.WithTimeout(ctx, callLimit)
			_ = handover.Mark(ctx, g.api.Conn(), p, nil, map[string]string{handover.Requested: "", handover.Retried: ""}) // The next scan tries again.
			cancel()
		} else if subject != nil {
			r := request{Subject: *subject}
			r.Requested, _ = time.Parse(time.RFC3339, p.Annotations[handover.Requested])
			when, _, _ := strings.Cut(p.Annotations[handover.Failed], " ")
			r.failed, _ = time.Parse(time.RFC3339, when)
			requests = append(requests, r)
		}
	}
	slices.SortFunc(requests, func(a, b request) int { return a.Requested.Compare(b.Requested) })
	return requests
}

// due puts the unfinished first, whoever began them.
func (g *guard) due(wanted []request) []handover.Subject {
	var subjects []handover.Subject
	for _, state := range g.caches.handovers() {
		subjects = append(subjects, state.Subject)
	}
	g.metrics.active.Set(float64(len(subjects)))
	for _, r := range wanted {
		if g.api.Now().Sub(r.failed) > retryAfter {
			subjects = append(subjects, r.Subject)
		}
	}
	return subjects
}

func (g *guard) drive(ctx context.Context, subject handover.Subject) {
	said, stuck := "", false
	for ctx.Err() == nil {
		turn, err := g.runner.Reconcile(ctx, subject)
		switch {
		case err != nil:
			if said != err.Error() && ctx.Err() == nil {
				said = err.Error()
				g.Log.Warn("a turn failed", "pod", subject.String(), "error", err)
			}
		case turn.State == nil, turn.Holder != "":
			return
		case turn.Ended && turn.Failure != "":
			g.metrics.handovers.WithLabelValues("failed").Inc()
			g.announce(ctx, turn.Subject, true, "HandoverFailed", turn.Failure)
			return
		case turn.Ended && len(turn.Peers) == 0:
			g.metrics.handovers.WithLabelValues("dropped").Inc()
			g.announce(ctx, turn.Subject, false, "HandoverDropped", "its eviction is no longer wanted")
			return
		case turn.Ended:
			g.metrics.handovers.WithLabelValues("done").Inc()
			g.announce(ctx, turn.Subject, false, "HandedOver", "it has left "+turn.Node)
			return
		case turn.Stuck && !stuck:
			g.announce(ctx, turn.Subject, true, "HandoverStuck", turn.Progress())
		case turn.Advanced && (turn.Phase == handover.Raise || turn.Phase == handover.Transfer):
			g.announce(ctx, turn.Subject, false, "HandingOver", turn.Progress())
		case turn.Progress() != said:
			said = turn.Progress()
			g.Log.Info(said, "pod", turn.String())
		}
		if stuck = turn.State != nil && turn.Stuck; !turn.Advanced {
			clock.Sleep(ctx, turnEvery)
		}
	}
}

// watchDeadlines warns once of each pod that has waited for four fifths of the time that its drainer allows.
func (g *guard) watchDeadlines(ctx context.Context, wanted []request, warned map[types.UID]bool) map[types.UID]bool {
	near, longest := map[types.UID]bool{}, time.Duration(0)
	for _, r := range wanted {
		waited := g.api.Now().Sub(r.Requested)
		if longest = max(longest, waited); waited < g.Deadline*4/5 {
			continue
		}
		if near[r.Pod.UID] = true; !warned[r.Pod.UID] {
			g.announce(ctx, r.Subject, true, "HandoverNearDeadline", fmt.Sprintf("its eviction has waited for %s, and may be forced after %s", waited.Round(time.Second), g.Deadline))
		}
	}
	g.metrics.nearDeadline.Set(float64(len(near)))
	g.metrics.longestWait.Set(longest.Seconds())
	return near
}

// announce records the Event on the workload, which outlives the pod.
func (g *guard) announce(ctx context.Context, s handover.Subject, warning bool, reason, message string) {
	g.Log.Info(message, "pod", s.String(), "event", reason)
	about := corev1.ObjectReference{APIVersion: s.Workload.APIVersion, Kind: s.Workload.Kind, Namespace: s.Namespace, Name: s.Workload.Name, UID: s.Workload.UID}
	if err := g.api.Event(ctx, about, warning, reason, "Pod "+s.Pod.Name+": "+message); err != nil {
		g.Log.Warn("an Event could not be recorded", "error", err)
	}
}
