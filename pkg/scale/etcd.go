package scale

import (
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// etcdHosts decides for an external etcd that runs under systemd.
func (d *decider) etcdHosts() (Decision, error) {
	if len(d.members.Members) == 0 || !d.Observed(cluster.SourceNodes) {
		return Decision{}, d.requireHealthy(d.report.Blockers(), false)
	}
	if !d.Etcd.External {
		return Decision{}, refuse(
			"Scale the nodes: "+d.CommandLine("scale", "--replicas", "N"),
			"etcd runs on the control-plane nodes, as static pods")
	}
	all, agesKnown := d.memberCandidates()
	named, replicas, err := d.wantedMembers(all)
	if err != nil {
		return Decision{}, err
	}
	decision := Decision{
		From:            len(all),
		To:              replicas,
		ToleranceBefore: d.report.FaultTolerance,
		ToleranceAfter:  max(min(replicas-cluster.Majority(replicas), len(d.Nodes)-1), 0),
	}
	d.pick(&decision, all, max(decision.From-decision.To, len(named), 0), named)
	if err := d.requireOthersHealthy(decision, named); err != nil {
		return Decision{}, err
	}
	decision.Joining, err = d.spares(decision.To-len(decision.Staying), "etcd", d.checkSpareMember)
	if err != nil {
		return Decision{}, err
	}
	for _, name := range decision.Leaving {
		if err := d.requireRemovableMember(name); err != nil {
			return Decision{}, err
		}
		host := d.Host(name)
		if d.Node(name) != nil || host.Joined {
			decision.Notes = append(decision.Notes, name+" loses only its etcd member, and stays a Kubernetes node.")
		}
	}
	if !agesKnown && len(decision.Leaving) > len(named) {
		decision.Notes = append(decision.Notes,
			"The hosts do not all record when their data was created, so those first by name leave. "+
				"--remove chooses others.")
	}
	if decision.To%2 == 0 && decision.To > 2 && !decision.Empty() {
		decision.Notes = append(decision.Notes, "An even count tolerates no more failures than one member fewer would.")
	}
	decision.noteVoters()
	return decision, nil
}

func (d *decider) memberCandidates() (all []candidate, agesKnown bool) {
	agesKnown = true
	for _, member := range d.members.Members {
		c := candidate{name: member.DisplayName(), unhealthy: d.isUnhealthy(member.DisplayName())}
		host := d.Host(member.Host)
		if host != nil && host.EtcdService != nil {
			c.created = host.EtcdService.CreatedAt
		}
		agesKnown = agesKnown && (c.unhealthy || !c.created.IsZero())
		all = append(all, c)
	}
	if !agesKnown {
		for i := range all {
			all[i].created = d.Time
		}
	}
	return all, agesKnown
}

// wantedMembers returns the members that must leave, and how many there are afterwards.
func (d *decider) wantedMembers(all []candidate) (named []string, replicas int, err error) {
	var names []string
	for _, c := range all {
		names = append(names, c.name)
	}
	for _, given := range d.request.Remove {
		name := given
		host := d.Host(given)
		if host != nil {
			name = host.Name
		}
		if !slices.Contains(names, name) {
			return nil, 0, refuse("Name one of: "+strings.Join(names, ", "), "%q runs no etcd member", given)
		}
		if !slices.Contains(named, name) {
			named = append(named, name)
		}
	}
	switch {
	case d.request.Replicas > 0:
		return named, d.request.Replicas, nil
	case len(named) == len(all):
		return nil, 0, refuse(
			"Keep one, or give --replicas to have spares take their place.", "--remove names every member")
	case len(named) > 0:
		return named, len(all) - len(named), nil
	}
	for _, host := range d.Hosts {
		if host.EtcdGroup {
			replicas++
		}
	}
	if replicas == 0 {
		return nil, 0, refuse("List the hosts that are to run etcd there.", "the inventory's group etcd is empty")
	}
	inEtcdGroup := func(name string) bool { return d.Host(name) != nil && d.Host(name).EtcdGroup }
	return slices.DeleteFunc(names, inEtcdGroup), replicas, nil
}

func (d *decider) checkSpareMember(host cluster.Host) (spare bool, why string) {
	if host.EtcdService != nil && host.EtcdService.Active {
		why = "etcd runs there, and is not a member of this cluster"
	}
	return host.EtcdGroup && d.members.OnHost(host.Name) == nil, why
}

func (d *decider) requireRemovableMember(name string) error {
	host := d.Host(name)
	if host == nil {
		return refuse("List its host in the inventory. If the host is gone for good: "+
			d.CommandLine("etcd remove", name), "member %s runs on no host of the inventory", name)
	}
	if host.SSH.OK() && host.EtcdService == nil {
		return refuse("If it no longer runs: "+d.CommandLine("etcd remove", name),
			"%s has no etcd.service with an environment file", name)
	}
	return d.requireKnownHost(name)
}
