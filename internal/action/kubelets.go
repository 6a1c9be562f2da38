package action

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

// heartbeats holds when each node last renewed its Lease, by the node's own clock.
type heartbeats map[string]time.Time

func heartbeatsOf(leases []coordinationv1.Lease) heartbeats {
	beats := heartbeats{}
	for _, lease := range leases {
		// The Lease of a Node that has been deleted lingers until the garbage collector comes by.
		if lease.Spec.RenewTime != nil && len(lease.OwnerReferences) > 0 {
			beats[lease.Name] = lease.Spec.RenewTime.Time
		}
	}
	return beats
}

// silentSince returns the nodes that have not renewed since an earlier reading. Comparing each
// node with itself makes their clocks irrelevant.
func (now heartbeats) silentSince(earlier heartbeats, exempt []string) []string {
	var silent []string
	for node, renewed := range now {
		before, known := earlier[node]
		if known && !renewed.After(before) && !slices.Contains(exempt, node) {
			silent = append(silent, node)
		}
	}
	slices.Sort(silent)
	return silent
}

func (t task) verifyKubelets(ctx context.Context) error {
	key := t.op.ID + "/" + t.target.Name
	earlier, started := t.heartbeatsAtStop[key]
	// The first reading must be current. A later one from the cache can only be too old, which passes nothing.
	options := metav1.ListOptions{}
	if started {
		options.ResourceVersion = "0"
	}
	leases, err := kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (*coordinationv1.LeaseList, error) {
		return conn.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, options)
	})
	if err != nil {
		return err
	}
	now := heartbeatsOf(leases.Items)
	if !started {
		earlier = now
		t.heartbeatsAtStop = map[string]heartbeats{key: now}
	}
	silent := now.silentSince(earlier, params[plan.KubeletsParams](t).Exempt)
	if len(silent) == 0 {
		t.heartbeatsAtStop = nil
		return nil
	}
	names := prose.ShortList(silent)
	return retry.InProgress("no heartbeat yet from %s since the apiserver on %s stopped", names, t.target.Name)
}
