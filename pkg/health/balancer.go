package health

import (
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func (j *judge) checkBalancer() {
	pool := j.Balancer
	if pool == nil {
		return
	}
	if !pool.Answer.OK() {
		j.add(SeverityUnknown, CheckLBUnreadable, subjectBalancer, "could not read the load balancer ("+pool.Answer.Cause+")", "Check its settings, or go without it: --lb none")
		return
	}
	entries := lb.Compare(j.Snapshot, lb.Policy{})
	var strays []string
	for _, e := range entries {
		if e.Node != "" {
			j.checkBackend(e)
		} else if e.Backend.Enabled {
			strays = append(strays, net.JoinHostPort(e.Backend.Address, strconv.Itoa(e.Backend.Port)))
		}
	}
	someReady := slices.ContainsFunc(entries, func(e lb.Entry) bool { return e.Ready })
	if someReady && !slices.ContainsFunc(entries, lb.Entry.Serving) {
		j.add(SeverityError, CheckLBNoneServing, subjectBalancer, "the load balancer sends requests to no ready apiserver", "Check that it is this cluster's, then: "+j.CommandLine("lb sync"))
	}
	if len(strays) > 0 && j.Observed(cluster.SourceNodes) && j.Observed(cluster.SourceMachines) {
		j.add(SeverityWarning, CheckLBStray, subjectBalancer, "the pool has enabled backends where there is no control-plane node: "+list(strays),
			"Unless they are reserved for future hosts: "+j.CommandLine("lb sync", "--prune"))
	}
	if monitor := pool.Monitor; monitor == nil || monitor.Type == "TCP" {
		fact := "checks only that the port is open"
		if monitor == nil {
			fact = "has no health check"
		}
		j.add(SeverityWarning, CheckLBMonitor, subjectBalancer, "the load balancer "+fact+", so an apiserver that is not ready gets requests", j.CommandLine("lb monitor", "--type", "HTTPS"))
	}
}

func (j *judge) checkBackend(e lb.Entry) {
	warn := func(check, message, hint string) { j.add(SeverityWarning, check, e.Node, message, hint) }
	enabled := e.InPool && e.Backend.Enabled
	switch {
	case !e.Ready:
		const message = "its apiserver is not ready, and the load balancer still sends it requests"
		if enabled && e.Backend.Health != cluster.Failed && j.Node(e.Node).APIServer.Probe.Unhealthy() {
			warn(CheckLBUnready, message, "If its monitor does not notice: "+j.CommandLine("lb drain", e.Node))
		}
	case e.Drained && !enabled:
		warn(CheckLBDisabled, "it has been drained from the load balancer", "To put it back: "+j.CommandLine("lb promote", e.Node))
	case !e.InPool:
		warn(CheckLBMissing, "its apiserver is ready, and is not in the load balancer", j.CommandLine("lb sync"))
	case e.Backend.Partial:
		warn(CheckLBDisabled, "the load balancer's hosts or pools disagree about it", j.CommandLine("lb sync"))
	case !enabled:
		warn(CheckLBDisabled, "its apiserver is ready, and is disabled in the load balancer", j.CommandLine("lb promote", e.Node))
	case e.Backend.Health == cluster.Failed:
		warn(CheckLBFailing, "its apiserver is ready, and the load balancer's monitor marks it as down", "If that lasts, check the route from the balancer, and: "+j.CommandLine("lb monitor"))
	}
}

// checkHooks reports what a killed run left on Machines. The controller waits at a hook for ever.
func (j *judge) checkHooks() {
	if j.Operation != nil && j.Operation.Running || !j.Observed(cluster.SourceOperation) {
		return
	}
	for _, node := range j.Nodes {
		if node.Machine == nil || !node.Machine.HasPreTerminateHook && !node.Machine.HasPreDrainHook {
			continue
		}
		hint := "Remove the hook: " + j.CommandLine("scale", "--abort")
		if j.Operation != nil {
			hint = fmt.Sprintf("Finish that run: %s. Or abort it: %s", j.Operation.Command, j.CommandLine("scale", "--abort"))
		}
		message := "a run that stopped left a hook on its Machine, at which a deletion would wait for ever"
		if node.Machine.Deleting {
			message = "a run that stopped left a hook on its Machine, and the controller is stalled at it"
		}
		j.add(SeverityError, CheckMachineHook, node.Name, message, hint)
	}
}
