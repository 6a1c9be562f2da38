package preflight

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

// drainsCheckedAtOnce bounds the lists of pods that the API serves at one time.
const drainsCheckedAtOnce = 5

// Turns checks the hosts of an operation that takes them out of service one after another. It returns them with
// what names them one by one, and the notes for the plan. If drained, it refuses pods that a drain would.
func Turns(
	ctx context.Context, in inspect.Inspector, targets []plan.Target, drained bool,
) ([]plan.Target, []string, error) {
	c := newChecker(in)
	targets = slices.Clone(targets)
	if !apiAnswers(in) {
		return targets, nil, nil
	}
	var checks errgroup.Group
	checks.SetLimit(drainsCheckedAtOnce)
	for _, t := range targets {
		if drained && t.NodeUID != "" {
			checks.Go(func() error { c.checkDrainable(ctx, t); return nil })
		}
	}
	_ = checks.Wait()
	isNode := func(t plan.Target) bool { return in.Snapshot.Node(t.Name) != nil }
	if len(in.Snapshot.Nodes) > 1 && slices.ContainsFunc(targets, isNode) {
		pinned := c.findPinned(ctx)
		program, _ := c.WorkerProxy(ctx) // A proxy that is not found only costs its clients a retry.
		for i, t := range targets {
			targets[i].Pinned = slices.Contains(pinned, t.Name)
			targets[i].InProxies = program != "" && isNode(t)
		}
	}
	return targets, c.notes, c.verdict()
}

func (c *checker) checkDrainable(ctx context.Context, t plan.Target) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	handovers := &handover.Runner{API: c.Clients.API}
	listed, err := handovers.ListPods(ctx, t.Name, c.Drain)
	if err != nil {
		c.fail("drain", t.Name, "Move those pods, or give that flag.", "it cannot be drained: %v", err)
		return
	}
	for _, subject := range listed.Handovers {
		_, err := handovers.Check(ctx, subject)
		if err != nil {
			c.fail("drain", t.Name, inspect.FixPolicyHint, "pod %s cannot be handed over: %v", subject, err)
		}
	}
}

// Pinned returns the control-plane nodes that another node knows as its only apiserver, and the notes for the plan.
func Pinned(ctx context.Context, in inspect.Inspector) (nodes, notes []string) {
	if !apiAnswers(in) || len(in.Snapshot.Nodes) < 2 {
		return nil, nil
	}
	c := newChecker(in)
	nodes = c.findPinned(ctx)
	return nodes, c.notes
}

func apiAnswers(in inspect.Inspector) bool {
	return in.Clients.API != nil && in.Snapshot.API != nil && in.Snapshot.API.Answer.OK()
}

// findPinned returns the control-plane nodes that another node's /etc/hosts gives for the endpoint.
func (c *checker) findPinned(ctx context.Context) []string {
	change, err := c.ClientChange(ctx, c.NodeTargets(func(string) bool { return true }), nil)
	if err != nil || change.EndpointName() == "" {
		return nil
	}
	var mu sync.Mutex
	var pinned []string
	unread, err := c.OnEveryNode(ctx, func(ctx context.Context, node nodelocal.Node) error {
		names, err := node.PinnedTo(ctx, change)
		mu.Lock()
		defer mu.Unlock()
		pinned = append(pinned, slices.DeleteFunc(names, func(name string) bool { return name == node.Name })...)
		return err
	})
	names := slices.Sorted(maps.Keys(unread))
	switch {
	case err != nil:
		c.note("The nodes could not be asked how they reach the API: %v.", err)
	case len(names) > 0:
		c.note("%s could not be asked how they reach the API (%v). One that knows only a single apiserver "+
			"is cut off while that is down.", prose.ShortList(names), unread[names[0]])
	}
	return pinned
}
