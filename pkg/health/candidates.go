package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkCandidates comes before checkLeases, since it knows why nobody holds a Lease.
func (e *evaluator) checkCandidates() {
	for _, component := range []string{"kube-controller-manager", "kube-scheduler"} {
		var unfit grouped
		var unelected []string
		for _, c := range e.Serving.Candidates {
			if c.Component != component {
				continue
			}
			if c.NoElection {
				unelected = append(unelected, c.Node)
			}
			if c.API.Unhealthy() && !e.explainCandidate(c) {
				unfit.add(c.API.Cause, c.Node)
			}
		}
		for _, cause := range unfit.keys {
			e.reportUnfit(component, cause, unfit.names[cause])
		}
		if len(unelected) > 0 {
			e.raise(about(unelected, Finding{
				Check:    CheckElection,
				Severity: SeverityError,
				Message:  component + " on " + list(unelected) + " runs with --leader-elect=false, beside its peers",
				Effect:   "Two of them act at once: pods are created twice over, or bound to nodes that have no room.",
				Hint:     "Set --leader-elect=true in /etc/kubernetes/manifests/" + component + ".yaml there.",
			}))
		}
	}
}

// explainCandidate adds a candidate's failure to its cause, and reports whether one is known.
func (e *evaluator) explainCandidate(c cluster.Candidate) bool {
	cause := cmp.Or(e.causeOf(topic(c.Component), c.Node), e.causes[c.Node], e.outage)
	if c.API.State != cluster.Failed { // Its kubeconfig may lead to another node's apiserver.
		cause = cmp.Or(cause, e.brokenProcess())
	}
	if cause != nil {
		symptom := fmt.Sprintf("%s on %s cannot use the API (%s)", c.Component, c.Node, c.API.Cause)
		cause.Symptoms = append(cause.Symptoms, symptom)
	}
	return cause != nil
}

func (e *evaluator) reportUnfit(component, cause string, nodes []string) {
	effect := "It could not take over from the leader."
	noneLeft := !slices.ContainsFunc(e.Nodes, func(n cluster.Node) bool { return !slices.Contains(nodes, n.Name) })
	if noneLeft {
		effect = leaderless(component)
	}
	file := strings.TrimPrefix(component, "kube-") + ".conf"
	finding := e.raise(about(nodes, Finding{
		Check:    CheckStandby,
		Severity: SeverityError,
		Message:  fmt.Sprintf("%s on %s cannot use the API: %s", component, list(nodes), cause),
		Effect:   effect,
		Hint: "Check the server and the certificate in /etc/kubernetes/" + file + ". If that has expired, run " +
			"kubeadm certs renew " + file + " there, and restart " + component + "." + e.lookCloser(),
		Blocks: []Change{RemovingNode},
	}))
	if noneLeft {
		e.explains(finding, topic(component), nodes...)
	}
}

// leaderless is the effect of a component's having no leader.
func leaderless(component string) string {
	if component == "kube-scheduler" {
		return "No Pod is scheduled."
	}
	return "No controller runs: workloads are neither scaled nor repaired."
}
