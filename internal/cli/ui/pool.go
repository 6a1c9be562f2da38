package ui

import (
	"net"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan/lbsync"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// PoolStatus is a load balancer beside the control plane.
type PoolStatus struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Target     cluster.Target    `json:"target"`
	Balancer   *cluster.Balancer `json:"balancer"`
	Backends   []lb.Entry        `json:"backends"`
	Findings   []health.Finding  `json:"findings"`
}

// PrintPool writes a load balancer's status.
func (t Terminal) PrintPool(format Format, status PoolStatus) error {
	status.APIVersion, status.Kind = health.APIVersion, "BalancerStatus"
	return t.print(format, status, func(width int) string {
		pool := status.Balancer
		sections := []string{heading(width, status.Target)}
		if pool.Answer.OK() {
			sections[0] += paragraph(width, "Balancer: ", Clean(pool.Kind+" "+pool.Name)) +
				paragraph(width, "Monitor:  ", Clean(lbsync.DescribeMonitor(pool.Monitor)))
		}
		if len(status.Backends) > 0 {
			sections = append(sections, poolTable(status.Backends))
		}
		for _, finding := range status.Findings {
			sections = append(sections, drawFinding(width, finding, format == Wide))
		}
		return strings.Join(sections, "\n")
	})
}

func poolTable(entries []lb.Entry) string {
	var rows [][]string
	for _, e := range entries {
		b := e.Backend
		node, name, ready, state, connections := Clean(e.Node), Clean(b.Name), bad("no"), warning("down"), "-"
		if e.Ready {
			ready = good("yes")
		}
		if e.Node == "" {
			node, ready = warning("(stray)"), "-"
		}
		switch {
		case !e.InPool:
			name, state = "-", bad("missing")
		case b.Partial:
			state = bad("mixed")
		case b.Enabled:
			state = good("up")
		case e.Drained:
			state = warning("drained")
		}
		if b.Connections != nil {
			connections = strconv.Itoa(*b.Connections)
		}
		rows = append(rows, []string{
			node, name, Clean(net.JoinHostPort(b.Address, strconv.Itoa(b.Port))), ready, state,
			orDash(string(b.Health)), connections,
		})
	}
	return table([]string{"NODE", "BACKEND", "ADDRESS", "READY", "STATE", "MONITOR", "OPEN"}, rows)
}
