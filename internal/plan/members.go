package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// What the planners share that change etcd's membership on an inventory's hosts.

const (
	// settleLimit is how long a host may take to become healthy.
	settleLimit = 10 * time.Minute
	// changeLimit is how long etcd may keep turning a change down.
	changeLimit = 2 * time.Minute
	// lagLimit is how many entries a learner may seem to trail by, since members answer at different moments.
	lagLimit = 1000
)

func hostsIntent(kind Kind, s *cluster.Snapshot, d scale.Decision) *Intent {
	return &Intent{
		Kind: kind, From: d.From, To: d.To, Tolerance: d.ToleranceAfter, Notes: d.Notes, EtcdCluster: s.Membership().Views[0].ClusterID,
		Leaving: bind(s, d.Leaving, d.Unhealthy), Staying: bind(s, d.Staying, nil), Joining: bind(s, d.Joining, nil),
	}
}

func (b base) seat(t Target) *cluster.Seat { return t.Seat(b.members) }

func (b base) host(t Target) *cluster.Host {
	if i := slices.IndexFunc(b.Hosts, func(h cluster.Host) bool { return h.InventoryName == t.Host }); i >= 0 {
		return &b.Hosts[i]
	}
	return nil
}

func (b base) reachable(t Target) bool { host := b.host(t); return host != nil && host.SSH.OK() }

// unseen says what keeps the remaining steps from being known. involved is true for the targets
// whose hosts have yet to be dealt with.
func (b base) unseen(involved func(Target) bool) string {
	if !b.Saw(cluster.SourceNodes) || len(b.members.Seats) == 0 || !b.members.Views[0].Confirmed {
		return cmp.Or(firstFault(b.report.Blockers()), "etcd gives no member list")
	}
	for _, t := range slices.Concat(b.Leaving, b.Joining) {
		if host := b.host(t); host != nil && !host.SSH.OK() && !b.Dark(host.Name) && involved(t) {
			return t.Name + " cannot be read over SSH: " + host.SSH.Cause
		}
	}
	return ""
}

// restored is true when etcd is no longer the cluster for which the intent was confirmed. A renewal is bound to none.
func (b base) restored() bool {
	return b.EtcdCluster != 0 && len(b.members.Seats) > 0 && b.members.Views[0].ClusterID != b.EtcdCluster
}

// otherHosts reports a name that has come to mean another machine, or another etcd.
func (b base) otherHosts() error {
	if b.restored() {
		return refuse("See where it stands: "+b.Spell("health"), "etcd is not the cluster that was confirmed; it may have been restored from a snapshot")
	}
	for _, t := range slices.Concat(b.Leaving, b.Joining, b.Repointed) {
		if err := b.otherHost(t); err != nil {
			return err
		}
	}
	return nil
}

func (b base) otherHost(t Target) error {
	switch {
	case t.Host != "" && b.host(t) == nil:
		return refuse("Use the same inventory as before.", "the inventory no longer lists %s", t.Host)
	case b.reachable(t) && t.MachineID != "" && b.host(t).MachineID != t.MachineID:
		return refuse("See where it stands: "+b.Spell("health"), "%s is not the machine that was confirmed: its machine ID has changed", t.Name)
	}
	return nil
}

// stillOurs leaves out the targets that are no longer what was confirmed, and so may not be touched.
func (b base) stillOurs(targets []Target) []Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t Target) bool {
		return b.restored() || b.otherHost(t) != nil || b.Kind == ScaleNodes && b.otherNode(t)
	})
}

func (b base) otherNode(t Target) bool {
	node := b.Node(t.Name)
	return node != nil && t.NodeUID != "" && node.UID != "" && node.UID != t.NodeUID
}

// otherMembers reports a change of membership that is not ours.
func (b base) otherMembers() error {
	again := "See where it stands: " + b.Spell("etcd members")
	for _, seat := range b.members.Seats {
		ours := func(t Target) bool { return b.seat(t) != nil && b.seat(t).ID == seat.ID }
		added := func(t Target) bool { return b.begun(t, Join, AddLearner) && ours(t) }
		if !slices.ContainsFunc(b.Leaving, ours) && !slices.ContainsFunc(b.Staying, ours) && !slices.ContainsFunc(b.Joining, added) {
			return refuse(again, "etcd member %s (%s) has appeared since the plan was confirmed", seat.ID, seat.Label())
		}
	}
	for _, t := range b.Staying {
		if b.seat(t) == nil {
			return refuse(again, "the etcd member of %s is gone, although it was confirmed to stay", t.Name)
		}
	}
	return nil
}

// byUrgency parts the leavers into those that go before anyone joins, since they are sick or half
// gone, and the rest. Among the first, a member that does not vote comes before one that does.
// An external member that votes is never among them, since the apiservers may still rest on it.
func (b base) byUrgency() (first, later []Target) {
	var voting []Target
	for _, t := range b.Leaving {
		switch seat := b.seat(t); {
		case t.Member != 0 && (seat == nil || !seat.Live()):
			first = append(first, t)
		case t.Unhealthy && b.Kind != ScaleEtcd:
			voting = append(voting, t)
		default:
			later = append(later, t)
		}
	}
	return append(first, voting...), later
}

func (b base) save() []Step {
	if !b.SaveFirst || b.done(Save, "") {
		return nil
	}
	return []Step{{Action: Save, Title: "Save a snapshot of etcd"}}
}

func (b base) unseat(t Target) []Step {
	seat := b.seat(t)
	if seat == nil {
		return nil
	}
	var steps []Step
	if leader := b.members.Leader(); leader != nil && leader.ID == seat.ID {
		steps = append(steps, b.handOver(t, seat))
	}
	return append(steps, do(RemoveMember, t, "Remove the etcd member of %s").committing().within(changeLimit))
}

// handOver prefers a member that stays. When no such member is live yet, one that leaves later must do.
func (b base) handOver(t Target, leader *cluster.Seat) Step {
	leaver := func(seat cluster.Seat) int {
		return slices.IndexFunc(b.Leaving, func(l Target) bool { return l.Member == seat.ID })
	}
	// A sound leaver's turn comes after the joins, which bring its heir.
	foreseen := t.Member != 0 && (!t.Unhealthy || b.Kind == ScaleEtcd)
	if Heir(b.Snapshot, b.members, func(seat cluster.Seat) bool { return seat.ID != leader.ID && leaver(seat) < 0 }) == nil {
		if heir := Heir(b.Snapshot, b.members, func(seat cluster.Seat) bool { return seat.ID != leader.ID }); heir != nil && !foreseen {
			return do(TakeLead, b.Leaving[leaver(*heir)], "Make %s etcd's leader for now")
		}
	}
	return do(MoveLeader, t, "Move etcd's leadership away from %s")
}

// gateQuorum is the rule that no flag overrides.
func (b base) gateQuorum(step Step) error {
	voters, live := b.members.Voters()
	switch step.Action {
	case Join, AddLearner, PromoteMember:
		for _, seat := range b.members.Seats {
			if own := b.seat(*step.On); !seat.Live() && (own == nil || own.ID != seat.ID) {
				return refuse("Mend or remove it first.", "etcd member %s is not live, so no other may join", seat.Label())
			}
		}
		if seat := b.seat(*step.On); step.Action == PromoteMember && (seat == nil || !seat.Answered()) {
			return refuse("Read journalctl -u etcd there.", "the learner on %s does not answer", step.On.Name)
		}
	case RemoveMember:
		seat := b.seat(*step.On)
		if live < cluster.Majority(voters) {
			return refuse("", "only %d of etcd's %d voters are live", live, voters)
		}
		if seat == nil || seat.Learner {
			return nil
		}
		if seat.Live() {
			live--
		}
		if live < cluster.Majority(voters-1) {
			return refuse("Mend the others first.", "without %s, only %d of %d voters would be live", step.On.Name, live, voters-1)
		}
	}
	return nil
}

// gateAPIServers keeps the API up: the last ready apiserver runs on, and none loses its last live member.
func (b base) gateAPIServers(step Step) error {
	switch step.Action {
	case StopAPIServer:
		if b.ready(*step.On) && !slices.ContainsFunc(b.Nodes, func(n cluster.Node) bool { return n.Name != step.On.Name && n.APIServer.Live.OK() }) {
			return refuse("Mend another first.", "%s has the only ready apiserver", step.On.Name)
		}
	case RemoveMember:
		seat := b.seat(*step.On)
		if !b.Etcd.External || seat == nil || !seat.Live() {
			return nil
		}
		for _, node := range b.Nodes {
			if node.APIServer.Live.OK() && !slices.ContainsFunc(node.EtcdServers, func(url string) bool {
				other := b.MemberAt(b.members, node.Name, url)
				return other != nil && other.ID != seat.ID && other.Live()
			}) {
				return refuse("Add the others to its --etcd-servers.", "the apiserver on %s lists no live member but %s", node.Name, step.On.Name)
			}
		}
	}
	return nil
}

// untilPoolIsSeen keeps an unwinding from passing for complete while a backend may still be out.
func (b base) untilPoolIsSeen(steps []Step) []Step {
	if why := b.poolUnseen(); why != "" && len(steps) == 0 {
		return []Step{Blind(why)}
	}
	return steps
}

// whileSafe cuts the steps of an unwinding, which no gate holds back, at the first that is unsafe.
// A host whose member cannot be removed is left whole.
func (b base) whileSafe(steps []Step) []Step {
	if slices.ContainsFunc(steps, func(s Step) bool { return s.Action == RemoveMember && b.gateQuorum(s) != nil }) {
		return nil
	}
	if len(steps) > 0 && cmp.Or(b.gateAPIServers(steps[0]), b.gatePool(steps[0])) != nil {
		return nil
	}
	return steps
}

// reinstate puts a node that we drained back in the balancer. If foreseen, it is about to start again.
func (b base) reinstate(t Target, foreseen bool) []Step {
	node := b.Node(t.Name)
	if !b.balanced(t) || !t.Backend.Enabled || !b.outByUs(t) || node == nil || b.enabled(t) && !node.Drained {
		return nil
	}
	if b.ready(t) && !foreseen {
		return b.promote(t, false)
	}
	var steps []Step
	if !t.Unhealthy && !b.Dark(t.Name) {
		steps = append(steps, await("ready", t, "Wait until the apiserver on %s is ready", node.APIServer.Live.Cause).optional())
	}
	if node.Drained && !t.Drained && !foreseen {
		steps = append(steps, do(Forget, t, "Let %s back into the load balancer at its next sync"))
	}
	return steps
}
