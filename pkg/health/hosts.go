package health

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// liveness reports whether anything on a host responded, if only with a refusal, and otherwise why a probe got no
// response.
func (e *evaluator) liveness(name string) (alive bool, timeoutCause string) {
	var results []cluster.ProbeResult
	node := e.Node(name)
	if node != nil {
		results = append(results, node.Kubelet, node.APIServer.Probe)
	}
	host := e.Host(name)
	if host != nil {
		results = append(results, host.SSH)
	}
	timedOut := false
	for _, result := range results {
		if result.State == cluster.NoResponse {
			timeoutCause = cmp.Or(timeoutCause, result.Cause)
			timedOut = true
		}
	}
	for _, ep := range e.Etcd.Endpoints {
		if ep.Host == name {
			results = append(results, ep.Answer)
		}
	}
	alive = slices.ContainsFunc(results, cluster.ProbeResult.Responded)
	if alive || !timedOut {
		return alive, ""
	}
	return false, cmp.Or(timeoutCause, "no answer")
}

// hostsInUse names the nodes, and the other hosts that run a member.
func (e *evaluator) hostsInUse() []string {
	var names []string
	for _, node := range e.Nodes {
		names = append(names, node.Name)
	}
	for _, member := range e.members.Members {
		if member.Host != "" && member.Started() && e.Etcd.External && !slices.Contains(names, member.Host) {
			names = append(names, member.Host)
		}
	}
	return names
}

// cutOffFromEveryNode is true when the API works although no node answers. Some node is serving
// us, so it is the route to them that is broken.
func (e *evaluator) cutOffFromEveryNode() bool {
	reached := func(n cluster.Node) bool {
		return n.Kubelet.State != cluster.NoResponse && n.UID != "" || n.APIServer.Probe.OK()
	}
	return e.API != nil && e.API.Answer.OK() && len(e.Nodes) > 0 && !slices.ContainsFunc(e.Nodes, reached)
}

// hostDown is true when nothing at all on the host answers, while other hosts do.
func (e *evaluator) hostDown(name string) bool {
	_, timeoutCause := e.liveness(name)
	if name == "" || timeoutCause == "" {
		return false
	}
	return !e.cutOffFromEveryNode() && slices.ContainsFunc(e.hostsInUse(), func(other string) bool {
		alive, _ := e.liveness(other)
		return alive
	})
}

func (e *evaluator) checkHostsDown() {
	names := e.hostsInUse()
	if !e.Observed(cluster.SourceNodes) { // Without the API, only its member tells of a dead node.
		for _, member := range e.members.Members {
			if member.Host != "" && !slices.Contains(names, member.Host) {
				names = append(names, member.Host)
			}
		}
	}
	for _, name := range names {
		if !e.hostDown(name) {
			continue
		}
		_, timeoutCause := e.liveness(name)
		message := "the host is off or cut off from the network: nothing on it answers (" + timeoutCause + ")"
		if e.causes[name] != nil {
			e.addSymptom(name, message)
			continue
		}
		hint := "Power it on or fix its network."
		if e.outage == nil {
			hint += " If it is gone for good: " + e.removal(name)
		}
		e.addRootCause(CheckNodeDown, name, message, hint)
	}
}

// checkSSH ignores spare hosts, which are not part of the control plane.
func (e *evaluator) checkSSH() {
	inUse := e.hostsInUse()
	nobodyAnswered := !slices.ContainsFunc(e.Hosts, func(h cluster.Host) bool { return h.SSH.OK() })
	for _, host := range e.Hosts {
		if !host.SSH.OK() && !e.hostDown(host.Name) && (nobodyAnswered || slices.Contains(inUse, host.Name)) {
			e.add(SeverityUnknown, CheckHostSSH, host.Name, "could not read the host over SSH ("+host.SSH.Cause+")",
				"Check that ssh reaches it in that way, and its entry in the inventory or the --ssh flags.")
		}
	}
}

// checkInventory compares the hosts' CA with the kubeconfig's, since names and addresses recur from one cluster to
// the next.
func (e *evaluator) checkInventory() {
	if e.API == nil {
		return
	}
	unproven := e.unprovenHosts()
	if len(unproven) > 0 {
		e.outage = e.add(SeverityUnknown, CheckInventory, subjectControlPlane,
			"cannot confirm that the inventory and the kubeconfig mean the same cluster: "+
				"there is no CA to compare for "+list(unproven),
			"Check -i and --context, that the kubeconfig has a CA, and that each host has its --client-ca-file.")
		return
	}
	if len(e.API.CAs) == 0 {
		return
	}
	var ours, others []string
	for _, host := range e.Hosts {
		switch {
		case host.CA == "":
		case slices.Contains(e.API.CAs, host.CA):
			ours = append(ours, host.Name)
		case len(host.StaticPods) > 0 || e.Node(host.Name) != nil:
			others = append(others, host.Name)
		}
	}
	onlySpares := !slices.ContainsFunc(others, func(name string) bool { return e.Node(name) != nil })
	if len(others) == 0 || len(ours) > 0 && (onlySpares || e.onlyCAsDiffer(others)) {
		return // A reused spare is refused when it is about to join.
	}
	e.outage = e.add(SeverityUnknown, CheckInventory, subjectControlPlane,
		"the inventory and the kubeconfig mean different clusters: the CA on "+list(others)+" is not the kubeconfig's",
		"Check -i and --context.")
}

// unprovenHosts names the hosts that run an apiserver, if none of them can be compared with the kubeconfig's
// cluster, either by its CA or by the machine ID that its Node reports.
func (e *evaluator) unprovenHosts() []string {
	if len(e.API.CAs) == 0 && !e.Observed(cluster.SourceNodes) { // Nothing was learnt through the kubeconfig.
		return nil
	}
	var unproven []string
	for _, host := range e.Hosts {
		if !slices.Contains(host.StaticPods, "kube-apiserver.yaml") {
			continue
		}
		node := e.Node(host.Name)
		sameMachine := node != nil && node.MachineID != "" && node.MachineID == host.MachineID
		if sameMachine || host.CA != "" && len(e.API.CAs) > 0 {
			return nil
		}
		unproven = append(unproven, host.Name)
	}
	return unproven
}
