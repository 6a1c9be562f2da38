package health

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func resultOf(answer cluster.ProbeResult) Result {
	switch {
	case answer.OK():
		return ResultOK
	case answer.Unhealthy():
		return ResultFailed
	}
	return ResultUnknown
}

func (j *judge) etcdReport() EtcdReport {
	r := EtcdReport{External: j.Etcd.External, Access: j.Etcd.Access, Members: []MemberReport{}}
	r.Voters, r.LiveVoters = j.members.Voters()
	if len(j.members.Views) > 1 {
		r.Views = j.members.Views
	}
	seats := j.members.Members
	if len(seats) == 0 { // With no agreed list, each member speaks for itself.
		for i := range j.Etcd.Endpoints {
			if e := &j.Etcd.Endpoints[i]; e.Answer.OK() {
				seats = append(seats, ownSeat(e))
			}
		}
	}
	for _, seat := range seats {
		r.Members = append(r.Members, j.memberReport(seat))
	}
	return r
}

func ownSeat(e *cluster.Endpoint) cluster.MemberStatus {
	seat := cluster.MemberStatus{Member: cluster.Member{ID: e.ID, Learner: e.Learner, ClientURLs: []string{e.URL}}, Host: e.Host, Endpoint: e}
	if i := slices.IndexFunc(e.Members, func(m cluster.Member) bool { return m.ID == e.ID }); i >= 0 {
		seat.Member = e.Members[i]
	}
	return seat
}

func (j *judge) memberReport(seat cluster.MemberStatus) MemberReport {
	r := MemberReport{Member: seat.Member, Host: seat.Host, Role: "voter", Result: ResultUnknown}
	e := seat.Endpoint
	switch {
	case seat.Responded():
		r.Via, r.Version, r.Certificate = e.Via, e.Version, e.Certificate
		r.DBSize, r.DBInUse = e.DBSize, e.DBInUse
		r.Quota = max(cmp.Or(e.Quota, cluster.DefaultQuota), 0)
		r.QuotaGuessed = e.Quota == 0
		r.Role, r.Result = "follower", resultOf(e.Quorum)
		if e.Leader == seat.ID {
			r.Role = "leader"
		}
		if seat.Learner {
			r.Result = ResultOK
		}
		if j.members.Split() {
			r.Result = ResultFailed
		}
	case j.lost(seat):
		r.Result = ResultFailed
	}
	switch {
	case !seat.Started():
		r.Role = "unstarted"
	case seat.Learner:
		r.Role = "learner"
	}
	return r
}

func (j *judge) nodeReports(members []MemberReport) []NodeReport {
	reports := []NodeReport{}
	for i := range j.Nodes {
		node := &j.Nodes[i]
		r := NodeReport{
			Name: node.Name, Created: node.Created, Zone: node.Zone, Version: node.KubeletVersion,
			APIServer: j.componentResult(node, node.APIServer), ControllerManager: j.componentResult(node, node.ControllerManager),
			Scheduler: j.componentResult(node, node.Scheduler), Kubelet: resultOf(node.Kubelet), Certificate: j.firstToExpire(node),
		}
		if j.cutOffFromEveryNode() {
			r.APIServer, r.Kubelet = ResultUnknown, ResultUnknown
		}
		if node.Machine != nil {
			r.Machine = node.Machine.Name
		}
		if len(node.Addresses) > 0 {
			r.Address = node.Addresses[0]
		}
		if at := slices.IndexFunc(members, func(m MemberReport) bool { return m.Host == node.Name }); at >= 0 {
			r.EtcdRole, r.Etcd = members[at].Role, members[at].Result
		} else if !j.Etcd.External {
			r.Etcd = ResultUnknown
			if len(j.members.Members) > 0 {
				r.Etcd = ResultFailed
			}
		}
		reports = append(reports, r)
	}
	return reports
}

// componentResult never passes a component on its pod's status alone.
func (j *judge) componentResult(node *cluster.Node, c cluster.Component) Result {
	if !c.Probe.OK() && (j.hostDown(node.Name) || j.podMissing(node, c.Pod) || c.Pod != nil && !c.Pod.Ready) {
		return ResultFailed
	}
	return resultOf(c.Probe)
}

func (j *judge) firstToExpire(node *cluster.Node) *cluster.Certificate {
	all := slices.Clone(node.Certificates)
	for _, e := range j.Etcd.Endpoints {
		if e.Host == node.Name && e.Certificate != nil {
			all = append(all, *e.Certificate)
		}
	}
	return earliest(all)
}

func earliest(certificates []cluster.Certificate) *cluster.Certificate {
	if len(certificates) == 0 {
		return nil
	}
	first := slices.MinFunc(certificates, func(a, b cluster.Certificate) int {
		return cmp.Or(a.NotAfter.Compare(b.NotAfter), cmp.Compare(a.Name, b.Name))
	})
	return &first
}
