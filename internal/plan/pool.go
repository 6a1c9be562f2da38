package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// ChangePool is a short job on the load balancer.
const ChangePool Kind = "ChangePool"

type pool struct{ base }

func (p pool) Remaining() ([]Step, error) { return p.errands(), nil }
func (pool) Unwind() []Step               { return nil }
func (pool) InFlight() string             { return "" }

func (p pool) Gate(step Step) error {
	if why := p.poolUnseen(); why != "" {
		return refuse("", "%s", why)
	}
	if t := step.On; t != nil && step.Action != Drop && p.Node(t.Name) == nil {
		return refuse("", "%s has gone since the plan was made", t.Name)
	}
	// A drain that was recorded since the plan was made must not be undone.
	if t := step.On; t != nil && (step.Action == Promote || step.Action == Enable) {
		if node := p.Node(t.Name); node != nil && node.BackendDrained && !t.Drained {
			return refuse("", "%s has been drained since the plan was made", t.Name)
		}
	}
	if t := step.On; step.Action == Admit && t.Drained && p.Node(t.Name) != nil && !p.Node(t.Name).BackendDrained {
		return refuse("", "%s has been promoted since the plan was made", t.Name)
	}
	if step.Action == Drop {
		for _, e := range lb.Compare(p.Snapshot, lb.Policy{}) {
			if e.Node != "" && e.Backend.Address == step.On.Backend.Address && e.Backend.Port == step.On.Backend.Port {
				return refuse("", "%s is no stray any more: it leads to %s", step.On.Name, e.Node)
			}
		}
	}
	return p.gatePool(step)
}

// PoolChanges makes the intents of cp-lb. Each returns a nil intent, and why, when there is nothing to do.
type PoolChanges struct{ base }

// PoolChangesFor prepares to decide on one Snapshot, and refuses if its balancer was not read.
func PoolChangesFor(s *cluster.Snapshot, options health.Options) (PoolChanges, error) {
	p := PoolChanges{newBase(&Intent{Kind: ChangePool, Through: s.Balancer.Kind}, s, options)}
	if why := p.poolUnseen(); why != "" {
		return p, refuse("Check its settings.", "%s", why)
	}
	return p, nil
}

// Sync makes the pool match the control plane. Backends come in before any goes out.
func (p PoolChanges) Sync(policy lb.Policy) (*Intent, string, error) {
	if len(p.Nodes) == 0 && !p.Observed(cluster.SourceNodes) && p.ControlPlane == nil {
		return nil, "", &health.Refusal{Reason: "the control plane's nodes cannot be seen", Findings: p.report.Blockers()}
	}
	var in, out []Step
	for _, e := range lb.Compare(p.Snapshot, policy) {
		t := Target{Name: fmt.Sprintf("%s (%s:%d)", e.Backend.Name, e.Backend.Address, e.Backend.Port), Backend: &e.Backend}
		if e.Node != "" {
			t = Bind(p.Snapshot, e.Node)
		}
		switch {
		case e.Want == lb.Up && e.Ready:
			in = append(in, do(Promote, t, "Promote %s in the load balancer"))
		case e.Want == lb.Up:
			in = append(in, do(Enable, t, "Add %s to the load balancer, enabled although it is not ready"))
		case e.Want == lb.Down && e.InPool:
			out = append(out, do(Admit, t, "Disable %s in the load balancer"))
		case e.Want == lb.Down:
			out = append(out, do(Admit, t, "Add %s to the load balancer, as down"))
		case e.Want == lb.Absent:
			out = append(out, do(Drop, t, "Remove the stray %s from the load balancer"))
		}
	}
	if len(in)+len(out) == 0 {
		return nil, "the pool needs no change", nil
	}
	p.Summary, p.Errands = "bring the load balancer in step", slices.Concat(in, out)
	return p.Intent, "", nil
}

func (p PoolChanges) target(name string) (Target, error) {
	node := p.Node(name)
	if node == nil {
		var known []string
		for _, node := range p.Nodes {
			known = append(known, node.Name)
		}
		return Target{}, refuse("Name one of: "+strings.Join(known, ", "), "%q is not a control-plane node", name)
	}
	t := Bind(p.Snapshot, node.Name)
	if t.Backend == nil {
		return t, refuse("Wait for it.", "%s has no address yet", t.Name)
	}
	return t, nil
}

func (p PoolChanges) one(summary string, step Step) (*Intent, string, error) {
	if err := p.gatePool(step); err != nil {
		return nil, "", err
	}
	p.Summary, p.Errands = summary, []Step{step}
	return p.Intent, "", nil
}

// Promote enables a ready node's backend.
func (p PoolChanges) Promote(name string) (*Intent, string, error) {
	t, err := p.target(name)
	if err != nil {
		return nil, "", err
	}
	if steps := p.promote(t, false); p.ready(t) && (len(steps) == 0 || steps[0].Action == Wait) {
		return nil, t.Name + " is already enabled", nil
	}
	return p.one("promote "+t.Name, do(Promote, t, "Promote %s in the load balancer"))
}

// Drain keeps new connections from a node until it is promoted.
func (p PoolChanges) Drain(name string) (*Intent, string, error) {
	t, err := p.target(name)
	if err != nil {
		return nil, "", err
	}
	if t.Drained && !p.enabled(t) {
		return nil, t.Name + " is already drained", nil
	}
	p.Afterwards = []string{"Open connections go on. It stays drained until: " + p.CommandLine("lb promote", t.Name)}
	return p.one("drain "+t.Name, do(Withdraw, t, "Drain %s in the load balancer"))
}

// SetMonitor replaces the health check.
func (p PoolChanges) SetMonitor(monitor cluster.Monitor) (*Intent, string, error) {
	if old := p.Balancer.Monitor; old != nil && *old == monitor {
		return nil, "the monitor already is " + Describe(&monitor), nil
	}
	p.Monitor, p.Notes = &monitor, []string{"The present monitor is " + Describe(p.Balancer.Monitor) + ". It is put back if the new one fails a ready node."}
	if !slices.ContainsFunc(p.Nodes, func(n cluster.Node) bool { return lb.Ready(&n) }) {
		return nil, "", refuse("See why: "+p.CommandLine("health"), "no apiserver is ready, so a new monitor cannot be tried")
	}
	return p.one("set the load balancer's monitor", Step{Action: SetMonitor, Title: "Set the monitor to " + Describe(&monitor)})
}

// Describe puts a monitor, which may be nil, in a few words.
func Describe(m *cluster.Monitor) string {
	if m == nil {
		return "none"
	}
	check := m.Type
	if m.URLPath != "" {
		check += " GET " + m.URLPath + " expecting " + cmp.Or(m.ExpectedCodes, "2xx or 3xx")
	}
	return fmt.Sprintf("%s, every %s with a timeout of %s, up after %d and down after %d", check, m.Delay, m.Timeout, m.MaxRetries, m.MaxRetriesDown)
}
