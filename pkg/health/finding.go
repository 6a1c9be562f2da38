package health

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// raise adds a narrow finding: one that blocks only the changes that it lists in Blocks.
func (e *evaluator) raise(finding Finding) *Finding {
	finding.Narrow = true
	if finding.Severity != SeverityError {
		finding.Blocks = nil
	}
	e.findings = append(e.findings, &finding)
	return &finding
}

// skip says that something was not checked, and why. It has no effect on the verdict.
func (e *evaluator) skip(what, why string) {
	gap := cluster.NotChecked{What: what, Why: why}
	if !slices.Contains(e.skipped, gap) {
		e.skipped = append(e.skipped, gap)
	}
}

// topic is a duty of a node, of which one check may see the failure and another the cause.
type topic string

const (
	topicTokens            topic = "tokens"
	topicSecrets           topic = "secrets"
	topicKubeletAccess     topic = "kubelet-access"
	topicServing           topic = "serving-certificate"
	topicScheduler         topic = "kube-scheduler"
	topicControllerManager topic = "kube-controller-manager"
)

type explanation struct {
	topic   topic
	node    string
	finding *Finding
}

// explains records that a finding is why the nodes fail at a topic, so that later checks add symptoms to it.
func (e *evaluator) explains(finding *Finding, about topic, nodes ...string) {
	for _, node := range nodes {
		e.explanations = append(e.explanations, explanation{about, node, finding})
	}
}

// causeOf returns the error that explains why a node fails at a topic, or nil. The empty name stands for any node.
// A warning explains nothing, since it would hide a failure behind a verdict of Healthy.
func (e *evaluator) causeOf(about topic, node string) *Finding {
	for _, known := range e.explanations {
		if known.topic == about && (node == "" || known.node == node) && known.finding.Severity == SeverityError {
			return known.finding
		}
	}
	return nil
}
