package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

// updateNodeTimeout covers a reload, or a restart of the kubelet, on one node.
const updateNodeTimeout = 2 * time.Minute

// updateClients reads every node again, so an earlier attempt leaves it only the nodes that are still to change.
func (t task) updateClients(ctx context.Context) error {
	ctx, cancel := progress.Interruptible(ctx) // A node's change, once begun, finishes on its host.
	defer cancel()
	p := params[plan.ClientsParams](t)
	change, err := t.inspector().ClientChange(ctx, p.Serving, p.Removed)
	if err != nil {
		return err
	}
	objects, err := t.inspector().ListNodes(ctx)
	if err != nil {
		return err
	}
	progress.Report(ctx, fmt.Sprintf("reading %d nodes", len(objects)))
	clients := t.inspector().InspectClients(ctx, change, objects)
	err = requireUpdatable(clients, p)
	if err == nil {
		err = t.updateNodes(ctx, change, clients)
	}
	if err != nil {
		return err
	}

	progress.Report(ctx, "updating kubeadm's ConfigMaps and kube-proxy")
	err = nodelocal.UpdateConfigMaps(ctx, t.API.Conn(), change, t.Now())
	if err != nil {
		return err
	}
	var nodes []nodelocal.Node
	for _, client := range clients {
		nodes = append(nodes, client.Node)
	}
	return nodelocal.RestartKubeProxy(ctx, t.API.Conn(), nodes)
}

// requireUpdatable repeats the preflight checks, since a node may have changed or come since then.
func requireUpdatable(clients []inspect.Client, p plan.ClientsParams) error {
	if p.BestEffort {
		return nil
	}
	for _, client := range clients {
		needed := client.Node.Role == nodelocal.Demoted || p.EveryNode && client.Node.Role != nodelocal.Leaving
		if client.Err != nil && client.Node.Ready && needed {
			return fmt.Errorf("%s could not be asked how it reaches the API: %w", client.Node.Name, client.Err)
		}
		for _, problem := range client.Problems {
			if problem.DependsOn != "" {
				return retry.Permanentf("on %s, %s. %s", client.Node.Name, problem.Fact, problem.Hint)
			}
		}
	}
	return nil
}

func (t task) updateNodes(ctx context.Context, change nodelocal.Change, clients []inspect.Client) error {
	var pending []*inspect.Client
	for i := range clients {
		if clients[i].Err == nil && len(clients[i].Edits) > 0 {
			pending = append(pending, &clients[i])
		}
	}
	bestEffort := params[plan.ClientsParams](t).BestEffort
	var mu sync.Mutex
	started := 0
	err := nodelocal.Rolling(ctx, pending, func(ctx context.Context, client *inspect.Client) error {
		mu.Lock()
		started++
		progress.Report(ctx, fmt.Sprintf("updating %s (%d of %d)", client.Node.Name, started, len(pending)))
		mu.Unlock()
		nodeCtx, cancel := context.WithTimeout(ctx, updateNodeTimeout)
		defer cancel()
		client.Err = client.Node.Apply(nodeCtx, change, client.Edits)
		if bestEffort || !client.Node.Ready {
			return context.Cause(ctx)
		}
		return permanentIfItRan(client.Err)
	})
	if err == nil {
		t.noteSkipped(clients)
	}
	return err
}

// noteSkipped names the nodes that may still have the old list, if this cluster's workers have lists at all.
func (t task) noteSkipped(clients []inspect.Client) {
	hasLists := params[plan.ClientsParams](t).EveryNode || slices.ContainsFunc(clients, func(c inspect.Client) bool {
		return c.HasProxy || c.Node.Role == nodelocal.Worker && len(c.Edits) > 0
	})
	var skipped []string
	var cause error
	for _, client := range clients {
		if client.Err != nil && client.Node.Role != nodelocal.Leaving {
			skipped = append(skipped, client.Node.Name)
			cause = client.Err
		}
	}
	if hasLists && len(skipped) > 0 {
		t.op.Status.Notef("%s could not be updated (%v). Correct the list of apiservers there, in the proxy, "+
			"/etc/hosts or kubelet.conf.", prose.ShortList(skipped), cause)
	}
}

// restartAPIServer is [task.stopGracefully] and [task.awaitStartup]. Where each worker has a proxy, it keeps those
// away from the apiserver until that is ready again.
func (t task) restartAPIServer(ctx context.Context, restart func() (kubeadm.APIServer, error)) error {
	var hold *nodelocal.Hold
	var readmission time.Duration
	err := t.stopGracefully(ctx, func() (kubeadm.APIServer, error) {
		hold, readmission = t.beginHold(ctx)
		old, err := restart()
		clock.Sleep(ctx, quietTime)
		return old, err
	})
	if err == nil {
		err = t.awaitStartup(ctx)
	}
	if hold == nil {
		return err
	}
	if err != nil {
		_ = hold.End(ctx, 0)
		return err
	}
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	progress.Report(ctx, "the workers' proxies are kept away until the apiserver is ready")
	// The hold ends by itself, and whether the apiserver is ready is for the plan's next step to see.
	_ = hold.End(ctx, time.Minute)
	clock.Sleep(ctx, readmission)
	return nil
}

// beginHold returns nil if no hold is needed or possible. The restart goes ahead in either case.
func (t task) beginHold(ctx context.Context) (hold *nodelocal.Hold, readmission time.Duration) {
	if !t.apiServerServes() {
		return nil, 0
	}
	return t.holdFor(ctx, nodelocal.Hold.Begin)
}

// holdFor begins a hold in the given way, if each worker has a proxy.
func (t task) holdFor(
	ctx context.Context, begin func(nodelocal.Hold, context.Context) error,
) (hold *nodelocal.Hold, readmission time.Duration) {
	if len(t.snapshot.Nodes) < 2 {
		return nil, 0
	}
	program, err := t.inspector().WorkerProxy(ctx)
	if err != nil || program == "" {
		return nil, 0
	}
	hold = &nodelocal.Hold{Host: t.host(), Server: t.inspector().Servers(*t.target)[0]}
	err = begin(*hold, ctx)
	if err != nil && !errors.Is(err, context.Canceled) {
		t.op.Status.Notef("The workers' proxies could not be kept away from %s while its apiserver restarted, "+
			"so some requests may have failed: %v", t.target.Name, err)
	}
	return hold, nodelocal.ReadmissionTime(program, len(t.snapshot.Nodes))
}
