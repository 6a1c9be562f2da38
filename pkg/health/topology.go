package health

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// kubeletSkew is how many minor versions a kubelet may trail its apiserver.
const kubeletSkew = 3

func (e *evaluator) checkTopology() {
	voters, _ := e.members.Voters()
	if voters > 0 && voters%2 == 0 {
		e.add(SeverityWarning, CheckEtcdEvenCount, subjectEtcd,
			fmt.Sprintf("%d voters tolerate no more failures than %d would", voters, voters-1),
			"Add or remove one, for an odd count.")
	}
	var zones grouped
	for _, member := range e.members.Members {
		node := e.Node(member.Host)
		if !member.Learner && node != nil && node.Zone != "" {
			zones.add(node.Zone, node.Name)
		}
	}
	for _, zone := range zones.keys {
		names := zones.names[zone]
		if voters >= 3 && voters-len(names) < cluster.Majority(voters) {
			e.add(SeverityWarning, CheckEtcdZones, subjectEtcd,
				fmt.Sprintf("zone %s holds %d of %d voters (%s), so losing it loses quorum", zone, len(names), voters,
					list(names)),
				"Spread the voters over three zones, if there are three.")
		}
	}
}

func (e *evaluator) checkVersions() {
	const finish = "Finish the upgrade."
	var etcds, apiServers grouped
	for _, member := range e.members.Members {
		if member.Responded() {
			etcds.add(member.Endpoint.Version, member.DisplayName())
		}
	}
	if len(etcds.keys) > 1 {
		e.add(SeverityWarning, CheckEtcdVersionSkew, subjectEtcd, "the members run different versions: "+etcds.String(),
			finish)
	}
	for _, node := range e.Nodes {
		if node.APIServer.Pod == nil {
			continue
		}
		server, err := version.ParseGeneric(node.APIServer.Pod.Version)
		if err != nil { // The image is named by digest or by a private tag.
			continue
		}
		apiServers.add("v"+server.String(), node.Name)
		kubelet, err := version.ParseGeneric(node.KubeletVersion)
		if err != nil {
			continue
		}
		if kubelet.Minor() > server.Minor() || kubelet.Minor()+kubeletSkew < server.Minor() {
			e.add(SeverityWarning, CheckVersionSkew, node.Name,
				fmt.Sprintf("kubelet v%s is not supported with kube-apiserver v%s", kubelet, server),
				"A kubelet may trail its apiserver by three minor versions, and may not lead it.")
		}
	}
	if len(apiServers.keys) > 1 {
		e.add(SeverityWarning, CheckVersionSkew, subjectControlPlane,
			"the apiservers run different versions: "+apiServers.String(), finish)
	}
}
