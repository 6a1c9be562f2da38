package observe

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const defaultAPIPort = 6443

func bySource(a, b cluster.ReadError) int { return cmp.Compare(a.Source, b.Source) }

func (ob *observation) readMachines(ctx context.Context) capi.State {
	if ob.Cluster == nil {
		return capi.State{}
	}
	state, err := ob.Cluster.Read(ctx)
	ob.addReadError(cluster.SourceMachines, err)
	ob.snapshot.ControlPlane = state.ControlPlane
	return state
}

func (ob *observation) readGroups(ctx context.Context) {
	if ob.Cluster == nil || !ob.options.Groups {
		return
	}
	groups, err := ob.Cluster.Groups(ctx)
	ob.snapshot.Groups = groups
	ob.addReadError(cluster.SourceMachines, err)
}

// detectSelfManaged reports whether the cluster has just turned out to hold its own Cluster object.
// It costs nothing unless a Node carries Cluster API's annotations.
func (ob *observation) detectSelfManaged(ctx context.Context, objects apiObjects) bool {
	undecided := ob.Cluster == nil && ob.Hosts == nil && !ob.observer.checkedSelfManaged
	if !undecided || ob.conn == nil || !slices.ContainsFunc(objects.nodes, capi.MadeByClusterAPI) {
		return false
	}
	ob.observer.checkedSelfManaged = true
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	management, err := capi.Discover(ctx, ob.API)
	if err != nil { // The other sources of etcd credentials remain.
		return false
	}
	self, _ := management.Self(ctx)
	if self == nil {
		return false
	}
	ob.SetCluster(self)
	ob.snapshot.Target.Name, ob.snapshot.Target.Namespace = ob.Cluster.Name, ob.Cluster.Namespace
	return true
}

// inventoryHost is an inventory host and its answer. facts is nil unless answer is OK.
type inventoryHost struct {
	inventory.Host
	ssh    *host.Host
	result cluster.ProbeResult
	facts  *hostfacts.Facts
}

func (ob *observation) readHosts(ctx context.Context) []inventoryHost {
	if ob.Hosts == nil {
		return nil
	}
	relevant := ob.Hosts.Relevant()
	hosts := make([]inventoryHost, len(relevant))
	var all sync.WaitGroup
	for i, listed := range relevant {
		all.Go(func() { hosts[i] = ob.readHost(ctx, listed) })
	}
	all.Wait()
	return hosts
}

func (ob *observation) readHost(ctx context.Context, listed inventory.Host) inventoryHost {
	name := listed.Name
	if ob.previous != nil && ob.previous.Host(name) != nil {
		name = ob.previous.Host(name).Name // It may go by its Node's name.
	}
	limit := ob.limitFor(name, ob.deadline)
	h := inventoryHost{Host: listed, ssh: ob.Hosts.SSH(listed.Name)}
	// Connecting has the same deadline as any probe. Logging in and sudo come on top of it.
	reading, cancel := context.WithTimeout(ctx, limit+limit/3)
	defer cancel()
	err := within(reading, limit, h.ssh.Connect)
	loggedIn := err == nil
	if loggedIn {
		h.facts, err = hostfacts.Gather(reading, h.ssh)
	}
	h.result = probe.Classify(err)
	switch {
	case err == nil, ctx.Err() != nil:
	case reading.Err() == nil && !errors.Is(err, host.ErrUnreachable): // sshd spoke, so the host is up.
		h.result = cluster.ProbeResult{State: cluster.Failed, Cause: strings.TrimPrefix(err.Error(), h.Name+": ")}
	case loggedIn && ob.isRetrying(name) && sshdAnswers(ctx, h.ssh, ob.Timeout):
		const cause = "it is up, but did not finish a command in time"
		h.result = cluster.ProbeResult{State: cluster.Failed, Reason: cluster.ReasonTimeout, Cause: cause}
	}
	if err != nil && !strings.Contains(h.result.Cause, h.ssh.Route()) {
		h.result.Cause = strings.TrimPrefix(h.result.Cause, h.Name+": ") + "; tried " + h.ssh.Route()
	}
	return h
}

// includeUngroupedHosts reports whether a node or a member runs on a host that the inventory describes but lists
// in neither group, like one that is about to be removed. The next observation reads that host.
func (ob *observation) includeUngroupedHosts() bool {
	if ob.Hosts == nil {
		return false
	}
	var urls []string
	foundMember := false
	for _, member := range ob.snapshot.Membership().Members {
		if ob.snapshot.Etcd.External && ob.Hosts.IncludeMember(member.PeerURLs) {
			foundMember = true
		}
		if ob.snapshot.Host(member.Host) == nil {
			urls = append(urls, member.PeerURLs...)
		}
	}
	for _, node := range ob.snapshot.Nodes {
		for _, address := range node.Addresses {
			if ob.snapshot.Host(node.Name) == nil {
				urls = append(urls, "https://"+net.JoinHostPort(address, "1"))
			}
		}
	}
	return ob.Hosts.IncludeAt(urls) || foundMember
}

// directEndpoints lists the apiservers that can be reached without the API endpoint.
func directEndpoints(machines capi.State, hosts []inventoryHost) []kube.DirectEndpoint {
	var endpoints []kube.DirectEndpoint
	for _, h := range hosts {
		pod := h.facts.StaticPod(kube.APIServer)
		if pod != nil {
			ip := cmp.Or(kube.Flag(pod, "advertise-address"), "127.0.0.1")
			address := net.JoinHostPort(ip, strconv.Itoa(portOf(pod, defaultAPIPort)))
			endpoints = append(endpoints, kube.DirectEndpoint{
				Node:    h.Name,
				Address: address,
				Dial:    host.DialFrom(h.ssh, address),
			})
		}
	}
	// Every Machine is tried at its likeliest address before any is tried at its next.
	var later []kube.DirectEndpoint
	for _, port := range machines.APIPorts {
		for _, machine := range machines.Machines {
			for i, address := range slices.Concat(firstOf(machine.Addresses), firstOf(machine.OtherAddresses)) {
				endpoint := kube.DirectEndpoint{
					Node:    cmp.Or(machine.Node, machine.Name),
					Address: net.JoinHostPort(address, strconv.Itoa(port)),
				}
				if i == 0 {
					endpoints = append(endpoints, endpoint)
				} else {
					later = append(later, endpoint)
				}
			}
		}
	}
	return append(endpoints, later...)
}

func firstOf(addresses []string) []string { return addresses[:min(len(addresses), 1)] }

func (ob *observation) readOperation(ctx context.Context) {
	if ob.observer.ReadOperation == nil || ob.Cluster == nil && ob.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	operation, err := ob.observer.ReadOperation(ctx)
	ob.snapshot.Operation = operation
	ob.addReadError(cluster.SourceOperation, err)
}

// readKubeadmConfig matters only for an external etcd, and only where kubeadm made the cluster.
func (ob *observation) readKubeadmConfig(ctx context.Context) {
	if !ob.snapshot.Etcd.External || ob.conn == nil || len(ob.snapshot.Nodes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	if config, err := kubeadm.ReadConfig(ctx, ob.conn); err == nil {
		ob.snapshot.Etcd.KubeadmEndpoints = config.EtcdEndpoints()
	}
}
