package rollout

import (
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Blockers returns the findings that forbid a replacement. A hosted control plane is hidden by design,
// and its workers can be replaced all the same.
func Blockers(s *cluster.Snapshot, report *health.Report) []health.Finding {
	return slices.DeleteFunc(report.Blockers(), func(f health.Finding) bool {
		return f.Check == health.CheckHidden && f.Severity != health.SeverityError && s.ControlPlane == nil
	})
}

// MachinesOf returns a cluster's groups, or, if it has an inventory, its control-plane nodes as one group.
// maxAge is the inventory's own [MaxAgeAnnotation], if it has one.
func MachinesOf(s *cluster.Snapshot, maxAge string, options health.Options) ClusterMachines {
	report := health.Evaluate(s, options)
	machines := ClusterMachines{Target: s.Target, Groups: s.Groups, Blockers: Blockers(s, &report)}
	if len(s.Hosts) == 0 {
		return machines
	}
	group := cluster.Group{Kind: cluster.KindHosts, Name: "kube_control_plane", Replicas: len(s.Nodes)}
	for i, node := range s.Nodes {
		m := cluster.Machine{
			Name:               node.Name,
			UID:                node.UID,
			Node:               node.Name,
			Created:            node.Created,
			CertificatesExpire: EarliestRenewableExpiry(&s.Nodes[i]),
		}
		host := s.Host(node.Name)
		if host != nil {
			m.Renewing = host.OperationUnfinished
		}
		if node.MaxAge != "" {
			m.MaxAge, m.MaxAgeFrom = node.MaxAge, "Node "+node.Name
		} else if maxAge != "" {
			m.MaxAge, m.MaxAgeFrom = maxAge, "the inventory"
		}
		group.Machines = append(group.Machines, m)
	}
	slices.SortStableFunc(group.Machines, func(a, b cluster.Machine) int { return a.Created.Compare(b.Created) })
	for _, host := range s.Hosts {
		if host.ControlPlaneGroup && s.Node(host.Name) == nil && host.SSH.OK() && !host.Joined {
			machines.Spares++
		}
	}
	machines.Groups = []cluster.Group{group}
	return machines
}

// EarliestRenewableExpiry returns the first expiry among the certificates that kubeadm renews on a node, or the
// zero time. A CA needs another procedure, and the kubelet rotates its own.
func EarliestRenewableExpiry(node *cluster.Node) (first time.Time) {
	for _, c := range node.Certificates {
		kubelets := strings.HasSuffix(c.Name, "/kubelet.conf") || strings.HasPrefix(c.Name, "/var/lib/kubelet/")
		renewable := !kubelets && !c.Unmanaged && !strings.HasSuffix(c.Name, "ca.crt")
		if renewable && (first.IsZero() || c.NotAfter.Before(first)) {
			first = c.NotAfter
		}
	}
	return first
}

// HasPolicy reports whether anything could ever expire.
func HasPolicy(clusters []ClusterMachines, policy Policy) bool {
	hasOwnPolicy := func(m cluster.Machine) bool { return m.MaxAgeFrom != "" || m.Renewing }
	for _, machines := range clusters {
		for _, group := range machines.Groups {
			if slices.ContainsFunc(group.Machines, hasOwnPolicy) {
				return true
			}
		}
	}
	return policy.MaxAge > 0 || policy.CertsWithin > 0
}
