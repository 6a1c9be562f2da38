package health

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkVirtualIP raises only warnings. If the address does not work, the check of the API's endpoint is the error.
func (e *evaluator) checkVirtualIP() {
	v := e.VirtualIP
	if v == nil {
		return
	}
	switch {
	case len(v.Holders) > 1:
		e.add(SeverityWarning, CheckVIPHolder, subjectAPI,
			"the virtual IP "+v.Address+" is on several hosts at once: "+list(v.Holders),
			"If that lasts, check that "+v.Manager+" on each of them reaches the others, and restart it there.")
	case len(v.Holders) == 0 && e.API != nil && e.API.Answer.Unhealthy():
		e.add(SeverityWarning, CheckVIPHolder, subjectAPI,
			"none of the hosts that could be read has the virtual IP "+v.Address,
			"Read the log of "+v.Manager+" on each node.")
	}
	unread := func(node cluster.Node) bool { return e.Host(node.Name) == nil || !e.Host(node.Name).SSH.OK() }
	// A DaemonSet's pod shows only while it runs.
	alone := len(v.Candidates) == 1 && v.Candidates[0].RunsAs != cluster.AsDaemonSet
	if alone && len(e.Nodes) > 1 && !slices.ContainsFunc(e.Nodes, unread) {
		e.add(SeverityWarning, CheckVIPStandby, subjectAPI,
			"only "+v.Candidates[0].Host+" is set up to hold the virtual IP "+v.Address,
			"Set "+v.Manager+" up on the other nodes.")
	}
	for _, c := range v.Candidates {
		// A node whose apiserver is down has a finding of its own.
		node := e.Node(c.Host)
		problem := e.StandbyProblem(c)
		if problem == "" || node == nil || !node.APIServer.Probe.OK() {
			continue
		}
		hint := "Read the logs there, and start it."
		if c.Released && !c.Running {
			problem = "kubectl-cp has stopped " + v.Manager + " there"
			hint = "Run the interrupted command again, or start it there: " + resumeCommand(v, c)
		}
		e.add(SeverityWarning, CheckVIPStandby, c.Host, "it cannot serve the virtual IP "+v.Address+": "+problem, hint)
	}
}

func resumeCommand(v *cluster.VirtualIP, c cluster.VIPCandidate) string {
	if c.RunsAs == cluster.AsService {
		return "systemctl start " + v.Manager
	}
	return "mv /var/lib/kubectl-cp/vip-released.v1/*.y*ml /etc/kubernetes/manifests/"
}
