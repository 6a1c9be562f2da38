package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	// pausePerGiB estimates how long a member is frozen, from the data that it has to copy.
	pausePerGiB = 10 * time.Second
	// longPause is where waiting costs clients more than moving to another apiserver does. On a disk
	// that is three times slower than the estimate, a scheduler would lose its Lease.
	longPause = 3 * time.Second
	// livenessLimit is how long kubeadm's liveness probe lets etcd go without answering.
	livenessLimit = 80 * time.Second
)

func expectedPause(seat cluster.MemberStatus) time.Duration {
	if !seat.Responded() {
		return 0
	}
	data := cmp.Or(seat.Endpoint.DBInUse, seat.Endpoint.DBSize)
	return time.Duration(float64(data) / (1 << 30) * float64(pausePerGiB))
}

// Defragment rebuilds each voter's database, the leader's last. Each errand stands for the whole
// sequence of [etcdRepair.defragmentation].
func (r Repairs) Defragment() (*Intent, string, error) {
	if err := r.requireQuorum(); err != nil {
		return nil, "", err
	}
	var steps []Step
	if r.hasAlarm(alarmNoSpace) {
		// The apiservers' own compaction begins with a write, which the alarm forbids.
		steps = append(steps, Step{Action: Compact, Title: "Compact etcd's history"})
		r.Notes = append(r.Notes, "Compacting discards old revisions, so clients that watch will list again.")
		r.Afterwards = []string{"The alarm stays until you clear it: " + r.CommandLine("etcd disarm")}
	}
	obstacle := r.whyClientsStay()
	if obstacle == "" && r.Balancer != nil && r.Balancer.Answer.OK() {
		r.Through = r.Balancer.Kind
	}
	var longest time.Duration
	var waiting []string
	for _, seat := range r.defragOrder() {
		t := r.defragTarget(seat)
		pause := expectedPause(seat)
		longest = max(longest, pause)
		switch {
		case r.leftStopped(seat.Host):
			r.Repointed = append(r.Repointed, t)
		case obstacle != "" || pause < longPause:
		case r.canStopAPIServer(seat.Host):
			r.Repointed = append(r.Repointed, t)
		default:
			waiting = append(waiting, t.Name)
		}
		step := do(Defragment, t, "Defragment %s")
		step.Subject = seat.ID.String()
		step.Title += describeDatabase(seat)
		steps = append(steps, step)
	}
	r.noteWhoWaits(obstacle, waiting, longest)
	return r.gated("defragment etcd", steps...)
}

func describeDatabase(seat cluster.MemberStatus) string {
	if !seat.Responded() {
		return ""
	}
	pause := "under a second"
	if expected := expectedPause(seat); expected >= time.Second {
		pause = "about " + expected.Round(time.Second).String()
	}
	return fmt.Sprintf(" (%d of %d MiB in use; a pause of %s)",
		seat.Endpoint.DBInUse>>20, seat.Endpoint.DBSize>>20, pause)
}

// defragOrder puts the leader last, and first a node that is already out of service.
func (r Repairs) defragOrder() []cluster.MemberStatus {
	var first, followers, last []cluster.MemberStatus
	leader := r.members.Leader()
	for _, seat := range r.members.Members {
		switch {
		case seat.Learner:
		case r.leftStopped(seat.Host):
			first = append(first, seat)
		case leader != nil && leader.ID == seat.ID:
			last = append(last, seat)
		default:
			followers = append(followers, seat)
		}
	}
	return slices.Concat(first, followers, last)
}

func (r Repairs) defragTarget(seat cluster.MemberStatus) Target {
	node := r.Node(seat.Host)
	if r.Etcd.External || node == nil {
		return memberTarget(seat)
	}
	t := Bind(r.Snapshot, seat.Host)
	t.Unhealthy = !lb.Ready(node)
	return t
}

// whyClientsStay says why no client can be moved away from a member, and is empty if they can.
func (r Repairs) whyClientsStay() string {
	ready := 0
	for i, node := range r.Nodes {
		poolSeen := r.Balancer != nil && r.Balancer.Answer.OK()
		if lb.Ready(&r.Nodes[i]) && (!poolSeen || lb.ServesAny(r.Snapshot, []string{node.Name})) {
			ready++
		}
	}
	switch {
	case len(r.alarms()) > 0:
		return "etcd refuses writes anyway"
	case r.Etcd.External || len(r.Nodes) == 0:
		return "its clients choose among the members themselves"
	case ready < 2:
		return "there is no other apiserver to serve them"
	case r.Operation != nil || !r.Observed(cluster.SourceOperation):
		return "another operation may be unfinished, and the nodes are left to it"
	}
	return ""
}

func (r Repairs) canStopAPIServer(name string) bool {
	host, node := r.Host(name), r.Node(name)
	if host == nil || !host.SSH.OK() || node == nil || !node.APIServer.Probe.OK() {
		return false
	}
	// If the kubeconfig names this very node, its clients have nowhere else to go.
	return !cluster.PointsAt([]string{r.Snapshot.Target.Server}, node.Addresses)
}

// leftStopped is true for a node whose apiserver a killed defragmentation has left stopped.
func (r Repairs) leftStopped(name string) bool {
	host := r.Host(name)
	return r.Operation == nil && !r.Etcd.External && host != nil && host.APIServerStopped
}

func (r Repairs) noteWhoWaits(obstacle string, waiting []string, longest time.Duration) {
	note := func(text string) { r.Notes = append(r.Notes, text) }
	switch {
	case obstacle != "":
		note("A member answers nothing during its pause. Requests to it wait, since " + obstacle + ".")
	case len(waiting) == 0 && len(r.Repointed) == 0:
		note("The pauses are short, so the apiservers keep running, and requests that reach a paused member wait.")
	case r.Balancer == nil:
		note("No load balancer is known (--lb), so it sends requests to each node until its own check notices.")
	}
	if obstacle == "" && r.Balancer != nil && r.Through == "" {
		note("The load balancer cannot be read, so no node is taken out of it: " + r.Balancer.Answer.Cause + ".")
	}
	if len(r.Repointed) > 0 {
		note("Stopping an apiserver moves pods to another, and the leading scheduler and controller manager too. " +
			"A client that knows only that node is cut off until it is back.")
	}
	if len(waiting) > 0 {
		note("The apiserver keeps running on " + strings.Join(waiting, ", ") +
			". During the pause, pods that use it wait, " +
			"and a scheduler or controller manager that leads there may restart. " +
			"To move them first, give -i INVENTORY and a kubeconfig that names the load balancer.")
	}
	if longest > livenessLimit/2 && !r.Etcd.External && len(r.Nodes) > 0 && len(r.Hosts) == 0 {
		note(fmt.Sprintf("The kubelet restarts an etcd that has not answered for %s, and the work is then lost. "+
			"With -i INVENTORY that is prevented.", livenessLimit))
	}
}

func (r etcdRepair) stopsAPIServer(t Target) bool {
	return slices.ContainsFunc(r.Repointed, func(other Target) bool { return other.Member == t.Member })
}

// defragmentation returns what remains for one member: move its clients and its leadership away,
// defragment it, and put its node back. later are the errands that follow.
func (r etcdRepair) defragmentation(errand Step, later []Step) []Step {
	t := *errand.On
	if slices.ContainsFunc(later, r.underWay) {
		return nil // A new fault on this node is the business of the next member's gate.
	}
	var steps []Step
	pending := !r.done(Defragment, errand.Subject)
	if pending {
		steps = append(r.moveClientsAway(t), errand)
	}
	if r.stopsAPIServer(t) && (pending || !r.done(StartAPIServer, t.Name)) {
		steps = append(steps, startAgain(t))
	}
	withdrawn := r.balanced(t) && t.Backend.Enabled && (r.Withdrew(t) || pending && r.enabled(t))
	if t.Unhealthy || !withdrawn && !r.stopsAPIServer(t) {
		return steps
	}
	if pending || !r.ready(t) {
		why := "it cannot be seen"
		if node := r.Node(t.Name); node != nil {
			why = node.APIServer.Probe.Cause
		}
		steps = append(steps, await("ready", t, "Wait until the apiserver on %s is ready", why).within(settleLimit))
	}
	if withdrawn {
		steps = append(steps, r.promote(t, pending)...)
	}
	return steps
}

func (r etcdRepair) underWay(errand Step) bool {
	return r.begun(*errand.On, Withdraw, StopAPIServer, StartAPIServer, MoveLeader) ||
		r.begun(Target{Name: errand.Subject}, Defragment)
}

func (r etcdRepair) moveClientsAway(t Target) []Step {
	seat := r.seat(t)
	var steps []Step
	if !t.Unhealthy {
		steps = r.withdraw(t)
	}
	withdrawn := len(steps) > 0 || r.Withdrew(t)
	switch {
	case r.stopsAPIServer(t) && !r.done(StopAPIServer, t.Name):
		steps = append(steps,
			do(StopAPIServer, t, "Stop the apiserver, the controller manager and the scheduler on %s"))
	case r.stopsAPIServer(t), !withdrawn, r.done(Disconnect, t.Name):
	case seat != nil && expectedPause(*seat) >= longPause:
		steps = append(steps, do(Disconnect, t, "End the load balancer's connections to %s"))
	}
	_, live := r.members.Voters()
	if leader := r.members.Leader(); leader != nil && leader.ID == t.Member && live > 1 {
		steps = append(steps, do(MoveLeader, t, "Move etcd's leadership away from %s"))
	}
	return steps
}

func startAgain(t Target) Step {
	return do(StartAPIServer, t, "Start the apiserver, the controller manager and the scheduler on %s")
}

// stoppedByUs is true until the target's apiserver has been told to start again.
func (r etcdRepair) stoppedByUs(t Target) bool {
	return r.begun(t, StopAPIServer, StartAPIServer) && !r.done(StartAPIServer, t.Name)
}

// defragTargets are the members of a defragmentation, and none for any other repair.
func (r etcdRepair) defragTargets() []Target {
	var targets []Target
	for _, errand := range r.Errands {
		if errand.Action == Defragment {
			targets = append(targets, *errand.On)
		}
	}
	return targets
}

// Unwind puts back the node that a defragmentation took out of service. No other repair leaves anything half done.
func (r etcdRepair) Unwind() []Step {
	var steps []Step
	for _, t := range r.defragTargets() {
		if r.stoppedByUs(t) {
			steps = append(steps, startAgain(t))
		}
		steps = append(steps, r.reinstate(t, r.stoppedByUs(t))...)
	}
	return steps
}

func (r etcdRepair) InFlight() string {
	var facts []string
	for _, t := range r.defragTargets() {
		if r.outByUs(t) && !r.enabled(t) {
			facts = append(facts, t.Name+" is out of the load balancer until you run "+r.CommandLine("lb promote", t.Name))
		}
	}
	return strings.Join(facts, "; ")
}
