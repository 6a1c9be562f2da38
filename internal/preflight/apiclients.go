package preflight

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

// checkAPIClients puts in the plan what has to change so that every client of the API follows the control plane.
// It refuses a removal if a node that needs such a change cannot be read, or cannot be changed.
func (c *checker) checkAPIClients(ctx context.Context, nodes []corev1.Node, config *kubeadm.Config) error {
	change, err := c.ClientChange(ctx, slices.Concat(c.Targets.Joining, c.Targets.Staying), c.Targets.Leaving)
	if err != nil {
		return err
	}
	err = c.checkConfigMaps(ctx, change)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if len(c.Targets.Leaving) > 0 && !inspect.IsReady(&node) {
			c.notReady = append(c.notReady, node.Name)
		}
	}
	// A worker that joins the control plane gets its peers' settings.
	others := plan.Filter(nodes, func(n corev1.Node) bool { return !plan.Includes(c.Targets.Joining, n.Name) })
	clients := c.InspectClients(ctx, change, others)
	c.reportClients(clients)

	hasProxy := slices.ContainsFunc(clients, func(client inspect.Client) bool { return client.HasProxy })
	c.clients.EveryNode = hasProxy || c.workerProxy != "" || c.endpointIsLocal(ctx, config)
	c.checkUnread(plan.Filter(clients, func(client inspect.Client) bool {
		return client.Err != nil && client.Node.Ready && client.Node.Role != nodelocal.Leaving
	}))
	return nil
}

func (c *checker) checkConfigMaps(ctx context.Context, change nodelocal.Change) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	edits, err := kube.Read(ctx, c.Clients.API, func(ctx context.Context, conn *kube.Conn) ([]string, error) {
		return nodelocal.InspectConfigMaps(ctx, conn, change)
	})
	for _, edit := range edits {
		c.note("%s", edit)
		c.clients.Needed = true
	}
	return err
}

// reportClients gives one line to all nodes that share an edit or a problem.
func (c *checker) reportClients(clients []inspect.Client) {
	edits := map[string][]string{}
	problems := map[nodelocal.Problem][]string{}
	slices.SortFunc(clients, func(a, b inspect.Client) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	for _, client := range clients {
		for _, edit := range client.Edits {
			edits[edit.Description] = append(edits[edit.Description], client.Node.Name)
		}
		for _, problem := range client.Problems {
			problems[problem] = append(problems[problem], client.Node.Name)
		}
	}
	for description, names := range edits {
		c.note("On %s, %s.", prose.ShortList(slices.Compact(names)), description)
		c.clients.Needed = true
	}
	for problem, names := range problems {
		fact := fmt.Sprintf("%s, %s", prose.ShortList(names), problem.Fact)
		if problem.DependsOn == "" {
			c.note("On %s. %s", fact, problem.Hint)
		} else {
			c.depends("endpoint", problem.DependsOn, problem.Hint, "on "+fact)
		}
	}
}

// depends refuses the removal of a node that others need. One that is down serves nobody, so
// its removal takes nothing away, and must not be held up.
func (c *checker) depends(check, leaver, hint, fact string) {
	node := c.Snapshot.Node(leaver)
	serves := node != nil && (node.APIServer.Probe.OK() || check != "endpoint" && node.Kubelet.OK())
	if serves {
		c.fail(check, leaver, hint, "%s", fact)
		return
	}
	text := fmt.Sprintf("%s is down, and %s. %s", leaver, fact, hint)
	c.note("%s", text)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextSteps = append(c.nextSteps, text)
}

// checkUnread refuses a removal where each node has its own route to the API.
// Otherwise the nodes' heartbeats are left to show a dependency, before the point of no return.
func (c *checker) checkUnread(unread []inspect.Client) {
	if len(unread) == 0 {
		return
	}
	causes := map[string]error{}
	for _, client := range unread {
		causes[client.Node.Name] = client.Err
	}
	names := slices.Sorted(maps.Keys(causes))
	fact := fmt.Sprintf("%s could not be asked how they reach the API (%v)", prose.ShortList(names), causes[names[0]])
	switch {
	case c.clients.EveryNode && len(c.Targets.Leaving) == 0:
		c.note("%s, so they may not use the new nodes.", fact)
	case c.clients.EveryNode:
		for _, t := range c.Targets.Leaving {
			c.depends("endpoint", t.Name, "List them in the inventory, with SSH access.",
				"each node has its own list of apiservers, and "+fact)
		}
	case len(c.Targets.Leaving) > 0:
		c.note("%s. Their heartbeats are checked before any member is removed.", fact)
	}
}

// endpointIsLocal reports whether the endpoint is loopback on the control plane, so that it must be something else on
// workers.
func (c *checker) endpointIsLocal(ctx context.Context, config *kubeadm.Config) bool {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	question := "resolve=" + config.EndpointHost()
	var (
		isLocal atomic.Bool
		all     sync.WaitGroup
	)
	for _, peer := range c.Readable(c.Targets.Staying, c.Targets.Leaving) {
		all.Go(func() {
			found, err := inspect.Ask(ctx, c.SSH(peer), question)
			if err != nil || slices.ContainsFunc(found[question], inspect.IsLoopback) {
				isLocal.Store(true)
			}
		})
	}
	all.Wait()
	return isLocal.Load()
}

// noteWorkerProxies is for an operation that restarts apiservers, and leaves their list as it is.
func (c *checker) noteWorkerProxies(ctx context.Context) {
	program, err := c.WorkerProxy(ctx)
	c.clients.EveryNode = err == nil && program != "" && len(c.Snapshot.Nodes) > 1
	if c.clients.EveryNode {
		c.note("While an apiserver restarts, its host rejects new connections to it, "+
			"so that %s on each worker uses the others.", program)
	}
}

// joinRoute returns the host:port through which a host will join. That is the given one, unless it belongs to an
// unhealthy node, which the plan takes out of every setting first.
func (c *checker) joinRoute(hostPort string, peer plan.Target) string {
	for _, t := range c.Targets.Leaving {
		if t.Unhealthy && slices.Contains(c.addressesOf(t), hostOf(hostPort)) {
			return net.JoinHostPort(peer.Address, portOf(hostPort))
		}
	}
	return hostPort
}
