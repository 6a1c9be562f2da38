package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// ScaleNodes joins and removes the hosts of a kubeadm control plane.
const ScaleNodes Kind = "ScaleNodes"

// ScaleNodesIntent binds a decision to the hosts, Nodes and members that it means.
func ScaleNodesIntent(s *cluster.Snapshot, d scale.Decision, save bool) *Intent {
	intent := hostsIntent(ScaleNodes, s, d)
	intent.Removal = Removal{DeleteData: true, VerifyKubelets: true}
	intent.Summary, intent.SaveFirst = summary("", d), save && !s.Etcd.External
	if s.Etcd.External { // A member on one of these hosts is none of this operation's business.
		for _, targets := range [][]Target{intent.Leaving, intent.Staying, intent.Joining} {
			for i := range targets {
				targets[i].Member, targets[i].PeerURLs = 0, nil
			}
		}
	}
	intent.through(s, len(d.Leaving) > 0)
	return intent
}

func summary(what string, d scale.Decision) string {
	if d.From == d.To {
		return fmt.Sprintf("replace %s%s with %s", what, strings.Join(d.Leaving, ", "), strings.Join(d.Joining, ", "))
	}
	return fmt.Sprintf("scale %sfrom %d to %d", what, d.From, d.To)
}

type nodes struct{ base }

// node returns the target's Node, or nil if it has none.
func (n nodes) node(t Target) *cluster.Node {
	if node := n.Node(t.Name); node != nil && node.UID != "" {
		return node
	}
	return nil
}

func (n nodes) member(t Target) *cluster.MemberStatus {
	if n.Etcd.External {
		return nil
	}
	return n.seat(t)
}

func (n nodes) involved(t Target) bool { return n.node(t) != nil || n.member(t) != nil }

// unfinished is true while the target's host has yet to be dealt with.
func (n nodes) unfinished(t Target) bool {
	return n.involved(t) || n.begun(t, Join) && !n.done(Reset, t.Name)
}

func (n nodes) blind() string { return cmp.Or(n.unseen(n.unfinished), n.poolUnseen()) }

func (n nodes) Remaining() ([]Step, error) {
	if why := n.blind(); why != "" {
		return []Step{Blind(why)}, nil
	}
	if err := cmp.Or(n.diverged(), n.requireSameBalancer()); err != nil {
		return nil, err
	}
	var steps []Step
	for _, t := range n.Joining {
		if len(t.Images) > 0 && !n.done(Pull, t.Name) {
			steps = append(steps, do(Pull, t, "Pull the images that %s lacks"))
		}
	}
	steps = append(steps, n.save()...)
	first, later := n.byUrgency()
	for _, t := range first {
		steps = append(steps, n.departure(t)...)
	}
	for _, t := range n.Joining {
		steps = append(steps, n.arrival(t)...)
	}
	for _, t := range later {
		steps = append(steps, n.departure(t)...)
	}
	// A dead host's external member is still dead afterwards, and is another operation's to remove.
	amiss := firstFault(n.report.Blockers(Names(slices.DeleteFunc(slices.Clone(n.Leaving), func(t Target) bool { return !t.Unhealthy || !n.Etcd.External }))...))
	return verify(steps, "Verify that Nodes and members agree and are healthy", amiss), nil
}

func (n nodes) arrival(t Target) []Step {
	var steps []Step
	if n.retreating(t) {
		steps = n.dismantle(t)
	}
	joined := n.done(Join, t.Name)
	if !joined {
		steps = slices.Concat(steps, n.setAside(t), n.admit(t), []Step{do(Join, t, "Join %s with kubeadm").within(2 * settleLimit)})
	}
	if fault := n.unfit(t); !joined || fault != "" {
		steps = append(steps, await("healthy", t, "Wait until %s is healthy", fault).within(n.healthLimit(t)))
	}
	return append(steps, n.promote(t, !joined)...)
}

func (b base) setAside(t Target) []Step {
	if len(t.Leftovers) == 0 || b.done(SetAside, t.Name) {
		return nil
	}
	return []Step{do(SetAside, t, "Set the leftovers on %s aside")}
}

// healthLimit is how long a joined host may take to become healthy. One whose component keeps
// crashing will not, so the wait ends at once.
func (n nodes) healthLimit(t Target) time.Duration {
	const hopelessRestarts = 5
	node := n.node(t)
	if node == nil {
		return settleLimit
	}
	for _, pod := range []*cluster.Pod{node.EtcdPod, node.APIServer.Pod, node.ControllerManager.Pod, node.Scheduler.Pod} {
		if pod != nil && pod.Waiting == "CrashLoopBackOff" && pod.Restarts >= hopelessRestarts {
			return time.Minute
		}
	}
	return settleLimit
}

// unfit says what keeps a joining host from being a full, healthy node.
func (n nodes) unfit(t Target) string {
	if n.node(t) == nil {
		return "it has no Node yet"
	}
	return n.faultOf(t.Name)
}

func (n nodes) departure(t Target) []Step {
	var steps []Step
	if n.node(t) != nil && n.reachable(t) && !n.done(Drain, t.Name) {
		steps = append(steps, do(Drain, t, "Drain the pods of %s").within(n.DrainLimit))
	}
	return slices.Concat(steps, n.stopServing(t), n.verifyKubelets(t), n.remove(t), n.vacate(t, false))
}

// verifyKubelets comes while the apiserver is stopped and can still be started again. A node that
// reached the API through it alone shows then, however that came about.
func (n nodes) verifyKubelets(t Target) []Step {
	if !n.Removal.VerifyKubelets || t.Unhealthy || !n.reachable(t) || n.gone(t) || n.done(VerifyKubelets, t.Name) {
		return nil
	}
	return []Step{do(VerifyKubelets, t, "Verify that the other nodes reach the API without %s").within(kubeletLimit)}
}

// dismantle is the way out for a node that leaves, and for one whose join failed.
func (n nodes) dismantle(t Target) []Step { return append(n.stopServing(t), n.remove(t)...) }

func (n nodes) awaitsReset(t Target) bool { return n.reachable(t) && !n.done(Reset, t.Name) }

func (n nodes) stopServing(t Target) []Step {
	var steps []Step
	if n.awaitsReset(t) || n.involved(t) {
		steps = n.withdraw(t)
	}
	if n.awaitsReset(t) && !n.done(StopAPIServer, t.Name) {
		steps = append(steps, do(StopAPIServer, t, "Stop the apiserver on %s gracefully"))
	}
	return steps
}

func (n nodes) remove(t Target) []Step {
	var steps []Step
	if n.member(t) != nil {
		steps = n.unseat(t)
	}
	if n.awaitsReset(t) {
		title := "Reset %s, and delete the cluster's keys from it"
		if n.Removal.DeleteData && !n.Etcd.External {
			title = "Reset %s, and delete the cluster's keys and data from it"
		}
		reset := do(Reset, t, title)
		reset.Commits = n.Etcd.External
		steps = append(steps, reset)
	}
	if n.node(t) != nil {
		steps = append(steps, do(DeleteNode, t, "Delete the Node %s"))
	}
	return steps
}

func (n nodes) diverged() error {
	if err := n.otherHosts(); err != nil {
		return err
	}
	for _, node := range n.Nodes {
		switch t := n.Intent.Target(node.Name); {
		case t == nil || slices.Contains(Names(n.Joining), t.Name) && !n.begun(*t, Join):
			return refuse("See where it stands: "+n.CommandLine("health"), "the control-plane node %s has appeared since the plan was confirmed", node.Name)
		case n.otherNode(*t):
			return refuse("See where it stands: "+n.CommandLine("health"), "the Node %s is not the one that was confirmed", node.Name)
		}
	}
	if n.Etcd.External {
		return nil
	}
	return n.otherMembers()
}

func (n nodes) Gate(step Step) error {
	if why := n.blind(); why != "" {
		return cmp.Or(blocked(n.report.Blockers()), refuse("", "%s", why))
	}
	exempt := Names(n.Leaving)
	for _, t := range n.Joining {
		if n.retreating(t) {
			exempt = append(exempt, t.Name)
		}
	}
	if step.On != nil {
		exempt = append(exempt, step.On.Name)
	}
	if err := blocked(n.report.Blockers(exempt...)); err != nil {
		return err
	}
	for _, t := range n.Staying {
		if n.node(t) == nil {
			return refuse("See where it stands: "+n.CommandLine("health"), "the Node %s is gone, although it was confirmed to stay", t.Name)
		}
	}
	if n.Etcd.External {
		return cmp.Or(n.gateAPIServers(step), n.gatePool(step))
	}
	return cmp.Or(n.gateQuorum(step), n.gateAPIServers(step), n.gatePool(step))
}

// attempted is true while a join of ours may have left anything, if only its token.
func (n nodes) attempted(t Target) bool {
	return n.begun(t, Join) && (n.involved(t) || n.reachable(t) && !n.done(Reset, t.Name))
}

// retreating is true once the rollback of a join has begun. It must end before the next attempt.
func (n nodes) retreating(t Target) bool {
	return n.begun(t, StopAPIServer, RemoveMember, Reset, DeleteNode)
}

// gone is true once a leaving node is past the point of no return.
func (n nodes) gone(t Target) bool {
	if t.Member != 0 {
		return n.member(t) == nil
	}
	return n.node(t) == nil || n.begun(t, Reset)
}

func (n nodes) Unwind() []Step {
	if why := n.unseen(n.unfinished); why != "" {
		return []Step{Blind(why)}
	}
	var steps []Step
	for _, t := range n.stillOurs(n.Joining) {
		steps = append(steps, n.rollBack(t)...)
	}
	for _, t := range n.stillOurs(n.Leaving) {
		if n.gone(t) {
			steps = slices.Concat(steps, n.whileSafe(slices.Concat(n.dismantle(t), n.vacate(t, false))))
		} else {
			steps = append(steps, n.restore(t)...)
		}
	}
	return n.untilPoolIsSeen(steps)
}

func (n nodes) rollBack(t Target) []Step {
	switch {
	case n.involved(t) && !n.begun(t, Join): // Someone else has joined it.
		return nil
	case n.unfit(t) == "" && !n.done(Join, t.Name) && !n.done(JoinFailed, t.Name) && !n.retreating(t): // The join outlived a killed run, and succeeded.
		return []Step{do(Join, t, "Tidy up after the join of %s")}
	case n.done(Join, t.Name) && n.ready(t):
		return slices.DeleteFunc(n.promote(t, false), func(s Step) bool { return s.Action == Wait })
	case n.done(Join, t.Name):
		return nil
	case n.attempted(t):
		return n.whileSafe(n.dismantle(t))
	case t.Pooled && (!t.Backend.Enabled || !n.begun(t, Admit, Withdraw)):
		return nil
	}
	return n.whileSafe(n.vacate(t, t.Pooled))
}

func (n nodes) stopped(t Target) bool {
	return n.begun(t, StopAPIServer, StartAPIServer) && !n.done(StartAPIServer, t.Name)
}

func (n nodes) restore(t Target) []Step {
	var steps []Step
	if n.reachable(t) && n.stopped(t) {
		steps = append(steps, do(StartAPIServer, t, "Start the apiserver on %s again"))
	}
	if n.node(t) != nil && !t.Cordoned && n.begun(t, Drain, Uncordon) && !n.done(Uncordon, t.Name) {
		steps = append(steps, do(Uncordon, t, "Uncordon %s"))
	}
	return append(steps, n.reinstate(t, len(steps) > 0)...)
}

func (n nodes) InFlight() string {
	if why := n.blind(); why != "" {
		return "too little can be seen to say what is half done: " + why
	}
	if n.restored() {
		return ""
	}
	var facts []string
	for _, t := range n.Joining {
		if n.done(Join, t.Name) {
			facts = append(facts, t.Name+" has joined")
		} else if n.attempted(t) {
			facts = append(facts, t.Name+" has half joined")
		}
	}
	for _, t := range n.Leaving {
		if !n.involved(t) {
			facts = append(facts, t.Name+" has left")
		} else if n.gone(t) || n.stopped(t) || len(n.restore(t)) > 0 {
			facts = append(facts, t.Name+" has half left")
		}
	}
	return strings.Join(facts, "; ")
}
