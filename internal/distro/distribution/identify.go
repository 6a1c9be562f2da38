// Package distribution tells which distribution made a control plane, if not kubeadm, and reads what each of them
// publishes about itself in the API.
package distribution

import (
	"context"
	"encoding/json"
	"net/url"
	"regexp"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// OfVersion goes by the suffix that most distributions build into Kubernetes. It returns "" for a plain version.
func OfVersion(gitVersion string) cluster.DistributionName {
	for _, known := range []struct {
		mark string
		name cluster.DistributionName
	}{
		{"+k3s", cluster.K3s}, {"+rke2", cluster.RKE2}, {"+k0s", cluster.K0s},
		{"-eks-", cluster.EKS}, {"-gke.", cluster.GKE},
	} {
		if strings.Contains(gitVersion, known.mark) {
			return known.name
		}
	}
	return ""
}

// OfServer goes by the endpoint's URL, and so works while the API is down.
func OfServer(server string) cluster.DistributionName {
	u, err := url.Parse(server)
	if err != nil {
		return ""
	}
	host := strings.ToLower(u.Hostname())
	switch {
	case strings.HasSuffix(host, ".eks.amazonaws.com"), strings.HasSuffix(host, ".eks.amazonaws.com.cn"):
		return cluster.EKS
	case strings.HasSuffix(host, ".azmk8s.io"):
		return cluster.AKS
	case strings.HasSuffix(host, ".gke.goog"):
		return cluster.GKE
	}
	return ""
}

// OfControlPlane returns the distribution that the control-plane Nodes show, or "". It never names a managed one:
// kubeadm also installs EKS Distro and Google's builds, whose versions have the same suffixes.
func OfControlPlane(nodes []corev1.Node) cluster.DistributionName {
	for i := range nodes {
		name := ofNode(&nodes[i])
		if name != "" && name != cluster.EKS && name != cluster.GKE && name != cluster.AKS {
			return name
		}
	}
	return ""
}

func ofNode(node *corev1.Node) cluster.DistributionName {
	switch {
	case strings.HasPrefix(node.Status.NodeInfo.OSImage, "Talos ("):
		return cluster.Talos
	case metav1.HasLabel(node.ObjectMeta, "node.openshift.io/os_id"):
		return cluster.OpenShift
	case metav1.HasAnnotation(node.ObjectMeta, "k3s.io/node-args"):
		return cluster.K3s
	case metav1.HasAnnotation(node.ObjectMeta, "rke2.io/node-args"):
		return cluster.RKE2
	case metav1.HasLabel(node.ObjectMeta, "kubernetes.azure.com/cluster"):
		return cluster.AKS
	}
	return OfVersion(node.Status.NodeInfo.KubeletVersion)
}

// Version returns the apiserver's version.
func Version(ctx context.Context, conn *kube.Conn) (string, error) {
	body, err := conn.Discovery().RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").
		DoRaw(ctx)
	if err != nil {
		return "", err
	}
	var info version.Info
	err = json.Unmarshal(body, &info)
	return info.GitVersion, err
}

// signs are what an API that lists no control-plane Node shows of who runs it.
type signs struct {
	server, gitVersion string
	// anyNode is nil if the cluster has none.
	anyNode *corev1.Node
	// leader is the host that holds the Lease of the controller manager or the scheduler, if any.
	leader string
	// kubeadmLogin and mayHaveKubeadmConfig speak for kubeadm. The first outlives the contents of etcd.
	kubeadmLogin, mayHaveKubeadmConfig bool
}

// deploymentPod matches the two generated suffixes in the name of a Deployment's pod.
var deploymentPod = regexp.MustCompile(`-[bcdfghj-np-tv-xz24-9]{8,10}-[bcdfghj-np-tv-xz24-9]{5}$`)

// distribution returns "" unless something speaks for a hosted control plane, since a kubeadm cluster whose Nodes
// were deleted, or whose etcd has lost its data, shows no control plane either.
func (s signs) distribution() cluster.DistributionName {
	name := OfVersion(s.gitVersion)
	if name == "" && s.anyNode != nil {
		name = ofNode(s.anyNode)
	}
	switch {
	case OfServer(s.server) != "":
		return OfServer(s.server)
	// Talos runs the workers of many hosted control planes, and shows its own as Nodes.
	case name != "" && name != cluster.Talos && !s.kubeadmLogin:
		return name
	// Kamaji and its like use kubeadm's files, but run the components as pods of another cluster.
	case deploymentPod.MatchString(s.leader):
		return cluster.Hosted
	case !s.kubeadmLogin && !s.mayHaveKubeadmConfig && (s.leader != "" || s.anyNode != nil):
		return cluster.Hosted
	}
	return ""
}

// OfHidden is for an API that lists no control-plane Node. leader is the holder of a component's Lease, or "".
func OfHidden(ctx context.Context, api *kube.API, conn *kube.Conn, leader string) cluster.DistributionName {
	seen := signs{server: api.Server(), leader: leader, kubeadmLogin: hasKubeadmLogin(api)}
	var all sync.WaitGroup
	all.Go(func() { seen.gitVersion, _ = Version(ctx, conn) })
	all.Go(func() {
		list, err := conn.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil && len(list.Items) > 0 {
			seen.anyNode = &list.Items[0]
		}
	})
	all.Go(func() {
		_, err := conn.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubeadm-config", metav1.GetOptions{})
		seen.mayHaveKubeadmConfig = !apierrors.IsNotFound(err)
	})
	all.Wait()
	return seen.distribution()
}

// hasKubeadmLogin recognises admin.conf and super-admin.conf.
func hasKubeadmLogin(api *kube.API) bool {
	client, _ := api.Certificates()
	return client != nil &&
		(client.Subject.CommonName == "kubernetes-admin" || client.Subject.CommonName == "kubernetes-super-admin")
}

// Ask identifies the distribution from the API alone, for a command that has not observed the cluster. It returns ""
// for kubeadm, and whenever it cannot tell.
func Ask(ctx context.Context, api *kube.API) cluster.DistributionName {
	conn := api.Conn()
	options := metav1.ListOptions{LabelSelector: kube.ControlPlaneRole, ResourceVersion: "0"}
	list, err := conn.CoreV1().Nodes().List(ctx, options)
	switch {
	case err != nil:
		return OfServer(api.Server())
	case len(list.Items) > 0:
		return OfControlPlane(list.Items)
	}
	leader := ""
	leases := conn.CoordinationV1().Leases(metav1.NamespaceSystem)
	if lease, err := leases.Get(ctx, kube.ControllerManager, metav1.GetOptions{}); err == nil {
		leader, _, _ = strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	}
	return OfHidden(ctx, api, conn, leader)
}

// OfUnit names the distribution whose server a systemd unit runs, or returns "".
func OfUnit(unit string) cluster.DistributionName {
	return map[string]cluster.DistributionName{
		"k3s":           cluster.K3s,
		"rke2-server":   cluster.RKE2,
		"k0scontroller": cluster.K0s,
		// OpenShift has no unit of its own, and this one is reported only beside its static pods.
		"kubelet": cluster.OpenShift,
	}[unit]
}
