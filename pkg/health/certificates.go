package health

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// certificateWarning leaves time for a change window.
const certificateWarning = 30 * 24 * time.Hour

func (e *evaluator) checkCertificates() {
	for i := range e.Nodes {
		node := &e.Nodes[i]
		first := e.firstToExpire(node)
		if e.expiryReported(node.Name, first) {
			continue
		}
		renew := e.CommandLine("rollout", "--expired", "--certs-within", "30d")
		hint := "On " + node.Name + ": kubeadm certs renew all, then restart its control-plane pods."
		if len(e.Hosts) > 0 {
			hint = "Renew it: " + renew
		}
		if e.ControlPlane != nil {
			hint = "Replace the Machine: " + renew
		}
		if first != nil && first.Served && renewedOnDisk(node, e.Time) {
			hint = "The files on " + node.Name +
				" have been renewed. Restart its control-plane pods, so that they serve them."
		}
		e.checkExpiry(node.Name, first, hint)
	}
	for _, member := range e.members.Members {
		if member.Endpoint != nil && e.Node(member.Host) == nil {
			e.checkExpiry(member.DisplayName(), member.Endpoint.Certificate,
				"Sign a new certificate with etcd's CA, and restart the member.")
		}
	}
	e.checkKubeconfigExpiry()
}

func (e *evaluator) checkKubeconfigExpiry() {
	if e.API != nil {
		const hint = "Get a new kubeconfig. For admin.conf: kubeadm certs renew admin.conf"
		finding := e.checkExpiry("kubeconfig", earliest(e.API.Certificates), hint)
		if finding != nil && finding.Severity == SeverityError && unauthenticated(e.API.Answer) {
			// Our own credentials have expired, which says nothing about the cluster.
			finding.Severity = SeverityUnknown
		}
	}
}

func renewedOnDisk(node *cluster.Node, now time.Time) bool {
	var files []cluster.Certificate
	for _, c := range node.Certificates {
		if !c.Served {
			files = append(files, c)
		}
	}
	first := earliest(files)
	return first != nil && first.NotAfter.Sub(now) > certificateWarning
}

func (e *evaluator) checkExpiry(subject string, c *cluster.Certificate, hint string) *Finding {
	if c == nil || c.NotAfter.Sub(e.Time) > certificateWarning {
		return nil
	}
	name := c.Name
	if c.Served {
		name = "the certificate that " + c.Name + " serves"
	}
	left := c.NotAfter.Sub(e.Time)
	date := c.NotAfter.UTC().Format("2006-01-02 15:04 MST")
	if left > 0 {
		message := fmt.Sprintf("%s expires in %s, on %s", name, duration.HumanDuration(left), date)
		return e.add(SeverityWarning, CheckCertificate, subject, message, hint)
	}
	message := fmt.Sprintf("%s expired %s ago, on %s", name, duration.HumanDuration(-left), date)
	return e.add(SeverityError, CheckCertificate, subject, message, hint)
}

func (e *evaluator) certificatesNotRead() []string {
	var missing grouped
	for _, node := range e.Nodes {
		if !slices.ContainsFunc(node.Certificates, func(c cluster.Certificate) bool { return c.Served }) {
			missing.add("the certificate that kube-apiserver serves", node.Name)
		}
		if !slices.ContainsFunc(node.Certificates, func(c cluster.Certificate) bool { return !c.Served }) {
			missing.add("certificates and kubeconfigs on disk", node.Name)
		}
	}
	for _, member := range e.members.Members {
		if member.Endpoint == nil || member.Endpoint.Certificate == nil {
			missing.add("the certificate that etcd serves", member.DisplayName())
		}
	}
	var lines []string
	for _, key := range missing.keys {
		lines = append(lines, key+" on "+list(missing.names[key]))
	}
	return lines
}
