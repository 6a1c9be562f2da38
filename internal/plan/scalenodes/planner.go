package scalenodes

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// kubeletTimeout allows for a load balancer that needs half a minute to notice a stopped apiserver,
// and ends before Kubernetes would evict anything from a node that has lost the API.
const kubeletTimeout = 45 * time.Second

type planner struct {
	*plan.State
	spec *Spec
}

// Remaining removes the unhealthy nodes, joins the new ones, and then removes the healthy ones. A leaving node counts
// as unhealthy if it was so at confirmation, or if its member is down or gone now.
func (p planner) Remaining() ([]plan.Step, error) {
	why := p.unknown()
	if why != "" {
		return plan.WaitForState(why), nil
	}
	err := cmp.Or(p.checkSameCluster(), p.CheckSameBalancer())
	if err != nil {
		return nil, err
	}
	down, rest := p.SplitLeaving()
	unhealthy := plan.Filter(rest, func(t plan.Target) bool { return t.Unhealthy })
	healthy := plan.Filter(rest, func(t plan.Target) bool { return !t.Unhealthy })
	steps := slices.Concat(
		plan.ForEach(p.spec.Joining, p.pullImages),
		p.SnapshotFirst(p.spec.SaveSnapshot),
		p.dropUnhealthy(slices.Concat(down, unhealthy)),
		plan.ForEach(slices.Concat(down, unhealthy), p.leave),
		plan.ForEach(p.spec.Joining, p.join),
		p.updateClients(),
		plan.ForEach(healthy, p.leave),
	)
	// A dead host's external member is still dead afterwards, and another operation has to remove it.
	stillDown := plan.Filter(p.spec.Leaving, func(t plan.Target) bool { return t.Unhealthy && p.Etcd.External })
	problem := cmp.Or(plan.Problem(p.Report.Blockers(plan.Names(stillDown)...)), p.LapsedLease())
	return plan.ThenVerify(steps, "Verify that Nodes and members agree and are healthy", problem), nil
}

func (p planner) pullImages(t plan.Target) []plan.Step {
	if len(t.MissingImages) == 0 || p.Done(plan.PullImages, t.Name) {
		return nil
	}
	return []plan.Step{plan.Do(plan.PullImages, t, "Pull the images that %s lacks")}
}

func (p planner) join(t plan.Target) []plan.Step {
	var steps []plan.Step
	if p.rollingBackJoin(t) { // An earlier run stopped halfway through undoing its join.
		steps = p.teardown(t)
	}
	joined := p.Done(plan.Join, t.Name)
	if !joined {
		steps = slices.Concat(steps, p.ClearStaleFiles(t), p.BeforeJoin(t))
		steps = append(steps, plan.Do(plan.Join, t, "Join %s with kubeadm").Within(2*plan.HealthTimeout))
	}
	problem := p.joinProblem(t)
	if !joined || problem != "" {
		steps = append(steps, plan.WaitOn("healthy", t, "Wait until %s is healthy", problem).Within(p.healthTimeout(t)))
	}
	return slices.Concat(steps, p.AfterReady(t, !joined), p.installVIP(t))
}

// healthTimeout is short for a node on which a component keeps crashing, since it will not become healthy.
func (p planner) healthTimeout(t plan.Target) time.Duration {
	const maxRestarts = 5
	node := p.node(t)
	if node == nil {
		return plan.HealthTimeout
	}
	pods := []*cluster.Pod{node.EtcdPod, node.APIServer.Pod, node.ControllerManager.Pod, node.Scheduler.Pod}
	for _, pod := range pods {
		if pod != nil && pod.Waiting == "CrashLoopBackOff" && pod.Restarts >= maxRestarts {
			return time.Minute
		}
	}
	return plan.HealthTimeout
}

// joinProblem says what keeps a joining host from being a healthy node.
func (p planner) joinProblem(t plan.Target) string {
	if p.node(t) == nil {
		return "it has no Node yet"
	}
	return p.ProblemOf(t.Name)
}

// leave returns what remains of one node's removal. Each part returns nothing once it is done.
func (p planner) leave(t plan.Target) []plan.Step {
	return slices.Concat(p.drain(t), p.stopServing(t), p.verifyKubelets(t), p.remove(t), p.AfterRemoval(t, false))
}

// teardown removes a node without regard for its pods: one whose join failed, or one whose member is already gone.
func (p planner) teardown(t plan.Target) []plan.Step { return append(p.stopServing(t), p.remove(t)...) }

func (p planner) drain(t plan.Target) []plan.Step {
	if t.Worker || p.node(t) == nil || !p.Reachable(t) || p.Done(plan.DrainNode, t.Name) {
		return nil
	}
	timeout := p.spec.DrainTimeout
	if p.spec.DrainTimeoutGrows {
		extra := p.Op.Status.HandoverTime
		timeout = max(timeout+extra, extra) // The sum can overflow.
	}
	return []plan.Step{plan.Do(plan.DrainNode, t, "Drain the pods of %s").Within(timeout)}
}

// stopServing takes the node out of the API endpoint, and stops its control-plane pods other than etcd.
func (p planner) stopServing(t plan.Target) []plan.Step {
	var steps []plan.Step
	if p.awaitsReset(t) || p.inCluster(t) {
		steps = p.BeforeStop(t)
	}
	steps = append(steps, p.releaseVIP(t)...)
	if p.awaitsReset(t) && !p.Done(plan.StopAPIServer, t.Name) {
		steps = append(steps, plan.Do(plan.StopAPIServer, t, "Stop the apiserver on %s gracefully"))
	}
	return steps
}

// verifyKubelets comes while the apiserver is stopped and can still be started again. A node that reaches the API
// only through that apiserver then stops renewing its Lease, even if no preflight check saw the dependency.
func (p planner) verifyKubelets(t plan.Target) []plan.Step {
	wanted := p.spec.VerifyKubelets && !t.Unhealthy && p.Reachable(t)
	if !wanted || p.pastReturn(t) || p.Done(plan.VerifyKubelets, t.Name) {
		return nil
	}
	gone := plan.Filter(p.spec.Leaving, func(t plan.Target) bool { return !t.Worker })
	params := plan.KubeletsParams{Exempt: slices.Concat(p.spec.NotReady, plan.Names(gone))}
	step := plan.Do(plan.VerifyKubelets, t, "Verify that the other nodes reach the API without %s")
	return []plan.Step{step.With(params).Within(kubeletTimeout)}
}

// remove holds the steps that cannot be undone: on the etcd member, then on the host, then on the Node.
func (p planner) remove(t plan.Target) []plan.Step {
	var steps []plan.Step
	if p.member(t) != nil {
		steps = p.MemberRemoval(t, t.MemberID != 0 && !t.Unhealthy)
	}
	if p.awaitsReset(t) {
		title := "Reset %s, and delete the cluster's keys from it"
		if p.spec.DeleteData && !p.Etcd.External {
			title = "Reset %s, and delete the cluster's keys and data from it"
		}
		if t.Worker {
			title = strings.Replace(title, "Reset", "Take the control plane off", 1)
		}
		reset := plan.Do(plan.Reset, t, title).With(plan.WipeParams{KeepData: !p.spec.DeleteData})
		reset.Irreversible = p.Etcd.External // With stacked etcd, the removal of the member is the point of no return.
		steps = append(steps, reset)
	}
	steps = append(steps, p.removeVIP(t)...)
	switch {
	case p.node(t) == nil:
	case t.Worker:
		steps = append(steps, plan.Do(plan.RemoveRole, t, "Remove the control-plane role from the Node %s"))
	default:
		steps = append(steps, plan.Do(plan.DeleteNode, t, "Delete the Node %s"))
	}
	return steps
}

// Gate demands that every node is healthy, except the step's target and those that are being removed.
// It then applies the gates for the step's effects.
func (p planner) Gate(step plan.Step) error {
	why := p.unknown()
	if why != "" {
		return p.RefuseUnknown(why)
	}
	exempt := plan.Names(slices.Concat(p.spec.Leaving, plan.Filter(p.spec.Joining, p.rollingBackJoin)))
	if step.Target != nil {
		exempt = append(exempt, step.Target.Name)
	}
	err := plan.GateHealth(p.Report.Blockers(exempt...))
	if err != nil {
		return err
	}
	for _, t := range p.spec.Staying {
		if p.node(t) == nil {
			return p.Diverged("the Node %s is gone, although it was confirmed to stay", t.Name)
		}
	}
	if p.leavesEtcdAlone(step) {
		return nil
	}
	return p.CheckEffects(step)
}

// leavesEtcdAlone is true of kubeadm's join and reset under an external etcd, even with a member on the same host.
func (p planner) leavesEtcdAlone(step plan.Step) bool {
	return p.Etcd.External && step.Has(plan.AddsMember|plan.StopsMember)
}

func (p planner) checkSameCluster() error {
	err := p.CheckSameHosts()
	if err != nil {
		return err
	}
	for _, node := range p.Nodes {
		t := p.spec.Find(node.Name)
		switch {
		case t == nil, plan.Includes(p.spec.Joining, t.Name) && !p.Begun(*t, plan.Join):
			return p.Diverged("the control-plane node %s has appeared since the plan was confirmed", node.Name)
		case !p.sameNode(*t):
			return p.Diverged("the Node %s is not the one that was confirmed", node.Name)
		}
	}
	if p.Etcd.External {
		return nil
	}
	return p.GateSameMembers()
}

// sameNode is false if another Node object has been registered under the target's name.
func (p planner) sameNode(t plan.Target) bool {
	node := p.node(t)
	return node == nil || t.NodeUID == "" || node.UID == t.NodeUID
}

// node returns the target's node if it has a Node object, and otherwise nil.
func (p planner) node(t plan.Target) *cluster.Node {
	node := p.Node(t.Name)
	if node == nil || node.UID == "" {
		return nil
	}
	return node
}

// member returns the target's stacked member, or nil.
func (p planner) member(t plan.Target) *cluster.MemberStatus {
	if p.Etcd.External {
		return nil
	}
	return p.MemberOf(t)
}

// inCluster is true while the target has a Node or a stacked member.
func (p planner) inCluster(t plan.Target) bool { return p.node(t) != nil || p.member(t) != nil }

// awaitsReset is true if the host has yet to be reset, and can be. The steps on a dead host are skipped.
func (p planner) awaitsReset(t plan.Target) bool {
	return p.Reachable(t) && !p.Done(plan.Reset, t.Name)
}

// unfinished is true while the target's host still needs work.
func (p planner) unfinished(t plan.Target) bool {
	return p.inCluster(t) || p.Begun(t, plan.Join) && !p.Done(plan.Reset, t.Name)
}

// unknown says why the Snapshot is not enough to plan from, and is empty if it is.
func (p planner) unknown() string { return cmp.Or(p.HostsUnknown(p.unfinished), p.BalancerUnknown()) }
