package rollout

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store/leasestore"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// clusterState is what a series knows about one of the clusters that it covers.
type clusterState struct {
	expiry.ClusterMachines
	// object is nil for the cluster of an inventory.
	object     *capi.Cluster
	unfinished *store.Record
	// forbidden is true when we may not read its lock, and so may not change it.
	forbidden bool
	// snapshot is nil until its health has been checked.
	snapshot *cluster.Snapshot
	// plans go by [batch.key].
	plans map[string]*batchPlan
}

type clusterKey struct{ namespace, name string }

func (c *clusterState) key() clusterKey { return clusterKey{c.Target.Namespace, c.Target.Name} }

func keyOf(v expiry.Verdict) clusterKey { return clusterKey{v.Namespace, v.Cluster} }

// prefix names the cluster at the start of a note.
func (c *clusterState) prefix() string {
	if c.object == nil {
		return ""
	}
	return c.Target.Namespace + "/" + c.Target.Name + ": "
}

func (s *series) clusterOf(v expiry.Verdict) *clusterState {
	return s.clusters[slices.IndexFunc(s.clusters, func(c *clusterState) bool { return c.key() == keyOf(v) })]
}

func (s *series) machines() []expiry.ClusterMachines {
	all := make([]expiry.ClusterMachines, len(s.clusters))
	for i, c := range s.clusters {
		all[i] = c.ClusterMachines
	}
	return all
}

// connect returns the clients of a cluster, and a function that releases them.
func (s *series) connect(state *clusterState) (*live.Cluster, func()) {
	if state.object == nil {
		return s.root, func() {}
	}
	c := s.root.Workload(state.object)
	return c, c.Close
}

// inParallel calls work for each cluster, and returns the first error.
func inParallel(clusters []*clusterState, work func(*clusterState) error) error {
	var group errgroup.Group
	group.SetLimit(clustersAtOnce)
	for _, c := range clusters {
		group.Go(func() error { return work(c) })
	}
	return group.Wait()
}

// readClusters reads the machines and the unfinished operations, and returns the time by the apiserver's clock.
func (s *series) readClusters(ctx context.Context) (time.Time, error) {
	if s.root.Hosts != nil {
		return s.readInventoryCluster(ctx)
	}
	namespace := s.root.Namespace
	if s.AllNamespaces {
		namespace = ""
	}
	found, err := s.listGroups(ctx, namespace)
	if err != nil {
		return time.Time{}, err
	}
	s.report.Target = s.root.Target
	s.clusters = nil
	for _, f := range found {
		target := cluster.Target{Name: f.Name, Namespace: f.Namespace, Context: s.root.Target.Context}
		machines := expiry.ClusterMachines{Target: target, Groups: f.Groups}
		s.clusters = append(s.clusters, &clusterState{ClusterMachines: machines, object: f.Cluster})
	}
	err = s.readRecords(ctx, namespace)
	if err != nil {
		return time.Time{}, err
	}
	s.readNodeAges(ctx)
	return s.root.ContextAPI.Now(), nil
}

func (s *series) listGroups(ctx context.Context, namespace string) ([]capi.ClusterGroups, error) {
	management, err := s.root.Management(ctx, s.Cluster)
	err = cmp.Or(err, s.root.Resolve(ctx, s.Cluster))
	if err != nil {
		return nil, s.root.OrDistribution(ctx, err)
	}
	if s.root.Cluster == nil {
		return management.ListGroups(ctx, namespace, s.Selector)
	}
	groups, err := s.root.Cluster.Groups(ctx)
	return []capi.ClusterGroups{{Cluster: s.root.Cluster, Groups: groups}}, err
}

// readRecords finds the unfinished operations in one list. The CronJob may list no Leases, so it gets each by name.
func (s *series) readRecords(ctx context.Context, namespace string) error {
	records, err := leasestore.List(ctx, s.root.ContextAPI, namespace)
	if !apierrors.IsForbidden(err) {
		for _, c := range s.clusters {
			c.unfinished = records[leasestore.ForCluster(c.object).String()]
		}
		return err
	}
	return inParallel(s.clusters, func(c *clusterState) (err error) {
		c.unfinished, err = leasestore.ForCluster(c.object).Peek(ctx)
		if !apierrors.IsForbidden(err) {
			return err
		}
		c.forbidden = true
		printRBAC := s.root.HintsFor(c.Target).CommandLine("rollout", "--print-rbac")
		obstacle := cluster.Obstacle{
			Message: "this account has no rights on its Cluster; " + printRBAC + " prints them",
		}
		for i := range c.Groups {
			c.Groups[i].Obstacle = obstacle
		}
		return nil
	})
}

// readNodeAges keeps the ages right after clusterctl move, which creates every Machine object anew.
func (s *series) readNodeAges(ctx context.Context) {
	failures := make([]error, len(s.clusters))
	_ = inParallel(s.clusters, func(c *clusterState) error {
		if s.expired() && expiry.HasPolicy([]expiry.ClusterMachines{c.ClusterMachines}, s.Policy) {
			failures[slices.Index(s.clusters, c)] = c.object.ReadNodeAges(ctx, c.Groups)
		}
		return nil
	})
	for i, err := range failures {
		if err != nil {
			s.notef("%sits Nodes cannot be read, so a Machine that was moved here may be older than it looks: %v",
				s.clusters[i].prefix(), err)
		}
	}
}

func (s *series) readInventoryCluster(ctx context.Context) (time.Time, error) {
	snapshot := s.root.Observe(ctx, operation.View{})
	if snapshot.Distribution != nil {
		return time.Time{}, health.RefuseDistribution(snapshot.Distribution.Name)
	}
	state := &clusterState{ClusterMachines: s.machinesOf(s.root, snapshot), snapshot: snapshot}
	if len(snapshot.Nodes) == 0 {
		return time.Time{}, &health.Refusal{Reason: "no control-plane node can be found", Findings: state.Blockers}
	}
	var err error
	if snapshot.Operation != nil { // With the API down there is none, and certificates can still be renewed.
		state.unfinished, err = s.root.Lease().Peek(ctx)
	}
	s.report.Target = snapshot.Target
	s.clusters = []*clusterState{state}
	return snapshot.Time, err
}

func (s *series) machinesOf(c *live.Cluster, snapshot *cluster.Snapshot) expiry.ClusterMachines {
	maxAge := ""
	if c.Hosts != nil {
		maxAge = c.Hosts.Inventory.Vars.Get(expiry.MaxAgeAnnotation)
	}
	return expiry.MachinesOf(snapshot, maxAge, c.Hints())
}
