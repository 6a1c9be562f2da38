package health

import (
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const effectKubeletAccess = "kubectl logs, exec and port-forward fail whenever they reach that apiserver."

// role is what a credential is for.
type role struct {
	// verifiedBy is the store that must trust it, and verifier the process that has that store.
	verifiedBy cluster.TrustPurpose
	verifier   string
	server     bool
	client     bool
	// user is kubeadm's identity for it, where that matters. A kubelet's ends in the name of its node.
	user   string
	groups []string
	// phase is the phase of kubeadm init that issues it.
	phase  string
	effect string
	topic  topic
	// minor is true if the control plane serves without it.
	minor bool
	// probed is true if the ordinary probes fail when it is refused.
	probed bool
}

func roleOf(use cluster.CredentialUse) role {
	const apiServer = "the apiserver"
	admins := []string{"kubeadm:cluster-admins", "system:masters"}
	return map[cluster.CredentialUse]role{
		cluster.UseServing: {
			verifiedBy: cluster.TrustAPIServers, verifier: "the controller manager's --root-ca-file", server: true,
			phase: "certs apiserver", topic: topicServing,
			effect: "Connections to the API fail whenever they reach that apiserver.",
		},
		cluster.UseKubeletClient: {
			verifiedBy: cluster.TrustKubeletClients, verifier: "the kubelet", client: true, groups: admins,
			phase: "certs apiserver-kubelet-client", topic: topicKubeletAccess, effect: effectKubeletAccess,
		},
		cluster.UseFrontProxy: {
			verifiedBy: cluster.TrustFrontProxy, verifier: apiServer, client: true, phase: "certs front-proxy-client",
			effect: "Aggregated APIs, such as that of kubectl top, refuse that apiserver's requests.",
		},
		cluster.UseEtcdClient: {
			verifiedBy: cluster.TrustEtcdClients, verifier: "etcd", client: true, phase: "certs apiserver-etcd-client",
			effect: "That apiserver cannot connect to etcd.", probed: true,
		},
		cluster.UseEtcdServer: {
			verifiedBy: cluster.TrustEtcdServers, verifier: apiServer, server: true, phase: "certs etcd-server",
			effect: "No apiserver can connect to that etcd member.", probed: true,
		},
		cluster.UseEtcdPeer: {
			verifiedBy: cluster.TrustEtcdPeers, verifier: "etcd", server: true, client: true, phase: "certs etcd-peer",
			effect: "That etcd member and its peers cannot connect.", probed: true,
		},
		cluster.UseScheduler: {
			verifiedBy: cluster.TrustClients, verifier: apiServer, client: true, user: "system:kube-scheduler",
			phase: "kubeconfig scheduler", topic: topicScheduler,
			effect: "That scheduler cannot lead. Without one that can, no Pod is scheduled.",
		},
		cluster.UseControllerManager: {
			verifiedBy: cluster.TrustClients, verifier: apiServer, client: true, user: "system:kube-controller-manager",
			phase: "kubeconfig controller-manager", topic: topicControllerManager,
			effect: "That controller manager cannot lead. Without one that can, no workload is rolled out or repaired.",
		},
		cluster.UseKubelet: {
			verifiedBy: cluster.TrustClients, verifier: apiServer, client: true,
			user: "system:node:", groups: []string{"system:nodes"}, phase: "kubeconfig kubelet",
			effect: "That kubelet cannot reach the API, so its Node turns NotReady.",
		},
		cluster.UseAdmin: {
			verifiedBy: cluster.TrustClients, verifier: apiServer, client: true, groups: admins,
			phase: "kubeconfig admin", minor: true, effect: "kubeadm cannot upgrade or reset that node.",
		},
		cluster.UseSigner: {
			verifiedBy: cluster.TrustClients, verifier: apiServer, minor: true,
			effect: "While that controller manager leads, kubelets get no certificate that works.",
		},
	}[use]
}

// isUsual reports whether a credential has the identity that kubeadm gives it on a host.
func (r role) isUsual(credential cluster.Credential, host string) bool {
	user := r.user
	if strings.HasSuffix(user, ":") {
		user += host
	}
	return (user == "" || credential.User == user) && (r.groups == nil || overlap(r.groups, credential.Groups))
}

func (e *evaluator) reissueHint(r role, file string, hosts []string) string {
	node := e.Node(hosts[0])
	repair := "On " + list(hosts) + ", move " + file + " and its key away, and run kubeadm init phase " + r.phase +
		" --config FILE, with the ClusterConfiguration of kubeadm-config."
	if r.topic == topicScheduler || r.topic == topicControllerManager || strings.HasSuffix(file, ".conf") {
		repair = strings.Replace(repair, " and its key", "", 1)
	}
	switch {
	case r.phase == "":
		repair = "Copy " + file + " and its key from a node where they are right."
	case node == nil && r.user != "":
		repair = "Give the kubelet a new kubeconfig: kubeadm kubeconfig user --org system:nodes --client-name " +
			r.user + hosts[0]
	case node == nil, e.Etcd.External && strings.Contains(r.phase, "etcd"):
		repair = "Sign a new " + file + " with etcd's CA."
	case r.minor:
		return repair
	}
	return e.repairHint(repair, hosts)
}
