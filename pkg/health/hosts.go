package health

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// signsOfLife sorts out what a host gave: whether anything on it answered, if only with a refusal,
// and else why a question that was sent there got nothing back.
func (j *judge) signsOfLife(name string) (alive bool, silence string) {
	var answers []cluster.ProbeResult
	if node := j.Node(name); node != nil {
		answers = append(answers, node.Kubelet, node.APIServer.Probe)
	}
	if host := j.Host(name); host != nil {
		answers = append(answers, host.SSH)
	}
	silent := 0
	for _, answer := range answers {
		if answer.State == cluster.NoResponse {
			silence = cmp.Or(silence, answer.Cause)
			silent++
		}
	}
	for _, e := range j.Etcd.Endpoints {
		if e.Host == name {
			answers = append(answers, e.Answer)
		}
	}
	alive = slices.ContainsFunc(answers, func(a cluster.ProbeResult) bool { return a.State != cluster.NoResponse && a.State != cluster.Unknown })
	if alive || silent == 0 {
		return alive, ""
	}
	return false, cmp.Or(silence, "no answer")
}

// hostsInUse names the nodes, and the other hosts that run a member.
func (j *judge) hostsInUse() []string {
	var names []string
	for _, node := range j.Nodes {
		names = append(names, node.Name)
	}
	for _, seat := range j.members.Members {
		if seat.Host != "" && seat.Started() && j.Etcd.External && !slices.Contains(names, seat.Host) {
			names = append(names, seat.Host)
		}
	}
	return names
}

// cutOffFromEveryNode is true when the API works although no node answers. Some node is serving
// us, so it is the route to them that is broken.
func (j *judge) cutOffFromEveryNode() bool {
	return j.API != nil && j.API.Answer.OK() && len(j.Nodes) > 0 && !slices.ContainsFunc(j.Nodes, func(n cluster.Node) bool {
		return n.Kubelet.State != cluster.NoResponse && n.UID != "" || n.APIServer.Probe.OK()
	})
}

// hostDown is true when nothing at all on the host answers, while other hosts do.
func (j *judge) hostDown(name string) bool {
	if _, silence := j.signsOfLife(name); name == "" || silence == "" {
		return false
	}
	return !j.cutOffFromEveryNode() && slices.ContainsFunc(j.hostsInUse(), func(other string) bool {
		alive, _ := j.signsOfLife(other)
		return alive
	})
}

func (j *judge) checkHostsDown() {
	names := j.hostsInUse()
	if !j.Observed(cluster.SourceNodes) { // Without the API, only its member tells of a dead node.
		for _, seat := range j.members.Members {
			if seat.Host != "" && !slices.Contains(names, seat.Host) {
				names = append(names, seat.Host)
			}
		}
	}
	for _, name := range names {
		if !j.hostDown(name) {
			continue
		}
		_, silence := j.signsOfLife(name)
		message := "the host is off or cut off from the network: nothing on it answers (" + silence + ")"
		if j.causes[name] != nil {
			j.explained(name, message)
			continue
		}
		hint := "Power it on or fix its network."
		if j.outage == nil {
			hint += " If it is gone for good: " + j.removal(name)
		}
		j.blame(CheckNodeDown, name, message, hint)
	}
}

// checkSSH is silent about spare hosts, which are no part of the control plane.
func (j *judge) checkSSH() {
	inUse := j.hostsInUse()
	nobodyAnswered := !slices.ContainsFunc(j.Hosts, func(h cluster.Host) bool { return h.SSH.OK() })
	for _, host := range j.Hosts {
		if !host.SSH.OK() && !j.hostDown(host.Name) && (nobodyAnswered || slices.Contains(inUse, host.Name)) {
			j.add(SeverityUnknown, CheckHostSSH, host.Name, "could not read the host over SSH ("+host.SSH.Cause+")", "Check its entry in the inventory.")
		}
	}
}

// checkInventory holds the hosts' CA against the kubeconfig's, since names and addresses recur
// from one cluster to the next.
func (j *judge) checkInventory() {
	if j.API == nil {
		return
	}
	if unproven := j.unprovenHosts(); len(unproven) > 0 {
		j.outage = j.add(SeverityUnknown, CheckInventory, subjectControlPlane,
			"cannot confirm that the inventory and the kubeconfig mean the same cluster: "+
				"there is no CA to compare for "+list(unproven),
			"Check -i and --context, that the kubeconfig has a CA, and that each host has its --client-ca-file.")
		return
	}
	if len(j.API.CAs) == 0 {
		return
	}
	var ours, others []string
	for _, host := range j.Hosts {
		switch {
		case host.CA == "":
		case slices.Contains(j.API.CAs, host.CA):
			ours = append(ours, host.Name)
		case len(host.StaticPods) > 0 || j.Node(host.Name) != nil:
			others = append(others, host.Name)
		}
	}
	if len(others) == 0 || len(ours) > 0 && !slices.ContainsFunc(others, func(name string) bool { return j.Node(name) != nil }) {
		return // A reused spare is refused when it is about to join.
	}
	j.outage = j.add(SeverityUnknown, CheckInventory, subjectControlPlane,
		"the inventory and the kubeconfig mean different clusters: the CA on "+list(others)+" is not the kubeconfig's", "Check -i and --context.")
}

// unprovenHosts names the hosts that run an apiserver, if not one of them can be held against the
// kubeconfig's cluster, either by its CA or by the machine ID that its Node reports.
func (j *judge) unprovenHosts() []string {
	if len(j.API.CAs) == 0 && !j.Observed(cluster.SourceNodes) { // Nothing was learnt through the kubeconfig.
		return nil
	}
	var unproven []string
	for _, host := range j.Hosts {
		if !slices.Contains(host.StaticPods, "kube-apiserver.yaml") {
			continue
		}
		node := j.Node(host.Name)
		sameMachine := node != nil && node.MachineID != "" && node.MachineID == host.MachineID
		if sameMachine || host.CA != "" && len(j.API.CAs) > 0 {
			return nil
		}
		unproven = append(unproven, host.Name)
	}
	return unproven
}
