package health

import (
	"net"
	"slices"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func (e *evaluator) checkBalancer() {
	pool := e.Balancer
	if pool == nil {
		return
	}
	if !pool.Answer.OK() {
		e.add(SeverityUnknown, CheckLBUnreadable, subjectBalancer,
			"could not read the load balancer ("+pool.Answer.Cause+")",
			"Check its settings, or go without it: --lb none")
		return
	}
	entries := lb.Compare(e.Snapshot, lb.Policy{})
	var strays []string
	for _, ep := range entries {
		if ep.Node != "" {
			e.checkBackend(ep)
		} else if ep.Backend.Enabled {
			strays = append(strays, net.JoinHostPort(ep.Backend.Address, strconv.Itoa(ep.Backend.Port)))
		}
	}
	someReady := slices.ContainsFunc(entries, func(ep lb.Entry) bool { return ep.Ready })
	if someReady && !slices.ContainsFunc(entries, lb.Entry.Serving) {
		e.add(SeverityError, CheckLBNoneServing, subjectBalancer,
			"the load balancer sends requests to no ready apiserver",
			"Check that it is this cluster's, then: "+e.CommandLine("lb sync"))
	}
	if len(strays) > 0 && e.Observed(cluster.SourceNodes) && e.Observed(cluster.SourceMachines) {
		e.add(SeverityWarning, CheckLBStray, subjectBalancer,
			"the pool has enabled backends where there is no control-plane node: "+list(strays),
			"Unless they are reserved for future hosts: "+e.CommandLine("lb sync", "--prune"))
	}
	monitor := pool.Monitor
	if monitor == nil || monitor.Type == "TCP" {
		fact := "checks only that the port is open"
		if monitor == nil {
			fact = "has no health check"
		}
		e.add(SeverityWarning, CheckLBMonitor, subjectBalancer,
			"the load balancer "+fact+", so an apiserver that is not ready gets requests",
			e.CommandLine("lb monitor", "--type", "HTTPS"))
	}
}

func (e *evaluator) checkBackend(ep lb.Entry) {
	warn := func(check, message, hint string) { e.add(SeverityWarning, check, ep.Node, message, hint) }
	enabled := ep.InPool && ep.Backend.Enabled
	switch {
	case !ep.Ready:
		const message = "its apiserver is not ready, and the load balancer still sends it requests"
		if enabled && ep.Backend.Health != cluster.Failed && e.Node(ep.Node).APIServer.Probe.Unhealthy() {
			warn(CheckLBUnready, message, "If its monitor does not notice: "+e.CommandLine("lb drain", ep.Node))
		}
	case ep.Drained && !enabled:
		warn(CheckLBDisabled, "it has been drained from the load balancer",
			"To put it back: "+e.CommandLine("lb promote", ep.Node))
	case !ep.InPool:
		warn(CheckLBMissing, "its apiserver is ready, and is not in the load balancer", e.CommandLine("lb sync"))
	case ep.Backend.Partial:
		warn(CheckLBDisabled, "the load balancer's hosts or pools disagree about it", e.CommandLine("lb sync"))
	case !enabled:
		warn(CheckLBDisabled, "its apiserver is ready, and is disabled in the load balancer",
			e.CommandLine("lb promote", ep.Node))
	case ep.Backend.Health == cluster.Failed:
		warn(CheckLBFailing, "its apiserver is ready, and the load balancer's monitor marks it as down",
			"If that lasts, check the route from the balancer, and: "+e.CommandLine("lb monitor"))
	}
}
