// Package certs plans the renewal of kubeadm's certificates in place.
//
// A renewal must work when expired certificates have taken the API down, so its record is kept on the hosts.
// An unfinished renewal is not resumed from that record, but superseded by a new one: more certificates may have
// expired since, and no node could become ready before those are renewed too.
package certs

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// Spec is a confirmed renewal.
type Spec struct {
	// Renewing is in the order of the restarts.
	Renewing []Node `json:"renewing"`
	// Skipped are the named nodes that a renewal would not help.
	Skipped []plan.Target `json:"skipped,omitempty"`
	// ValidUntil is how long every certificate must last afterwards.
	ValidUntil time.Time `json:"validUntil"`
}

// Node is one node of a renewal.
type Node struct {
	Target plan.Target `json:"target"`
	// BackendWasEnabled is the state of its backend before the first attempt at its renewal.
	BackendWasEnabled bool `json:"backendWasEnabled,omitempty"`
	// BackupID names the backup of its files from before the first attempt.
	BackupID string `json:"backupID,omitempty"`
	// Inherited is true if an earlier run has left its renewal unfinished.
	Inherited bool `json:"inherited,omitempty"`
}

// Request says which certificates are due, and what renewing them gives.
type Request struct {
	Nodes []string
	// Within is how long a certificate must still last for it not to be due.
	Within time.Duration
	// Lifetime is how long a new certificate lasts.
	Lifetime time.Duration
	// AllowShort accepts new certificates that are due at once.
	AllowShort bool
	// Unfinished holds what earlier runs have recorded about the nodes that they did not finish, by name.
	Unfinished map[string]Node
}

// Renew returns the renewal of those of the named nodes that it would help.
func Renew(s *cluster.Snapshot, r Request, hints health.Options) (*plan.Operation, error) {
	longest := r.Lifetime - rollout.MinimumLifetime
	if r.Within > longest && !r.AllowShort {
		return nil, plan.Refuse("Lower --certs-within. To renew them once all the same, add --allow-short-max-age.",
			"kubeadm makes certificates for %s, so a new one would expire within %s too, "+
				"and every run would restart the nodes", rollout.FormatAge(r.Lifetime), rollout.FormatAge(r.Within))
	}
	due := s.Time.Add(r.Within)
	spec := &Spec{ValidUntil: s.Time.Add(min(r.Within, longest))}
	op := &plan.Operation{
		Spec:      spec,
		NextSteps: []string{"Copies of admin.conf, such as ~/.kube/config, still hold the old certificate."},
	}
	for _, name := range r.Nodes {
		host, node := s.Host(name), s.Node(name)
		if host == nil || !host.SSH.OK() {
			return nil, plan.Refuse("List it in the inventory, and check its SSH access.",
				"%s cannot be read over SSH", name)
		}
		_, unfinished := r.Unfinished[name]
		if unfinished || len(dueFiles(node, due)) > 0 || servedByAPIServer(node).isOutdated(node) {
			spec.Renewing = append(spec.Renewing, bind(s, name, r.Unfinished, &op.Status))
		} else {
			spec.Skipped = append(spec.Skipped, plan.Bind(s, name))
		}
	}
	if len(spec.Renewing) == 0 {
		return nil, cannotRenew(s.Node(r.Nodes[0]), due)
	}
	op.Summary = "renew the certificates of " + strings.Join(plan.Names(spec.Scope().Restarting), ", ")
	spec.Renewing = plan.HolderLast(s, spec.Renewing, func(n Node) string { return n.Target.Name })
	op.NoteVIP(s, nil, spec.Scope().Restarting)
	slices.SortStableFunc(spec.Renewing, func(a, b Node) int { return cmp.Compare(a.rank(), b.rank()) })
	if len(s.Nodes) == 1 {
		op.AddNote(plan.SingleAPIServerNote)
	} else {
		op.UseLoadBalancer(s, true)
	}
	return op, gateSameCluster(plan.NewState(op, s, hints))
}

// bind takes over what an earlier run has left on the node: its backup, and the duty to bring its clients back.
func bind(s *cluster.Snapshot, name string, unfinished map[string]Node, status *plan.Status) Node {
	t := plan.Bind(s, name)
	t.Unhealthy = !s.Node(name).APIServer.Probe.OK()
	node, inherited := unfinished[name]
	if !inherited {
		node.BackupID = s.Time.UTC().Format(time.RFC3339Nano)
	}
	if t.Backend != nil {
		if node.BackendWasEnabled {
			t.BackendDrained = false
			status.Begin(plan.Do(plan.DrainBackend, t, "%s"))
		}
		node.BackendWasEnabled = node.BackendWasEnabled || t.Backend.Enabled && !t.BackendDrained
		t.Backend.Enabled = node.BackendWasEnabled
	}
	if node.Target.Pinned {
		t.Pinned = true
		status.Begin(plan.Do(plan.DivertClients, t, "%s"))
	}
	node.Target = t
	node.Inherited = inherited
	return node
}

// rank puts unhealthy nodes first, since restarting them costs nothing, and then those that may be out of service.
func (n Node) rank() int {
	switch {
	case n.Target.Unhealthy:
		return 0
	case n.Inherited:
		return 1
	}
	return 2
}

// InProgress returns the nodes whose renewal has begun and not ended. Their hosts keep the record.
func (s *Spec) InProgress(status *plan.Status) []plan.Target {
	var targets []plan.Target
	for _, node := range s.Renewing {
		name := node.Target.Name
		begun := node.Inherited || status.HasBegun(name, plan.RenewCertificates)
		if begun && !status.IsDone(plan.EndRenewal, name) {
			targets = append(targets, node.Target)
		}
	}
	return targets
}

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return "RenewCertificates" }

// Scope implements [plan.Spec].
func (s *Spec) Scope() plan.Scope {
	var scope plan.Scope
	for _, node := range s.Renewing {
		scope.Restarting = append(scope.Restarting, node.Target)
	}
	return scope
}

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner { return planner{state, s} }
