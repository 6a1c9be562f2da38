package upgrade

import (
	"cmp"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// manifestsTimeout is as long as kubeadm waits for a component.
const manifestsTimeout = 5 * time.Minute

func (p planner) do(action plan.Action, t plan.Target, title string) plan.Step {
	// A step on one host needs no list of the others, which could be long.
	params := plan.UpgradeParams{Version: p.spec.To, Etcd: p.spec.Etcd, Packages: p.spec.Packages, Lead: p.spec.Lead}
	return plan.Do(action, t, title).With(params)
}

// memberTurn is that of a host of an external etcd.
func (p planner) memberTurn(t plan.Target) plan.Turn {
	turn := plan.Turn{
		Target: t,
		Work:   []plan.Step{p.do(plan.UpgradeMember, t, "Restart the etcd member of %s as "+p.spec.Etcd)},
		Undo:   p.revertMember(t),
	}
	if running := memberVersion(p.MemberOf(t)); isOlder(running, p.spec.Etcd) {
		turn.Problem = "its etcd member still runs " + running
	}
	return turn
}

// revertMember leaves a member that works as it is. Once all have the new release, the old one would not start.
func (p planner) revertMember(t plan.Target) []plan.Step {
	member := p.MemberOf(t)
	isBroken := member != nil && member.Endpoint != nil && member.Endpoint.Answer.Unhealthy()
	inDoubt := p.Op.Status.IsInDoubt(plan.RevertMember, t.Name)
	// A member that has served since has not failed for its version.
	hasServed := p.Done(plan.VerifyManifests, t.Name) || p.Op.Status.Interrupted
	if !inDoubt && (!p.Begun(t, plan.UpgradeMember) || !isBroken || hasServed) {
		return nil
	}
	return []plan.Step{p.do(plan.RevertMember, t, "Put the previous etcd back on %s")}
}

func (p planner) nodeTurn(node Node) plan.Turn {
	t := node.Target
	turn := plan.Turn{Target: t, Stop: node.Manifests}
	if node.Manifests && p.spec.RenewCertificates {
		renew := plan.Do(plan.RenewCertificates, t, "Renew the certificates on %s, as kubeadm upgrade does")
		turn.Before = []plan.Step{renew.With(plan.RenewalParams{BackupID: p.Op.ID})}
	}
	if node.Member {
		turn.Work = []plan.Step{p.do(plan.UpgradeMember, t, "Restart the etcd member of %s with its new manifest")}
		turn.Undo = p.revertMember(t)
		if running := memberVersion(p.MemberOf(t)); isOlder(running, p.spec.Etcd) {
			turn.Problem = "its etcd member still runs " + running
		}
	}
	if node.Manifests {
		turn.Work = append(turn.Work,
			p.do(plan.InstallManifests, t, "Put the manifests of "+p.spec.To+" in place on %s"))
		verify := p.do(plan.VerifyManifests, t, "Verify that the control plane on %s runs "+p.spec.To)
		verify.Waiting = p.startProblem(t)
		turn.After = []plan.Step{verify.Within(manifestsTimeout)}
		turn.Undo = append(turn.Undo, p.revertManifests(t)...)
	}
	if p.spec.To == "" {
		return turn
	}
	if node.Kubelet && !node.KubeletLater {
		return p.withKubelet(turn)
	}
	// The lead's kubeadm updates kubeadm-config. Any other has nothing to do before its kubelet's turn.
	if t.Name == p.spec.Lead.Name || !node.KubeletLater {
		turn.After = append(turn.After, p.runKubeadm(t))
	}
	return turn
}

// startProblem does not wait for the kubelet to report controllers that were stopped, which can take it a minute. Only
// the new ones can answer then. The last step of the plan does wait for that.
func (p planner) startProblem(t plan.Target) string {
	node := p.Node(t.Name)
	if node == nil || !p.Begun(t, plan.StopAPIServer, plan.StartAPIServer) {
		return ManifestsProblem(node, p.spec.To)
	}
	return cmp.Or(
		componentProblem(apiServer, node.APIServer, p.spec.To),
		probeProblem(controllerManager, node.ControllerManager),
		probeProblem(scheduler, node.Scheduler),
	)
}

// unreported names a node whose kubelet has yet to report the new control plane. Another run would upgrade it again.
func (p planner) unreported() string {
	for _, node := range p.spec.Nodes {
		problem := ManifestsProblem(p.Node(node.Target.Name), p.spec.To)
		if (node.Manifests || node.KubeletLater) && problem != "" {
			return node.Target.Name + ": " + problem
		}
	}
	return ""
}

// revertManifests goes back unless the new control plane is seen to work.
func (p planner) revertManifests(t plan.Target) []plan.Step {
	// A start may have succeeded although the record does not say so, as when no API was left to store that.
	mayRun := !p.StoppedByUs(t) || p.Begun(t, plan.StartAPIServer)
	works := p.Done(plan.VerifyManifests, t.Name) || p.HasClients(t) || mayRun && p.startProblem(t) == ""
	servesAsNew := p.HasClients(t) && isAt(tagOf(p.Node(t.Name).APIServer), p.spec.To)
	mustFinish := p.Op.Status.IsInDoubt(plan.RevertManifests, t.Name) && !servesAsNew
	if !mustFinish && (!p.Begun(t, plan.InstallManifests) || works) {
		return nil
	}
	return []plan.Step{p.do(plan.RevertManifests, t, "Put the previous manifests back on %s")}
}

func (p planner) runKubeadm(t plan.Target) plan.Step {
	if t.Name == p.spec.Lead.Name {
		return p.do(plan.RunKubeadm, t, "Run kubeadm upgrade apply on %s")
	}
	return p.do(plan.RunKubeadm, t, "Run kubeadm upgrade node on %s")
}

// withKubelet adds the replacement of a kubelet that restarts no etcd member and no apiserver to a turn.
func (p planner) withKubelet(turn plan.Turn) plan.Turn {
	t := turn.Target
	turn.After = append(turn.After, p.runKubeadm(t), p.do(plan.UpgradeKubelet, t, "Replace the kubelet on %s"))
	return p.aroundKubelet(turn, plan.UpgradeKubelet)
}

// kubeletTurn gives a control-plane node the kubelet of a new minor release, which restarts all its static pods.
func (p planner) kubeletTurn(t plan.Target) plan.Turn {
	replace := p.do(plan.UpgradeKubeletAndPods, t, "Replace the kubelet on %s, which restarts its static pods")
	turn := plan.Turn{Target: t, Stop: true, Before: []plan.Step{p.runKubeadm(t)}, Work: []plan.Step{replace}}
	return p.aroundKubelet(turn, replace.Action)
}

// aroundKubelet adds the drain, the check and the way back that go with the action.
func (p planner) aroundKubelet(turn plan.Turn, replace plan.Action) plan.Turn {
	t := turn.Target
	turn.Drain = &p.spec.Drain
	turn.Verify = &plan.NodeParams{KubeletVersion: p.spec.To}
	unverified := p.Begun(t, replace) && !p.Done(plan.VerifyNode, t.Name) && !p.Op.Status.Interrupted
	if unverified || p.Op.Status.IsInDoubt(plan.RevertKubelet, t.Name) {
		turn.Undo = append(turn.Undo,
			p.do(plan.RevertKubelet, t, "Put the previous kubelet back on %s, unless it works"))
	}
	return turn
}

// ManifestsProblem says what keeps a node's control plane from working at the version. The node may be nil.
func ManifestsProblem(node *cluster.Node, wanted string) string {
	if node == nil {
		return "it cannot be seen"
	}
	return cmp.Or(
		componentProblem(apiServer, node.APIServer, wanted),
		componentProblem(controllerManager, node.ControllerManager, wanted),
		componentProblem(scheduler, node.Scheduler, wanted),
	)
}

func componentProblem(name string, c cluster.Component, wanted string) string {
	if c.Probe.OK() && !isAt(tagOf(c), wanted) {
		return "the kubelet has yet to report the new " + name
	}
	return probeProblem(name, c)
}

func probeProblem(name string, c cluster.Component) string {
	switch {
	case c.Probe.OK():
		return ""
	case c.Pod != nil && c.Pod.Waiting != "":
		return name + " is not ready: " + c.Pod.Waiting
	}
	return name + " is not ready: " + c.Probe.Cause
}
