package health

import (
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (j *judge) checkMachines() {
	plane := j.ControlPlane
	if plane == nil || !j.Observed(cluster.SourceMachines) {
		return
	}
	machines := 0
	for _, node := range j.Nodes {
		switch machine := node.Machine; {
		case machine == nil:
			j.add(SeverityError, CheckMachineMissing, node.Name, "this control-plane Node has no Machine",
				"Cluster API does not manage it. If its host is gone: "+j.kubectl("delete node "+node.Name))
		case machine.Deleting:
			j.blame(CheckMachineDeleting, node.Name, strings.TrimSuffix("its Machine is being deleted: "+machine.Progress, ": "),
				"Wait for the controller, or see what holds it: kubectl -n "+j.Target.Namespace+" describe machine "+machine.Name)
			machines++
		default:
			machines++
		}
	}
	if machines != plane.Replicas {
		j.add(SeverityError, CheckMachineCount, subjectControlPlane, fmt.Sprintf("%s should have %s and has %d", plane.Name, count(plane.Replicas, "Machine"), machines),
			"If it is scaling or rolling out, wait: "+j.CommandLine("health", "--wait", "15m")+". Otherwise: kubectl -n "+j.Target.Namespace+" describe kubeadmcontrolplane "+plane.Name)
	}
}
