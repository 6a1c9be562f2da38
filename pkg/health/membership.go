package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// lagEntries is how far behind a member may be before that is worth saying. etcd itself refuses
// writes when a member has 5,000 entries yet to apply.
const lagEntries = 1000

const restoreRunbook = "docs/lost-quorum.md"

func (e *evaluator) checkViews() {
	views := e.members.Views
	if !e.members.Split() {
		return
	}
	check, fact := CheckEtcdMemberList, "the members hold different member lists"
	if slices.ContainsFunc(views, func(v cluster.View) bool { return v.ClusterID != views[0].ClusterID }) {
		check, fact = CheckEtcdClusterID, "the members belong to different etcd clusters"
	}
	var groups []string
	for _, view := range views {
		groups = append(groups, fmt.Sprintf("on %s: %s", list(view.Holders), memberNames(view.Members)))
	}
	e.outage = e.add(SeverityError, check, subjectEtcd, fact+" ("+strings.Join(groups, "; ")+")",
		"Change nothing yet: each side may hold writes. Decide whose data to keep, "+
			"and name the other side's hosts in "+e.withHosts("etcd recover")+
			" --fenced HOST,... ("+restoreRunbook+").")
}

func memberNames(members []cluster.Member) string {
	var names []string
	for _, m := range members {
		names = append(names, cluster.MemberStatus{Member: m}.DisplayName())
	}
	slices.Sort(names)
	return list(names)
}

// isDown reports whether a member is known not to be serving, as opposed to not having been reached.
func (e *evaluator) isDown(member cluster.MemberStatus) bool {
	if member.Responded() {
		return member.Endpoint.Quorum.Unhealthy()
	}
	if e.hostDown(member.Host) {
		return true
	}
	// An endpoint that answered under another ID is not this member.
	return !member.Started() || member.Endpoint != nil && member.Endpoint.Answer.State != cluster.Unknown
}

func (e *evaluator) checkQuorum() {
	voters, live := e.members.Voters()
	var gone, leaderless []string
	for _, member := range e.members.Members {
		switch {
		case member.Learner || !e.isDown(member):
		case member.Responded():
			leaderless = append(leaderless, member.DisplayName())
		default:
			gone = append(gone, member.DisplayName())
		}
	}
	if len(e.members.Views) == 0 { // etcdctl 3.5 gives no list without a quorum.
		for _, ep := range e.Etcd.Endpoints {
			if ep.Quorum.Unhealthy() {
				leaderless = append(leaderless, ep.Name())
			}
		}
	}
	// One quorum read anywhere proves a quorum, whoever else we cannot reach.
	if live > 0 || len(leaderless) == 0 || voters-len(gone)-len(leaderless) >= cluster.Majority(voters) {
		return
	}
	message := "etcd has no quorum, so the API serves no writes: a quorum read fails on " + list(leaderless)
	if len(gone) > 0 {
		message += fmt.Sprintf(", and %d of %d voters do not answer (%s)", len(gone), voters, list(gone))
	}
	e.outage = e.add(SeverityError, CheckEtcdQuorum, subjectEtcd, message,
		"Bring the missing members back, or fix the network between them (port 2380). Remove no member. "+
			"If they are gone for good, "+e.recoveryHint())
}

func (e *evaluator) checkMembers() {
	for _, member := range e.members.Members {
		e.checkMember(member)
	}
	if len(e.members.Members) == 0 {
		for _, ep := range e.Etcd.Endpoints {
			// If no member responds, the fault is more likely in our own network.
			if ep.Answer.Unhealthy() && (ep.Answer.State != cluster.NoResponse || len(e.members.Views) > 0) {
				e.memberDown(ep.Name(), ep.Answer)
			}
		}
		return
	}
	e.checkUnlistedEndpoints()
	e.checkNodesWithoutMember()
}

func (e *evaluator) checkUnlistedEndpoints() {
	for i := range e.Etcd.Endpoints {
		ep := &e.Etcd.Endpoints[i]
		if ep.Answer.OK() && e.members.ByID(ep.ID) == nil {
			e.addFault(CheckEtcdNoMember, ep.Name(),
				fmt.Sprintf("etcd runs here as %s, which is not in the cluster's member list", ep.ID),
				"It was removed, or began a cluster of its own. Stop it, and replace the node.")
		}
	}
	for _, ep := range e.Etcd.Endpoints {
		advertises := func(s cluster.MemberStatus) bool { return slices.Contains(s.ClientURLs, ep.URL) }
		listed := slices.ContainsFunc(e.members.Members, advertises) || e.MemberAt(e.members, "", ep.URL) != nil
		if ep.UserSpecified && !ep.Answer.OK() && !listed {
			e.add(SeverityWarning, CheckEtcdUnreachable, ep.URL,
				"this endpoint does not answer, and no member lists it ("+ep.Answer.Cause+")",
				"Check --etcd-endpoints.")
		}
	}
}

func (e *evaluator) checkNodesWithoutMember() {
	for _, node := range e.Nodes {
		claimed := slices.ContainsFunc(e.members.Members, func(s cluster.MemberStatus) bool {
			return slices.Contains(s.Candidates, node.Name)
		})
		if !e.Etcd.External && e.members.OnHost(node.Name) == nil && !claimed {
			e.addFault(CheckEtcdNoMember, node.Name, "the node has no etcd member",
				"If it is joining or leaving, wait. Otherwise remove it: "+e.removal(node.Name))
		}
	}
}

func (e *evaluator) checkMember(member cluster.MemberStatus) {
	name := member.DisplayName()
	remove := e.CommandLine("etcd remove", member.ID.String())
	hostless := e.Node(member.Host) == nil && !e.Etcd.External && len(e.Nodes) > 0 && e.Observed(cluster.SourceNodes)
	switch {
	case len(member.Candidates) > 0:
		e.addRootCause(CheckEtcdAmbiguous, name,
			fmt.Sprintf("member %s at %s cannot be matched to one host (it shares that address with %s)", member.ID,
				list(member.PeerURLs), list(member.Candidates)),
			"Find out which host runs it, and delete the Node or member that is stale: "+e.CommandLine("etcd members"))
	case !member.Started() && !member.Responded():
		kind := "voter"
		if member.Learner {
			kind = "learner"
		}
		e.addFault(CheckEtcdUnstarted, name,
			fmt.Sprintf("%s %s was added for %s and has never started", kind, member.ID, list(member.PeerURLs)),
			"If a join is under way, wait. Otherwise it blocks the next join; remove it: "+remove)
	case member.Responded():
		if hostless {
			e.addRootCause(CheckNodeMissing, name,
				"its etcd member answers, but Kubernetes has no control-plane Node for it",
				"Do not remove the member. Restart the kubelet on that host so that it registers again, "+
					"and label the Node node-role.kubernetes.io/control-plane.")
		}
		e.checkRespondingMember(member)
	case hostless && e.isDown(member):
		e.addRootCause(CheckEtcdOrphan, name,
			fmt.Sprintf("member %s at %s has no node and does not answer", member.ID, list(member.PeerURLs)),
			"It counts against quorum. If its host is gone for good: "+remove)
	case member.Endpoint == nil || e.hostDown(member.Host):
	case e.isDown(member) && !member.Endpoint.Answer.OK():
		e.memberDown(name, member.Endpoint.Answer)
	case e.isDown(member):
		e.addRootCause(CheckEtcdUnreachable, name,
			fmt.Sprintf("member %s is gone: %s answers in its place", member.ID, member.Endpoint.ID),
			"Remove the old member: "+remove)
	}
}

// memberDown is a cause even without a quorum, since it is why there is none.
func (e *evaluator) memberDown(host string, result cluster.ProbeResult) {
	node := e.Node(host)
	message := "etcd does not answer (" + result.Cause + ")"
	hint := "Read its log on the host: crictl logs for a static pod, journalctl -u etcd for a service."
	switch {
	case e.causes[host] != nil:
		e.addSymptom(host, message)
		return
	case node == nil || e.Etcd.External:
	case e.podMissing(node, node.EtcdPod):
		message, hint = "etcd is not running: its pod is missing", manifestHint(host, "etcd")
	case node.EtcdPod != nil && crashLooping(node.EtcdPod):
		message += "; " + crashes(node.EtcdPod)
	}
	e.addRootCause(CheckEtcdUnreachable, host, message, hint)
}

func (e *evaluator) checkRespondingMember(member cluster.MemberStatus) {
	ep := member.Endpoint
	name := member.DisplayName()
	var behind uint64
	leader := e.members.Leader()
	if leader != nil && leader.Endpoint.CommitIndex > ep.AppliedIndex {
		behind = leader.Endpoint.CommitIndex - ep.AppliedIndex
	}
	const slowHint = "Check its disk latency, its CPU and its link to the leader."
	switch {
	case member.Learner:
		e.add(SeverityWarning, CheckEtcdLearner, name,
			fmt.Sprintf("member %s is a learner, %s behind the leader, and has no vote", member.ID,
				plural(int(behind), "update")),
			"If a join is under way, wait. Otherwise run that join again, or remove the learner: "+
				e.CommandLine("etcd remove", member.ID.String()))
	case ep.Quorum.OK():
		// A quorum read proves that it had caught up, so members sampled at different moments are not compared.
		if ep.CommitIndex > ep.AppliedIndex+lagEntries {
			e.add(SeverityWarning, CheckEtcdLag, name,
				fmt.Sprintf("etcd has %d committed updates yet to apply", ep.CommitIndex-ep.AppliedIndex), slowHint)
		}
	case !ep.Quorum.Unhealthy():
	case len(ep.Members) > 0 && !slices.Contains(e.members.Views[0].Holders, ep.Name()):
		e.addRootCause(CheckEtcdMemberList, name,
			"etcd is disconnected from its peers and holds an old member list: "+memberNames(ep.Members),
			peerHint(name))
	case leader != nil && ep.Leader == leader.ID && behind > lagEntries:
		e.addRootCause(CheckEtcdLag, name,
			fmt.Sprintf("etcd is %d updates behind the leader and serves no quorum read", behind), slowHint)
	default:
		e.addFault(CheckEtcdIsolated, name,
			"etcd runs but is cut off from its peers (quorum read: "+ep.Quorum.Cause+")", peerHint(name))
	}
}

func peerHint(host string) string {
	return "Check port 2380 between " + host + " and the other members, in both directions, and its peer certificate."
}

// removal returns the command that removes an unhealthy node.
func (e *evaluator) removal(node string) string {
	if e.Node(node) == nil && e.Etcd.External {
		return e.CommandLine("scale", "--etcd", "--remove", node)
	}
	if e.ControlPlane != nil {
		return e.CommandLine("rollout", "--node", node)
	}
	return e.CommandLine("scale", "--replicas", "N", "--remove", node)
}

func (e *evaluator) checkLeader() {
	var leaders grouped
	for _, member := range e.members.Members {
		if member.IsHealthyVoter() {
			leader := member.Endpoint.Leader.String()
			known := e.members.ByID(member.Endpoint.Leader)
			if known != nil {
				leader = known.DisplayName()
			}
			leaders.add(leader, member.DisplayName())
		}
	}
	if len(leaders.keys) > 1 {
		e.add(SeverityError, CheckEtcdLeader, subjectEtcd, "the members name different leaders: "+leaders.String(),
			"Elections are under way. If this repeats, look for slow disks or lost packets between the members.")
	}
}
