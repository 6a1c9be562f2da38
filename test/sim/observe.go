package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	authority = "sha256:ours"
	apiPort   = 6443
	// writeEvery is the pace of the cluster's own writes.
	writeEvery = 20 * time.Millisecond
)

func answer(state cluster.State) cluster.ProbeResult {
	return cluster.ProbeResult{State: state, Cause: cmp.Or(string(state), "no route")}
}

// ask is what a program on a host says to a question that may have no route to it.
func (h *host) ask(routed, runs bool) cluster.ProbeResult {
	switch {
	case !routed:
		return answer(cluster.Unknown)
	case h.failure == off:
		return answer(cluster.NoResponse)
	case !runs:
		return answer(cluster.Refused)
	}
	return answer(cluster.OK)
}

func (w *world) overSSH(h *host) bool {
	return w.plane == nil && h.failure != off && h.failure != noSSH
}

// snapshot stands in for internal/observe. Only the Nodes can be stale, since only they come from a cache.
func (w *world) snapshot() *cluster.Snapshot {
	s := &cluster.Snapshot{
		Time: w.now, API: &cluster.API{Answer: answer(cluster.OK), CAs: []string{authority}}, Balancer: w.readPool(),
	}
	s.Etcd.External = w.external
	s.VirtualIP = w.observeVirtualIP()
	api, stale, list := w.apiInReach(), w.staleReads > 0, w.memberList()
	w.staleReads = max(w.staleReads-1, 0)
	if api {
		s.Etcd.KubeadmEndpoints = w.kubeadmServers
	} else {
		s.API.Answer = answer(cluster.Refused)
		s.ReadErrors = []cluster.ReadError{
			{Source: cluster.SourceNodes}, {Source: cluster.SourcePods}, {Source: cluster.SourceLeases},
		}
	}
	if w.plane != nil {
		s.ControlPlane, s.Groups = new(*w.plane), []cluster.Group{w.group()}
	}
	if w.record != nil {
		s.Operation = &cluster.Operation{Summary: w.record.Operation.Summary, Running: w.locked()}
	}
	for _, h := range w.hosts {
		if !stale {
			h.cached = h.node
		}
		w.observeHost(s, h, api, list)
	}
	w.observeVersions(s)
	slices.SortFunc(s.Nodes, func(a, b cluster.Node) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

func (w *world) observeHost(s *cluster.Snapshot, h *host, api bool, list []cluster.Member) {
	object := h.cached
	if !api {
		object = nil
	}
	if w.plane == nil {
		s.Hosts = append(s.Hosts, w.listing(h))
	}
	isNode := object != nil || h.machine != nil || w.overSSH(h) && h.joined && !h.stopped
	if isNode {
		s.Nodes = append(s.Nodes, w.describe(h, object))
	}
	m := w.memberOn(h)
	if m != nil && m.Started || isNode && !w.external || w.external && h.runsAs != 0 && w.overSSH(h) {
		s.Etcd.Endpoints = append(s.Etcd.Endpoints, w.probe(h, api || w.plane == nil, list))
	}
}

func (w *world) listing(h *host) cluster.Host {
	seen := cluster.Host{
		Name: h.name, InventoryName: h.name, Addresses: []string{h.address}, ControlPlaneGroup: h.forNodes,
		EtcdGroup: h.forEtcd, SSH: h.ask(true, h.failure != noSSH),
	}
	if !seen.SSH.OK() {
		return seen
	}
	seen.MachineID, seen.Joined, seen.APIServerStopped = h.machineID, h.joined, h.stopped
	if h.worker {
		seen.WorkerGroup = true
		seen.Joined = true
	}
	if h.keys || h.worker {
		seen.CA = authority
	}
	if h.joined && !h.stopped {
		seen.StaticPods = []string{"kube-apiserver.yaml"}
	}
	if h.installed {
		seen.EtcdService = &cluster.EtcdService{Active: w.etcdRuns(h), CreatedAt: h.created}
	}
	return seen
}

func (w *world) describe(h *host, object *node) cluster.Node {
	routed, runs := object != nil || w.overSSH(h), h.joined && !h.stopped
	component := func(works bool) cluster.Component {
		c := cluster.Component{Probe: h.ask(routed, runs && works)}
		if object != nil && runs {
			c.Pod = &cluster.Pod{Ready: true}
		}
		return c
	}
	seen := cluster.Node{
		Name: h.name, Addresses: []string{h.address}, APIPort: apiPort, Created: h.created,
		Kubelet:   h.ask(routed, h.joined),
		APIServer: component(true), ControllerManager: component(true), Scheduler: component(h.failure != crashing),
	}
	if seen.APIServer.Probe.OK() && !w.ready(h) {
		seen.APIServer.Probe = answer(cluster.Failed)
	}
	if runs {
		seen.EtcdServers = h.servers
	}
	if object != nil {
		seen.UID, seen.MachineID, seen.Cordoned, seen.BackendDrained = object.uid, object.machineID, object.cordoned,
			object.drained
		seen.WasWorker = h.worker
	}
	if h.machine != nil {
		seen.BackendDrained = h.node != nil && h.node.drained // The record is on the Machine.
		seen.Machine = new(*h.machine)
		seen.Machine.APIServerHealthy = w.ready(h)
	}
	return seen
}

// etcdRuns is true also of a member that was removed while it was cut off: nobody has told it to exit.
func (w *world) etcdRuns(h *host) bool {
	if w.now.Before(h.etcdBackAt) {
		return false
	}
	return h.runsAs != 0 && h.failure != etcdDown && (h.failure == cut || w.etcd.Member(h.runsAs) != nil)
}

func (w *world) memberList() []cluster.Member {
	list := make([]cluster.Member, len(w.etcd.Members))
	for i, m := range w.etcd.Members {
		list[i] = cluster.Member{ID: m.ID, PeerURLs: []string{m.Peer}, Learner: m.Learner}
		if m.Started { // The names repeat, so that nothing can go by them.
			list[i].Name, list[i].ClientURLs = "default", []string{strings.TrimSuffix(m.Peer, "2380") + "2379"}
		}
	}
	return list
}

func commitIndex(at time.Time) uint64 { return uint64(at.Sub(epoch()) / writeEvery) }

func (w *world) probe(h *host, routed bool, list []cluster.Member) cluster.Endpoint {
	e := cluster.Endpoint{Host: h.name, URL: h.clientURL(), Answer: h.ask(routed, w.etcdRuns(h))}
	if !e.Answer.OK() {
		return e
	}
	e.CommitIndex = commitIndex(w.now)
	if h.failure == cut {
		e.CommitIndex, list = commitIndex(h.failedAt), h.knownMembers
	}
	e.AppliedIndex = e.CommitIndex
	m := w.etcd.Member(h.runsAs)
	e.ID, e.ClusterID, e.Learner = h.runsAs, 0xc1, m != nil && m.Learner
	switch {
	case e.Learner:
	case m.Votes() && w.etcd.Leader != nil:
		e.Leader, e.Quorum, e.Members = w.etcd.Leader.ID, answer(cluster.OK), list
	default:
		e.Quorum, e.Members = answer(cluster.Failed), list
	}
	return e
}
