package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/test/sim/membership"
)

// world is the truth, of which the product sees only Snapshots.
type world struct {
	random  *rand.Rand
	now     time.Time
	tally   Tally
	tracing bool
	trace   []string

	kind    kind
	command command
	// target is the number of hosts at which the command aims.
	target int

	hosts    []*host
	etcd     membership.Cluster
	external bool
	// plane is nil unless Cluster API manages the nodes, and pool unless there is a load balancer.
	plane *cluster.ControlPlane
	pool  *pool
	// vip is nil unless the nodes have a virtual IP.
	vip *virtualIP
	// rolloutAfter outdates the Machines that are older, and remediates is true if a MachineHealthCheck selects them.
	rolloutAfter time.Time
	remediates   bool
	// addsBackends is true if the provider puts each new Machine into the pool, enabled, as CAPO does.
	addsBackends bool
	// kubeadmServers are the external members in kubeadm's configuration.
	kubeadmServers []string
	made           int
	// clients holds each worker's list of apiservers. It is empty if the workers have none.
	clients [][]*host

	// maintenance is nil unless the command is a restart, a reboot or a change of flags.
	maintenance *maintenance
	// upgrading is nil unless it is an upgrade in place.
	upgrading *upgrading

	// The Lease.
	record  *store.Record
	holder  *process
	renewed time.Time
	// consents are what was confirmed, by the operation's ID, and latest is the last of a recorded operation.
	consents map[string]*consent
	latest   *consent

	faultsLeft, faultOdds int
	// atHazard, if set, is called wherever a fault could strike.
	atHazard func(*process)
	// The faults that belong to no host end at these times.
	apiCut, poolCut, drainBlocked, lagging time.Time
	staleReads, joinFailsAt                int
	// changes counts what has happened behind the product's back.
	changes int
	// edits holds the lasting changes that others have made.
	edits edit
	// abandoned is true once an operation was aborted.
	abandoned bool
}

// edit is a kind of change by someone else. Each invariant names the kinds that excuse it.
type edit int

const (
	editedReplicas edit = 1 << iota
	editedMarks
	// editedHosts is a host that was reinstalled, or a member that was added or removed.
	editedHosts
	editedBackends
)

func (w *world) edited(kinds edit) bool { return w.edits&kinds != 0 }

// The ways in which a host fails.
const (
	off      = "off"
	etcdDown = "etcd stopped"
	cut      = "etcd cut off"
	unready  = "apiserver unready"
	crashing = "scheduler down"
	noSSH    = "SSH cut"
)

type host struct {
	name, address, machineID string
	forNodes, forEtcd        bool
	created                  time.Time
	// worker is true if it is a worker, whether or not it is a control-plane node too.
	worker bool

	failure string
	// recoversAt is when the failure ends, and zero if it never does.
	recoversAt time.Time
	// writtenOff is true once an operation has ended without it, or it has become another machine.
	writtenOff bool
	// awaitsSync is true if it was not ready when an operation was aborted.
	awaitsSync bool
	// missedByAbort is true if an abort could not log in to it.
	missedByAbort bool
	// passedOver is true if it was off when the latest plan was confirmed, which then says what it misses.
	passedOver bool

	// keys are the cluster's, joined is true while it has static pods, and stopped while those are moved away.
	keys, joined, stopped, staleFiles bool
	readyAt                           time.Time
	servers                           []string
	// node is its Node, and cached what a lagging apiserver has of it.
	node, cached *node
	machine      *cluster.Machine
	join         join
	token        bool
	manager      managerState
	turnState

	// installed is true while it has an etcd service, and runsAs is the member whose data it holds.
	installed bool
	runsAs    cluster.ID
	// knownMembers is the member list as it was when it failed.
	knownMembers []cluster.Member
	failedAt     time.Time
}

// node is replaced rather than changed, so that a cache can keep the old one.
type node struct {
	uid, machineID    string
	created           time.Time
	cordoned, drained bool
	// drainedByUser is true once a user has drained it.
	drainedByUser bool
}

func (h *host) peerURL() string   { return "https://" + h.address + ":2380" }
func (h *host) clientURL() string { return "https://" + h.address + ":2379" }

func (h *host) editNode(edit func(*node)) {
	if h.node != nil {
		edited := *h.node
		edit(&edited)
		h.node = &edited
	}
}

func (h *host) wipe() {
	h.keys, h.joined, h.stopped, h.staleFiles, h.servers, h.join = false, false, false, false, nil, join{}
}

func (w *world) unique(prefix string) string { w.made++; return fmt.Sprint(prefix, w.made) }

// addHost gives out addresses of which some begin with others.
func (w *world) addHost(prefix string) *host {
	n := len(w.hosts) + 1
	h := &host{
		name: fmt.Sprint(prefix, n), address: fmt.Sprint("10.0.0.", n), machineID: w.unique("id-"),
		created: w.now.Add(-time.Duration(w.random.IntN(9000)) * time.Hour),
	}
	w.hosts = append(w.hosts, h)
	return h
}

func (w *world) register(h *host) {
	h.node = &node{uid: w.unique("node-"), machineID: h.machineID, created: h.created}
}

func (w *world) hostsWhere(match func(*host) bool) []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return !match(h) })
}

func (w *world) hostWhere(match func(*host) bool) *host {
	i := slices.IndexFunc(w.hosts, match)
	if i >= 0 {
		return w.hosts[i]
	}
	return nil
}

func (w *world) host(name string) *host {
	return w.hostWhere(func(h *host) bool { return h.name == name })
}

func (w *world) memberOn(h *host) *membership.Member { return w.etcd.At(h.peerURL()) }

func (w *world) inUse(h *host) bool { return h.node != nil || h.machine != nil || w.memberOn(h) != nil }

func (w *world) votes(h *host) bool { return w.etcd.Member(h.runsAs).Votes() }

func (w *world) ready(h *host) bool {
	if !h.joined || h.stopped || h.failure == off || h.failure == unready || w.now.Before(h.readyAt) ||
		w.etcd.Leader == nil {
		return false
	}
	if !w.external {
		return w.votes(h)
	}
	return slices.ContainsFunc(w.hosts, func(member *host) bool {
		return w.votes(member) && slices.Contains(h.servers, member.clientURL())
	})
}

func (w *world) apiUp() bool { return slices.ContainsFunc(w.hosts, w.ready) }

func (w *world) apiInReach() bool { return !w.now.Before(w.apiCut) && w.apiUp() }

// storeInReach is for the API that holds the Lease, which under Cluster API is the management cluster's.
func (w *world) storeInReach() bool { return w.plane != nil || w.apiInReach() }

// advance moves the clock, and with it everything that goes on without the product.
func (w *world) advance(d time.Duration) {
	w.now = w.now.Add(d)
	for _, h := range w.hosts {
		// A host that was removed while it was off stays off: the user is told to wipe it.
		if h.failure != "" && !h.recoversAt.IsZero() && !w.now.Before(h.recoversAt) &&
			(h.failure != off || w.inUse(h) || !h.joined && h.runsAs == 0) {
			w.logf("%s has recovered", h.name)
			h.failure = ""
			w.changes++
		}
		w.continueJoin(h)
	}
	w.settle()
	if w.plane != nil {
		for range w.random.IntN(3) {
			w.reconcile()
		}
	}
}

// settle derives etcd's state and the monitor's verdicts from the hosts.
func (w *world) settle() {
	for _, m := range w.etcd.Members {
		h := w.hostWhere(func(h *host) bool { return h.runsAs == m.ID })
		restarts := h != nil && w.now.Before(h.etcdBackAt)
		w.etcd.SetUp(m, h != nil && !restarts && h.failure != off && h.failure != etcdDown && h.failure != cut, w.now)
		m.Behind = m.Learner && w.now.Before(w.lagging)
	}
	if w.pool != nil {
		w.monitor()
	}
	w.electHolder()
}
