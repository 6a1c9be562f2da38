package machines

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// workerTimeout is how long a MachineDeployment may go without replacing a Machine.
const workerTimeout = 30 * time.Minute

type upgradePlanner struct {
	controlPlane
	spec *UpgradeSpec
}

func (p upgradePlanner) replacement() plan.Planner { return p.spec.ControlPlane.Planner(p.State) }

func (p upgradePlanner) Remaining() ([]plan.Step, error) {
	if !p.observed() {
		return p.WaitForMachines(), nil
	}
	var steps []plan.Step
	if p.spec.ControlPlane != nil {
		replacement, err := p.replacement().Remaining()
		if err != nil || plan.IsWaitForState(replacement) {
			return replacement, err
		}
		steps = slices.Concat(p.backup(), p.hookTheRest(), replacement)
	}
	for _, d := range p.spec.Workers {
		steps = append(steps, p.rollDeployment(d, len(steps) > 0)...)
	}
	return steps, nil
}

func (p upgradePlanner) backup() []plan.Step {
	if !p.spec.Backup {
		return nil
	}
	return p.NotDone([]plan.Step{{Action: plan.SaveBackup, Title: "Save a verified backup"}})
}

// hookTheRest hooks the Machines that no load balancer calls for, since each hook is where the next is gated.
func (p upgradePlanner) hookTheRest() []plan.Step {
	var steps []plan.Step
	for _, t := range p.Scope.Leaving {
		if p.present(t) && !p.machine(t).HasPreTerminateHook && p.BackendOf(t) == nil {
			steps = append(steps,
				plan.Do(plan.AddPreTerminateHook, t, "Hook %s, so that it lives until the others are healthy"))
		}
	}
	return steps
}

// rollDeployment follows a MachineDeployment as it replaces its Machines by its own strategy.
func (p upgradePlanner) rollDeployment(d Deployment, later bool) []plan.Step {
	group := p.Group(d.UID)
	if group == nil {
		return nil
	}
	var steps []plan.Step
	if d.Edit != nil {
		steps = p.NotDone([]plan.Step{d.Edit.Step(nil)})
	}
	behind := countBehind(group, p.spec.To)
	available := len(plan.Filter(group.Machines, func(m cluster.Machine) bool {
		return m.Version == p.spec.To && m.Available && !m.Deleting
	}))
	if behind == 0 && available >= group.Replicas && len(steps) == 0 {
		return nil
	}
	waiting := fmt.Sprintf("%d of %d new Machines are available, and %d old ones are left",
		available, group.Replicas, behind)
	if later {
		waiting = ""
	}
	wait := plan.WaitFor("rolled/"+d.Name, "Wait until "+d.Name+" has replaced its Machines", waiting)
	return append(steps, wait.Within(time.Duration(max(group.Replicas, 1))*workerTimeout))
}

func (p upgradePlanner) Gate(step plan.Step) error {
	isOfWorkers := slices.ContainsFunc(p.spec.Workers, func(d Deployment) bool {
		return step.Subject == "rolled/"+d.Name || d.Edit != nil && step.Subject == d.Edit.Subject()
	})
	switch {
	case step.Action == plan.Wait && (isOfWorkers || p.spec.ControlPlane == nil):
		return nil
	case isOfWorkers, step.Action == plan.SaveBackup:
		return plan.GateHealth(p.Report.Blockers())
	}
	return cmp.Or(p.gateNextMachine(step), p.replacement().Gate(step))
}

// gateNextMachine keeps an old Machine serving, at its hook, until every other one is healthy.
func (p upgradePlanner) gateNextMachine(step plan.Step) error {
	if step.Action != plan.DrainBackend && step.Action != plan.RemovePreTerminateHook {
		return nil
	}
	return plan.GateHealth(plan.Filter(p.Report.Blockers(step.Target.Name), func(f health.Finding) bool {
		node := p.Node(f.Subject)
		return node != nil && node.Machine != nil && !node.Machine.Deleting || f.Check == health.CheckEtcdQuorum
	}))
}

func (p upgradePlanner) Rollback() []plan.Step {
	if p.spec.ControlPlane == nil {
		return nil
	}
	return p.replacement().Rollback()
}

func (p upgradePlanner) Incomplete() string {
	if p.spec.ControlPlane != nil {
		// A backend or a Node can be left after the last old Machine has gone.
		steps, err := p.replacement().Remaining()
		if err != nil || slices.ContainsFunc(steps, func(step plan.Step) bool { return !step.IsVerification() }) {
			return p.replacement().Incomplete()
		}
	}
	for _, d := range p.spec.Workers {
		told := d.Edit == nil || p.Op.Status.HasBegun(d.Edit.Subject(), plan.EditOwner)
		switch {
		case len(p.rollDeployment(d, false)) == 0:
		case told:
			return "the controller goes on with the rollout of " + d.Name
		case p.spec.ControlPlane != nil:
			return "the control plane is at " + p.spec.To + ", and " + d.Name + " has not been told yet"
		}
	}
	return ""
}
