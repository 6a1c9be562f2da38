// Package maint plans routine work on hosts that stay in the cluster: restarts, reboots and changes of flags.
// Each is a series of [plan.Turn].
package maint

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// The kinds of operation.
const (
	Restart     plan.Kind = "Restart"
	Reboot      plan.Kind = "Reboot"
	Reconfigure plan.Kind = "Reconfigure"
)

// The components, by the names of their static pods.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// Components returns all four, each after those that it depends on.
func Components() []string { return []string{Etcd, APIServer, ControllerManager, Scheduler} }

// maxWorkers keeps a record within the 256 KiB that a Lease's annotations may have.
const maxWorkers = 600

// Spec is a confirmed restart, reboot or change of flags.
type Spec struct {
	Job plan.Kind `json:"job"`
	// Hosts is in the order of their turns.
	Hosts []Host `json:"hosts"`
	// Windows limit when a turn may begin.
	Windows []string      `json:"windows,omitempty"`
	Reboot  RebootOptions `json:"reboot,omitzero"`
	Flags   FlagChanges   `json:"flags,omitzero"`
}

// Host is one host's share of an operation.
type Host struct {
	plan.Target
	// Components are those that it restarts.
	Components []string `json:"components,omitempty"`
	// Edits are its differences from the wanted flags, in the order of [Components].
	Edits []Edit `json:"edits,omitempty"`
	// Own is true for the host on which the operation was begun.
	Own bool `json:"own,omitempty"`
}

// RebootOptions say how hosts are rebooted.
type RebootOptions struct {
	// RunsCommand is true if a command comes first. Its text is taken from the command line, never from a record.
	RunsCommand bool `json:"runsCommand,omitempty"`
	// IfRequired has each host asked, after that command, whether it needs the reboot.
	IfRequired     bool          `json:"ifRequired,omitempty"`
	Drain          plan.Drain    `json:"drain,omitzero"`
	MaxUnavailable int           `json:"maxUnavailable,omitempty"`
	Timeout        time.Duration `json:"timeout,omitempty"`
}

// FlagChanges are the flags and files that every host is to have.
type FlagChanges struct {
	Changes []cluster.ComponentChange `json:"changes,omitempty"`
	// Digests holds the SHA-256 of each file, by its path on the hosts.
	Digests map[string]string `json:"digests,omitempty"`
	// Records is true if kubeadm-config is to get the changes too.
	Records bool `json:"records,omitempty"`
}

// Edit is what one component on one host lacks.
type Edit struct {
	Component string `json:"component"`
	// Difference is for people.
	Difference string `json:"difference"`
	// Files are the paths of those that it gets.
	Files []string `json:"files,omitempty"`
}

// Kind implements [plan.Spec].
func (s *Spec) Kind() plan.Kind { return s.Job }

// Scope implements [plan.Spec]. It leaves the workers out, since no observation needs to read them.
func (s *Spec) Scope() plan.Scope {
	var scope plan.Scope
	for _, h := range s.Hosts {
		if !h.Worker {
			scope.Restarting = append(scope.Restarting, h.Target)
		}
	}
	return scope
}

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner { return newPlanner(state, s) }

// Targets returns the hosts' targets.
func Targets(hosts []Host) []plan.Target {
	var targets []plan.Target
	for _, h := range hosts {
		targets = append(targets, h.Target)
	}
	return targets
}

// ControlPlaneHosts binds the control-plane nodes and the hosts of an external etcd, in the order of their turns.
// Each has the components that it runs.
func ControlPlaneHosts(s *cluster.Snapshot) []Host {
	state := plan.NewState(&plan.Operation{}, s, health.Options{})
	var targets []plan.Target
	add := func(name string) {
		t := plan.Bind(s, name)
		member := state.MemberOf(t)
		memberIsDown := member != nil && member.Endpoint != nil && !member.IsHealthyVoter() &&
			(member.Endpoint.Answer.Unhealthy() || member.Endpoint.Quorum.Unhealthy())
		isDown := s.Node(name) != nil && s.Node(name).APIServer.Probe.Unhealthy()
		isAtFault := func(f health.Finding) bool { return f.Subject == name && f.Severity == health.SeverityError }
		t.Unhealthy = memberIsDown || isDown || slices.ContainsFunc(state.Report.Blockers(), isAtFault)
		targets = append(targets, t)
	}
	for _, node := range s.Nodes {
		add(node.Name)
	}
	for _, h := range s.Hosts {
		runsService := h.EtcdService != nil && h.EtcdService.Active && len(state.Members.Members) == 0
		if s.Node(h.Name) == nil && (state.Members.OnHost(h.Name) != nil || runsService) {
			add(h.Name)
		}
	}
	var hosts []Host
	for _, t := range plan.InTurnOrder(s, targets) {
		h := Host{Target: t}
		if t.MemberID != 0 || !s.Etcd.External || s.Node(t.Name) == nil {
			h.Components = []string{Etcd}
		}
		if s.Node(t.Name) != nil {
			h.Components = append(h.Components, APIServer, ControllerManager, Scheduler)
		}
		hosts = append(hosts, h)
	}
	return hosts
}

// ForRestart keeps those of the hosts' components that are wanted, and the hosts that have any. With none, all are.
func ForRestart(hosts []Host, wanted []string) []Host {
	var kept []Host
	for _, h := range hosts {
		h.Components = plan.Filter(h.Components, func(c string) bool {
			return len(wanted) == 0 || slices.Contains(wanted, c)
		})
		if len(h.Components) > 0 {
			kept = append(kept, h)
		}
	}
	return kept
}

// New returns the operation, or refuses one whose first step would not be safe.
func New(s *cluster.Snapshot, spec *Spec, hints health.Options) (*plan.Operation, error) {
	err := checkHosts(s, spec.Hosts)
	if err != nil {
		return nil, err
	}
	op := &plan.Operation{Spec: spec, Summary: spec.summary(spec.Hosts)}
	if len(s.Membership().Views) > 0 {
		op.EtcdCluster = s.Membership().Views[0].ClusterID
	}
	whatever := *spec // What the plan costs, and whether it is safe, does not depend on the time of day.
	whatever.Windows = nil
	p := newPlanner(plan.NewState(op, s, hints), &whatever)
	op.PrepareTurns(p.State, p.turns)
	p.addNotes()
	steps, err := p.Remaining()
	if err == nil && len(steps) > 0 {
		err = p.Gate(steps[0])
	}
	return op, err
}

func checkHosts(s *cluster.Snapshot, hosts []Host) error {
	const hint = "List it in the inventory and check its SSH access, or name the others with --node."
	workers := 0
	for _, h := range hosts {
		listed := s.Host(h.Host)
		switch {
		case h.Host == "":
			return plan.Refuse(hint, "%s is not among the hosts that can be reached over SSH", h.Name)
		case h.Worker:
			workers++
		case listed == nil:
			return plan.Refuse(hint, "%s cannot be read over SSH", h.Name)
		case !listed.SSH.OK():
			return plan.Refuse(hint, "%s cannot be read over SSH: %s", h.Name, listed.SSH.Cause)
		}
	}
	if workers > maxWorkers {
		return plan.Refuse("Name them with --node, a share at a time.",
			"the record of one run has room for %d workers, and there are %d", maxWorkers, workers)
	}
	return nil
}

func (s *Spec) summary(hosts []Host) string {
	names := prose.ShortList(plan.Names(Targets(hosts)))
	switch {
	case s.Job == Reboot && s.Reboot.IfRequired:
		return "run the command on " + names + ", and reboot where that is required"
	case s.Job == Reboot:
		return "reboot " + names
	case s.Job == Reconfigure && len(hosts) == 0:
		return "write the flags to kubeadm-config"
	case s.Job == Reconfigure:
		return "reconfigure " + s.components(hosts) + " on " + names
	}
	return "restart " + s.components(hosts) + " on " + names
}

func (s *Spec) components(hosts []Host) string {
	involved := plan.Filter(Components(), func(c string) bool {
		return slices.ContainsFunc(hosts, func(h Host) bool {
			isEdited := slices.ContainsFunc(h.Edits, func(e Edit) bool { return e.Component == c })
			return isEdited || slices.Contains(h.Components, c)
		})
	})
	if len(involved) == len(Components()) {
		return "the control plane"
	}
	return prose.ShortList(involved)
}

// Closed says when the next window opens, and is empty if a turn may begin now.
func Closed(windows []string, now time.Time) string {
	var parsed rollout.Windows
	for _, text := range windows {
		window, _ := rollout.ParseWindow(text) // One that is not valid is never open.
		parsed = append(parsed, window)
	}
	if parsed.Open(now) {
		return ""
	}
	return fmt.Sprintf("the next window opens at %s", parsed.Next(now).UTC().Format(time.RFC3339))
}
