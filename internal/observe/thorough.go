package observe

import (
	"cmp"
	"context"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// thoroughProbes are what [Options.Thorough] adds. They start once the hosts are known, and run beside each other
// and the ordinary probes, so each writes only to its own part of the Snapshot.
func (ob *observation) thoroughProbes() []func(context.Context) {
	if !ob.options.Thorough {
		return nil
	}
	return []func(context.Context){
		ob.readSetup,
		ob.probeServing,
		ob.readBackups,
	}
}

// notChecked records that a thorough probe was denied or got no answer, which is no fault of the cluster's.
func (ob *observation) notChecked(what string, result cluster.ProbeResult) {
	gap := cluster.NotChecked{What: what, Why: cmp.Or(result.Cause, "no answer")}
	if result.Denied != "" {
		gap.Why = "you may not " + result.Denied
	}
	ob.mu.Lock()
	defer ob.mu.Unlock()
	if !slices.Contains(ob.snapshot.NotChecked, gap) {
		ob.snapshot.NotChecked = append(ob.snapshot.NotChecked, gap)
	}
}

func byWhat(a, b cluster.NotChecked) int {
	return cmp.Or(cmp.Compare(a.What, b.What), cmp.Compare(a.Why, b.Why))
}
