package capi

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

const (
	topologyDeployments = "spec.topology.workers.machineDeployments"
	topologyNameLabel   = "topology.cluster.x-k8s.io/deployment-name"
	autoscalerMinimum   = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"
	managedReplicas     = "cluster.x-k8s.io/replicas-managed-by"
	skipRemediation     = "cluster.x-k8s.io/skip-remediation"
	poolLabel           = "cluster.x-k8s.io/pool-name"
)

// machineInfo is the part of a Machine that is kept in memory while the rest of the list is read.
type machineInfo struct {
	cluster.Machine
	// clusterKey is its Cluster's namespace and name.
	clusterKey     string
	owner          metav1.OwnerReference
	labels         labels.Set
	paused, exempt bool
	// version and addresses are kept for the control plane only.
	version   string
	addresses []string
}

func newMachineInfo(o object) machineInfo {
	m := machineInfo{
		Machine:    describeMachine(o).Machine,
		clusterKey: o.GetNamespace() + "/" + o.text("spec.clusterName"),
		labels:     o.GetLabels(),
		paused:     o.annotated(pausedAnnotation),
		exempt:     o.annotated(skipRemediation),
	}
	m.inherit(o)
	if m.labels.Has(controlPlaneLabel) {
		m.version = o.text("spec.version")
		m.addresses = allAddresses(o)
	}
	owner := metav1.GetControllerOf(o)
	pool := m.labels[poolLabel]
	if owner != nil {
		m.owner = *owner
	} else if pool != "" {
		m.owner = metav1.OwnerReference{Kind: "MachinePool", Name: pool}
	}
	return m
}

// inherit takes the maximum age from the first of the objects that sets one.
func (m *machineInfo) inherit(from ...object) {
	for _, o := range from {
		if m.MaxAgeFrom == "" && o.annotated(rollout.MaxAgeAnnotation) {
			m.MaxAge, m.MaxAgeFrom = o.GetAnnotations()[rollout.MaxAgeAnnotation], o.GetKind()+" "+o.GetName()
		}
	}
}

// clusterObjects is one Cluster's objects.
type clusterObjects struct {
	clusterObject object
	version       string
	owners        []object
	machines      []machineInfo
}

// groups returns the control plane first, and the rest in the order of their names.
func (f *clusterObjects) groups() []cluster.Group {
	groups, chains := f.ownerGroups()
	slices.SortFunc(f.machines, func(a, b machineInfo) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	checks := f.healthChecks()
	firstOwner := map[*cluster.Group]string{}
	for _, m := range f.machines {
		chain := chains[string(m.owner.UID)]
		key := m.owner.Kind + "/" + m.owner.Name
		if chain != nil {
			key = string(chain[len(chain)-1].GetUID())
		}
		if groups[key] == nil {
			groups[key] = unmanagedGroup(m.owner)
		}
		group := groups[key]
		m.inherit(chain...)
		m.inherit(f.clusterObject)
		m.HoldsEndpoint = chain != nil && group.IsControlPlane() &&
			holdsEndpoint(f.clusterObject, chain[0], m.addresses)
		m.Remediable = !m.exempt && slices.ContainsFunc(checks, func(s labels.Selector) bool {
			return s.Matches(m.labels)
		})
		firstOwner[group] = cmp.Or(firstOwner[group], m.owner.Name)
		if firstOwner[group] != m.owner.Name { // Its Machines belong to several MachineSets.
			group.Obstacle = cmp.Or(group.Obstacle, obstacle("a rollout is under way"))
		}
		if m.paused {
			group.Obstacle = cmp.Or(group.Obstacle, obstacle("Machine "+m.Name+" is paused"))
		}
		group.Machines = append(group.Machines, m.Machine)
	}
	var all []cluster.Group
	for _, group := range groups {
		all = append(all, *group)
	}
	slices.SortFunc(all, compareGroups)
	return all
}

// ownerGroups returns an empty group for each top-level owner, so that one which has lost its only Machine
// is still listed. chains holds each owner followed by its own controller, if any. Both are keyed by UID.
func (f *clusterObjects) ownerGroups() (groups map[string]*cluster.Group, chains map[string][]object) {
	byUID := map[string]object{}
	for _, o := range f.owners {
		if o.GetKind() != kindHealthCheck {
			byUID[string(o.GetUID())] = o
		}
	}
	groups = map[string]*cluster.Group{}
	chains = map[string][]object{}
	for uid, o := range byUID {
		chain := []object{o}
		owner := metav1.GetControllerOf(o)
		if owner != nil && byUID[string(owner.UID)].Unstructured != nil {
			chain = append(chain, byUID[string(owner.UID)])
		}
		chains[uid] = chain
		top := chain[len(chain)-1]
		key := string(top.GetUID())
		if groups[key] == nil {
			groups[key] = f.describe(top)
		}
		if len(chain) == 1 && owner != nil && owner.Kind != kindCluster {
			message := fmt.Sprintf("%s %s belongs to %s %s", o.GetKind(), o.GetName(), owner.Kind, owner.Name)
			groups[key].Obstacle = obstacle(message)
		}
	}
	return groups, chains
}

func compareGroups(a, b cluster.Group) int {
	switch {
	case a.IsControlPlane() == b.IsControlPlane():
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	case a.IsControlPlane():
		return -1
	}
	return 1
}

// unmanagedGroup returns the group for Machines that no known controller would replace.
func unmanagedGroup(owner metav1.OwnerReference) *cluster.Group {
	group := &cluster.Group{Kind: owner.Kind, Name: owner.Name}
	switch owner.Kind {
	case "":
		group.Kind = "None"
		group.Name = "-"
		group.Obstacle = obstacle("nothing owns it, so nothing would replace it")
	case "MachinePool":
		group.Obstacle = obstacle("how a MachinePool replaces a machine is up to its provider")
	default:
		group.Obstacle = obstacle("kubectl-cp cannot replace the Machines of a " + owner.Kind)
	}
	return group
}

// healthChecks returns the selectors of those that replace a Machine, rather than hand it to a remediator.
func (f *clusterObjects) healthChecks() []labels.Selector {
	var selectors []labels.Selector
	for _, o := range f.owners {
		external := o.field("spec.remediation.templateRef", "spec.remediationTemplate") != nil
		if o.GetKind() != kindHealthCheck || o.annotated(pausedAnnotation) || external {
			continue
		}
		var stated metav1.LabelSelector
		fields, _ := o.field("spec.selector").(map[string]any)
		if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &stated) != nil {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(&stated); err == nil {
			selectors = append(selectors, selector)
		}
	}
	return selectors
}

func (f *clusterObjects) describe(o object) *cluster.Group {
	group := &cluster.Group{Kind: o.GetKind(), Name: o.GetName(), UID: string(o.GetUID())}
	if group.Kind == kindControlPlane {
		kcp := describeControlPlane(f.clusterObject, o, f.count(o))
		group.Replicas = kcp.Replicas
		group.Field = kcp.Field
		group.Obstacle = controlPlaneObstacle(f.clusterObject, o, f.count(o))
		group.Rollout = f.rollout(o)
	} else {
		f.describeWorkers(o, group)
	}
	name := paused(f.clusterObject, o)
	if name != "" {
		group.Obstacle = obstacle(name + " is paused")
	}
	return group
}

func (f *clusterObjects) count(owner object) (n int) {
	for _, m := range f.machines {
		if m.owner.UID == owner.GetUID() {
			n++
		}
	}
	return n
}

func (f *clusterObjects) rollout(kcp object) *cluster.Rollout {
	// The topology controller overwrites a time that the topology sets, and leaves any other alone.
	owner, path := kcp, "spec.rollout.after"
	if f.clusterObject.text("spec.topology.controlPlane.rollout.after") != "" {
		owner, path = f.clusterObject, "spec.topology.controlPlane.rollout.after"
	} else if f.version == "v1beta1" {
		path = "spec.rolloutAfter"
	}
	surge := kcp.field("spec.rollout.strategy.rollingUpdate.maxSurge", "spec.rolloutStrategy.rollingUpdate.maxSurge")
	r := readRollout(owner, path)
	r.DeletesFirst = surge == int64(0) || surge == "0"
	return r
}

// readRollout describes the field at path, which holds the time before which Machines are replaced.
func readRollout(owner object, path string) *cluster.Rollout {
	r := &cluster.Rollout{Field: fieldOf(owner, path)}
	r.Field.GitOps = gitops.Writer(owner, gitops.Path(path))
	r.After, _ = time.Parse(time.RFC3339, owner.text(path))
	return r
}

func (f *clusterObjects) describeWorkers(o object, group *cluster.Group) {
	group.Field = fieldOf(o, "spec.replicas")
	group.Replicas, _ = o.number("spec.replicas")
	group.Field.GitOps = gitops.Owner(o, gitops.Path("spec.replicas"))
	for i, entry := range f.clusterObject.items(topologyDeployments) {
		name := entry.text("name")
		replicas, set := entry.number("replicas")
		if set && name == o.GetLabels()[topologyNameLabel] {
			group.Replicas = replicas
			group.Field = fieldOf(f.clusterObject, topologyDeployments+"."+strconv.Itoa(i)+".replicas")
			group.Field.GitOps = gitops.Owner(f.clusterObject,
				append(gitops.Path(topologyDeployments), gitops.Item(name), "f:replicas"))
		}
	}
	group.Scaler = group.Field.GitOps
	switch {
	case o.annotated(autoscalerMinimum):
		group.Scaler = "the autoscaler"
	case o.annotated(managedReplicas):
		group.Scaler = "an outside autoscaler"
	}
	group.Rollout = f.workersRollout(o)
	failedCheck := f.failedPreflightCheck(o)
	_, rollingOut := o.condition("RollingOut")
	own, _ := o.number("spec.replicas")
	observed, _ := o.number("status.observedGeneration")
	switch {
	case o.GetDeletionTimestamp() != nil || f.clusterObject.GetDeletionTimestamp() != nil:
		group.Obstacle = obstacle("it is being deleted")
	case rollingOut:
		group.Obstacle = obstacle("a rollout is under way")
	case failedCheck != "":
		group.Obstacle = obstacle(failedCheck)
	case int64(observed) < o.GetGeneration() || own != group.Replicas:
		group.Obstacle = reconcilePending()
	}
}

// workersRollout returns nil unless a time in the object itself would have all its Machines replaced.
func (f *clusterObjects) workersRollout(o object) *cluster.Rollout {
	onDelete := o.text("spec.rollout.strategy.type", "spec.strategy.type") == "OnDelete"
	setByTopology := slices.ContainsFunc(f.clusterObject.items(topologyDeployments), func(entry object) bool {
		return entry.text("name") == o.GetLabels()[topologyNameLabel] && entry.text("rollout.after") != ""
	})
	if o.GetKind() != cluster.KindMachineDeployment || onDelete || setByTopology {
		return nil
	}
	path := "spec.rollout.after"
	if f.version == "v1beta1" {
		path = "spec.rolloutAfter"
	}
	// The defaults are a maxSurge of 1 and a maxUnavailable of 0. The two cannot both be 0.
	unavailable := o.field("spec.rollout.strategy.rollingUpdate.maxUnavailable",
		"spec.strategy.rollingUpdate.maxUnavailable")
	r := readRollout(o, path)
	r.DeletesFirst = !slices.Contains([]any{nil, int64(0), "0", "0%"}, unavailable)
	for _, set := range f.owners {
		if metav1.IsControlledBy(set, o) && set.GetCreationTimestamp().After(r.NewestSet) {
			r.NewestSet = set.GetCreationTimestamp().Time
		}
	}
	return r
}
