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

func (j *judge) checkViews() {
	views := j.members.Views
	if !j.members.Split() {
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
	j.outage = j.add(SeverityError, check, subjectEtcd, fact+" ("+strings.Join(groups, "; ")+")",
		"Change nothing yet: each side may hold writes. Decide whose data to keep, take the other side's apiservers out of the load balancer, then follow "+restoreRunbook+".")
}

func memberNames(members []cluster.Member) string {
	var names []string
	for _, m := range members {
		names = append(names, cluster.MemberStatus{Member: m}.DisplayName())
	}
	slices.Sort(names)
	return list(names)
}

// lost reports whether a member is known not to be serving, as opposed to not seen.
func (j *judge) lost(seat cluster.MemberStatus) bool {
	if seat.Responded() {
		return seat.Endpoint.Quorum.Unhealthy()
	}
	if j.hostDown(seat.Host) {
		return true
	}
	// An endpoint that answered under another ID is not this member.
	return !seat.Started() || seat.Endpoint != nil && seat.Endpoint.Answer.State != cluster.Unknown
}

func (j *judge) checkQuorum() {
	voters, live := j.members.Voters()
	var gone, leaderless []string
	for _, seat := range j.members.Members {
		switch {
		case seat.Learner || !j.lost(seat):
		case seat.Responded():
			leaderless = append(leaderless, seat.DisplayName())
		default:
			gone = append(gone, seat.DisplayName())
		}
	}
	if len(j.members.Views) == 0 { // etcdctl 3.5 gives no list without a quorum.
		for _, e := range j.Etcd.Endpoints {
			if e.Quorum.Unhealthy() {
				leaderless = append(leaderless, e.Name())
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
	j.outage = j.add(SeverityError, CheckEtcdQuorum, subjectEtcd, message,
		"Bring the missing members back, or fix the network between them (port 2380). Remove no member. If they are gone for good, follow "+restoreRunbook+".")
}

func (j *judge) checkMembers() {
	for _, seat := range j.members.Members {
		j.checkSeat(seat)
	}
	if len(j.members.Members) == 0 {
		for _, e := range j.Etcd.Endpoints {
			// Silence from everyone is more likely our own network.
			if e.Answer.Unhealthy() && (e.Answer.State != cluster.NoResponse || len(j.members.Views) > 0) {
				j.memberDown(e.Name(), e.Answer)
			}
		}
		return
	}
	for i := range j.Etcd.Endpoints {
		if e := &j.Etcd.Endpoints[i]; e.Answer.OK() && j.members.ByID(e.ID) == nil {
			j.blameUnlessExplained(CheckEtcdNoMember, e.Name(), fmt.Sprintf("etcd runs here as %s, which is not in the cluster's member list", e.ID),
				"It was removed, or began a cluster of its own. Stop it, and replace the node.")
		}
	}
	for _, e := range j.Etcd.Endpoints {
		advertises := func(s cluster.MemberStatus) bool { return slices.Contains(s.ClientURLs, e.URL) }
		listed := slices.ContainsFunc(j.members.Members, advertises) || j.MemberAt(j.members, "", e.URL) != nil
		if e.UserSpecified && !e.Answer.OK() && !listed {
			j.add(SeverityWarning, CheckEtcdUnreachable, e.URL, "this endpoint does not answer, and no member lists it ("+e.Answer.Cause+")", "Check --etcd-endpoints.")
		}
	}
	for _, node := range j.Nodes {
		claimed := slices.ContainsFunc(j.members.Members, func(s cluster.MemberStatus) bool { return slices.Contains(s.Candidates, node.Name) })
		if !j.Etcd.External && j.members.OnHost(node.Name) == nil && !claimed {
			j.blameUnlessExplained(CheckEtcdNoMember, node.Name, "the node has no etcd member",
				"If it is joining or leaving, wait. Otherwise remove it: "+j.removal(node.Name))
		}
	}
}

func (j *judge) checkSeat(seat cluster.MemberStatus) {
	label, remove := seat.DisplayName(), j.CommandLine("etcd remove", seat.ID.String())
	hostless := j.Node(seat.Host) == nil && !j.Etcd.External && len(j.Nodes) > 0 && j.Observed(cluster.SourceNodes)
	switch {
	case len(seat.Candidates) > 0:
		j.blame(CheckEtcdAmbiguous, label, fmt.Sprintf("member %s at %s cannot be matched to one host (it shares that address with %s)", seat.ID, list(seat.PeerURLs), list(seat.Candidates)),
			"Find out which host runs it, and delete the Node or member that is stale: "+j.CommandLine("etcd members"))
	case !seat.Started() && !seat.Responded():
		kind := "voter"
		if seat.Learner {
			kind = "learner"
		}
		j.blameUnlessExplained(CheckEtcdUnstarted, label, fmt.Sprintf("%s %s was added for %s and has never started", kind, seat.ID, list(seat.PeerURLs)),
			"If a join is under way, wait. Otherwise it blocks the next join; remove it: "+remove)
	case seat.Responded():
		if hostless {
			j.blame(CheckNodeMissing, label, "its etcd member answers, but Kubernetes has no control-plane Node for it",
				"Do not remove the member. Restart the kubelet on that host so that it registers again, and label the Node node-role.kubernetes.io/control-plane.")
		}
		j.checkAnswering(seat)
	case hostless && j.lost(seat):
		j.blame(CheckEtcdOrphan, label, fmt.Sprintf("member %s at %s has no node and does not answer", seat.ID, list(seat.PeerURLs)),
			"It counts against quorum. If its host is gone for good: "+remove)
	case seat.Endpoint == nil || j.hostDown(seat.Host):
	case j.lost(seat) && !seat.Endpoint.Answer.OK():
		j.memberDown(label, seat.Endpoint.Answer)
	case j.lost(seat):
		j.blame(CheckEtcdUnreachable, label, fmt.Sprintf("member %s is gone: %s answers in its place", seat.ID, seat.Endpoint.ID), "Remove the old member: "+remove)
	}
}

// memberDown is a cause even without a quorum, since it is why there is none.
func (j *judge) memberDown(host string, answer cluster.ProbeResult) {
	message, node := "etcd does not answer ("+answer.Cause+")", j.Node(host)
	hint := "Read its log on the host: crictl logs for a static pod, journalctl -u etcd for a service."
	switch {
	case j.causes[host] != nil:
		j.explained(host, message)
		return
	case node == nil || j.Etcd.External:
	case j.podMissing(node, node.EtcdPod):
		message, hint = "etcd is not running: its pod is missing", manifestHint(host, "etcd")
	case node.EtcdPod != nil && crashLooping(node.EtcdPod):
		message += "; " + crashes(node.EtcdPod)
	}
	j.blame(CheckEtcdUnreachable, host, message, hint)
}

func (j *judge) checkAnswering(seat cluster.MemberStatus) {
	e, label := seat.Endpoint, seat.DisplayName()
	var behind uint64
	leader := j.members.Leader()
	if leader != nil && leader.Endpoint.CommitIndex > e.AppliedIndex {
		behind = leader.Endpoint.CommitIndex - e.AppliedIndex
	}
	const slowHint = "Check its disk latency, its CPU and its link to the leader."
	switch {
	case seat.Learner:
		j.add(SeverityWarning, CheckEtcdLearner, label, fmt.Sprintf("member %s is a learner, %s behind the leader, and has no vote", seat.ID, count(int(behind), "update")),
			"If a join is under way, wait. Otherwise run that join again, or remove the learner: "+j.CommandLine("etcd remove", seat.ID.String()))
	case e.Quorum.OK():
		// A quorum read proves that it had caught up, so members sampled at different moments are not compared.
		if e.CommitIndex > e.AppliedIndex+lagEntries {
			j.add(SeverityWarning, CheckEtcdLag, label, fmt.Sprintf("etcd has %d committed updates yet to apply", e.CommitIndex-e.AppliedIndex), slowHint)
		}
	case !e.Quorum.Unhealthy():
	case len(e.Members) > 0 && !slices.Contains(j.members.Views[0].Holders, e.Name()):
		j.blame(CheckEtcdMemberList, label, "etcd is disconnected from its peers and holds an old member list: "+memberNames(e.Members), peerHint(label))
	case leader != nil && e.Leader == leader.ID && behind > lagEntries:
		j.blame(CheckEtcdLag, label, fmt.Sprintf("etcd is %d updates behind the leader and serves no quorum read", behind), slowHint)
	default:
		j.blameUnlessExplained(CheckEtcdIsolated, label, "etcd runs but is cut off from its peers (quorum read: "+e.Quorum.Cause+")", peerHint(label))
	}
}

func peerHint(host string) string {
	return "Check port 2380 between " + host + " and the other members, in both directions, and its peer certificate."
}

// removal is the command that takes a sick node out.
func (j *judge) removal(node string) string {
	if j.Node(node) == nil && j.Etcd.External {
		return j.CommandLine("scale", "--etcd", "--remove", node)
	}
	if j.ControlPlane != nil {
		return j.CommandLine("rollout", "--node", node)
	}
	return j.CommandLine("scale", "--replicas", "N", "--remove", node)
}

func (j *judge) checkLeader() {
	var leaders grouped
	for _, seat := range j.members.Members {
		if seat.IsHealthyVoter() {
			leader := seat.Endpoint.Leader.String()
			if known := j.members.ByID(seat.Endpoint.Leader); known != nil {
				leader = known.DisplayName()
			}
			leaders.add(leader, seat.DisplayName())
		}
	}
	if len(leaders.keys) > 1 {
		j.add(SeverityError, CheckEtcdLeader, subjectEtcd, "the members name different leaders: "+leaders.String(),
			"Elections are under way. If this repeats, look for slow disks or lost packets between the members.")
	}
}
