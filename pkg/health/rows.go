package health

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func resultOf(result cluster.ProbeResult) Result {
	switch {
	case result.OK():
		return ResultOK
	case result.Unhealthy():
		return ResultFailed
	}
	return ResultUnknown
}

func (e *evaluator) etcdReport() EtcdReport {
	r := EtcdReport{External: e.Etcd.External, Access: e.Etcd.Access, Members: []MemberReport{}}
	r.Voters, r.LiveVoters = e.members.Voters()
	if e.Load != nil {
		r.Resources = e.Load.Resources
	}
	if len(e.members.Views) > 1 {
		r.Views = e.members.Views
	}
	members := e.members.Members
	if len(members) == 0 { // With no agreed member list, each member is shown as it reports itself.
		for i := range e.Etcd.Endpoints {
			ep := &e.Etcd.Endpoints[i]
			if ep.Answer.OK() {
				members = append(members, selfReported(ep))
			}
		}
	}
	for _, member := range members {
		r.Members = append(r.Members, e.memberReport(member))
	}
	return r
}

func selfReported(ep *cluster.Endpoint) cluster.MemberStatus {
	member := cluster.MemberStatus{
		Member:   cluster.Member{ID: ep.ID, Learner: ep.Learner, ClientURLs: []string{ep.URL}},
		Host:     ep.Host,
		Endpoint: ep,
	}
	i := slices.IndexFunc(ep.Members, func(m cluster.Member) bool { return m.ID == ep.ID })
	if i >= 0 {
		member.Member = ep.Members[i]
	}
	return member
}

func (e *evaluator) memberReport(member cluster.MemberStatus) MemberReport {
	r := MemberReport{Member: member.Member, Host: member.Host, Role: "voter", Result: ResultUnknown}
	ep := member.Endpoint
	switch {
	case member.Responded():
		r.Via = ep.Via
		r.Version = ep.Version
		r.Certificate = ep.Certificate
		r.DBSize, r.DBInUse = ep.DBSize, ep.DBInUse
		r.Quota = max(cmp.Or(ep.Quota, cluster.DefaultQuota), 0)
		r.QuotaGuessed = ep.Quota == 0
		r.Role, r.Result = "follower", resultOf(ep.Quorum)
		if ep.Leader == member.ID {
			r.Role = "leader"
		}
		if member.Learner {
			r.Result = ResultOK
		}
		if e.members.Split() {
			r.Result = ResultFailed
		}
	case e.isDown(member):
		r.Result = ResultFailed
	}
	switch {
	case !member.Started():
		r.Role = "unstarted"
	case member.Learner:
		r.Role = "learner"
	}
	return r
}

func (e *evaluator) nodeReports(members []MemberReport) []NodeReport {
	reports := []NodeReport{}
	for i := range e.Nodes {
		node := &e.Nodes[i]
		r := NodeReport{
			Name:              node.Name,
			Created:           node.Created,
			Zone:              node.Zone,
			Version:           node.KubeletVersion,
			APIServer:         e.componentResult(node, node.APIServer),
			ControllerManager: e.componentResult(node, node.ControllerManager),
			Scheduler:         e.componentResult(node, node.Scheduler),
			Kubelet:           resultOf(node.Kubelet),
			Certificate:       e.firstToExpire(node),
		}
		if e.cutOffFromEveryNode() {
			r.APIServer, r.Kubelet = ResultUnknown, ResultUnknown
		}
		if node.Machine != nil {
			r.Machine = node.Machine.Name
		}
		if len(node.Addresses) > 0 {
			r.Address = node.Addresses[0]
		}
		at := slices.IndexFunc(members, func(m MemberReport) bool { return m.Host == node.Name })
		if at >= 0 {
			r.EtcdRole, r.Etcd = members[at].Role, members[at].Result
		} else if !e.Etcd.External {
			r.Etcd = ResultUnknown
			if len(e.members.Members) > 0 {
				r.Etcd = ResultFailed
			} else if e.etcdIsVouchedFor() {
				r.Etcd = ResultOK
			}
		}
		reports = append(reports, r)
	}
	return reports
}

// componentResult never passes a component on its pod's status alone.
func (e *evaluator) componentResult(node *cluster.Node, c cluster.Component) Result {
	if !c.Probe.OK() && (e.hostDown(node.Name) || e.podMissing(node, c.Pod) || c.Pod != nil && !c.Pod.Ready) {
		return ResultFailed
	}
	return resultOf(c.Probe)
}

func (e *evaluator) firstToExpire(node *cluster.Node) *cluster.Certificate {
	all := slices.Clone(node.Certificates)
	for _, ep := range e.Etcd.Endpoints {
		if ep.Host == node.Name && ep.Certificate != nil {
			all = append(all, *ep.Certificate)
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
