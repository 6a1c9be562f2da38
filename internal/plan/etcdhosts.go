package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// ScaleEtcd changes the membership of an external etcd, and keeps the apiservers in step with it.
const ScaleEtcd Kind = "ScaleEtcd"

// ScaleEtcdIntent binds a decision to the hosts and members that it means. [Intent.Serve] completes it.
func ScaleEtcdIntent(s *cluster.Snapshot, d scale.Decision, save bool) *Intent {
	intent := hostsIntent(ScaleEtcd, s, d)
	intent.Summary, intent.SaveFirst = summary("etcd ", d), save && !d.Empty()
	intent.Removal.DeleteData = true
	bindHostless(intent.Staying, s.Membership())
	for _, t := range intent.Leaving {
		if !readAtConfirmation(t) {
			intent.Afterwards = append(intent.Afterwards, untouchedWarning(t))
		}
	}
	if d.Empty() {
		intent.Summary = "point the apiservers at every etcd member"
	}
	return intent
}

// bindHostless binds the members that run on no known host, and so go by their own names.
func bindHostless(targets []Target, members cluster.Membership) {
	for _, seat := range members.Members {
		at := slices.IndexFunc(targets, func(t Target) bool { return t.Member == 0 && t.Name == seat.DisplayName() })
		if seat.Host == "" && at >= 0 {
			targets[at] = memberTarget(seat)
		}
	}
}

func readAtConfirmation(t Target) bool { return t.MachineID != "" }

func untouchedWarning(t Target) string {
	return t.Name + " did not answer, and still holds etcd's data and keys. " +
		"If it returns, run systemctl disable --now etcd there, and delete them."
}

// Retired withdraws the warning about a host that did not answer at first, and has been cleaned up after all.
func (i *Intent) Retired(t Target) {
	i.Afterwards = slices.DeleteFunc(slices.Clone(i.Afterwards), func(note string) bool {
		return note == untouchedWarning(t)
	})
}

// Serve works out the list of members that the apiservers are to have, given the client URLs of
// those that join, and which apiservers must restart for it. It reports whether anything differs.
func (i *Intent) Serve(s *cluster.Snapshot, joining []string, options health.Options) (differs bool, err error) {
	members := s.Membership()
	for _, t := range i.Staying {
		seat := t.Seat(members)
		if seat == nil {
			return false, refuse("See the members: "+options.CommandLine("etcd members"),
				"%s is to stay, and has no member", t.Name)
		}
		i.EtcdServers = append(i.EtcdServers, clientURL(s, members, seat))
	}
	i.EtcdServers = append(i.EtcdServers, joining...)
	for _, node := range s.Nodes {
		switch t := Bind(s, node.Name); {
		case sameSet(node.EtcdServers, i.EtcdServers):
		case s.Unreachable(node.Name):
			i.Notes = append(i.Notes, "The apiserver on "+node.Name+" keeps its old --etcd-servers, since its host does not answer. If it returns, run "+options.CommandLine("scale", "--etcd")+".")
		case t.Host == "":
			return false, refuse("Add it to the inventory.", "the apiserver on %s must learn of the change, and the inventory does not list that host", node.Name)
		default:
			i.Repointed = append(i.Repointed, t)
		}
	}
	if len(i.Repointed) > 0 && !severalReady(s) {
		i.Notes = append(i.Notes, "There is only one apiserver, so the API is down for some seconds while it restarts.")
	} else {
		i.through(s, len(i.Repointed) > 0)
	}
	listed := s.Etcd.KubeadmEndpoints
	return len(i.Repointed) > 0 || len(listed) > 0 && !sameSet(listed, i.EtcdServers), nil
}

// clientURL keeps the name by which the apiservers already know a member, since its certificate has that one.
func clientURL(s *cluster.Snapshot, members cluster.Membership, seat *cluster.MemberStatus) string {
	for _, node := range s.Nodes {
		for _, url := range node.EtcdServers {
			if at := s.MemberAt(members, node.Name, url); at != nil && at.ID == seat.ID && !cluster.IsLoopback(url) {
				return url
			}
		}
	}
	return cmp.Or(slices.DeleteFunc(slices.Clone(seat.ClientURLs), cluster.IsLoopback)...)
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func severalReady(s *cluster.Snapshot) bool {
	return len(slices.DeleteFunc(slices.Clone(s.Nodes), func(n cluster.Node) bool { return !n.APIServer.Probe.OK() })) > 1
}

type etcdHosts struct{ base }

// unfinished is true while the target's host has yet to be dealt with.
func (e etcdHosts) unfinished(t Target) bool {
	return e.seat(t) != nil || (t.Member != 0 || e.begun(t, InstallEtcd, RetireEtcd)) && !e.done(RetireEtcd, t.Name)
}

func (e etcdHosts) blind() string { return cmp.Or(e.unseen(e.unfinished), e.poolUnseen()) }

// Remaining restarts each apiserver once: after the new members vote, and before sound ones leave.
func (e etcdHosts) Remaining() ([]Step, error) {
	if why := e.blind(); why != "" {
		return []Step{Blind(why)}, nil
	}
	if err := cmp.Or(e.otherHosts(), e.otherMembers(), e.requireSameBalancer()); err != nil {
		return nil, err
	}
	steps := e.save()
	first, later := e.byUrgency()
	for _, t := range first {
		steps = append(steps, e.departure(t)...)
	}
	for _, t := range e.Joining {
		steps = append(steps, e.arrival(t)...)
	}
	for i, t := range e.Repointed {
		steps = append(steps, e.restart(t, e.Repointed[i+1:])...)
	}
	if !e.done(RepointKubeadm, "") {
		steps = append(steps, Step{Action: RepointKubeadm, Title: "List the members in kubeadm's configuration"})
	}
	for _, t := range later {
		steps = append(steps, e.departure(t)...)
	}
	for _, t := range e.Leaving {
		if e.lostBeforeRetirement(t) {
			why := "it does not answer over SSH, and still holds etcd's data and keys"
			steps = append(steps, await("returned", t, "Wait until %s answers again", why).within(changeLimit))
		}
	}
	return verify(steps, "Verify that the members and apiservers are healthy", firstFault(e.faults(Step{}))), nil
}

func (e etcdHosts) arrival(t Target) []Step {
	seat := e.seat(t)
	if seat != nil && !seat.Learner {
		return nil
	}
	steps := e.setAside(t)
	// Its data belongs to a learner that has been removed, and would never start as another.
	spent := seat == nil && e.begun(t, StartEtcd, RetireEtcd)
	if spent && !e.done(RetireEtcd, t.Name) && (!e.reachable(t) || e.host(t).EtcdService != nil) {
		steps = append(steps, e.retire(t))
	}
	if spent || !e.done(InstallEtcd, t.Name) {
		steps = append(steps, do(InstallEtcd, t, "Set etcd up on %s, like its peers"))
	}
	if seat == nil {
		steps = append(steps, do(AddLearner, t, "Add %s as a learner").within(changeLimit))
	}
	if spent || !e.done(StartEtcd, t.Name) {
		steps = append(steps, do(StartEtcd, t, "Start etcd on %s"))
	}
	// etcd would promote a learner that was cut off long ago, if it has nine tenths of the log.
	if leader := e.members.Leader(); leader != nil && seat != nil && seat.Responded() && seat.Endpoint.CommitIndex+lagLimit < leader.Endpoint.CommitIndex {
		behind := fmt.Sprintf("it is %d updates behind the leader", leader.Endpoint.CommitIndex-seat.Endpoint.CommitIndex)
		steps = append(steps, await("synced", t, "Wait until %s has caught up", behind).within(3*settleLimit))
	}
	return append(steps, do(PromoteMember, t, "Promote %s to a voter, once it has caught up").within(3*settleLimit))
}

func (e etcdHosts) restart(t Target, next []Target) []Step {
	node := e.Node(t.Name)
	restarted := e.done(Repoint, t.Name) && (node == nil || sameSet(node.EtcdServers, e.EtcdServers))
	if restarted && slices.ContainsFunc(next, func(later Target) bool { return e.begun(later, Withdraw, Repoint) }) {
		return nil // A new fault on this node is a survivor's, and the gate's business.
	}
	var steps []Step
	if !restarted {
		steps = append(e.withdraw(t), do(Repoint, t, "Restart the apiserver on %s with the new --etcd-servers"))
	}
	if fault := e.faultOf(t.Name); !restarted || fault != "" {
		steps = append(steps, await("healthy", t, "Wait until %s is healthy", fault).within(settleLimit))
	}
	if t.Backend != nil && t.Backend.Enabled && (e.enabled(t) || e.outByUs(t)) {
		steps = append(steps, e.promote(t, !restarted)...)
	}
	return steps
}

func (e etcdHosts) departure(t Target) []Step {
	steps := e.unseat(t)
	if e.reachable(t) && e.host(t).EtcdService != nil {
		steps = append(steps, e.retire(t))
	}
	return steps
}

// lostBeforeRetirement is true for a leaver whose host the plan promised to clean up, and which has since gone silent.
func (e etcdHosts) lostBeforeRetirement(t Target) bool {
	return readAtConfirmation(t) && !e.reachable(t) && !e.done(RetireEtcd, t.Name)
}

// retire comes after the member has left a list that a quorum has confirmed.
func (e etcdHosts) retire(t Target) Step {
	if e.KeepsData(t, e.members) {
		return do(RetireEtcd, t, "Stop etcd on %s, and delete its keys but not its data")
	}
	return do(RetireEtcd, t, "Stop etcd on %s, and delete its data and keys")
}

// KeepsData reports whether a retired etcd host keeps its data. A newcomer that is rolled back never
// does. A leaver also does if a run stops while a member that stays is down, since it may yet be needed.
func (i *Intent) KeepsData(t Target, members cluster.Membership) bool {
	down := func(staying Target) bool {
		seat := staying.Seat(members)
		return seat == nil || !seat.IsHealthyVoter()
	}
	return t.Member != 0 && (!i.Removal.DeleteData || slices.ContainsFunc(i.Staying, down))
}

// faults leaves out what the step is there to change. A host's member and its apiserver are
// separate roles, so being a target in one excuses no fault of the other.
func (e etcdHosts) faults(step Step) []health.Finding {
	restarting := step.On != nil && (step.Action == Repoint || step.Action == Wait || step.Action.onPool())
	return slices.DeleteFunc(e.report.Blockers(), func(f health.Finding) bool {
		ofMember, own := f.Component() == health.ComponentEtcd, step.On != nil && step.On.Name == f.Subject
		return f.Check == health.CheckEtcdServers || own && ofMember != restarting || slices.ContainsFunc(e.Leaving, func(t Target) bool {
			return t.Name == f.Subject && (t.Unhealthy || ofMember || e.Node(t.Name) == nil)
		})
	})
}

func (e etcdHosts) Gate(step Step) error {
	if why := e.blind(); why != "" {
		return cmp.Or(blocked(e.report.Blockers()), refuse("", "%s", why))
	}
	return cmp.Or(blocked(e.faults(step)), e.gateQuorum(step), e.gateAPIServers(step), e.gatePool(step))
}

func (e etcdHosts) Unwind() []Step {
	if why := e.unseen(e.unfinished); why != "" {
		return []Step{Blind(why)}
	}
	var steps []Step
	for _, t := range e.stillOurs(e.Joining) {
		if seat := e.seat(t); seat == nil && e.begun(t, InstallEtcd, RetireEtcd) || seat != nil && seat.Learner && e.begun(t, AddLearner) {
			steps = append(steps, e.whileSafe(e.departure(t))...)
		}
	}
	for _, t := range e.stillOurs(e.Repointed) {
		steps = append(steps, e.reinstate(t, false)...)
	}
	for _, t := range e.stillOurs(e.Leaving) {
		if e.seat(t) == nil {
			steps = append(steps, e.departure(t)...)
		}
	}
	return e.untilPoolIsSeen(steps)
}

func (e etcdHosts) InFlight() string {
	if why := e.blind(); why != "" {
		return "too little can be seen to say what is half done: " + why
	}
	if e.restored() {
		return ""
	}
	var facts []string
	for _, t := range e.Joining {
		if e.seat(t) != nil && e.begun(t, AddLearner) {
			facts = append(facts, t.Name+" has joined")
		}
	}
	for _, t := range e.Repointed {
		if e.done(Repoint, t.Name) {
			facts = append(facts, "the apiserver on "+t.Name+" has the new list of members")
		}
		if e.outByUs(t) && e.balanced(t) && !e.enabled(t) {
			facts = append(facts, t.Name+" is out of the load balancer")
		}
	}
	for _, t := range e.Leaving {
		switch {
		case e.seat(t) != nil:
		case e.done(RetireEtcd, t.Name):
			facts = append(facts, t.Name+" has left")
		default:
			facts = append(facts, t.Name+" has left, and its host still holds etcd's data and keys")
		}
	}
	return strings.Join(facts, "; ")
}
