package health

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkHooks reports what a killed run left on Machines. The controller waits at a hook for ever.
func (e *evaluator) checkHooks() {
	if e.Operation != nil && e.Operation.Running || !e.Observed(cluster.SourceOperation) {
		return
	}
	for _, node := range e.Nodes {
		if node.Machine == nil || !node.Machine.HasPreTerminateHook && !node.Machine.HasPreDrainHook {
			continue
		}
		hint := "Remove the hook: " + e.CommandLine("scale", "--abort")
		if e.Operation != nil {
			hint = fmt.Sprintf("Finish that run: %s. Or abort it: %s", e.Operation.Command,
				e.CommandLine("scale", "--abort"))
		}
		message := "a run that stopped left a hook on its Machine, at which a deletion would wait for ever"
		if node.Machine.Deleting {
			message = "a run that stopped left a hook on its Machine, and the controller is stalled at it"
		}
		e.add(SeverityError, CheckMachineHook, node.Name, message, hint)
	}
}

// checkMarks reports a mark of ours that no operation will use or take off. The controller would delete that Machine
// first, whichever one the user means to lose.
func (e *evaluator) checkMarks() {
	if e.Operation != nil || !e.Observed(cluster.SourceOperation) {
		return
	}
	for _, node := range e.Nodes {
		if node.Machine == nil || !node.Machine.MarkedByUs || node.Machine.Deleting {
			continue
		}
		e.add(SeverityWarning, CheckMachineMarked, node.Name,
			"an aborted run left its Machine marked, so the next scale-down or rollout deletes it first",
			fmt.Sprintf("kubectl -n %s annotate machine %s cluster.x-k8s.io/delete-machine-",
				e.Target.Namespace, node.Machine.Name))
	}
}

func (e *evaluator) checkOperation() {
	for _, host := range e.Hosts {
		if host.OperationUnfinished {
			e.add(SeverityWarning, CheckOperation, host.Name,
				"a renewal of its certificates is running, or was interrupted",
				"If it was, finish it: "+e.CommandLine("rollout", "--expired"))
		}
		// Any other operation that stops an apiserver keeps a record, until it is aborted.
		isInCluster := e.members.OnHost(host.Name) != nil || e.Etcd.External && e.Node(host.Name) != nil
		if host.APIServerStopped && e.Operation == nil && isInCluster {
			e.add(SeverityWarning, CheckOperation, host.Name,
				"its apiserver is stopped for a defragmentation, or was left stopped by an aborted run",
				"If a defragmentation was killed, run it again: "+e.CommandLine("etcd defrag")+". "+
					"After any other run: "+e.CommandLine("rollout", "--restart", "--node", host.Name))
		}
	}
	op := e.Operation
	if op == nil {
		return
	}
	began := fmt.Sprintf("%q, begun %s ago by %s,", op.Summary, duration.HumanDuration(max(e.Time.Sub(op.Started), 0)),
		op.Actor)
	if op.Running {
		e.add(SeverityWarning, CheckOperation, subjectControlPlane, began+" is running", "Let it finish.")
		return
	}
	e.add(SeverityWarning, CheckOperation, subjectControlPlane, began+" was interrupted", "Finish it: "+op.Command)
}
