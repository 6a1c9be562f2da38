package scenario

import (
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Edit changes every later Snapshot, for a detail that the language has no line for.
func (c *Cluster) Edit(edit func(*cluster.Snapshot)) *Cluster {
	c.details = append(c.details, edit)
	return c
}

// lineContext is one Snapshot, with the host that a line names first.
type lineContext struct {
	*cluster.Snapshot
	args []string
	node *cluster.Node
	etcd *cluster.Endpoint
}

func (c *Cluster) applyDetail(verb string, args []string) bool {
	detail := details()[verb]
	if detail == nil {
		detail = servingDetails()[verb]
	}
	if detail == nil {
		detail = setupDetails()[verb]
	}
	if detail == nil {
		return false
	}
	c.Edit(func(s *cluster.Snapshot) {
		v := lineContext{Snapshot: s, args: args}
		if len(args) > 0 && c.Host(args[0]) != nil {
			v.node = s.Node(args[0])
			i := slices.IndexFunc(s.Etcd.Endpoints, func(e cluster.Endpoint) bool {
				return e.URL == c.Host(args[0]).url(2379)
			})
			if i >= 0 {
				v.etcd = &s.Etcd.Endpoints[i]
			}
		}
		detail(v)
	})
	return true
}

func details() map[string]func(lineContext) {
	return map[string]func(lineContext){
		// alarm HOST NOSPACE|CORRUPT
		"alarm": func(v lineContext) {
			for i := range v.Etcd.Endpoints {
				v.Etcd.Endpoints[i].Alarms = []cluster.Alarm{{Member: v.etcd.ID, Type: v.args[1]}}
			}
		},
		// went-on-without HOST LOST: a recovery on HOST gave up the member of LOST, which still has its manifest
		"went-on-without": func(v lineContext) {
			lost := v.Host(v.args[1])
			v.Host(v.args[0]).LostMembers = []string{"https://" + lost.Addresses[0] + ":2380"}
			if lost.SSH.OK() {
				lost.StaticPods = append(lost.StaticPods, "etcd.yaml")
			}
		},
		// left-stopped HOST: kubectl-cp has stopped its apiserver
		"left-stopped": func(v lineContext) { v.Host(v.args[0]).APIServerStopped = true },
		// restoring HOST: a restore has stopped its apiserver
		"restoring": func(v lineContext) {
			host := v.Host(v.args[0])
			host.APIServerStopped = true
			host.UnfinishedRestore = &cluster.Operation{
				Summary: "restore", Actor: "ana", Command: "kubectl cp-etcd restore /a",
			}
		},
		// size HOST MIB MIB-IN-USE
		"size": func(v lineContext) {
			v.etcd.DBSize, v.etcd.DBInUse = int64(number(v.args[1]))<<20, int64(number(v.args[2]))<<20
		},
		// quota HOST MIB: 0 if it could not be found out, and negative for none.
		"quota": func(v lineContext) { v.etcd.Quota = int64(number(v.args[1])) << 20 },
		// etcd-overrides HOST URL...
		"etcd-overrides": func(v lineContext) { v.node.EtcdOverrides = v.args[1:] },
		// logged-out [DAYS]: the API rejects the kubeconfig, whose certificate expires then.
		"logged-out": logOut,
		// lag HOST ENTRIES
		"lag": func(v lineContext) { v.etcd.AppliedIndex -= uint64(number(v.args[1])) },
		// trail HOST ENTRIES: its log lacks so many.
		"trail": func(v lineContext) { v.etcd.CommitIndex -= uint64(number(v.args[1])) },
		// outcast HOST: the others have removed its member, and it has not heard.
		"outcast": func(v lineContext) {
			for i := range v.Etcd.Endpoints {
				e := &v.Etcd.Endpoints[i]
				if e != v.etcd {
					e.Members = slices.DeleteFunc(e.Members, func(m cluster.Member) bool { return m.ID == v.etcd.ID })
				}
			}
		},
		// usurp HOST: it takes itself for the leader.
		"usurp": func(v lineContext) { v.etcd.Leader = v.etcd.ID },
		// stale-list HOST: it missed the last member's arrival.
		"stale-list": func(v lineContext) { v.etcd.Members = v.etcd.Members[:len(v.etcd.Members)-1] },
		// deep, and after it: diverge HOST, compacted HOST
		"deep": func(v lineContext) {
			v.Etcd.Deep = true
			for i := range v.Etcd.Endpoints {
				v.Etcd.Endpoints[i].Hash = &cluster.Hash{Answer: ok(), Value: 1, Revision: 8000, CompactRevision: 7000}
			}
		},
		"diverge":   func(v lineContext) { v.etcd.Hash.Value++ },
		"compacted": func(v lineContext) { v.etcd.Hash.Value, v.etcd.Hash.CompactRevision = 9, 7500 },
		// etcd-version HOST V, apiserver-version HOST V, kubelet-version HOST V
		"etcd-version":      func(v lineContext) { v.etcd.Version = v.args[1] },
		"apiserver-version": func(v lineContext) { v.node.APIServer.Pod.Version = v.args[1] },
		"kubelet-version":   func(v lineContext) { v.node.KubeletVersion = v.args[1] },
		// served HOST DAYS, file HOST PATH DAYS: a certificate expires then.
		"served": func(v lineContext) { v.node.Certificates[0].NotAfter = inDays(v.args[1]) },
		"file": func(v lineContext) {
			v.node.Certificates = append(v.node.Certificates, cluster.Certificate{
				Name:     v.args[1],
				NotAfter: inDays(v.args[2]),
			})
		},
		// etcd-servers HOST URL...
		"etcd-servers": func(v lineContext) { v.node.EtcdServers = v.args[1:] },
		// unready HOST CHECK: that check of its apiserver's /readyz fails.
		"unready": func(v lineContext) { v.node.APIServer.Probe = unready(v.args[1]) },
		// not-ready HOST, pressure HOST, other-ca HOST
		"not-ready": func(v lineContext) { v.node.NotReady = "Kubelet stopped posting node status." },
		"pressure":  func(v lineContext) { v.node.Pressure = []string{"DiskPressure"} },
		"other-ca":  func(v lineContext) { v.Host(v.args[0]).CA = "sha256:theirs" },
		// lease SECONDS: the age of the scheduler's Lease.
		"lease": func(v lineContext) {
			v.Leases = []cluster.Lease{
				{
					Component: "kube-scheduler",
					Holder:    "cp1",
					Renewed:   Now().Add(-time.Duration(number(v.args[0])) * time.Second),
					Duration:  15 * time.Second,
				},
			}
		},
		// deny RIGHT: the route to etcd needs a right that we lack.
		"deny": func(v lineContext) {
			for i, e := range v.Etcd.Endpoints {
				v.Etcd.Endpoints[i] = cluster.Endpoint{
					Host:   e.Host,
					URL:    e.URL,
					Answer: cluster.ProbeResult{Denied: strings.Join(v.args, " ")},
				}
			}
		},
		// no-endpoints: no place to ask etcd was found.
		"no-endpoints": func(v lineContext) { v.Etcd.Endpoints = nil },
		// machines-unread: the management cluster does not answer.
		"machines-unread": func(v lineContext) {
			v.ControlPlane = nil
			v.ReadErrors = append(v.ReadErrors, cluster.ReadError{
				Source: cluster.SourceMachines,
				Answer: cluster.ProbeResult{Cause: "no answer in time"},
			})
			for i := range v.Nodes {
				v.Nodes[i].Machine = nil
			}
		},
		// reinstalled HOST: another machine has its name and address. reregistered HOST: its Node is a new one.
		"reinstalled":  func(v lineContext) { v.Host(v.args[0]).MachineID = "id-other" },
		"reregistered": func(v lineContext) { v.node.UID = "node-other" },
		// unlisted HOST: the inventory lacks it. ungrouped HOST: it is in no group. worker HOST: it is in that
		// group too.
		"unlisted": func(v lineContext) {
			v.Hosts = slices.DeleteFunc(v.Hosts, func(h cluster.Host) bool { return h.Name == v.args[0] })
			if v.etcd != nil && v.node == nil { // Nothing else could tell the observer this host's name.
				v.etcd.Host = ""
			}
		},
		"ungrouped": func(v lineContext) {
			v.Host(v.args[0]).ControlPlaneGroup, v.Host(v.args[0]).EtcdGroup = false, false
		},
		"worker": func(v lineContext) { v.Host(v.args[0]).WorkerGroup = true },
		// was-worker HOST: the node was a worker before it joined the control plane.
		"was-worker": func(v lineContext) {
			v.Host(v.args[0]).WorkerGroup = true
			v.node.WasWorker = true
		},
		// joined-worker HOST: the spare is a worker of this cluster.
		"joined-worker": func(v lineContext) {
			h := v.Host(v.args[0])
			h.WorkerGroup = true
			h.Joined = true
			h.CA = v.API.CAs[0]
		},
		// in-use HOST: the spare runs a kubelet and an etcd of some other cluster.
		"in-use": func(v lineContext) {
			v.Host(v.args[0]).Joined, v.Host(v.args[0]).EtcdService = true, &cluster.EtcdService{Active: true}
		},
		// installed HOST: the spare has an etcd service that does not run.
		"installed": func(v lineContext) { v.Host(v.args[0]).EtcdService = &cluster.EtcdService{} },
		// server URL: the kubeconfig's.
		"server": func(v lineContext) { v.Target.Server = v.args[0] },
		// endpoint HOST [reattaches]: the cluster's API endpoint is an address of its Machine.
		"endpoint": func(v lineContext) {
			v.node.Machine.HoldsEndpoint = true
			v.node.Machine.EndpointReattaches = len(v.args) > 1
		},
		// restored: etcd has another cluster ID.
		"restored": func(v lineContext) {
			for i := range v.Etcd.Endpoints {
				v.Etcd.Endpoints[i].ClusterID++
			}
		},
		// running: another run is at work.
		"running": func(v lineContext) {
			v.Operation = &cluster.Operation{Summary: "scale from 3 to 5", Actor: "ana", Started: Now(), Running: true}
		},
		// interrupted: an operation's record was left behind.
		"interrupted": func(v lineContext) {
			v.Operation = &cluster.Operation{
				Summary: "scale from 3 to 5",
				Command: "kubectl cp-scale --replicas 5",
				Actor:   "ana",
				Started: Now().Add(-time.Hour),
			}
		},
	}
}

func logOut(v lineContext) {
	rejected := cluster.ProbeResult{
		Reason: cluster.ReasonUnauthenticated,
		Cause:  "the API rejects the kubeconfig's credentials",
	}
	v.API = &cluster.API{Answer: rejected, Readyz: rejected}
	if len(v.args) > 0 {
		v.API.Certificates = []cluster.Certificate{{Name: "its client certificate", NotAfter: inDays(v.args[0])}}
	}
	v.Nodes, v.Etcd.Endpoints = nil, nil
	for _, source := range []cluster.Source{cluster.SourceNodes, cluster.SourcePods, cluster.SourceLeases} {
		v.ReadErrors = append(v.ReadErrors, cluster.ReadError{Source: source, Answer: rejected})
	}
}

func inDays(word string) time.Time { return Now().Add(time.Duration(number(word)) * day) }
