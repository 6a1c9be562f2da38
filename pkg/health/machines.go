package health

import (
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (e *evaluator) checkMachines() {
	kcp := e.ControlPlane
	if kcp == nil || !e.Observed(cluster.SourceMachines) {
		return
	}
	machines := 0
	for _, node := range e.Nodes {
		machine := node.Machine
		switch {
		case machine == nil:
			e.add(SeverityError, CheckMachineMissing, node.Name, "this control-plane Node has no Machine",
				"Cluster API does not manage it. If its host is gone: "+e.kubectl("delete node "+node.Name))
		case machine.Deleting:
			e.addRootCause(CheckMachineDeleting, node.Name,
				strings.TrimSuffix("its Machine is being deleted: "+machine.Progress, ": "),
				"Wait for the controller, or see what holds it: kubectl -n "+e.Target.Namespace+" describe machine "+
					machine.Name)
			machines++
		default:
			machines++
		}
	}
	if machines != kcp.Replicas {
		e.add(SeverityError, CheckMachineCount, subjectControlPlane,
			fmt.Sprintf("%s should have %s and has %d", kcp.Name, plural(kcp.Replicas, "Machine"), machines),
			"If it is scaling or rolling out, wait: "+e.CommandLine("health", "--wait", "15m")+
				". Otherwise: kubectl -n "+e.Target.Namespace+" describe kubeadmcontrolplane "+kcp.Name)
	}
}
