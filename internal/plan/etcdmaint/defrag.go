package etcdmaint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	// pausePerGiB estimates how long a member does not respond, from the data that it has to copy.
	pausePerGiB = 10 * time.Second
	// longPause is where waiting costs clients more than moving to another apiserver does. On a disk
	// that is three times slower than the estimate, a scheduler would lose its Lease.
	longPause = 3 * time.Second
	// livenessTimeout is how long kubeadm's liveness probe lets etcd go without responding.
	livenessTimeout = 80 * time.Second
)

// DefragSpec is a confirmed defragmentation.
type DefragSpec struct {
	// Compact discards old revisions first.
	Compact bool
	// Members is in the order of their defragmentation.
	Members []DefragMember
	// UsesBalancer is true if each node leaves the load balancer meanwhile.
	UsesBalancer bool
}

// DefragMember is one voter of a defragmentation.
type DefragMember struct {
	// Step defragments it. Its target is the member's node if it has one.
	Step plan.Step
	// StopAPIServer has the node's apiserver stopped meanwhile, which moves its clients to another.
	StopAPIServer bool
}

// Defragment rebuilds each voter's database, the leader's last.
func Defragment(s *cluster.Snapshot, hints health.Options) (*plan.Operation, error) {
	e, err := decide(s, hints)
	if err != nil {
		return nil, err
	}
	// The apiservers' own compaction begins with a write, which the alarm forbids.
	spec := &DefragSpec{Compact: e.hasAlarm(plan.AlarmNoSpace)}
	if spec.Compact {
		e.Op.AddNote("Compacting discards old revisions, so clients that watch will list again.")
		e.Op.NextSteps = []string{e.disarmHint()}
	}
	immovable := e.whyClientsCannotMove()
	spec.UsesBalancer = immovable == "" && s.Balancer != nil && s.Balancer.Answer.OK()
	if spec.UsesBalancer {
		e.Op.UseLoadBalancer(s, false)
	}
	var longest time.Duration
	var keptRunning []string
	for _, member := range e.defragOrder() {
		pause := expectedPause(member)
		longest = max(longest, pause)
		shouldStop := immovable == "" && pause >= longPause
		m := DefragMember{
			Step:          e.defragStep(member),
			StopAPIServer: e.leftStopped(member.Host) || shouldStop && e.canStopAPIServer(member.Host),
		}
		if shouldStop && !m.StopAPIServer {
			keptRunning = append(keptRunning, m.Step.Target.Name)
		}
		spec.Members = append(spec.Members, m)
	}
	e.noteClients(spec, immovable, keptRunning)
	e.orderAroundVIP(spec)
	if longest > livenessTimeout/2 && !s.Etcd.External && len(s.Nodes) > 0 && len(s.Hosts) == 0 {
		e.Op.AddNote(fmt.Sprintf("The kubelet restarts an etcd that has not answered for %s, "+
			"and the work is then lost. With --ssh or -i INVENTORY that is prevented.", livenessTimeout))
	}
	return e.finish("defragment etcd", spec, []plan.Step{spec.Members[0].Step})
}

func expectedPause(member cluster.MemberStatus) time.Duration {
	if !member.Responded() {
		return 0
	}
	data := cmp.Or(member.Endpoint.DBInUse, member.Endpoint.DBSize)
	return time.Duration(float64(data) / (1 << 30) * float64(pausePerGiB))
}

// defragOrder puts the leader last, and first a node that is already out of service.
func (e etcd) defragOrder() []cluster.MemberStatus {
	var first, followers, last []cluster.MemberStatus
	leader := e.Members.Leader()
	for _, member := range e.Members.Members {
		switch {
		case member.Learner:
		case e.leftStopped(member.Host):
			first = append(first, member)
		case leader != nil && leader.ID == member.ID:
			last = append(last, member)
		default:
			followers = append(followers, member)
		}
	}
	return slices.Concat(first, followers, last)
}

// orderAroundVIP puts the holder of the virtual IP after the leader, if the address has to move.
func (e etcd) orderAroundVIP(spec *DefragSpec) {
	var stopping []plan.Target
	for _, m := range spec.Members {
		if m.StopAPIServer && !e.leftStopped(m.Step.Target.Name) {
			stopping = append(stopping, *m.Step.Target)
		}
	}
	holds := func(t plan.Target) bool { return e.VirtualIP.HeldBy(t.Name) }
	if slices.ContainsFunc(stopping, holds) && !e.VirtualIP.Proxied {
		name := func(m DefragMember) string { return m.Step.Target.Name }
		spec.Members = plan.HolderLast(e.Snapshot, spec.Members, name)
	}
	if len(stopping) > 0 {
		e.Op.NoteVIP(e.Snapshot, nil, stopping)
	}
}

func (e etcd) defragStep(member cluster.MemberStatus) plan.Step {
	t := plan.BindMember(member)
	if !e.Etcd.External && e.Node(member.Host) != nil {
		t = plan.Bind(e.Snapshot, member.Host)
		t.Unhealthy = !e.Ready(t)
	}
	step := plan.Do(plan.Defragment, t, "Defragment %s")
	step.Subject = member.ID.String()
	if !member.Responded() {
		return step
	}
	pause := "under a second"
	if expectedPause(member) >= time.Second {
		pause = "about " + expectedPause(member).Round(time.Second).String()
	}
	step.Title += fmt.Sprintf(" (%d of %d MiB in use; a pause of %s)",
		member.Endpoint.DBInUse>>20, member.Endpoint.DBSize>>20, pause)
	return step
}

// whyClientsCannotMove says why no client can be moved away from a member, and is empty if they can.
func (e etcd) whyClientsCannotMove() string {
	balancerKnown := e.Balancer != nil && e.Balancer.Answer.OK()
	serving := plan.Filter(e.Nodes, func(node cluster.Node) bool {
		return lb.Ready(&node) && (!balancerKnown || lb.ServesAny(e.Snapshot, []string{node.Name}))
	})
	switch {
	case len(plan.Alarms(e.Snapshot)) > 0:
		return "etcd refuses writes anyway"
	case e.Etcd.External || len(e.Nodes) == 0:
		return "its clients choose among the members themselves"
	case len(serving) < 2:
		return "there is no other apiserver to serve them"
	case e.Operation != nil || !e.Observed(cluster.SourceOperation):
		return "another operation may be unfinished, and the nodes are left to it"
	}
	return ""
}

func (e etcd) canStopAPIServer(name string) bool {
	host, node := e.Host(name), e.Node(name)
	if host == nil || !host.SSH.OK() || node == nil || !node.APIServer.Probe.OK() {
		return false
	}
	// If the kubeconfig names this very node, its clients have nowhere else to go.
	return !cluster.PointsAt([]string{e.Target.Server}, node.Addresses)
}

// leftStopped is true for a node whose apiserver a killed defragmentation has left stopped.
func (e etcd) leftStopped(name string) bool {
	host := e.Host(name)
	return e.Operation == nil && !e.Etcd.External && host != nil && host.APIServerStopped
}

// noteClients tells the user which clients have to wait for a paused member.
func (e etcd) noteClients(spec *DefragSpec, immovable string, keptRunning []string) {
	note := e.Op.AddNote
	switch {
	case immovable != "":
		note("A member answers nothing during its pause. Requests to it wait, since " + immovable + ".")
	case len(keptRunning) == 0 && !spec.stopsAPIServers():
		note("The pauses are short, so the apiservers keep running, and requests that reach a paused member wait.")
	case e.Balancer == nil:
		note("No load balancer is known (--lb), so it sends requests to each node until its own check notices.")
	}
	if immovable == "" && e.Balancer != nil && !spec.UsesBalancer {
		note("The load balancer cannot be read, so no node is taken out of it: " + e.Balancer.Answer.Cause + ".")
	}
	if spec.stopsAPIServers() {
		note("Stopping an apiserver moves pods to another, and the leading scheduler and controller manager too. " +
			"A client that has only that node's address is cut off until it is back.")
	}
	if len(keptRunning) > 0 {
		note("The apiserver keeps running on " + strings.Join(keptRunning, ", ") + ". During the pause, " +
			"pods that use it wait, and a scheduler or controller manager that leads there may restart. " +
			"To move them first, give --ssh or -i INVENTORY, and a kubeconfig that names the load balancer.")
	}
}

func (s *DefragSpec) stopsAPIServers() bool {
	return slices.ContainsFunc(s.Members, func(m DefragMember) bool { return m.StopAPIServer })
}

// Kind implements [plan.Spec].
func (*DefragSpec) Kind() plan.Kind { return "DefragmentEtcd" }

// Scope implements [plan.Spec]. Two runs that each stop an apiserver could take the API down, so such a run needs
// the lock, unless etcd is out of space and cannot store it.
func (s *DefragSpec) Scope() plan.Scope {
	return plan.Scope{IgnoresBalancer: !s.UsesBalancer, NeedsLock: s.stopsAPIServers() && !s.Compact}
}

// Planner implements [plan.Spec].
func (s *DefragSpec) Planner(state *plan.State) plan.Planner { return defragPlanner{etcd{state}, s} }
