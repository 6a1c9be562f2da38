package etcdmaint

import (
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Remove removes a member that no longer runs, or a learner that is stuck.
func Remove(s *cluster.Snapshot, name string, saveSnapshot bool, hints health.Options) (*plan.Operation, error) {
	e, err := decide(s, hints)
	if err != nil {
		return nil, err
	}
	member, err := e.find(name)
	if err != nil {
		return nil, err
	}
	if saveSnapshot {
		e.noteSnapshotPod(plan.SnapshotSource(s, ""))
	}
	peerURLs := strings.Join(member.PeerURLs, ", ")
	next := []string{
		"If the host at " + peerURLs + " returns, move etcd's data directory there away before it joins again.",
	}
	if e.hasAlarm(plan.AlarmCorrupt) {
		next = append(next, e.disarmHint())
	}
	if !s.Etcd.External && e.mayBeCorrupt(member) && s.Node(member.Host) != nil {
		next = append(next, "Then replace the node, which has no member now: "+e.scaleCommand(member))
	}
	if s.Etcd.External && !member.Learner {
		next = append(next, "The apiservers may still list it; "+hints.CommandLine("health")+" says so if they do.")
	}
	e.Op.NextSteps = next

	t := plan.BindMember(*member)
	t.Unhealthy = true
	steps := append(e.SnapshotFirst(saveSnapshot), plan.RemoveMemberStep(t))
	summary := fmt.Sprintf("remove etcd member %s (%s)", member.ID, peerURLs)
	return e.finish(summary, &RepairSpec{Steps: steps, Removing: []plan.Target{t}}, steps)
}

// gateMemberIsDead passes a member that is known to be dead, if it has no node or may be corrupt,
// and a learner that no run is waiting for.
func (e etcd) gateMemberIsDead(t plan.Target) error {
	member := e.MemberOf(t)
	if member == nil {
		return nil
	}
	name := member.DisplayName()
	notAsked := member.Endpoint == nil || member.Endpoint.Answer.State == cluster.Unknown && !e.Unreachable(member.Host)
	switch {
	case member.Learner && e.Operation != nil && e.Operation.Running:
		return plan.Refuse("Let it finish, or stop it.",
			"%s is a learner, and %q is running", name, e.Operation.Summary)
	case member.Learner, !member.Started():
	case member.Responded() && e.mayBeCorrupt(member):
		return plan.Refuse(e.stopAndRemoveHint(name), "member %s on %s is running", member.ID, name)
	case member.Responded():
		return plan.Refuse("Remove it gracefully: "+e.scaleCommand(member),
			"member %s on %s is running", member.ID, name)
	case notAsked:
		return plan.Refuse("Reach it another way: --ssh, -i INVENTORY, or etcd's certificates.",
			"member %s could not be asked, so it may be running", member.ID)
	case e.mayBeCorrupt(member): // cp-scale could not write its lock under the alarm.
	case !e.Etcd.External && e.Node(member.Host) != nil && len(member.Candidates) == 0:
		return plan.Refuse("Remove the whole node: "+e.scaleCommand(member),
			"member %s is not an orphan: it belongs to the node %s", member.ID, member.Host)
	}
	return nil
}

// scaleCommand is the command that removes a member together with its host.
func (e etcd) scaleCommand(member *cluster.MemberStatus) string {
	if e.Etcd.External {
		return e.Hints.CommandLine("scale", "--etcd", "--remove", member.DisplayName())
	}
	return e.Hints.CommandLine("scale", "--replicas", "N", "--remove", member.DisplayName())
}
