package capi

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	clusterLabel      = "cluster.x-k8s.io/cluster-name"
	controlPlaneLabel = "cluster.x-k8s.io/control-plane"
	pausedAnnotation  = "cluster.x-k8s.io/paused"
	topologyReplicas  = "spec.topology.controlPlane.replicas"
)

// Cluster is one Cluster API Cluster.
type Cluster struct {
	*Management
	Namespace, Name string
	UID             types.UID
	Annotations     map[string]string
	// InfrastructureKind and InfrastructureName identify the provider's object for the cluster.
	InfrastructureKind, InfrastructureName string
	// controlPlane is the name of its KubeadmControlPlane, and empty if it has another kind.
	controlPlane string
	created      time.Time
	hasEndpoint  bool
	// nodesCreated is what [Cluster.ReadNodeAges] has read, by the Node's name.
	nodesCreated map[string]time.Time
}

// State is what the management cluster says about a control plane.
type State struct {
	// ControlPlane is nil unless it is a KubeadmControlPlane.
	ControlPlane *cluster.ControlPlane
	Machines     []Machine
	// ExternalEtcd holds the client URLs of an etcd that Cluster API does not manage.
	ExternalEtcd []string
	// APIPorts are those on which a Machine's own apiserver may listen, the likeliest first.
	APIPorts []int
}

// Machine is a Machine with what ties it to a Node.
type Machine struct {
	cluster.Machine
	ProviderID, Zone string
	Addresses        []string
	// OtherAddresses are its external addresses and DNS names, which its peers do not use.
	OtherAddresses []string
	// BackendDrained is true when it is recorded as being out of the load balancer on purpose.
	BackendDrained bool
}

// Owner refers to the Cluster from an object that should go when it goes.
func (c *Cluster) Owner() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: coreGroup + "/" + c.Version, Kind: kindCluster, Name: c.Name, UID: c.UID}
}

// Read fetches the control plane's objects.
func (c *Cluster) Read(ctx context.Context) (State, error) {
	if c.controlPlane == "" {
		return State{}, nil
	}
	var (
		clusterObject, kcp object
		machines           []object
	)
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		clusterObject, err = c.get(reading, kindCluster, c.Namespace, c.Name)
		return err
	})
	group.Go(func() (err error) {
		kcp, err = c.get(reading, kindControlPlane, c.Namespace, c.controlPlane)
		return err
	})
	group.Go(func() (err error) {
		machines, err = c.list(reading, kindMachine, c.Namespace, clusterLabel+"="+c.Name+","+controlPlaneLabel)
		return err
	})
	if err := group.Wait(); err != nil {
		return State{}, err
	}
	if clusterObject.GetUID() != c.UID {
		return State{}, fmt.Errorf("cluster %s/%s has been deleted and recreated", c.Namespace, c.Name)
	}
	state := State{
		ControlPlane: describeControlPlane(clusterObject, kcp, len(machines)),
		ExternalEtcd: kcp.texts("spec.kubeadmConfigSpec.clusterConfiguration.etcd.external.endpoints"),
		APIPorts:     apiPorts(clusterObject, kcp),
	}
	for _, machine := range machines {
		described := describeMachine(machine)
		described.HoldsEndpoint = holdsEndpoint(clusterObject, kcp, allAddresses(machine))
		described.EndpointReattaches = described.HoldsEndpoint && c.reattachesEndpoint(ctx)
		state.Machines = append(state.Machines, described)
	}
	return state, nil
}

func describeControlPlane(clusterObject, kcp object, machines int) *cluster.ControlPlane {
	// The topology controller overwrites a count that the topology sets, and leaves any other alone.
	owner, path := kcp, "spec.replicas"
	_, set := clusterObject.number(topologyReplicas)
	if set {
		owner, path = clusterObject, topologyReplicas
	}
	described := &cluster.ControlPlane{
		Name:   kcp.GetName(),
		Field:  fieldOf(owner, path),
		Busy:   controlPlaneObstacle(clusterObject, kcp, machines).Message,
		Paused: paused(clusterObject, kcp),
	}
	described.Field.GitOps = gitops.Owner(owner, gitops.Path(path))
	described.Replicas, _ = owner.number(path)
	for _, kind := range []string{"ScalingUp", "ScalingDown"} {
		message, holds := kcp.condition(kind)
		if holds {
			described.Progress = message
		}
	}
	return described
}

func fieldOf(owner object, path string) cluster.Field {
	return cluster.Field{Kind: owner.GetKind(), Name: owner.GetName(), UID: string(owner.GetUID()), Path: path}
}

// paused names the first of the objects that is.
func paused(objects ...object) string {
	for _, o := range objects {
		if o.field("spec.paused") == true || o.annotated(pausedAnnotation) {
			return o.GetKind() + " " + o.GetName()
		}
	}
	return ""
}

func controlPlaneObstacle(clusterObject, kcp object, machines int) cluster.Obstacle {
	_, rollingOut := kcp.condition("RollingOut")
	_, remediating := kcp.condition("Remediating")
	replicas, _ := kcp.number("status.replicas")
	// Only v1beta1 has this count. Its successor leaves out Machines that are too new to have been judged.
	updated, counted := kcp.number("status.updatedReplicas")
	observed, _ := kcp.number("status.observedGeneration")
	wanted := clusterObject.text("spec.topology.version")
	switch {
	case clusterObject.GetDeletionTimestamp() != nil || kcp.GetDeletionTimestamp() != nil:
		return obstacle("it is being deleted")
	case wanted != "" && wanted != kcp.text("spec.version"):
		return obstacle("an upgrade to " + wanted + " is waiting to reach it")
	case rollingOut, counted && updated < replicas && replicas == machines:
		return obstacle("a rollout is under way")
	case remediating:
		return obstacle("a Machine is being remediated")
	case int64(observed) < kcp.GetGeneration():
		return reconcilePending()
	}
	return cluster.Obstacle{}
}

func obstacle(message string) cluster.Obstacle { return cluster.Obstacle{Message: message} }

func reconcilePending() cluster.Obstacle {
	const message = "its controller has not yet observed the latest change"
	return cluster.Obstacle{Reason: cluster.ReconcilePending, Message: message}
}

// available falls back on the conditions of releases before v1.9, whose Ready leaves the Node out.
func available(machine object) bool {
	holds := func(kind string) bool { _, holds := machine.condition(kind); return holds }
	conditions := machine.items("status.v1beta2.conditions", "status.conditions")
	if slices.ContainsFunc(conditions, func(c object) bool { return c.text("type") == "Available" }) {
		return holds("Available")
	}
	return holds("Ready") && holds("NodeHealthy")
}

func describeMachine(o object) Machine {
	machine := Machine{
		Machine: cluster.Machine{
			Name:              o.GetName(),
			UID:               string(o.GetUID()),
			Phase:             o.text("status.phase"),
			Version:           o.text("spec.version"),
			Deleting:          o.GetDeletionTimestamp() != nil,
			MarkedForDeletion: o.annotated(deleteAnnotation),
			MarkedByUs:        o.GetAnnotations()[deleteAnnotation] == annotationValue,
			HasPreDrainHook:   o.annotated(preDrainHook),
			Node:              o.text("status.nodeRef.name"),
			Created:           o.GetCreationTimestamp().Time,
			Available:         available(o),
			Remediating:       o.annotated(remediateAnnotation),
			SkipsDrain:        o.annotated(skipDrainAnnotation),
		},
		ProviderID: o.text("spec.providerID"),
		Zone:       o.text("spec.failureDomain"),
	}
	machine.CertificatesExpire, _ = time.Parse(time.RFC3339, o.text("status.certificatesExpiryDate"))
	machine.BackendDrained = o.annotated(lb.DrainedAnnotation)
	machine.HasPreTerminateHook = o.annotated(preTerminateHook)
	machine.Infrastructure = o.text("spec.infrastructureRef.name")
	_, machine.APIServerHealthy = o.condition("APIServerPodHealthy")
	if machine.Deleting {
		machine.Progress, _ = o.condition("Deleting")
	}
	machine.Addresses = addressesOf(o, "InternalIP")
	machine.OtherAddresses = addressesOf(o, "ExternalIP", "InternalDNS", "ExternalDNS") // The likeliest to work first.
	return machine
}
