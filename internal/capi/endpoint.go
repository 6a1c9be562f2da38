package capi

import (
	"context"
	"net"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// KindOpenStackCluster is the infrastructure kind of Cluster API Provider OpenStack.
const KindOpenStackCluster = "OpenStackCluster"

// allAddresses includes the external ones, among which a floating IP is.
func allAddresses(machine object) []string {
	var addresses []string
	for _, address := range machine.items("status.addresses") {
		addresses = append(addresses, address.text("address"))
	}
	return addresses
}

// holdsEndpoint reports whether the Cluster's endpoint is one of a control-plane Machine's addresses for good.
func holdsEndpoint(clusterObject, kcp object, addresses []string) bool {
	host := clusterObject.text("spec.controlPlaneEndpoint.host")
	endpoint := "https://" + net.JoinHostPort(host, "1")
	return host != "" && cluster.PointsAt([]string{endpoint}, addresses) && !announcesVirtualIP(kcp)
}

// announcesVirtualIP is true where the nodes pass the endpoint among themselves. Some providers, such as
// vSphere's, report that address as one of the Machine that has it at the moment.
func announcesVirtualIP(kcp object) bool {
	setup := kcp.texts("spec.kubeadmConfigSpec.preKubeadmCommands")
	setup = append(setup, kcp.texts("spec.kubeadmConfigSpec.postKubeadmCommands")...)
	for _, file := range kcp.items("spec.kubeadmConfigSpec.files") {
		setup = append(setup, file.text("path"))
	}
	return slices.ContainsFunc(setup, func(text string) bool {
		return strings.Contains(text, "kube-vip") || strings.Contains(text, "keepalived")
	})
}

// reattachesEndpoint reports whether the provider keeps the endpoint's address for another Machine. With no load
// balancer, CAPO deletes the floating IP together with its Machine, unless the OpenStackCluster names it.
// Where that cannot be read, the answer is no.
func (c *Cluster) reattachesEndpoint(ctx context.Context) bool {
	if c.InfrastructureKind != KindOpenStackCluster {
		return false
	}
	for _, version := range []string{"v1beta2", "v1beta1"} {
		resource := schema.GroupVersion{Group: infrastructureGroup, Version: version}.WithResource("openstackclusters")
		found, err := read(ctx, c.API, func(ctx context.Context, conn *kube.Conn) (*unstructured.Unstructured, error) {
			clusters := conn.Dynamic.Resource(resource).Namespace(c.Namespace)
			return clusters.Get(ctx, c.InfrastructureName, metav1.GetOptions{})
		})
		if !apierrors.IsNotFound(err) {
			return err == nil && object{found}.text("spec.apiServer.floatingIP", "spec.apiServerFloatingIP") != ""
		}
	}
	return false
}

// describeEndpoint completes the Machine that holds the endpoint, if there is one.
func (h ClusterGroups) describeEndpoint(ctx context.Context) {
	for _, group := range h.Groups {
		for i := range group.Machines {
			machine := &group.Machines[i]
			if machine.HoldsEndpoint {
				machine.EndpointReattaches = h.reattachesEndpoint(ctx)
			}
		}
	}
}
