package health

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkServing follows the checks of single processes, whose faults explain much of what it sees.
func (e *evaluator) checkServing() {
	if e.Serving == nil {
		return
	}
	e.checkCandidates()
	e.checkTokens()
	e.checkReads()
	e.checkHeartbeats()
	e.checkKubeletAccess()
	e.checkAggregated()
	e.checkKubernetesService()
}

// raiseUnless raises a finding, or makes it a symptom of the first of the causes that is not nil.
// It returns the finding that tells of it.
func (e *evaluator) raiseUnless(finding Finding, causes ...*Finding) *Finding {
	cause := cmp.Or(cmp.Or(causes...), e.outage)
	if cause == nil {
		return e.raise(finding)
	}
	cause.Symptoms = append(cause.Symptoms, finding.Message)
	if cause.Narrow {
		cause.Effect = cmp.Or(cause.Effect, finding.Effect)
	}
	return cause
}

// brokenProcess returns the first error of a host, a process or etcd. While there is one, connections fail here and
// there, and what follows from that is no finding of its own.
func (e *evaluator) brokenProcess() *Finding {
	for _, f := range e.findings {
		serves := slices.Contains([]Component{ComponentEtcd, ComponentAPIServer, ComponentNode}, f.Component())
		apiServerDown := f == e.causes[f.Subject]
		if f.Severity == SeverityError && !f.Narrow && (serves || apiServerDown) {
			return f
		}
	}
	return nil
}

// about sets the subject of a finding on some nodes. The empty name stands for the endpoint.
func about(nodes []string, finding Finding) Finding {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return node == "" })
	switch len(nodes) {
	case 0:
		finding.Subject = subjectAPI
	case 1:
		finding.Subject = nodes[0]
	default:
		finding.Subject, finding.Nodes = subjectControlPlane, nodes
	}
	return finding
}

// apiServersOn writes "the apiserver on cp1" or "the apiservers on cp1, cp2".
func apiServersOn(nodes []string) string {
	switch {
	case len(nodes) > 1:
		return "the apiservers on " + list(nodes)
	case len(nodes) == 0 || nodes[0] == "":
		return "the apiserver"
	}
	return "the apiserver on " + nodes[0]
}

// someOf lists the first few names, and counts the rest.
func someOf(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return list(names)
	}
	return list(names[:shown]) + " and " + plural(len(names)-shown, "other")
}

// whenServedBy qualifies an effect that only the clients of some apiservers feel.
func (e *evaluator) whenServedBy(nodes []string) string {
	if len(nodes) >= len(e.Serving.APIServers) {
		return ""
	}
	return " whenever the request goes to " + strings.Join(nodes, " or ")
}

// lookCloser is the next step where the cause is in the hosts' files.
func (e *evaluator) lookCloser() string {
	if len(e.Hosts) > 0 || e.Target.Name != "" || len(e.Nodes) == 0 {
		return ""
	}
	return " To compare the hosts' files: " + e.CommandLine("health", "--ssh")
}

// restartCommand restarts the control plane on some nodes, or under Cluster API replaces the first of them.
func (e *evaluator) restartCommand(nodes []string) string {
	if e.ControlPlane != nil && nodes[0] != "" {
		return e.removal(nodes[0])
	}
	args := []string{"--restart"}
	if len(e.Hosts) == 0 {
		args = append(args, "--ssh")
	}
	if nodes[0] != "" {
		args = append(args, "--node", strings.Join(nodes, ","))
	}
	return e.CommandLine("rollout", args...)
}

// byDuty groups the apiservers by what one of their duties gave: those that failed, and those that did not.
func (e *evaluator) byDuty(result func(cluster.APIServerDuties) cluster.ProbeResult) (
	failed, passed []string, failure cluster.ProbeResult,
) {
	for _, server := range e.Serving.APIServers {
		switch one := result(server); {
		case one.Unhealthy():
			failed, failure = append(failed, server.Node), cmp.Or(failure, one)
		case one.OK():
			passed = append(passed, server.Node)
		}
	}
	return failed, passed, failure
}

// etcdIsVouchedFor reports whether the members cannot be asked by design, and yet each is known to work: the
// apiserver beside it uses no other, and its /readyz makes a quorum read. That does for a verdict, not for a change.
func (e *evaluator) etcdIsVouchedFor() bool {
	closed := func(ep cluster.Endpoint) bool { return ep.Answer.Reason == cluster.ReasonDisabled }
	unasked := len(e.members.Views) == 0 && slices.ContainsFunc(e.Etcd.Endpoints, closed)
	if e.Serving == nil || e.Etcd.External || !unasked {
		return false
	}
	return !slices.ContainsFunc(e.Nodes, func(n cluster.Node) bool {
		return !n.APIServer.Probe.OK() || n.EtcdPod == nil || !n.EtcdPod.Ready
	})
}

// rejectedRelay reports whether a probe failed for a fault that has its finding: a kubelet turned our apiserver down.
func (e *evaluator) rejectedRelay(result cluster.ProbeResult) bool {
	return result.Reason == cluster.ReasonKubeletRejected && e.causeOf(topicKubeletAccess, "") != nil
}
