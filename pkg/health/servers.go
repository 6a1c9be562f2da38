package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// missedHeartbeat is the age at which a kubelet's Lease, which it renews every 10 s, bears out a probe that failed.
const missedHeartbeat = 15 * time.Second

func (e *evaluator) checkServers(p profile) {
	for i := range e.Distribution.Servers {
		server := &e.Distribution.Servers[i]
		logs := p.logsOf(server.Name)
		e.checkServerIsUp(server, logs)
		e.checkServerMember(server, p)
		for _, c := range componentsOf(server) {
			e.checkServerComponent(server, c, logs)
		}
		if server.NotReady != "" {
			e.addFault(CheckNodeNotReady, server.Name, "the Node is not Ready: "+server.NotReady, logs)
		}
		if len(server.Pressure) > 0 {
			e.add(SeverityWarning, CheckNodePressure, server.Name, "the node is under "+list(server.Pressure),
				"Free that resource before etcd runs short of it: "+e.kubectl("describe node "+server.Name))
		}
		e.checkServerIsSeen(server)
	}
	if report := e.Distribution.EtcdOperator; report != nil {
		e.add(SeverityError, CheckEtcdUnreachable, subjectEtcd, "its operator reports: "+report.Message, p.etcd)
	}
}

// leasesAreHeldUp reports whether nobody can renew a Lease, so that an old one says nothing of its holder.
func (e *evaluator) leasesAreHeldUp() bool {
	return e.alarm != nil || e.causeOf(topicHeartbeats, "") != nil
}

// kubeletIsDown asks the Lease as well as the probe, whose route leads through a tunnel on most distributions.
func (e *evaluator) kubeletIsDown(server *cluster.Server) bool {
	lease := server.Heartbeat
	switch {
	case server.Kubelet.OK() || lease == nil || e.leasesAreHeldUp():
		return false
	case server.Kubelet.Unhealthy():
		return e.leaseAge(lease) > max(missedHeartbeat, lease.Duration*3/8)
	}
	return e.leaseAge(lease) > lease.Duration+leaseGrace
}

func (e *evaluator) controllerIsDown(server *cluster.Server) bool {
	lease := server.Controller
	return lease != nil && !e.leasesAreHeldUp() && (lease.Holder == "" || e.leaseAge(lease) > lease.Duration+leaseGrace)
}

func serviceIsDown(server *cluster.Server) bool {
	return server.Service != nil && server.Service.State != "active"
}

func (e *evaluator) serverIsDown(server *cluster.Server) bool {
	return serviceIsDown(server) || e.controllerIsDown(server) || e.kubeletIsDown(server)
}

func (e *evaluator) checkServerIsUp(server *cluster.Server, logs string) {
	if serviceIsDown(server) {
		e.addRootCause(CheckComponentDown, server.Name,
			"the service "+server.Service.Unit+" is "+server.Service.State, logs)
	}
	if e.controllerIsDown(server) {
		message := fmt.Sprintf("the controller is down: it last renewed its Lease %s ago",
			e.leaseAge(server.Controller).Round(time.Second))
		if server.Member != nil || server.UID != "" {
			e.addFault(CheckComponentDown, server.Name, message, logs)
		} else if !e.addSymptom(server.Name, message) { // Nothing else says that it should be there.
			e.add(SeverityWarning, CheckComponentDown, server.Name, message, logs+". If it was removed: "+
				e.kubectl("-n kube-node-lease delete lease "+ShellQuote(server.Controller.Component)))
		}
	}
	if e.kubeletIsDown(server) {
		e.addFault(CheckKubelet, server.Name,
			fmt.Sprintf("the server is down or cut off: its kubelet last renewed its Lease %s ago",
				e.leaseAge(server.Heartbeat).Round(time.Second)), logs)
	}
}

// checkServerIsSeen covers a kubelet that gave no answer, and is not known to be down either.
func (e *evaluator) checkServerIsSeen(server *cluster.Server) {
	result := server.Kubelet
	if server.UID == "" || result.OK() || e.hasError(server.Name) || e.apiDown() || e.leasesAreHeldUp() {
		return
	}
	cause := cmp.Or(result.Cause, "not asked")
	const hint = "Run it again: if the server has just stopped, that shows within seconds. Otherwise check the route " +
		"from the apiservers to its kubelet, which kubectl logs and exec take too."
	routeWorks := slices.ContainsFunc(e.Distribution.Servers, func(s cluster.Server) bool { return s.Kubelet.OK() })
	switch {
	case server.Heartbeat == nil, routeWorks && result.Unhealthy():
		e.add(SeverityUnknown, CheckNodeUnseen, server.Name, "could not ask its kubelet ("+cause+")", hint)
	case result.Unhealthy():
		e.add(SeverityWarning, CheckNodeUnseen, server.Name,
			"its kubelet renews its Lease, but does not answer the apiserver ("+cause+")", hint)
	case result.Denied != "":
		e.skip("the kubelets' live answers", "you may not "+result.Denied)
	default:
		e.skip("the live answer of the kubelet on "+server.Name, cause)
	}
}

func (e *evaluator) checkServerMember(server *cluster.Server, p profile) {
	if server.Member == nil || len(e.members.Members) > 0 { // The members' own answers are newer.
		return
	}
	switch server.Member.State {
	case cluster.MemberUnhealthy:
		e.addFault(CheckEtcdUnreachable, server.Name,
			"etcd's leader reports its member as unhealthy ("+server.Member.Message+")", p.etcd)
	case cluster.MemberAbsent:
		e.addFault(CheckEtcdNoMember, server.Name, "the server has etcd's role, but no member", p.etcd)
	case cluster.MemberLearner:
		e.add(SeverityWarning, CheckEtcdLearner, server.Name, "its etcd member is a learner, and has no vote",
			"If it is joining, wait. "+p.logsOf(server.Name))
	}
}

type namedComponent struct {
	name string
	cluster.Component
}

// componentsOf returns the processes that a server's roles call for.
func componentsOf(server *cluster.Server) []namedComponent {
	var components []namedComponent
	if server.RunsEtcd {
		components = append(components, namedComponent{"etcd", cluster.Component{Pod: server.EtcdPod}})
	}
	if server.RunsAPIServer {
		components = append(components,
			namedComponent{"kube-apiserver", server.APIServer},
			namedComponent{"kube-controller-manager", server.ControllerManager},
			namedComponent{"kube-scheduler", server.Scheduler})
	}
	return components
}

// componentProblem returns the check that a component fails, and how. Both are empty if it fails none.
func (e *evaluator) componentProblem(server *cluster.Server, c namedComponent) (check, message string) {
	peerHasPod := slices.ContainsFunc(e.Distribution.Servers, func(peer cluster.Server) bool {
		return slices.ContainsFunc(componentsOf(&peer), func(other namedComponent) bool {
			return other.name == c.name && other.Pod != nil
		})
	})
	switch {
	case c.Probe.OK():
	case c.Pod == nil && peerHasPod && server.UID != "":
		return CheckComponentMissing, c.name + " is not running: its pod is missing"
	case c.Pod == nil:
	case crashLooping(c.Pod):
		return CheckComponentCrashLoop, c.name + " is down: " + crashes(c.Pod)
	case c.Probe.Responded():
		return CheckComponentDown, c.name + " is not healthy (" + c.Probe.Cause + ")"
	case !c.Pod.Ready:
		return CheckComponentDown, c.name + "'s pod is not ready" + strings.TrimSuffix(": "+c.Pod.Waiting, ": ")
	}
	return "", ""
}

func (e *evaluator) checkServerComponent(server *cluster.Server, c namedComponent, logs string) {
	if check, message := e.componentProblem(server, c); check != "" {
		e.componentFault(c.name == "etcd" || c.name == "kube-apiserver", check, server.Name, message, logs)
	}
}

// serverResult passes a pod on its status only while its kubelet is there to keep that fresh.
func (e *evaluator) serverResult(server *cluster.Server, c namedComponent, p profile) Result {
	check, _ := e.componentProblem(server, c)
	switch {
	case c.Probe.OK():
		return ResultOK
	case check != "" || e.serverIsDown(server):
		return ResultFailed
	case c.Pod == nil && !p.oneProcess && server.Controller == nil && server.Service == nil:
		return ""
	case server.Kubelet.OK() || server.Heartbeat != nil || server.Controller != nil || server.Service != nil:
		return ResultOK
	}
	return ResultUnknown
}

func (e *evaluator) serverReports(p profile) []NodeReport {
	reports := []NodeReport{}
	for i := range e.Distribution.Servers {
		server := &e.Distribution.Servers[i]
		r := NodeReport{Name: server.Name, Created: server.Created, Zone: server.Zone, Version: server.KubeletVersion}
		results := map[string]Result{}
		for _, c := range componentsOf(server) {
			results[c.name] = e.serverResult(server, c, p)
		}
		r.Etcd, r.APIServer = results["etcd"], results["kube-apiserver"]
		r.ControllerManager, r.Scheduler = results["kube-controller-manager"], results["kube-scheduler"]
		if server.Member != nil {
			r.EtcdRole = memberRole(server.Member.State)
			if server.Member.State == cluster.MemberUnhealthy || server.Member.State == cluster.MemberAbsent {
				r.Etcd = ResultFailed
			}
		}
		r.Kubelet = e.kubeletResult(server)
		if len(server.Addresses) > 0 {
			r.Address = server.Addresses[0]
		}
		reports = append(reports, r)
	}
	return reports
}

func memberRole(state cluster.MemberState) string {
	return map[cluster.MemberState]string{
		cluster.MemberVoter:     "voter",
		cluster.MemberUnhealthy: "voter",
		cluster.MemberLearner:   "learner",
	}[state]
}

func (e *evaluator) kubeletResult(server *cluster.Server) Result {
	switch {
	case server.UID == "":
		return ""
	case e.kubeletIsDown(server):
		return ResultFailed
	case server.Kubelet.OK() || server.Heartbeat != nil && !server.Kubelet.Unhealthy():
		return ResultOK
	}
	return ResultUnknown
}

// serverVoters counts by what the distribution says, where the members were not asked.
func (e *evaluator) serverVoters() (voters, live int) {
	for i := range e.Distribution.Servers {
		server := &e.Distribution.Servers[i]
		if server.Member == nil || memberRole(server.Member.State) != "voter" {
			continue
		}
		voters++
		if server.Member.State == cluster.MemberVoter && !e.serverIsDown(server) && !e.apiDown() {
			live++
		}
	}
	return voters, live
}

func (e *evaluator) serverTolerance(r *Report) int {
	if r.Etcd.Voters == 0 || e.alarm != nil {
		return 0
	}
	tolerance := r.Etcd.LiveVoters - cluster.Majority(r.Etcd.Voters)
	serving := 0
	for _, node := range r.Nodes {
		if node.APIServer == ResultOK {
			serving++
		}
	}
	if len(r.Nodes) > 0 {
		tolerance = min(tolerance, serving-1)
	}
	return max(tolerance, 0)
}
