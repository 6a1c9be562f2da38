package certs

import (
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// dueFiles lists the node's certificate files that expire before a time, and that kubeadm can renew.
func dueFiles(node *cluster.Node, before time.Time) []string {
	var files []string
	for _, c := range node.Certificates {
		if !c.Served && !c.Unmanaged && !c.ExternalCA && c.NotAfter.Before(before) {
			files = append(files, c.Name)
		}
	}
	return files
}

// cannotRenew explains a certificate that expires before a time, and that kubeadm leaves as it is.
func cannotRenew(node *cluster.Node, before time.Time) error {
	for _, c := range node.Certificates {
		if c.ExternalCA && c.NotAfter.Before(before) {
			return plan.Refuse("Have your CA sign a new one (kubeadm certs generate-csr), and put it in place.",
				"%s on %s expires on %s, and kubeadm cannot renew it, since the key of its CA is not on the host",
				c.Name, node.Name, date(c.NotAfter))
		}
	}
	const hint = "See which: kubeadm certs check-expiration, there. " +
		"A file that kubeadm does not manage needs its own tool."
	return plan.Refuse(hint, "a certificate on %s expires on %s, and kubeadm does not renew it",
		node.Name, date(rollout.EarliestRenewableExpiry(node)))
}

func date(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// served is the certificate that a component presents.
type served struct {
	component string
	// fileSuffix is the end of the path of the file that it should present.
	fileSuffix string
	// certificate is nil if it could not be read.
	certificate *cluster.Certificate
}

func servedByAPIServer(node *cluster.Node) served {
	s := served{component: "kube-apiserver", fileSuffix: "/apiserver.crt"}
	i := slices.IndexFunc(node.Certificates, func(c cluster.Certificate) bool { return c.Served })
	if i >= 0 {
		s.certificate = &node.Certificates[i]
	}
	return s
}

// isOutdated reports whether the component has yet to load the certificate that is on its node's disk.
func (s served) isOutdated(node *cluster.Node) bool {
	return s.certificate != nil && slices.ContainsFunc(node.Certificates, func(file cluster.Certificate) bool {
		isSource := !file.Unmanaged && strings.HasSuffix(file.Name, s.fileSuffix)
		return isSource && s.certificate.NotAfter.Before(file.NotAfter)
	})
}
