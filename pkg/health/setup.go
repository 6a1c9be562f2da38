package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// The components, as [cluster.ComponentSetup] names them.
const (
	nameAPIServer         = "kube-apiserver"
	nameControllerManager = "kube-controller-manager"
	nameScheduler         = "kube-scheduler"
	nameEtcd              = "etcd"
	nameKubelet           = "kubelet"
)

// setupChecker judges the hosts' configuration.
type setupChecker struct {
	*evaluator
	// hosts are those of the control plane that are up and are staying. workers are the sample of the others.
	hosts, workers []*cluster.HostSetup
	differences    []difference
	// foreign names the hosts that have a CA of their own, which explains all else about their certificates.
	foreign []string
}

// newSetupChecker returns nil if the setup was not read, or may have been read from another cluster's hosts.
func (e *evaluator) newSetupChecker() *setupChecker {
	if e.Setup == nil || e.outage != nil && e.outage.Check == CheckInventory {
		return nil
	}
	c := &setupChecker{evaluator: e}
	for i := range e.Setup.Hosts {
		host := &e.Setup.Hosts[i]
		switch {
		case host.Worker:
			c.workers = append(c.workers, host)
		case e.causes[host.Name] != nil:
		case e.Node(host.Name) != nil, e.members.OnHost(host.Name) != nil, len(e.members.Members) == 0:
			c.hosts = append(c.hosts, host)
		}
	}
	slices.SortFunc(c.hosts, func(a, b *cluster.HostSetup) int { return cmp.Compare(a.Name, b.Name) })
	c.differences = c.compareSettings()
	return c
}

// checkCauses runs the checks whose findings explain those of the probes, and so must come before them.
func (c *setupChecker) checkCauses() {
	if c == nil {
		return
	}
	c.checkDisks()
	c.checkAuthorities()
	c.checkCredentials()
	c.checkHandshakes()
	c.checkTokenKeys()
	c.checkEncryption()
	c.checkBreakingDifferences()
	c.checkClocks()
}

// checkOutlook runs the checks of what will break next. They raise only warnings, which an outage would bury.
func (c *setupChecker) checkOutlook() {
	if c == nil || c.outage != nil {
		return
	}
	c.checkManifests()
	c.checkForceNewCluster()
	c.checkKubeletExpiry()
	if !c.changing() {
		c.checkPeers()
		c.checkKubeadmDrift()
		c.checkQuotas()
		c.checkKubeletVersions()
		c.checkDependents()
		c.checkConfigMapServers()
		c.checkLeftBehind()
	}
	unread := !slices.ContainsFunc(c.hosts, func(h *cluster.HostSetup) bool { return h.FilesRead })
	if unread && len(c.Hosts) == 0 && c.Setup.Kubeadm != nil {
		c.skip("the keys, kubeconfigs and manifests on the hosts", "needs --ssh")
	}
}

// changing reports whether a run or a controller is at work, during which the nodes are meant to differ.
func (e *evaluator) changing() bool {
	return e.Operation != nil && e.Operation.Running || e.ControlPlane != nil && e.ControlPlane.Busy != ""
}

// blame returns a finding whose subject is the node at fault, or the control plane if there are several.
func blame(check string, nodes []string) Finding {
	if len(nodes) == 1 {
		return Finding{Check: check, Severity: SeverityWarning, Subject: nodes[0]}
	}
	return Finding{Check: check, Severity: SeverityWarning, Subject: subjectControlPlane, Nodes: nodes}
}

// makeCause lets an error explain whatever else fails on its hosts.
func (e *evaluator) makeCause(finding *Finding, hosts ...string) {
	for _, host := range hosts {
		if e.causes[host] == nil {
			finding.Narrow = false
			e.causes[host] = finding
		}
	}
}

func (e *evaluator) apiServerFails(host string) bool {
	node := e.Node(host)
	return node != nil && node.APIServer.Probe.Unhealthy()
}

func (e *evaluator) apiServerServes(host string) bool {
	node := e.Node(host)
	return node != nil && node.APIServer.Probe.OK()
}

func (e *evaluator) memberFails(host string) bool {
	return slices.ContainsFunc(e.Etcd.Endpoints, func(ep cluster.Endpoint) bool {
		rejected := ep.Answer.Reason == cluster.ReasonTLS
		return ep.Host == host && (ep.Answer.Unhealthy() || ep.Quorum.Unhealthy() || rejected)
	})
}

// rolloutOnHosts returns a command line of cp-rollout, which needs the hosts.
func (e *evaluator) rolloutOnHosts(args ...string) string {
	if len(e.Hosts) == 0 {
		args = slices.Insert(args, 0, "--ssh")
	}
	return e.CommandLine("rollout", args...)
}

// repairHint follows the repair of some hosts' files with their restart. Cluster API's hosts are replaced instead.
func (e *evaluator) repairHint(repair string, hosts []string) string {
	switch {
	case e.Node(hosts[0]) == nil:
		return repair + " Then restart the service there."
	case e.ControlPlane != nil:
		return "Replace the Machine: " + e.CommandLine("rollout", "--node", hosts[0])
	}
	restart := e.rolloutOnHosts("--restart", "--node", strings.Join(hosts, ","))
	if repair == "" {
		return restart
	}
	return repair + " Then: " + restart
}

// firstFew joins the first few items, and counts the rest.
func firstFew(items []string, separator string) string {
	const most = 8
	if len(items) > most {
		return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
	}
	return strings.Join(items, separator)
}

func appendNew(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(item string) bool { return slices.Contains(b, item) })
}
