package main

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

func (p *provider) reconcileClusters(ctx context.Context) error {
	list, err := p.labClusters.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	free := lab.WorkloadPorts()
	for _, labCluster := range list.Items {
		free = slices.DeleteFunc(free, func(port int) bool { return port == endpointPort(&labCluster) })
	}
	var errs []error
	for _, labCluster := range list.Items {
		if provisioned(&labCluster) {
			continue
		}
		cluster, err := owner(ctx, &labCluster, "Cluster", p.clusters)
		if err != nil || cluster == nil || paused(cluster, &labCluster) {
			errs = append(errs, err)
			continue
		}
		change := object{"status": p.clusterStatus(&labCluster)}
		switch {
		case endpointPort(&labCluster) != 0:
		case len(free) == 0:
			change = failure("every port of the balancer is taken: delete another cluster")
		default:
			change["spec"] = object{"controlPlaneEndpoint": object{"host": lab.BalancerAddress(), "port": free[0]}}
			free = free[1:]
		}
		errs = append(errs, patch(ctx, p.labClusters, &labCluster, change))
	}
	return errors.Join(errs...)
}

func (p *provider) clusterStatus(labCluster *item) object {
	names, _, _ := unstructured.NestedStringSlice(labCluster.Object, "spec", "failureDomains")
	var list []object
	byName := object{}
	for _, name := range names {
		list = append(list, object{"name": name, "controlPlane": true})
		byName[name] = object{"controlPlane": true}
	}
	status := object{"initialization": object{"provisioned": true}, "failureDomains": list, "error": nil}
	if p.lab.CAPIVersion() == "v1beta1" {
		status["ready"] = true
		status["failureDomains"] = byName
	}
	return status
}
