// Package lbsync plans the commands of cp-lb. They keep no record, and their steps are fixed when they are confirmed.
package lbsync

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Spec is a confirmed change to the load balancer.
type Spec struct{ Steps []plan.Step }

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return "ChangePool" }

// Scope implements [plan.Spec].
func (*Spec) Scope() plan.Scope { return plan.Scope{} }

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner { return planner{state, s} }

type planner struct {
	*plan.State
	spec *Spec
}

func (p planner) Remaining() ([]plan.Step, error) { return p.NotDone(p.spec.Steps), nil }

func (planner) Rollback() []plan.Step { return nil }

func (planner) Incomplete() string { return "" }

func (p planner) Gate(step plan.Step) error {
	why := p.BalancerUnknown()
	if why != "" {
		return plan.Refuse("", "%s", why)
	}
	return cmp.Or(p.gateStillWanted(step), p.CheckEffects(step))
}

// gateStillWanted keeps a step from undoing what someone has done since the plan was made.
func (p planner) gateStillWanted(step plan.Step) error {
	t := step.Target
	switch {
	case t == nil:
	case step.Action == plan.RemoveBackend:
		for _, e := range lb.Compare(p.Snapshot, lb.Policy{}) {
			if e.Node != "" && e.Backend.Address == t.Backend.Address && e.Backend.Port == t.Backend.Port {
				return plan.Refuse("", "%s is no longer a stray: it leads to %s", t.Name, e.Node)
			}
		}
	case p.Node(t.Name) == nil:
		return plan.Refuse("", "%s has gone since the plan was made", t.Name)
	case step.Has(plan.EnablesBackend) && !t.BackendDrained && p.AnnotatedAsDrained(*t):
		return plan.Refuse("", "%s has been drained since the plan was made", t.Name)
	case step.Action == plan.AddDisabled && t.BackendDrained && !p.AnnotatedAsDrained(*t):
		return plan.Refuse("", "%s has been promoted since the plan was made", t.Name)
	}
	return nil
}

// Pool decides on changes to the load balancer of one Snapshot.
type Pool struct{ state *plan.State }

// NewPool refuses a load balancer that could not be read. The Snapshot must have one.
func NewPool(s *cluster.Snapshot, hints health.Options) (Pool, error) {
	state := plan.NewState(&plan.Operation{LoadBalancerKind: s.Balancer.Kind}, s, hints)
	why := state.BalancerUnknown()
	if why != "" {
		return Pool{}, plan.Refuse("Check its settings.", "%s", why)
	}
	return Pool{state}, nil
}

func (p Pool) operation(summary string, steps ...plan.Step) *plan.Operation {
	return &plan.Operation{Summary: summary, LoadBalancerKind: p.state.Balancer.Kind, Spec: &Spec{Steps: steps}}
}

// Sync makes the pool match the control plane. Backends are enabled before any is disabled.
func (p Pool) Sync(policy lb.Policy) (*plan.Operation, error) {
	s := p.state
	if len(s.Nodes) == 0 && !s.Observed(cluster.SourceNodes) && s.ControlPlane == nil {
		return nil, &health.Refusal{Reason: "the control plane's nodes cannot be read", Findings: s.Report.Blockers()}
	}
	var enable, disable []plan.Step
	for _, e := range lb.Compare(s.Snapshot, policy) {
		name := fmt.Sprintf("%s (%s:%d)", e.Backend.Name, e.Backend.Address, e.Backend.Port)
		t := plan.Target{Name: name, Backend: &e.Backend}
		if e.Node != "" {
			t = plan.Bind(s.Snapshot, e.Node)
		}
		switch {
		case e.Want == lb.Up && e.Ready:
			enable = append(enable, promote(t))
		case e.Want == lb.Up:
			const title = "Add %s to the load balancer, enabled although it is not ready"
			enable = append(enable, plan.Do(plan.EnableBackend, t, title))
		case e.Want == lb.Down && e.InPool:
			disable = append(disable, plan.Do(plan.AddDisabled, t, "Disable %s in the load balancer"))
		case e.Want == lb.Down:
			disable = append(disable, plan.Do(plan.AddDisabled, t, "Add %s to the load balancer, as down"))
		case e.Want == lb.Absent:
			disable = append(disable, plan.Do(plan.RemoveBackend, t, "Remove the stray %s from the load balancer"))
		}
	}
	if len(enable)+len(disable) == 0 {
		return nil, plan.NothingToDo("the pool needs no change")
	}
	return p.operation("sync the load balancer", slices.Concat(enable, disable)...), nil
}

func promote(t plan.Target) plan.Step {
	return plan.Do(plan.PromoteBackend, t, "Promote %s in the load balancer")
}

// Promote enables a ready node's backend.
func (p Pool) Promote(name string) (*plan.Operation, error) {
	t, err := p.bind(name)
	if err != nil {
		return nil, err
	}
	if p.state.Ready(t) && len(plan.WithoutWaits(p.state.AfterReady(t, false))) == 0 {
		return nil, plan.NothingToDo(t.Name + " is already enabled")
	}
	return p.operation("promote "+t.Name, promote(t)), p.state.GateBackends(promote(t))
}

// Drain keeps new connections from a node until it is promoted.
func (p Pool) Drain(name string) (*plan.Operation, error) {
	t, err := p.bind(name)
	if err != nil {
		return nil, err
	}
	if t.BackendDrained && !p.state.BackendEnabled(t) {
		return nil, plan.NothingToDo(t.Name + " is already drained")
	}
	step := plan.Do(plan.DrainBackend, t, "Drain %s in the load balancer")
	op := p.operation("drain "+t.Name, step)
	op.NextSteps = []string{
		"Open connections go on. It stays drained until: " + p.state.Hints.CommandLine("lb promote", t.Name),
	}
	return op, p.state.GateBackends(step)
}

func (p Pool) bind(name string) (plan.Target, error) {
	node := p.state.Node(name)
	if node == nil {
		var known []string
		for _, node := range p.state.Nodes {
			known = append(known, node.Name)
		}
		hint := "Name one of: " + strings.Join(known, ", ")
		return plan.Target{}, plan.Refuse(hint, "%q is not a control-plane node", name)
	}
	t := plan.Bind(p.state.Snapshot, node.Name)
	if t.Backend == nil {
		return t, plan.Refuse("Wait for it.", "%s has no address yet", t.Name)
	}
	return t, nil
}

// SetMonitor replaces the health check.
func (p Pool) SetMonitor(monitor cluster.Monitor) (*plan.Operation, error) {
	current := p.state.Balancer.Monitor
	if current != nil && *current == monitor {
		return nil, plan.NothingToDo("the monitor already is " + DescribeMonitor(&monitor))
	}
	return p.WithMonitor(nil, monitor)
}

// WithMonitor sets the monitor after the steps of a sync, or on its own if sync is nil. It does so even if the
// API's pool has that monitor, since the pool of another port may lack it.
func (p Pool) WithMonitor(sync *plan.Operation, monitor cluster.Monitor) (*plan.Operation, error) {
	canBeTried := slices.ContainsFunc(p.state.Nodes, func(n cluster.Node) bool { return lb.Ready(&n) })
	if !canBeTried && sync != nil {
		return sync, nil
	}
	if !canBeTried {
		return nil, plan.Refuse("See why: "+p.state.Hints.CommandLine("health"),
			"no apiserver is ready, so a new monitor cannot be tried")
	}
	step := plan.Step{
		Action: plan.SetMonitor, Title: "Set the monitor to " + DescribeMonitor(&monitor), Params: monitor,
	}
	op := p.operation("set the load balancer's monitor", step)
	if sync != nil {
		op = p.operation(sync.Summary, append(sync.Spec.(*Spec).Steps, step)...)
	}
	op.AddNote("The present monitor is " + DescribeMonitor(p.state.Balancer.Monitor) +
		". It is put back if the new one fails a ready node.")
	return op, nil
}

// DescribeMonitor puts a monitor, which may be nil, in a few words.
func DescribeMonitor(m *cluster.Monitor) string {
	if m == nil {
		return "none"
	}
	check := m.Type
	if m.URLPath != "" {
		check += " GET " + m.URLPath + " expecting " + cmp.Or(m.ExpectedCodes, "2xx or 3xx")
	}
	return fmt.Sprintf("%s, every %s with a timeout of %s, up after %d and down after %d",
		check, m.Delay, m.Timeout, m.MaxRetries, m.MaxRetriesDown)
}
