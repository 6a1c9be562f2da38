package observe

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// guardedPath is one that a component serves to nobody, but only after it has asked the API whether it may.
const guardedPath = "/kubectl-cp"

// candidate is a scheduler or a controller manager that has passed its /healthz.
type candidate struct {
	host      *hostInfo
	component string
	caller    *kube.Caller
}

// probeCandidates returns those that could not take over. A standby passes /healthz whether or not the API takes its
// credentials, and does nothing else that would show.
func (ob *observation) probeCandidates(ctx context.Context) []cluster.Candidate {
	<-ob.componentsProbed
	var running []candidate
	for _, h := range ob.allHosts {
		if h.node != nil && h.node.ControllerManager.Probe.OK() {
			running = append(running, candidate{h, kube.ControllerManager, h.controllerManager})
		}
		if h.node != nil && h.node.Scheduler.Probe.OK() {
			running = append(running, candidate{h, kube.Scheduler, h.scheduler})
		}
	}
	seen := inParallel(running, func(c candidate) cluster.Candidate {
		return cluster.Candidate{
			Node:       c.host.name,
			Component:  c.component,
			API:        ob.reachesAPI(ctx, c),
			NoElection: len(ob.snapshot.Nodes) > 1 && kube.Flag(c.host.spec(c.component), "leader-elect") == "false",
		}
	})
	return slices.DeleteFunc(seen, func(c cluster.Candidate) bool { return !c.API.Unhealthy() && !c.NoElection })
}

func (ob *observation) reachesAPI(ctx context.Context, c candidate) cluster.ProbeResult {
	leads := slices.ContainsFunc(ob.snapshot.Leases, func(lease cluster.Lease) bool {
		renewing := lease.Read.Sub(lease.Renewed) < lease.Duration/2
		return lease.Component == c.component && lease.Holder == c.host.name && renewing
	})
	if leads {
		return cluster.ProbeResult{State: cluster.OK}
	}
	pod := c.host.spec(c.component)
	kubeconfig := kube.Flag(pod, "authorization-kubeconfig")
	own := kube.Flag(pod, "kubeconfig")
	ask := func(ctx context.Context) cluster.ProbeResult {
		return classifyDelegated(c.caller.Call(ctx, kube.Request{Path: guardedPath}, nil))
	}
	var result cluster.ProbeResult
	switch {
	case c.caller == nil:
		result.Cause = "no port-forward leads to it; --ssh would"
	case kubeconfig == "" || own != "" && own != kubeconfig:
		result.Cause = "its --authorization-kubeconfig is not its --kubeconfig"
	default:
		result = within(ctx, ob.deadline, ask)
	}
	if result.Unhealthy() && clock.Sleep(ctx, secondTryPause) {
		result = within(ctx, ob.deadline, ask)
	}
	if result.State == cluster.Unknown {
		ob.notChecked("whether a standby "+c.component+" could take over", result)
	}
	return result
}

// classifyDelegated reads a component's reply to an anonymous request. It has the API authorize each one, with its
// own credentials, so a refusal shows that those work, and an internal error says why they do not.
func classifyDelegated(err error) cluster.ProbeResult {
	reply, _ := errors.AsType[*kube.ReplyError](err)
	switch {
	case err == nil, reply != nil && reply.Code == http.StatusNotFound:
		return cluster.ProbeResult{State: cluster.OK}
	case kube.Rejected(err) && strings.Contains(err.Error(), "system:anonymous"):
		return cluster.ProbeResult{State: cluster.OK}
	case reply == nil || reply.Code != http.StatusInternalServerError:
		return probe.Unknown(err)
	}
	_, why, found := strings.Cut(reply.Body, guardedPath+`": `)
	why = strings.NewReplacer("&#34;", `"`, "&quot;", `"`).Replace(why)
	result := probe.Classify(errors.New(why))
	switch {
	case !found:
		return probe.Unknown(err)
	case why == "Unauthorized", strings.Contains(why, "provide credentials"):
		const cause = "the API rejects its credentials"
		return cluster.ProbeResult{State: cluster.Failed, Reason: cluster.ReasonUnauthenticated, Cause: cause}
	case result.Denied != "":
		return cluster.ProbeResult{State: cluster.Failed, Cause: "it lacks its role: it " + result.Cause}
	case transient(result): // Only a slow API, which is no fault of the component's.
		return probe.Unknown(errors.New(why))
	case cannotConnect(result):
		result.State = cluster.Failed
	}
	return result
}
