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
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	defaultAPIPort = 6443
	// balancerTimeout allows for a cloud API, which needs several slow calls.
	balancerTimeout = 15 * time.Second
)

func byGapSource(a, b cluster.ReadError) int { return cmp.Compare(a.Source, b.Source) }

func (p *pass) readMachines(ctx context.Context) capi.State {
	if p.Cluster == nil {
		return capi.State{}
	}
	state, err := p.Cluster.Read(ctx)
	if err != nil {
		p.gap(cluster.SourceMachines, err)
	}
	p.snapshot.ControlPlane = state.ControlPlane
	return state
}

func (p *pass) readGroups(ctx context.Context) {
	if p.Cluster == nil || !p.options.Groups {
		return
	}
	groups, err := p.Cluster.Groups(ctx)
	if p.snapshot.Groups = groups; err != nil {
		p.gap(cluster.SourceMachines, err)
	}
}

// findSelf reports whether the cluster has just turned out to hold its own Cluster object.
// It costs nothing unless a Node carries Cluster API's annotations.
func (p *pass) findSelf(ctx context.Context, objects survey) bool {
	if p.Cluster != nil || p.observer.checkedSelfManaged || p.conn == nil || p.Hosts != nil || !slices.ContainsFunc(objects.nodes, capi.MadeByClusterAPI) {
		return false
	}
	p.observer.checkedSelfManaged = true
	ctx, cancel := context.WithTimeout(ctx, p.deadline)
	defer cancel()
	management, err := capi.Discover(ctx, p.API)
	if err != nil { // The other ways to etcd remain.
		return false
	}
	self, _ := management.Self(ctx)
	if self == nil {
		return false
	}
	p.SetCluster(self)
	p.snapshot.Target.Name, p.snapshot.Target.Namespace = p.Cluster.Name, p.Cluster.Namespace
	return true
}

// hostFacts is an inventory host and its answer. facts is nil unless answer is OK.
type hostFacts struct {
	inventory.Host
	ssh    *host.Host
	answer cluster.ProbeResult
	facts  *hostfacts.Facts
}

func (p *pass) readHosts(ctx context.Context) []hostFacts {
	if p.Hosts == nil {
		return nil
	}
	concerned := p.Hosts.Relevant()
	hosts := make([]hostFacts, len(concerned))
	var all sync.WaitGroup
	for i, listed := range concerned {
		all.Go(func() { hosts[i] = p.readHost(ctx, listed) })
	}
	all.Wait()
	return hosts
}

func (p *pass) readHost(ctx context.Context, listed inventory.Host) hostFacts {
	name := listed.Name
	if p.previous != nil && p.previous.Host(name) != nil {
		name = p.previous.Host(name).Name // It may go by its Node's name.
	}
	limit := p.limitFor(name, p.deadline)
	h := hostFacts{Host: listed, ssh: p.Hosts.SSH(listed.Name)}
	// A silent host gets no more time than any question, but a login and sudo come on top of one.
	reading, cancel := context.WithTimeout(ctx, limit+limit/3)
	defer cancel()
	err := within(reading, limit, h.ssh.Connect)
	loggedIn := err == nil
	if loggedIn {
		h.facts, err = hostfacts.Gather(reading, h.ssh)
	}
	h.answer = probe.Classify(err)
	switch {
	case err == nil, ctx.Err() != nil:
	case reading.Err() == nil && !errors.Is(err, host.ErrUnreachable): // sshd spoke, so the host is up.
		h.answer = cluster.ProbeResult{State: cluster.Failed, Cause: strings.TrimPrefix(err.Error(), h.Name+": ")}
	case loggedIn && p.doubtedOn(name) && sshdAnswers(ctx, h.ssh, p.Timeout):
		const cause = "it is up, but did not finish a command in time"
		h.answer = cluster.ProbeResult{State: cluster.Failed, Reason: cluster.ReasonTimeout, Cause: cause}
	}
	return h
}

// widen reports whether a node or a member has turned out to run on a host that the inventory
// describes but lists in neither group, as one does that is meant to leave. The next look reads it.
func (p *pass) widen() bool {
	if p.Hosts == nil {
		return false
	}
	var urls []string
	for _, seat := range p.snapshot.Membership().Members {
		if p.snapshot.Host(seat.Host) == nil {
			urls = append(urls, seat.PeerURLs...)
		}
	}
	for _, node := range p.snapshot.Nodes {
		for _, address := range node.Addresses {
			if p.snapshot.Host(node.Name) == nil {
				urls = append(urls, "https://"+net.JoinHostPort(address, "1"))
			}
		}
	}
	return len(urls) > 0 && p.Hosts.IncludeAt(urls)
}

// detours lists the apiservers that can be asked without the endpoint.
func detours(machines capi.State, hosts []hostFacts) []kube.DirectEndpoint {
	var ways []kube.DirectEndpoint
	for _, h := range hosts {
		if pod := h.facts.StaticPod(kube.APIServer); pod != nil {
			address := net.JoinHostPort(cmp.Or(kube.Flag(pod, "advertise-address"), "127.0.0.1"), strconv.Itoa(portOf(pod, defaultAPIPort)))
			ways = append(ways, kube.DirectEndpoint{Node: h.Name, Address: address, Dial: host.DialFrom(h.ssh, address)})
		}
	}
	// Every Machine is tried at its likeliest address before any is tried at its next.
	var later []kube.DirectEndpoint
	for _, port := range machines.APIPorts {
		for _, machine := range machines.Machines {
			for i, address := range slices.Concat(firstOf(machine.Addresses), firstOf(machine.OtherAddresses)) {
				way := kube.DirectEndpoint{
					Node:    cmp.Or(machine.Node, machine.Name),
					Address: net.JoinHostPort(address, strconv.Itoa(port)),
				}
				if i == 0 {
					ways = append(ways, way)
				} else {
					later = append(later, way)
				}
			}
		}
	}
	return append(ways, later...)
}

func firstOf(addresses []string) []string { return addresses[:min(len(addresses), 1)] }

func (p *pass) readOperation(ctx context.Context) {
	if p.observer.ReadOperation == nil || p.Cluster == nil && p.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, p.deadline)
	defer cancel()
	operation, err := p.observer.ReadOperation(ctx)
	if p.snapshot.Operation = operation; err != nil {
		p.gap(cluster.SourceOperation, err)
	}
}

// readKubeadmConfig matters only for an external etcd, and only where kubeadm made the cluster.
func (p *pass) readKubeadmConfig(ctx context.Context) {
	if !p.snapshot.Etcd.External || p.conn == nil || len(p.snapshot.Nodes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, p.deadline)
	defer cancel()
	if config, err := kubeadm.ReadConfig(ctx, p.conn); err == nil {
		p.snapshot.Etcd.KubeadmEndpoints = config.EtcdEndpoints()
	}
}

func (p *pass) readBalancer(ctx context.Context) {
	if p.options.SkipBalancer {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, max(balancerTimeout, p.Timeout))
	defer cancel()
	var balancer *cluster.Balancer
	err := p.ConnectBalancer(ctx)
	if err == nil && p.Balancer == nil {
		return
	}
	if err == nil {
		balancer, err = p.Balancer.Read(ctx)
	}
	if err != nil {
		balancer = &cluster.Balancer{Kind: p.BalancerKind, Answer: probe.Unknown(err)}
	}
	slices.SortStableFunc(balancer.Backends, func(a, b cluster.Backend) int { return cmp.Compare(a.Name, b.Name) })
	p.snapshot.Balancer = balancer
}
