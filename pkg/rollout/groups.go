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
	group, faults := due[0].group, due[0].estate.Faults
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
	case group.Obstacle != "":
		d.skip(due, "%s", group.Obstacle)
	case len(faults) > 0:
		d.skip(due, "%s", unhealthy(faults))
	case group.Kind == cluster.KindControlPlane:
		d.admitControlPlane(due)
	default:
		d.admitWorkers(due)
	}
}

// subject is the name by which findings know a control-plane machine.
func subject(m *cluster.Machine) string { return cmp.Or(m.Node, m.Name) }

func unhealthy(faults []health.Finding) string {
	return "the control plane is not healthy: " + faults[0].Subject + ": " + faults[0].Message
}

// namedAndSick lists the control-plane machines whose faults stop nothing, since they are to go first.
// One that could merely not be seen is not among them.
func (d decider) namedAndSick(estate *Estate) []string {
	var names []string
	for _, group := range estate.Groups {
		for i := range group.Machines {
			if m := &group.Machines[i]; group.IsControlPlane() && d.names(m) && slices.ContainsFunc(estate.Faults, func(f health.Finding) bool {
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
	}
}

// strayMark returns a Machine that the controller would take before any of ours, or nil.
func strayMark(group *cluster.Group, goes func(*cluster.Machine) bool) *cluster.Machine {
	for i := range group.Machines {
		if m := &group.Machines[i]; m.Marked && !m.Deleting && !goes(m) {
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
			c.Method, c.room, c.Reason, sick = DeleteFirst, len(due), "named, and unhealthy, so it goes before its replacement comes", append(sick, c)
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
		d.skip(sound, "its maxSurge is 0, so the old Machine would go before the new one comes")
	case rollout.Field.GitOps != "":
		d.skip(sound, "%s owns %s of %s %s, and would put it back", rollout.Field.GitOps, rollout.Field.Path, rollout.Field.Kind, rollout.Field.Name)
	case rollout.After.After(d.now):
		d.skip(sound, "%s already holds a time to come, which is never moved back", rollout.Field.Path)
	case stray != nil:
		d.skip(sound, strayMarkReason, stray.Name)
	default:
		// The time has whole seconds, and selects every Machine that was made before it.
		if at := slices.IndexFunc(group.Machines, func(m cluster.Machine) bool { return !m.Deleting && !goes[group.Machine(m.UID)] }); at >= 0 {
			stays := group.Machines[at]
			d.skip(slices.DeleteFunc(sound, func(c *candidate) bool { return c.Created.Before(stays.Created) }),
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
		d.skip(due, "%d of the group's %d Machines are missing or sick, and --max-in-flight is %d", short, group.Replicas, d.MaxInFlight)
	case len(group.Machines) > group.Replicas:
		d.skip(due, "its group is shrinking")
	case group.Scaler != "":
		for _, c := range due {
			c.Method, c.room, c.Reason = DeleteFirst, 1, c.Reason+"; deleted first, since "+group.Scaler+" owns the count"
		}
	case stray != nil:
		d.skip(due, strayMarkReason, stray.Name)
	default:
		for _, c := range due {
			c.Method, c.room = Surge, room
		}
	}
}
