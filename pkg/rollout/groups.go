package rollout

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// admit chooses the method for each of one group's machines that are due, or the reason to skip it.
func (d decider) admit(due []*candidate) {
	if len(due) == 0 {
		return
	}
	group := due[0].group
	exempt := d.namedUnhealthy(due[0].clusterState)
	var faults []health.Finding
	for _, f := range due[0].clusterState.Blockers {
		// An unhealthy Machine is what keeps the controller from reaching its replicas.
		explained := len(exempt) > 0 && f.Check == health.CheckMachineCount
		if !explained && !slices.Contains(exempt, f.Subject) {
			faults = append(faults, f)
		}
	}
	for _, c := range due {
		c.unhealthy = c.ControlPlane && slices.Contains(exempt, subject(c.machine)) ||
			!c.ControlPlane && !c.machine.Available
	}
	switch {
	case group.Kind == cluster.KindHosts:
		d.admitHosts(due, faults)
	case !group.Obstacle.IsZero():
		d.skip(due, "%s", group.Obstacle.Message)
	case len(faults) > 0:
		d.skip(due, "%s", unhealthyReason(faults))
	default:
		d.admitMachines(due)
	}
}

// admitMachines first skips the Machines that cannot be replaced, since the others' method depends on which stay.
func (d decider) admitMachines(due []*candidate) {
	var rest []*candidate
	for _, c := range due {
		refusal := c.refusal()
		switch {
		case c.machine.DeletionLosesEndpoint():
			d.skip([]*candidate{c}, "the cluster's API endpoint is an address of this Machine, and would go with it; "+
				"put a load balancer in front, or on OpenStack name the floating IP in the OpenStackCluster")
		case refusal != "":
			d.skip([]*candidate{c}, "%s", refusal)
		default:
			rest = append(rest, c)
		}
	}
	switch {
	case len(rest) == 0:
	case rest[0].ControlPlane:
		d.admitControlPlane(rest)
	default:
		d.admitWorkers(rest)
	}
}

// subject is the name by which findings know a control-plane machine.
func subject(m *cluster.Machine) string { return cmp.Or(m.Node, m.Name) }

func unhealthyReason(faults []health.Finding) string {
	return "the control plane is not healthy: " + faults[0].Subject + ": " + faults[0].Message
}

// namedUnhealthy lists the control-plane machines whose faults block nothing, since they are replaced first. A
// machine whose health is merely unknown is not among them.
func (d decider) namedUnhealthy(clusterState *ClusterMachines) []string {
	var names []string
	for _, group := range clusterState.Groups {
		for i := range group.Machines {
			m := &group.Machines[i]
			hasError := func(f health.Finding) bool {
				return f.Subject == subject(m) && f.Severity == health.SeverityError
			}
			if group.IsControlPlane() && d.names(m) && slices.ContainsFunc(clusterState.Blockers, hasError) {
				names = append(names, subject(m))
			}
		}
	}
	return names
}

func (d decider) admitHosts(due []*candidate, faults []health.Finding) {
	for _, c := range due {
		why := ""
		switch {
		case c.Action == Renew:
		case c.refusal() != "":
			why = c.refusal()
		case len(faults) > 0:
			why = unhealthyReason(faults)
		case c.clusterState.Spares == 0:
			why = "the inventory's group kube_control_plane has no spare host"
		default:
			c.Method = Swap
			c.batchLimit = 1
			continue
		}
		c.batchLimit = len(due)
		if why != "" && c.certificatesDue {
			c.Action, c.Reason = Renew, "its certificates are due, and it cannot be replaced: "+why
		} else if why != "" {
			d.skip([]*candidate{c}, "%s", why)
		}
		if c.Action == Renew && c.refusal() != "" {
			d.skip([]*candidate{c}, "%s", c.refusal())
		}
	}
}

func (c *candidate) refusal() string {
	return c.clusterState.Refused[Attempt{Action: c.Action, Machine: c.Machine}]
}

// otherMarkedMachine returns a Machine that the controller would delete before any of the selected ones, or nil.
func otherMarkedMachine(group *cluster.Group, selected func(*cluster.Machine) bool) *cluster.Machine {
	for i := range group.Machines {
		m := &group.Machines[i]
		if m.MarkedForDeletion && !m.Deleting && !selected(m) {
			return m
		}
	}
	return nil
}

const markedMachineReason = "Machine %s carries cluster.x-k8s.io/delete-machine, so the controller would take it first"

func (d decider) admitControlPlane(due []*candidate) {
	group := due[0].group
	selected := map[*cluster.Machine]bool{}
	var unhealthy, healthy []*candidate
	for _, c := range due {
		selected[c.machine] = true
		if c.unhealthy {
			c.Method = DeleteFirst
			c.batchLimit = len(due)
			c.Reason = "named, and unhealthy, so it is deleted before its replacement is created"
			unhealthy = append(unhealthy, c)
		} else {
			c.Method = RolloutAfter
			healthy = append(healthy, c)
		}
	}
	marked := otherMarkedMachine(group, func(m *cluster.Machine) bool {
		return selected[m] && m.Created.Equal(group.Machines[0].Created)
	})
	rollout := group.Rollout
	switch {
	case len(unhealthy) == len(group.Machines):
		d.skip(unhealthy, "no healthy Machine would be left, and the cluster would go with the last one")
	case len(healthy) == 0:
	case rollout.DeletesFirst:
		d.skip(healthy, "its maxSurge is 0, so the old Machine would be deleted before the new one is created")
	case rollout.Field.GitOps != "":
		d.skip(healthy, "%s owns %s of %s %s, and would put it back", rollout.Field.GitOps, rollout.Field.Path,
			rollout.Field.Kind, rollout.Field.Name)
	case rollout.After.After(d.now):
		d.skip(healthy, "%s is already set to a future time, which is never moved back", rollout.Field.Path)
	case marked != nil:
		d.skip(healthy, markedMachineReason, marked.Name)
	default:
		// The time has whole seconds, and selects every Machine that was made before it.
		stays := func(m cluster.Machine) bool { return !m.Deleting && !selected[group.Machine(m.UID)] }
		at := slices.IndexFunc(group.Machines, stays)
		if at >= 0 {
			oldest := group.Machines[at]
			isOlder := func(c *candidate) bool { return c.machine.Created.Before(oldest.Created) }
			d.skip(slices.DeleteFunc(healthy, isOlder),
				"%s would also take Machine %s, which is no younger and is to stay", rollout.Field.Path, oldest.Name)
		}
	}
}

func (d decider) admitWorkers(due []*candidate) {
	group := due[0].group
	selected := map[*cluster.Machine]bool{}
	// An unhealthy machine that is due costs no capacity, and goes first.
	missing := max(group.Replicas-countAvailable(group), 0)
	unhealthy := 0
	for _, c := range due {
		selected[c.machine] = true
		if c.unhealthy {
			unhealthy++
		}
	}
	batchLimit := d.MaxInFlight - max(missing-unhealthy, 0)
	marked := otherMarkedMachine(group, func(m *cluster.Machine) bool { return selected[m] && len(due) == 1 })
	switch {
	case batchLimit <= 0 || missing > d.MaxInFlight:
		d.skip(due, "%d of the group's %d Machines are missing or unavailable, and --max-in-flight is %d", missing,
			group.Replicas, d.MaxInFlight)
	case len(group.Machines) > group.Replicas:
		d.skip(due, "its group is shrinking")
	case group.Scaler != "":
		d.admitWithoutSurge(due)
	case marked != nil:
		d.skip(due, markedMachineReason, marked.Name)
	default:
		for _, c := range due {
			c.Method = Surge
			c.batchLimit = batchLimit
		}
	}
}

// admitWithoutSurge is for workers whose replicas another tool owns. The controller creates no replacement until a
// deleted Machine is gone, so deleting first costs the group that Machine for a whole drain and a boot.
func (d decider) admitWithoutSurge(due []*candidate) {
	group := due[0].group
	why := d.forbidsDeleteFirst(group)
	needsSurge := why != "" && slices.ContainsFunc(due, func(c *candidate) bool { return !c.unhealthy })
	if needsSurge && len(due) == len(group.Machines) && d.surgesByItself(group) {
		for _, c := range due {
			c.Method = RolloutAfter
			c.unhealthy = false // They all go in one batch.
			c.Reason += "; the whole group rolls, since " + group.Scaler + " owns the replicas"
		}
		return
	}
	if d.surgesByItself(group) {
		why += "; or roll the whole group: clusterctl alpha rollout restart machinedeployment/" + group.Name +
			" -n " + due[0].Namespace
	}
	for _, c := range due {
		if needsSurge && !c.unhealthy {
			d.skip([]*candidate{c}, "%s", why)
			continue
		}
		c.Method = DeleteFirst
		c.batchLimit = 1
		c.Reason += "; deleted first, since " + group.Scaler + " owns the replicas"
	}
}

func countAvailable(group *cluster.Group) int {
	available := 0
	for _, m := range group.Machines {
		if m.Available && !m.Deleting {
			available++
		}
	}
	return available
}

// forbidsDeleteFirst says why no available Machine of the group may go before its successor comes.
func (d decider) forbidsDeleteFirst(group *cluster.Group) string {
	// An autoscaler adds a Machine for pods that cannot be scheduled. Replicas in Git stay as they are.
	fixedReplicas := group.Scaler == group.Field.GitOps
	switch {
	case countAvailable(group) <= 1:
		return "it is its group's last available Machine, and " + group.Scaler + " owns the replicas; raise that first"
	case fixedReplicas && !d.AllowDeleteFirst:
		return group.Scaler +
			" owns the replicas, so the group would be a Machine short; --allow-delete-first accepts that"
	}
	return ""
}

func (d decider) surgesByItself(group *cluster.Group) bool {
	rollout := group.Rollout
	if group.Kind != cluster.KindMachineDeployment || rollout == nil || rollout.NewestSet.IsZero() {
		return false
	}
	// A time that is already later than every MachineSet is a rollout of someone else's, begun or to come.
	return !rollout.DeletesFirst && rollout.Field.GitOps == "" && !rollout.After.After(rollout.NewestSet)
}
