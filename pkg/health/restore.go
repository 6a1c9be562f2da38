package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// recoveryHint is what to do when a majority of etcd's members is gone for good.
func (e *evaluator) recoveryHint() string {
	return e.withHosts("etcd recover") + " goes on from a survivor, and " + e.withHosts("etcd restore") +
		" FILE from a backup (" + restoreRunbook + ")."
}

// withHosts returns a command that needs SSH, which this report may not have had.
func (e *evaluator) withHosts(verb string) string {
	switch {
	case len(e.Hosts) > 0:
		return e.CommandLine(verb)
	case e.Target.Name != "":
		return e.CommandLine(verb, "--ssh")
	}
	return e.CommandLine(verb, "--ssh=HOST,...")
}

// checkRestore comes first, since a control plane that a restore has stopped shows every other fault.
func (e *evaluator) checkRestore() {
	for _, host := range e.Hosts {
		op := host.UnfinishedRestore
		if op == nil || e.isOldMember(host) {
			continue
		}
		message := fmt.Sprintf("%q, begun by %s, is running or was interrupted", op.Summary, op.Actor)
		hint := "If it was interrupted, finish it: " + op.Command
		if slices.ContainsFunc(e.Hosts, func(h cluster.Host) bool { return h.APIServerStopped }) {
			e.outage = e.add(SeverityError, CheckOperation, subjectControlPlane, message+", and has stopped the API",
				hint+". Or abort it: "+e.CommandLine("etcd restore", "--abort"))
		} else {
			e.add(SeverityWarning, CheckOperation, subjectControlPlane, message, hint)
		}
		return
	}
}

// isOldMember reports whether a host still has a member that a restore or a recovery gave up, going by the hosts that
// remember that. A host that has joined again since is in their member list.
func (e *evaluator) isOldMember(host cluster.Host) bool {
	answers := slices.ContainsFunc(e.Etcd.Endpoints, func(ep cluster.Endpoint) bool {
		return ep.Host == host.Name && ep.Answer.OK()
	})
	starts := slices.Contains(host.StaticPods, "etcd.yaml") || host.EtcdService != nil && host.EtcdService.Active
	if !answers && !starts {
		return false
	}
	isOwn := func(m cluster.Member) bool { return cluster.PointsAt(m.PeerURLs, host.Addresses) }
	for _, view := range e.members.Views {
		remembers := slices.ContainsFunc(e.Hosts, func(other cluster.Host) bool {
			return slices.Contains(view.Holders, other.Name) && cluster.PointsAt(other.LostMembers, host.Addresses)
		})
		if view.Confirmed && remembers && !slices.ContainsFunc(view.Members, isOwn) {
			return true
		}
	}
	return false
}

func (e *evaluator) checkOldMembers() {
	var old []string
	for _, host := range e.Hosts {
		if e.isOldMember(host) {
			old = append(old, host.Name)
		}
	}
	for _, name := range old {
		e.addRootCause(CheckEtcdOldMember, name,
			"it is back with an etcd member that the cluster has gone on without; with a majority of the old members, "+
				"its apiserver would serve old data",
			"Keep it out of the load balancer, and stop it: "+
				e.CommandLine("etcd recover", "--fenced", strings.Join(old, ",")))
	}
}
