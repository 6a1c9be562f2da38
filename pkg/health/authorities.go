package health

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func storeOf(host *cluster.HostSetup, purpose cluster.TrustPurpose) *cluster.TrustStore {
	at := slices.IndexFunc(host.TrustStores, func(s cluster.TrustStore) bool { return s.Purpose == purpose })
	if at < 0 {
		return nil
	}
	return &host.TrustStores[at]
}

// usualCAs returns the CAs that most hosts trust for a purpose. If there is none, a host that has the kubeconfig's CA
// decides.
func (c *setupChecker) usualCAs(purpose cluster.TrustPurpose) []string {
	var trusted grouped
	var fallback []string
	stores := 0
	for _, host := range c.hosts {
		store := storeOf(host, purpose)
		if store == nil {
			continue
		}
		stores++
		for _, ca := range store.CAs {
			trusted.add(ca, host.Name)
		}
		if len(fallback) == 0 || c.API != nil && overlap(store.CAs, c.API.CAs) {
			fallback = store.CAs
		}
	}
	usual := slices.DeleteFunc(trusted.keys, func(ca string) bool { return 2*len(trusted.names[ca]) <= stores })
	if len(usual) == 0 {
		return fallback
	}
	return usual
}

// caFaults is what is wrong with the CAs of one host.
type caFaults struct {
	// other are the files that have none of the usual CAs, and fewer those that lack some.
	other, fewer []string
	// breaks is true if one of the other files is in use, and matters.
	breaks bool
}

func (c *setupChecker) caFaultsOf(host *cluster.HostSetup) caFaults {
	var faults caFaults
	for _, store := range host.TrustStores {
		usual := c.usualCAs(store.Purpose)
		lacks := func(ca string) bool { return !slices.Contains(store.CAs, ca) }
		switch {
		case !slices.ContainsFunc(usual, lacks):
		case overlap(usual, store.CAs):
			faults.fewer = appendNew(faults.fewer, store.File)
		default:
			faults.other = appendNew(faults.other, store.File)
			// The apiservers publish each other's front-proxy CAs, so an aggregated API trusts them all.
			inUse := !store.Pending && len(store.CAs) > 0 && store.Purpose != cluster.TrustFrontProxy
			faults.breaks = faults.breaks || inUse || c.apiServerFails(host.Name) || c.memberFails(host.Name)
		}
	}
	return faults
}

// checkAuthorities compares the CAs. A host that trusts more than its peers is at the first step of a rotation.
func (c *setupChecker) checkAuthorities() {
	for _, host := range c.hosts {
		faults := c.caFaultsOf(host)
		hosts := []string{host.Name}
		finding := blame(CheckAuthority, hosts)
		switch {
		case len(faults.other) > 0:
			c.foreign = append(c.foreign, host.Name)
			finding.Message = list(faults.other) + " is missing, or has none of the CAs that its peers have there"
			finding.Effect = "Certificates that it signs or verifies will be refused."
			const repair = "Copy that file and its key from a peer, and issue again what it has signed."
			finding.Hint = c.repairHint(repair, hosts)
		case len(faults.fewer) > 0 && !c.changing():
			finding.Message = list(faults.fewer) + " lacks a CA that most of its peers trust"
			finding.Effect = "It refuses whatever that CA has signed."
			finding.Hint = c.repairHint("Unless that CA is being retired, copy the file from a peer.", hosts)
		default:
			continue
		}
		if !faults.breaks {
			c.raise(finding)
			continue
		}
		finding.Severity, finding.Blocks = SeverityError, []Change{AddingNode, RemovingNode}
		finding.Effect = "It and the rest of the cluster refuse each other's certificates."
		raised := c.raise(finding)
		c.makeCause(raised, host.Name)
		for _, about := range []topic{topicServing, topicKubeletAccess, topicScheduler, topicControllerManager} {
			c.explains(raised, about, host.Name)
		}
	}
}

// onlyCAsDiffer reports whether hosts with another CA are nonetheless this cluster's machines, and the check of the
// CAs will therefore name them.
func (e *evaluator) onlyCAsDiffer(hosts []string) bool {
	return e.Setup != nil && !slices.ContainsFunc(hosts, func(name string) bool {
		node, setup := e.Node(name), e.Setup.Host(name)
		sameMachine := node != nil && node.MachineID != "" && node.MachineID == e.Host(name).MachineID
		return !sameMachine || setup == nil || !setup.FilesRead
	})
}
