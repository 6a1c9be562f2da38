package scenario

import (
	"cmp"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	clusterID = 0xc1
	ca        = "sha256:ours"
	version   = "v1.34.3"
)

func ok() cluster.ProbeResult { return cluster.ProbeResult{State: cluster.OK} }

func result(state cluster.State) cluster.ProbeResult {
	causes := map[cluster.State]string{
		cluster.NoResponse: "no answer in time", cluster.Refused: "connection refused",
		cluster.Unknown: "no route to it is known",
	}
	return cluster.ProbeResult{State: state, Cause: causes[state]}
}

// unready is the answer of a process whose own check of that name fails.
func unready(check string) cluster.ProbeResult {
	result := cluster.ProbeResult{State: cluster.Failed, Reason: cluster.ReasonCheckFailed, Cause: "failing: " + check}
	if check == "etcd" {
		result.Reason = cluster.ReasonEtcdCheckFailed
	}
	return result
}

func failed(cause string) cluster.ProbeResult {
	return cluster.ProbeResult{State: cluster.Failed, Cause: cause}
}

// Snapshot is what an observer sees now. It shares no memory with the Cluster.
func (c *Cluster) Snapshot() *cluster.Snapshot {
	s := &cluster.Snapshot{
		Time:   Now(),
		Target: cluster.Target{Context: "prod"},
		Etcd:   cluster.Etcd{External: c.External},
	}
	if c.ControlPlane != nil {
		plane := *c.ControlPlane
		s.ControlPlane, s.Target = &plane, cluster.Target{Name: "wl", Namespace: "default", Context: "mgmt"}
	}
	if c.Pool != nil {
		pool := *c.Pool
		pool.Backends, s.Balancer = slices.Clone(pool.Backends), &pool
	}
	c.observeAPI(s)
	c.observeVIP(s)
	for _, h := range c.Hosts {
		listed := c.Inventory && !h.Vanished
		if listed {
			s.Hosts = append(s.Hosts, h.inventoryHost(c.External))
		}
		inAPI := h.Registered && s.Observed(cluster.SourceNodes)
		onDisk := listed && !h.Off && !h.Reset
		isNode := h.ControlPlane && !h.Vanished && (inAPI || h.Machine != nil || onDisk)
		if isNode {
			s.Nodes = append(s.Nodes, c.node(h, s))
		}
		if h.Member || isNode && !c.External {
			s.Etcd.Endpoints = append(s.Etcd.Endpoints, c.endpoint(h, s, isNode || listed))
		}
	}
	slices.SortFunc(s.Nodes, func(a, b cluster.Node) int { return cmp.Compare(a.Name, b.Name) })
	for _, detail := range c.details {
		detail(s)
	}
	return s
}

func (c *Cluster) observeAPI(s *cluster.Snapshot) {
	if c.NoAPI {
		return
	}
	s.API = &cluster.API{Answer: result(c.Endpoint), Readyz: result(c.Endpoint), CAs: []string{ca}}
	serving := slices.IndexFunc(c.Hosts, func(h *Host) bool {
		return h.ControlPlane && h.runs("apiserver") && c.reachesEtcd(h)
	})
	switch {
	case len(c.Hosts) == 0:
	case serving >= 0 && c.Endpoint != cluster.OK && (c.Inventory || c.ControlPlane != nil):
		s.API.Detour = c.Hosts[serving].Name
	case serving >= 0 || c.Endpoint != cluster.OK:
	case slices.ContainsFunc(c.Hosts, func(h *Host) bool { return h.ControlPlane && h.runs("apiserver") }):
		s.API.Answer, s.API.Readyz = failed("it answers from its cache, but its reads from etcd hang"), unready("etcd")
		s.ReadErrors = []cluster.ReadError{
			{Source: cluster.SourceLeases, Answer: cluster.ProbeResult{Cause: "no answer in time"}},
		}
		return
	default:
		s.API.Answer, s.API.Readyz = result(cluster.Refused), result(cluster.Refused)
	}
	if !connected(s) {
		for _, source := range []cluster.Source{cluster.SourceNodes, cluster.SourcePods, cluster.SourceLeases} {
			s.ReadErrors = append(s.ReadErrors, cluster.ReadError{
				Source: source,
				Answer: cluster.ProbeResult{Cause: s.API.Answer.Cause},
			})
		}
	}
}

// connected reports whether an apiserver relays our probes.
func connected(s *cluster.Snapshot) bool {
	return s.API != nil && (s.API.Answer.OK() || s.API.Detour != "")
}

func (c *Cluster) reachesEtcd(h *Host) bool {
	return h.Alone != 0 && h.runs("etcd") || c.Quorum() && (c.External || h.votes())
}

// ask is the result of a probe of a process that has a route to it.
func (h *Host) ask(process string) cluster.ProbeResult {
	switch {
	case h.Off:
		return result(cluster.NoResponse)
	case h.Faults[process] == "unseen":
		return result(cluster.Unknown)
	case h.Faults[process] != "", h.Reset && process != "sshd" && process != "etcd":
		return result(cluster.Refused)
	}
	return ok()
}

func (c *Cluster) overSSH(h *Host) bool { return c.Inventory && h.runs("sshd") }

func (h *Host) inventoryHost(external bool) cluster.Host {
	host := cluster.Host{
		Name:              h.Name,
		InventoryName:     h.Name,
		Addresses:         []string{h.Address},
		ControlPlaneGroup: !h.forEtcd(),
		EtcdGroup:         h.forEtcd() || external && h.Member,
		SSH:               h.ask("sshd"),
	}
	if !host.SSH.OK() {
		return host
	}
	host.MachineID = "id-" + h.Name
	if h.ControlPlane && !h.Reset {
		host.CA = ca
		host.Joined = true
		host.StaticPods = []string{"kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml"}
	}
	if h.Member && !external {
		host.StaticPods = slices.Insert(host.StaticPods, 0, "etcd.yaml")
	} else if h.Member {
		host.EtcdService = &cluster.EtcdService{Active: h.runs("etcd"), CreatedAt: h.Created}
	}
	return host
}

func (c *Cluster) node(h *Host, s *cluster.Snapshot) cluster.Node {
	node := cluster.Node{Name: h.Name, Addresses: []string{h.Address}, Zone: h.Zone, Created: h.Created, APIPort: 6443}
	inAPI := h.Registered && s.Observed(cluster.SourceNodes)
	if inAPI {
		node.UID = "node-" + h.ID.String()
		node.MachineID = "id-" + h.Name
		node.KubeletVersion = version
		node.Cordoned, node.BackendDrained = h.Cordoned, h.Drained
	}
	if h.Machine != nil {
		machine := *h.Machine
		node.Machine = &machine
	}
	// The apiserver's proxy reaches the kubelet and the apiserver. The rest takes a tunnel through the kubelet.
	byProxy := c.overSSH(h) || inAPI && connected(s)
	byTunnel := c.overSSH(h) || byProxy && h.runs("kubelet")
	component := func(process string, routed bool) cluster.Component {
		seen := cluster.Component{Probe: result(cluster.Unknown)}
		if routed {
			seen.Probe = h.ask(process)
		}
		if inAPI {
			seen.Pod = h.pod(process)
		}
		return seen
	}
	node.Kubelet, node.APIServer = component("kubelet", byProxy).Probe, component("apiserver", byProxy)
	node.ControllerManager, node.Scheduler = component("controller-manager", byTunnel), component("scheduler", byTunnel)
	if node.APIServer.Probe.OK() {
		node.Certificates = []cluster.Certificate{
			{Name: "kube-apiserver", NotAfter: Now().Add(300 * day), Served: true},
		}
		if !c.reachesEtcd(h) {
			node.APIServer.Probe = unready("etcd")
		}
	}
	if !c.External {
		node.EtcdPod, node.EtcdServers = component("etcd", false).Pod, []string{"https://127.0.0.1:2379"}
		return node
	}
	for _, member := range c.members() {
		node.EtcdServers = append(node.EtcdServers, member.ClientURLs...)
	}
	return node
}

// pod is as stale as a real one: only a crash loop or a removed manifest shows in it.
func (h *Host) pod(process string) *cluster.Pod {
	pod := &cluster.Pod{Name: process + "-" + h.Name, Ready: true, Version: version}
	switch h.Faults[process] {
	case "remove-pod":
		return nil
	case "crash":
		pod.Ready = false
		pod.Waiting = "CrashLoopBackOff"
		pod.Restarts = 5
		pod.ExitCode = 1
		pod.LastExit = Now().Add(-time.Minute)
	}
	return pod
}

func (c *Cluster) endpoint(h *Host, s *cluster.Snapshot, known bool) cluster.Endpoint {
	e := cluster.Endpoint{URL: h.url(2379), Answer: h.ask("etcd")}
	if known {
		e.Host = h.Name
	}
	switch {
	case !c.External && !c.Inventory && !connected(s):
		e.Answer = result(cluster.Unknown)
	case !h.Member && e.Answer.OK():
		e.Answer = result(cluster.Refused)
	}
	if !e.Answer.OK() {
		return e
	}
	e.ID = h.ID
	e.ClusterID = clusterID
	e.Learner = h.Learner
	e.Version = "3.6.5"
	e.Term = 2
	e.CommitIndex = 9000
	e.AppliedIndex = 9000
	e.Revision = 8000
	e.DBSize = 20 << 20
	e.DBInUse = 15 << 20
	e.Quota = cluster.DefaultQuota
	switch {
	case h.Learner: // It serves neither a quorum read nor its list.
	case h.Alone != 0:
		e.ClusterID = h.Alone
		e.Leader = h.ID
		e.Quorum = ok()
		e.Members = []cluster.Member{h.member()}
	case h.Partitioned || !c.Quorum():
		e.Quorum, e.Members = failed("it has no leader"), c.members()
	default:
		e.Leader = c.leader()
		e.Quorum = ok()
		e.Members = c.members()
	}
	return e
}
