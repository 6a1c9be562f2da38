package live

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Maintenance is a restart, a reboot or a change of flags, as the command line asks for it.
type Maintenance struct {
	operation.Invocation
	operation.Confirmation
	action.Maintenance
	Job plan.Kind
	// Nodes and Components narrow the job. If they are empty, it covers the whole control plane.
	Nodes, Components []string
	Windows           []string
	// Workers goes on to every worker.
	Workers bool
	Reboot  maint.RebootOptions
	Scale   ScaleOptions
	// WithoutBalancer is that of [operation.Request].
	WithoutBalancer bool
}

// Maintain carries the job out, on hosts or through Cluster API.
func (c *Cluster) Maintain(ctx context.Context, m Maintenance) operation.Result {
	options := m.Scale.Actions
	options.Maintenance = m.Maintenance
	request := operation.Request{
		Invocation:      m.Invocation,
		Confirmation:    m.Confirmation,
		WithoutBalancer: m.WithoutBalancer,
		View:            operation.View{Detours: c.Hosts != nil, Groups: c.Hosts == nil},
		Decide: func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
			return c.decideMaintenance(ctx, s, m)
		},
	}
	if c.Hosts == nil || m.Job == maint.Reboot || c.hasAPI(ctx) {
		return c.Run(ctx, request, options)
	}
	return c.repair(ctx, request, options)
}

func (c *Cluster) hasAPI(ctx context.Context) bool {
	if c.API == nil {
		return false
	}
	c.API.Login(ctx)
	asking, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	if c.Lease().Reachable(asking) {
		return true
	}
	s := c.Observe(ctx, operation.View{Detours: true, SkipBalancer: true})
	return s.API != nil && s.API.Answer.OK()
}

// repair runs a request while the API is down, with no record but what the hosts keep of a change on trial. It then
// brings the record of the same request to its end, since a run that was killed may be why the API was down.
func (c *Cluster) repair(ctx context.Context, request operation.Request, options action.Options) operation.Result {
	withoutRecord := request
	withoutRecord.Lock = operation.Transient
	withoutRecord.View.SkipBalancer = true
	result := c.Run(ctx, withoutRecord, options)
	if c.API == nil || ctx.Err() != nil || request.DryRun || result.Status == operation.Declined {
		return result
	}
	asking, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	record, _ := c.Lease().Peek(asking)
	if record == nil || !request.Matches(record) {
		return result
	}
	request.Yes = request.Yes || result.PlanShown
	request.Abort = result.Status == operation.Stopped
	finished := c.Run(ctx, request, options)
	if request.Abort && finished.Status.Succeeded() {
		return result
	}
	return finished
}

func (c *Cluster) decideMaintenance(ctx context.Context, s *cluster.Snapshot, m Maintenance) (*plan.Operation, error) {
	closed := maint.Closed(m.Windows, s.Time)
	if closed != "" && !m.DryRun {
		return nil, plan.NothingToDo("nothing may begin now, and " + closed)
	}
	if m.DryRun { // It shows what a run in a window would do.
		m.Windows = nil
	}
	decide := c.maintainHosts
	if c.Hosts == nil {
		decide = c.maintainMachines
	}
	op, err := decide(ctx, s, m)
	if err == nil && closed != "" {
		op.AddNote("Nothing would begin now: " + closed + ".")
	}
	return op, err
}

func (c *Cluster) maintainHosts(ctx context.Context, s *cluster.Snapshot, m Maintenance) (*plan.Operation, error) {
	all := maint.ControlPlaneHosts(s)
	if len(all) == 0 {
		return nil, plan.NewState(&plan.Operation{}, s, c.Hints()).RefuseUnknown("no control-plane host was found")
	}
	in := c.inspector(s, plan.Targets{}, m.Scale)
	spec := &maint.Spec{Job: m.Job, Windows: m.Windows}
	var notes, nextSteps []string
	var err error
	if m.Job == maint.Reboot {
		all, notes, err = preflight.WithWorkers(ctx, in, all, m.Workers, m.Nodes)
	}
	chosen, unknown := choose(all, m)
	err = cmp.Or(err, unknown, checkEveryMemberHasAHost(s, m))
	if err != nil {
		return nil, err
	}
	switch m.Job {
	case maint.Reboot:
		var skipped []string
		spec.Reboot = m.Reboot
		spec.Reboot.IfRequired = m.Reboot.IfRequired && m.Reboot.RunsCommand
		spec.Hosts, skipped, err = preflight.Reboots(ctx, in, chosen, m.Reboot)
		notes = append(notes, skipped...)
	case maint.Reconfigure:
		var found preflight.FlagResult
		request := preflight.FlagRequest{Changes: m.Changes, Files: m.Files, Components: m.Components}
		found, err = preflight.Flags(ctx, in, request, all, plan.Names(maint.Targets(chosen)))
		spec.Hosts, spec.Flags, notes, nextSteps = found.Hosts, found.Flags, found.Notes, found.NextSteps
	default:
		spec.Hosts = maint.ForRestart(chosen, m.Components)
	}
	if err != nil {
		return nil, err
	}
	if len(spec.Hosts) == 0 && !spec.Flags.Records {
		return nil, nothingToMaintain(m.Job)
	}
	checked, more, err := preflight.Turns(ctx, in, maint.Targets(spec.Hosts), m.Job == maint.Reboot)
	if err != nil {
		return nil, err
	}
	for i := range spec.Hosts {
		spec.Hosts[i].Target = checked[i]
	}
	op, err := maint.New(s, spec, c.Hints())
	if err != nil {
		return nil, err
	}
	op.AddNote(slices.Concat(notes, more)...)
	op.NextSteps = nextSteps
	return op, nil
}

func nothingToMaintain(job plan.Kind) error {
	switch job {
	case maint.Reboot:
		return plan.NothingToDo("no host needs a reboot")
	case maint.Reconfigure:
		return plan.NothingToDo("each of these hosts already has that")
	}
	return operation.Usagef("none of these hosts runs a component that --component names")
}

func choose(all []maint.Host, m Maintenance) ([]maint.Host, error) {
	for _, name := range m.Nodes {
		if !slices.ContainsFunc(all, func(h maint.Host) bool { return h.Name == name || h.Host == name }) {
			kinds := "control-plane node or etcd host"
			if m.Job == maint.Reboot {
				kinds = "Node or etcd host"
			}
			return nil, operation.Usagef("no %s is named %q", kinds, name)
		}
	}
	return plan.Filter(all, func(h maint.Host) bool {
		return len(m.Nodes) == 0 || slices.Contains(m.Nodes, h.Name) || slices.Contains(m.Nodes, h.Host)
	}), nil
}

// checkEveryMemberHasAHost keeps a job on the whole control plane from quietly leaving an etcd member out.
func checkEveryMemberHasAHost(s *cluster.Snapshot, m Maintenance) error {
	isEtcd := func(change cluster.ComponentChange) bool { return change.Component == maint.Etcd }
	coversEtcd := slices.Contains(m.Components, maint.Etcd) || slices.ContainsFunc(m.Changes, isEtcd) ||
		m.Job != maint.Reconfigure && len(m.Components) == 0
	for _, member := range s.Membership().Members {
		if coversEtcd && len(m.Nodes) == 0 && s.Etcd.External && s.Host(member.Host) == nil {
			return plan.Refuse("List its host in the inventory, or name the other hosts with --node.",
				"etcd member %s runs on none of the hosts", member.DisplayName())
		}
	}
	return nil
}
