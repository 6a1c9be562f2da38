package rollout

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// admit gives a method to each of one group's machines that are due, or the reason why it is skipped.
func (d decider) admit(due []*candidate) {
	if len(due) == 0 {
		return
	}
	group, faults := due[0].group, due[0].estate.Blockers
	exempt := d.namedAndSick(due[0].estate)
	if len(exempt) > 0 {
		faults = slices.DeleteFunc(slices.Clone(faults), func(f health.Finding) bool {
			return slices.Contains(exempt, f.Subject) || f.Check == health.CheckMachineCount
		})
	}
	for _, c := range due {
		c.sick = c.ControlPlane && slices.Contains(exempt, subject(c.machine)) || !c.ControlPlane && !c.machine.Available
	}
	switch {
	case group.Kind == cluster.KindHosts:
		d.admitHosts(due, faults)
	case !group.Obstacle.IsZero():
		d.skip(due, "%s", group.Obstacle.Message)
	case len(faults) > 0:
		d.skip(due, "%s", unhealthy(faults))
	default:
		d.admitMachines(due)
	}
}

// admitMachines first skips the Machines that cannot go, so that the others are judged with those staying.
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

func unhealthy(faults []health.Finding) string {
	return "the control plane is not healthy: " + faults[0].Subject + ": " + faults[0].Message
}

// namedAndSick lists the control-plane machines whose faults stop nothing, since they are to go first.
// One that could merely not be seen is not among them.
func (d decider) namedAndSick(estate *ClusterMachines) []string {
	var names []string
	for _, group := range estate.Groups {
		for i := range group.Machines {
			if m := &group.Machines[i]; group.IsControlPlane() && d.names(m) && slices.ContainsFunc(estate.Blockers, func(f health.Finding) bool {
				return f.Subject == subject(m) && f.Severity == health.SeverityError
			}) {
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
			why = unhealthy(faults)
		case c.estate.Spares == 0:
			why = "the inventory's group kube_control_plane has no spare host"
		default:
			c.Method, c.room = Swap, 1
			continue
		}
		if c.room = len(due); why != "" && c.certificatesDue {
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
	return c.estate.Refused[Attempt{Action: c.Action, Machine: c.Machine}]
}

// strayMark returns a Machine that the controller would take before any of ours, or nil.
func strayMark(group *cluster.Group, goes func(*cluster.Machine) bool) *cluster.Machine {
	for i := range group.Machines {
		if m := &group.Machines[i]; m.MarkedForDeletion && !m.Deleting && !goes(m) {
			return m
		}
	}
	return nil
}

const strayMarkReason = "Machine %s carries cluster.x-k8s.io/delete-machine, so the controller would take it first"

func (d decider) admitControlPlane(due []*candidate) {
	group, goes := due[0].group, map[*cluster.Machine]bool{}
	var sick, sound []*candidate
	for _, c := range due {
		if goes[c.machine] = true; c.sick {
			c.Method, c.room, c.Reason, sick = DeleteFirst, len(due), "named, and unhealthy, so it is deleted before its replacement is created", append(sick, c)
		} else {
			c.Method, sound = RolloutAfter, append(sound, c)
		}
	}
	stray := strayMark(group, func(m *cluster.Machine) bool { return goes[m] && m.Created.Equal(group.Machines[0].Created) })
	switch rollout := group.Rollout; {
	case len(sick) == len(group.Machines):
		d.skip(sick, "no healthy Machine would be left, and the cluster would go with the last one")
	case len(sound) == 0:
	case rollout.DeletesFirst:
		d.skip(sound, "its maxSurge is 0, so the old Machine would be deleted before the new one is created")
	case rollout.Field.GitOps != "":
		d.skip(sound, "%s owns %s of %s %s, and would put it back", rollout.Field.GitOps, rollout.Field.Path, rollout.Field.Kind, rollout.Field.Name)
	case rollout.After.After(d.now):
		d.skip(sound, "%s is already set to a future time, which is never moved back", rollout.Field.Path)
	case stray != nil:
		d.skip(sound, strayMarkReason, stray.Name)
	default:
		// The time has whole seconds, and selects every Machine that was made before it.
		if at := slices.IndexFunc(group.Machines, func(m cluster.Machine) bool { return !m.Deleting && !goes[group.Machine(m.UID)] }); at >= 0 {
			stays := group.Machines[at]
			d.skip(slices.DeleteFunc(sound, func(c *candidate) bool { return c.machine.Created.Before(stays.Created) }),
				"%s would also take Machine %s, which is no younger and is to stay", rollout.Field.Path, stays.Name)
		}
	}
}

func (d decider) admitWorkers(due []*candidate) {
	group, goes := due[0].group, map[*cluster.Machine]bool{}
	// A sick machine that is due costs no capacity, and goes first.
	short, sick := group.Replicas, 0
	for _, m := range group.Machines {
		if m.Available && !m.Deleting {
			short--
		}
	}
	for _, c := range due {
		if goes[c.machine] = true; c.sick {
			sick++
		}
	}
	short = max(short, 0)
	room := d.MaxInFlight - max(short-sick, 0)
	stray := strayMark(group, func(m *cluster.Machine) bool { return goes[m] && len(due) == 1 })
	switch {
	case room <= 0 || short > d.MaxInFlight:
		d.skip(due, "%d of the group's %d Machines are missing or unavailable, and --max-in-flight is %d", short, group.Replicas, d.MaxInFlight)
	case len(group.Machines) > group.Replicas:
		d.skip(due, "its group is shrinking")
	case group.Scaler != "":
		d.admitWithoutSurge(due)
	case stray != nil:
		d.skip(due, strayMarkReason, stray.Name)
	default:
		for _, c := range due {
			c.Method, c.room = Surge, room
		}
	}
}

// admitWithoutSurge is for workers whose count is someone else's. The controller makes no successor until a deleted
// Machine is gone, so deleting first costs the group that Machine for a whole drain and a boot.
func (d decider) admitWithoutSurge(due []*candidate) {
	group := due[0].group
	why := d.forbidsDeleteFirst(group)
	needsSurge := why != "" && slices.ContainsFunc(due, func(c *candidate) bool { return !c.sick })
	if needsSurge && len(due) == len(group.Machines) && d.surgesByItself(group) {
		for _, c := range due {
			c.Method = RolloutAfter
			c.sick = false // They all go in one batch.
			c.Reason += "; the whole group rolls, since " + group.Scaler + " owns the replicas"
		}
		return
	}
	if d.surgesByItself(group) {
		why += "; or roll the whole group: clusterctl alpha rollout restart machinedeployment/" + group.Name +
			" -n " + due[0].Namespace
	}
	for _, c := range due {
		if needsSurge && !c.sick {
			d.skip([]*candidate{c}, "%s", why)
			continue
		}
		c.Method = DeleteFirst
		c.room = 1
		c.Reason += "; deleted first, since " + group.Scaler + " owns the replicas"
	}
}

// forbidsDeleteFirst says why no available Machine of the group may go before its successor comes.
func (d decider) forbidsDeleteFirst(group *cluster.Group) string {
	available := 0
	for _, m := range group.Machines {
		if m.Available && !m.Deleting {
			available++
		}
	}
	// An autoscaler adds a Machine for the pods that find no room. A count in Git stays as it is.
	fixedCount := group.Scaler == group.Field.GitOps
	switch {
	case available <= 1:
		return "it is its group's last available Machine, and " + group.Scaler + " owns the replicas; raise that first"
	case fixedCount && !d.AllowDeleteFirst:
		return group.Scaler + " owns the replicas, so the group would be a Machine short; --allow-delete-first accepts that"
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
