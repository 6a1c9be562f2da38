package machines

import (
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// Restart returns the replacement of the named control-plane Machines, or of all, in one rollout. change, if set, is
// written to the KubeadmControlPlane with the time that starts it.
func Restart(
	s *cluster.Snapshot, names []string, change *plan.ConfigChange, hints health.Options,
) (*plan.Operation, error) {
	all := rollout.MachinesOf(s, "", hints)
	i := slices.IndexFunc(all.Groups, func(g cluster.Group) bool { return g.Kind == cluster.KindControlPlane })
	if len(all.Blockers) > 0 {
		return nil, &health.Refusal{Reason: "the control plane is not healthy", Findings: all.Blockers}
	}
	if i < 0 || len(all.Groups[i].Machines) == 0 {
		return nil, plan.Refuse("", "no KubeadmControlPlane has Machines in this cluster")
	}
	all.Groups = all.Groups[i : i+1]
	policy := rollout.Policy{Nodes: slices.Clone(names)}
	for _, m := range all.Groups[0].Machines {
		if len(names) == 0 {
			policy.Nodes = append(policy.Nodes, m.Name)
		}
	}
	var batch []rollout.Verdict
	for _, v := range rollout.Decide([]rollout.ClusterMachines{all}, policy, s.Time) {
		switch {
		case !slices.Contains(policy.Nodes, v.Machine) && !slices.Contains(policy.Nodes, v.Node):
		case !v.Selected() || v.Method != rollout.RolloutAfter:
			return nil, plan.Refuse("", "%s cannot be replaced: %s", v.Machine, v.Reason)
		default:
			batch = append(batch, v)
		}
	}
	// The first verdict sets the time before which Machines go.
	created := func(v rollout.Verdict) time.Time { return all.Groups[0].Machine(v.UID).Created }
	slices.SortStableFunc(batch, func(a, b rollout.Verdict) int { return created(b).Compare(created(a)) })
	op := Replace(s, batch)
	op.Spec.(*ReplaceSpec).Config = change
	note := "Cluster API restarts nothing in place, so the Machines are replaced, " +
		"one at a time and the new before the old."
	if change != nil {
		op.Summary += ", to change their flags"
		note = "The controller replaces every Machine, the new before the old. If the first does not become healthy, " +
			"it goes no further, and the old ones serve on until the KubeadmControlPlane is corrected."
	}
	op.Notes = slices.Insert(op.Notes, 0, note)
	return op, nil
}
