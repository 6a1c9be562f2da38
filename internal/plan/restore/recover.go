package restore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Recover decides how to get a quorum back from the members that are left. Their logs must have been read.
func Recover(s *cluster.Snapshot, request Request) (*plan.Operation, error) {
	v, err := newSurvey(s, request)
	if err != nil {
		return nil, err
	}
	err = cmp.Or(v.checkFencedNames(), v.checkOneCluster())
	if err != nil {
		return nil, err
	}
	for _, h := range v.members() {
		if e := v.endpointOf(h); e != nil && e.Quorum.OK() {
			return v.retireOldMembers(e)
		}
	}
	survivors := v.survivors()
	if len(survivors) == 0 {
		return nil, v.refuseWithoutSurvivor()
	}
	for _, h := range v.members() {
		if member := h.Disk.Member; member.Log == nil && member.Size > 0 {
			return nil, plan.Refuse("Try again, or give it up with --fenced.",
				"%s has a database and may have the most data, but its log cannot be read: %s", h.Name, member.LogError)
		}
	}
	best := survivors[0]
	members := v.membersOf(best)
	if len(members) == 0 {
		return nil, plan.Refuse("Leave it out with --fenced, or restore a backup.",
			"%s has the newest log, but its database cannot be read", best.Name)
	}
	err = cmp.Or(v.checkHarmlessCure(survivors, members), v.checkFenced("etcd recover"))
	if err != nil {
		return nil, err
	}
	spec := v.bind(func(h *cluster.Host) bool { return h == best })
	spec.Source = Source{Host: best.Name, Version: best.Disk.Member.Version}
	spec.MinRevision = v.minRevision()
	err = v.check(spec, best.Disk.Member.Size)
	if err != nil {
		return nil, err
	}
	op := v.operation(spec, "recover etcd from "+best.Name, v.describeChoice(survivors), describeLoss(best))
	op.NextSteps = slices.Insert(op.NextSteps, 0, describeLoss(best), keptNote(best.Name, best.Disk.Member, spec.ID))
	return op, nil
}

// Survivors names the hosts whose members have a log, the one with the most data first.
func Survivors(s *cluster.Snapshot, request Request) []string {
	v, err := newSurvey(s, request)
	if err != nil {
		return nil
	}
	return hostNames(v.survivors())
}

func hostNames(hosts []*cluster.Host) []string {
	var names []string
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	return names
}

// survivors leaves out a member whose data etcd has found to differ from its peers'.
func (v *survey) survivors() []*cluster.Host {
	survivors := plan.Filter(v.members(), func(h *cluster.Host) bool {
		return h.Disk.Member.Log != nil && !plan.IsCorrupt(v.Snapshot, h.Disk.Member.Log.MemberID)
	})
	var committed uint64
	for _, h := range survivors {
		committed = max(committed, h.Disk.Member.Log.Commit)
	}
	slices.SortStableFunc(survivors, func(a, b *cluster.Host) int {
		first, second := a.Disk.Member.Log, b.Disk.Member.Log
		// A deposed leader can leave a short log with a high term. It must not win over one that is known committed.
		reachesCommit := cmp.Compare(min(second.LastIndex, committed), min(first.LastIndex, committed))
		return cmp.Or(reachesCommit, second.Compare(first), cmp.Compare(a.Name, b.Name))
	})
	return survivors
}

// membersOf is the member list that a survivor has.
func (v *survey) membersOf(h *cluster.Host) []cluster.Member {
	if e := v.endpointOf(h); e != nil && len(e.Members) > 0 {
		return e.Members
	}
	for _, view := range v.Membership().Views {
		if view.ClusterID == h.Disk.Member.Log.ClusterID {
			return view.Members
		}
	}
	if v.Present != nil {
		return v.Present.Members
	}
	return nil
}

// checkOneCluster leaves the choice between two histories to the operator, since no number compares across them.
func (v *survey) checkOneCluster() error {
	sides := map[string][]string{}
	var order []string
	unfenced := *v.Snapshot
	unfenced.Etcd.Endpoints = plan.Filter(v.Etcd.Endpoints, func(e cluster.Endpoint) bool {
		return v.Host(e.Host) != nil && slices.Contains(v.members(), v.Host(e.Host))
	})
	membership := unfenced.Membership()
	split := membership.Split() && membership.Views[0].Confirmed
	for _, h := range v.members() {
		if v.clusterOf(h) == 0 {
			continue
		}
		side := v.clusterOf(h).String()
		if e := v.endpointOf(h); split && e != nil {
			side += fmt.Sprint(e.Members)
		}
		if log := h.Disk.Member.Log; log != nil && log.Alone {
			side += h.Name
		}
		if sides[side] == nil {
			order = append(order, side)
		}
		sides[side] = append(sides[side], h.Name)
	}
	if len(order) < 2 {
		return nil
	}
	var groups []string
	for _, side := range order {
		groups = append(groups, strings.Join(sides[side], ", "))
	}
	return plan.Refuse("Each may hold writes. Name the hosts whose data to give up: "+
		v.Hints.CommandLine("etcd recover", "--fenced", "HOST,..."),
		"the members form separate clusters: %s", strings.Join(groups, "; and "))
}

func (v *survey) refuseWithoutSurvivor() error {
	var causes []string
	for _, h := range v.members() {
		causes = append(causes, h.Name+": "+cmp.Or(h.Disk.Member.LogError, "etcd has found its data corrupt"))
	}
	if len(causes) == 0 {
		causes = []string{"none of the hosts that could be read has a member"}
	}
	return plan.Refuse("Name every host that is left. If none has data, restore a backup: "+
		v.Hints.CommandLine("etcd restore", "FILE"),
		"no member has data to recover from (%s)", strings.Join(causes, "; "))
}

// checkHarmlessCure refuses while a majority of the voters still have their data, since starting them loses nothing.
func (v *survey) checkHarmlessCure(survivors []*cluster.Host, members []cluster.Member) error {
	voters := plan.Filter(members, func(m cluster.Member) bool { return !m.Learner })
	left := plan.Filter(survivors, func(h *cluster.Host) bool {
		return slices.ContainsFunc(voters, func(m cluster.Member) bool { return m.ID == h.Disk.Member.Log.MemberID })
	})
	if len(left) < cluster.Majority(len(voters)) {
		return nil
	}
	var cures []string
	for _, h := range left {
		if cure := v.cure(h); cure != "" {
			cures = append(cures, "On "+h.Name+", "+cure+".")
		}
	}
	if len(cures) == 0 {
		cures = []string{"They all run, so check port 2380 between them, and their peer certificates."}
	}
	return plan.Refuse(strings.Join(cures, " ")+" If a member cannot be made to run, give it up with --fenced.",
		"nothing needs to be recovered: %d of etcd's %d voters still have their data (%s), and only need to run",
		len(left), len(voters), strings.Join(slices.Sorted(slices.Values(hostNames(left))), ", "))
}

func (v *survey) cure(h *cluster.Host) string {
	member := h.Disk.Member
	switch {
	case h.Disk.Expired != "":
		return h.Disk.Expired + " has expired: " + v.Hints.CommandLine("rollout", "--expired")
	case member.Running:
		return ""
	case member.Free < logBytes:
		return "free some space in " + member.DataDir
	case member.Service:
		return "run systemctl enable --now etcd, and read journalctl -u etcd if that fails"
	case member.ManifestMoved:
		return "move the files in /etc/kubernetes/kubectl-cp-stopped to /etc/kubernetes/manifests, " +
			"and start the kubelet"
	case !h.Disk.KubeletActive:
		return "run systemctl start kubelet"
	}
	return "etcd exits: read /var/log/pods/kube-system_etcd-*/etcd"
}

func (v *survey) describeChoice(survivors []*cluster.Host) string {
	var logs []string
	for _, h := range survivors {
		log := h.Disk.Member.Log
		logs = append(logs, fmt.Sprintf("%s ends at entry %d of term %d, and was last written %s ago",
			h.Name, log.LastIndex, log.LastTerm, ago(v.Time, log.Written)))
	}
	lead := survivors[0].Name + " is the only survivor."
	if len(survivors) > 1 {
		lead = survivors[0].Name + " has the most data."
	}
	return lead + " The log of " + strings.Join(logs, "; that of ") + "."
}

func describeLoss(best *cluster.Host) string {
	log := best.Disk.Member.Log
	text := fmt.Sprintf("Every write that reached %s is kept. A write that only the other members had is lost: "+
		"any after %s, and perhaps some just before.", best.Name, log.Written.UTC().Format(timeFormat))
	if log.LastIndex > log.Commit {
		text += fmt.Sprintf(" What its log has after entry %d, and it had not seen committed, takes effect too, "+
			"although clients may have got an error for it.", log.Commit)
	}
	return text
}

func keptNote(hosts string, member *cluster.MemberDisk, id string) string {
	return fmt.Sprintf("The old data, with every Secret, stays in %s/member.before-%s on %s until you delete it.",
		member.DataDir, id, hosts)
}

// retireOldMembers is all that recover does for a cluster that has a quorum: it stops the fenced hosts that still
// have the data of another.
func (v *survey) retireOldMembers(quorum *cluster.Endpoint) (*plan.Operation, error) {
	fenced := plan.Filter(v.reached, v.isFenced)
	if len(fenced) == 0 {
		return nil, plan.NothingToDo("etcd has a quorum, so nothing needs to be recovered; see " +
			v.Hints.CommandLine("health"))
	}
	var stillListed []string
	for _, h := range fenced {
		listed := slices.IndexFunc(quorum.Members, func(m cluster.Member) bool {
			return cluster.PointsAt(m.PeerURLs, h.Addresses)
		})
		e := v.endpointOf(h)
		apart := e != nil && e.Quorum.OK() && (e.ClusterID != quorum.ClusterID || len(e.Members) != len(quorum.Members))
		if !hasMember(h) || listed >= 0 && !apart {
			return nil, plan.Refuse("Remove it gracefully: "+
				v.Hints.CommandLine("scale", "--replicas", "N", "--remove", h.Name),
				"%s belongs to a cluster that has a quorum", h.Name)
		}
		if listed >= 0 {
			stillListed = append(stillListed, "Remove the member that "+h.Name+" had: "+
				v.Hints.CommandLine("etcd remove", quorum.Members[listed].ID.String()))
		}
	}
	spec := v.bind(func(*cluster.Host) bool { return true })
	spec.Lost = nil
	for i := range spec.Hosts {
		for _, role := range []*Role{&spec.Hosts[i].APIServer, &spec.Hosts[i].Member} {
			if *role == Stays {
				*role = Untouched
			}
		}
	}
	v.machines = nil // Only the hosts that were reached are concerned.
	list := strings.Join(hostNames(fenced), ", ")
	op := v.operation(spec, "retire the old control plane on "+list,
		"Any write that only "+list+" has is given up. The other hosts run on.")
	op.NextSteps = append(op.NextSteps, stillListed...)
	return op, v.check(spec, 0)
}
