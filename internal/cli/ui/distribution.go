package ui

import (
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// describeDistribution is the line under the heading, for a control plane that kubeadm did not make.
func describeDistribution(width int, d *health.DistributionReport) string {
	name := string(d.Name)
	if d.Name == cluster.Hosted {
		name = "A hosted control plane"
	}
	facts := []string{strings.TrimSpace(name + " " + d.Version)}
	if d.DBSize > 0 {
		facts = append(facts, fmt.Sprintf("database %d MiB", (d.DBSize+1<<20-1)>>20))
	}
	if d.ReadSeconds != nil {
		facts = append(facts, fmt.Sprintf("a read takes %.0f ms", *d.ReadSeconds*1000))
	}
	return paragraph(width, "", Clean(strings.Join(facts, "; ")))
}

// toleranceIsHidden is true where the members cannot be counted, which is not the same as having none.
func toleranceIsHidden(r *health.Report) bool { return r.Distribution != nil && r.Etcd.Voters == 0 }

func verdictFromAPI(r *health.Report) string {
	if r.Status == health.Healthy {
		return "the control plane does its job, as far as its API shows."
	}
	return "the control plane has the faults above."
}
