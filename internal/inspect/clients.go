package inspect

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

const (
	// nodesReadAtOnce keeps within the default MaxStartups of a bastion's sshd, which drops logins beyond ten.
	nodesReadAtOnce = 10
	readNodeTimeout = 20 * time.Second
	apiTimeout      = 30 * time.Second
)

var errNotInInventory = errors.New("not in the inventory")

// Client is a node as a client of the API, and what a change of the control plane means for it.
type Client struct {
	Node nodelocal.Node
	nodelocal.Inspection
	// Err says why the node could not be read.
	Err error
}

// WorkerProxy returns the proxy that an installer runs on each worker, or "" if there is none.
func (in Inspector) WorkerProxy(ctx context.Context) (proxy.Program, error) {
	if in.Clients.API == nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return kube.Read(ctx, in.Clients.API, func(ctx context.Context, conn *kube.Conn) (proxy.Program, error) {
		return nodelocal.DetectProxy(ctx, conn)
	})
}

// ClientChange returns the change that has clients use the serving nodes, and not the removed ones.
func (in Inspector) ClientChange(ctx context.Context, serving, removed []plan.Target) (nodelocal.Change, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return kube.Read(ctx, in.Clients.API, func(ctx context.Context, conn *kube.Conn) (nodelocal.Change, error) {
		change := nodelocal.Change{Serving: in.Servers(serving...), Removed: in.Servers(removed...)}
		config, err := kubeadm.ReadConfig(ctx, conn)
		if err != nil {
			return change, err
		}
		change.Endpoint = config.Endpoint()
		change.KubeProxyHost, err = nodelocal.KubeProxyHost(ctx, conn)
		return change, err
	})
}

// Servers returns the targets' apiservers. A target that is not a node now has the port of those that are.
func (in Inspector) Servers(targets ...plan.Target) nodelocal.Servers {
	var servers nodelocal.Servers
	for _, t := range targets {
		server := nodelocal.Server{Name: t.Name, Address: t.Address, Port: in.Snapshot.Nodes[0].APIPort}
		node := in.Snapshot.Node(t.Name)
		if node != nil {
			server.OtherAddresses = node.Addresses
			server.Port = node.APIPort
		}
		// The Node's first address may be on another network than the one for which its certificate is valid.
		advertised := kube.Flag(in.Clients.Facts(t.Name).StaticPod(kube.APIServer), "advertise-address")
		if slices.Contains(server.OtherAddresses, advertised) {
			server.Address = advertised
		}
		servers = append(servers, server)
	}
	return servers
}

// InspectClients reads the nodes. It leaves out those that leave and are down, since nothing depends on them.
func (in Inspector) InspectClients(ctx context.Context, c nodelocal.Change, nodes []corev1.Node) []Client {
	hosts := hostsByAddress(in.Clients.Hosts.Inventory)
	var clients []Client
	for i := range nodes {
		node := in.clientNode(&nodes[i], c, hosts)
		if node.Role != nodelocal.Leaving || in.Clients.Facts(node.Name) != nil {
			clients = append(clients, Client{Node: node, Err: errNotInInventory})
		}
	}
	var reads errgroup.Group
	reads.SetLimit(nodesReadAtOnce)
	for i := range clients {
		client := &clients[i]
		if client.Node.Host.Host == nil {
			continue
		}
		reads.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, readNodeTimeout)
			defer cancel()
			client.Inspection, client.Err = client.Node.Inspect(ctx, c)
			return nil
		})
	}
	_ = reads.Wait()
	return clients
}

// clientNode logs in only where the inventory says. A Node's own addresses merely choose among those hosts.
func (in Inspector) clientNode(object *corev1.Node, c nodelocal.Change, hosts map[string]string) nodelocal.Node {
	node := nodelocal.Node{Name: object.Name, Ready: IsReady(object)}
	isRemoved := slices.ContainsFunc(c.Removed, func(s nodelocal.Server) bool { return s.Name == object.Name })
	switch {
	case isRemoved && in.Targets.Find(object.Name).Worker:
		node.Role = nodelocal.Demoted
	case isRemoved:
		node.Role = nodelocal.Leaving
	case in.Snapshot.Node(object.Name) != nil:
		node.Role = nodelocal.ControlPlane
	}
	node.BalancerOwnsProxy = node.Role != nodelocal.Worker && in.Snapshot.Balancer != nil

	name := hosts[object.Name]
	for _, address := range object.Status.Addresses {
		if name == "" {
			name = hosts[address.Address]
		}
	}
	if name != "" {
		node.Host = host.Verified{Host: in.Clients.Hosts.SSH(name), MachineID: object.Status.NodeInfo.MachineID}
	}
	return node
}

// hostsByAddress finds the inventory's name for a host by any name or address that the inventory gives it.
func hostsByAddress(hosts *inventory.Inventory) map[string]string {
	names := map[string]string{}
	for _, h := range hosts.Hosts {
		names[h.Name] = h.Name
		names[h.SSH.Address] = h.Name
		for _, address := range h.InternalAddresses {
			names[address.String()] = h.Name
		}
	}
	return names
}
