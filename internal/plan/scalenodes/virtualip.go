package scalenodes

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func usesKeepalived(s *cluster.Snapshot) bool {
	return s.VirtualIP != nil && s.VirtualIP.Manager == cluster.Keepalived
}

// installVIP is the last step of a join, so that the address never reaches a node that is not ready.
// kube-vip needs no such step: the join copies its manifest, and it cannot win its Lease without its apiserver.
func (p planner) installVIP(t plan.Target) []plan.Step {
	own := p.VirtualIP.Candidate(t.Name)
	if !usesKeepalived(p.Snapshot) || own != nil && own.Running || p.Done(plan.InstallVIP, t.Name) {
		return nil
	}
	return []plan.Step{plan.Do(plan.InstallVIP, t, "Make %s a standby for the virtual IP")}
}

// missingStandby ends the sentence on a node that has joined, in a run that has stopped.
func (p planner) missingStandby(t plan.Target) string {
	if len(p.installVIP(t)) == 0 {
		return ""
	}
	return ", and is not yet a standby for the virtual IP"
}

// releaseVIP comes before a leaving node's apiserver stops. A standby's keepalived is stopped too, or it could take
// the address later. A standby's kube-vip stops with the apiserver.
func (p planner) releaseVIP(t plan.Target) []plan.Step {
	if !plan.Includes(p.spec.Leaving, t.Name) || !p.awaitsReset(t) {
		return nil
	}
	move := p.MoveVIPOff(t)
	own := p.VirtualIP.Candidate(t.Name)
	if len(move) == 0 && usesKeepalived(p.Snapshot) && own != nil && own.Running {
		return []plan.Step{plan.Do(plan.StopStandby, t, "Stop keepalived on %s, which is a standby")}
	}
	return move
}

// removeVIP comes after a leaving node's reset, and before its Node is deleted: without an inventory, the Node is
// how a later run finds the host.
func (p planner) removeVIP(t plan.Target) []plan.Step {
	v := p.VirtualIP
	if v == nil || !plan.Includes(p.spec.Leaving, t.Name) {
		return nil
	}
	var steps []plan.Step
	leavesTraces := usesKeepalived(p.Snapshot) || len(p.ResumeStandby(t, v.HeldBy(t.Name))) > 0
	if leavesTraces && p.Reachable(t) {
		steps = append(steps, plan.Do(plan.RemoveVIP, t, "Keep "+v.Manager+" from starting on %s again"))
	}
	listsPeers := func(c cluster.VIPCandidate) bool { return c.Unicast && c.Host != t.Name }
	if slices.ContainsFunc(v.Candidates, listsPeers) {
		steps = append(steps, plan.Do(plan.RemoveVIPPeer, t, "Take %s out of keepalived's unicast peers"))
	}
	return p.NotDone(steps)
}

// noteVIP adds what the user has to know about the virtual IP.
func noteVIP(op *plan.Operation, s *cluster.Snapshot, leaving []plan.Target) {
	op.NoteVIP(s, leaving, nil)
	for _, t := range leaving {
		if usesKeepalived(s) && s.Unreachable(t.Name) {
			op.NextSteps = append(op.NextSteps, "If "+t.Name+" returns, its keepalived may take the virtual IP "+
				s.VirtualIP.Address+". Disable keepalived there before it is back on the network.")
		}
	}
}
