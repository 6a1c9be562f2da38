package observe

import (
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// heartbeatGrace, on top of a Lease's duration, is what the node controller allows by default.
	heartbeatGrace = 10 * time.Second
	// workersAsked is how many workers' kubelets stand for all.
	workersAsked = 2
	kubeletCheck = "whether each apiserver reaches the kubelets"
)

// readHeartbeats reads the workers' Leases in one request. It also returns a few workers that are sure to be up.
func (ob *observation) readHeartbeats(ctx context.Context) (heartbeats *cluster.Heartbeats, live []string) {
	const what = "the workers' heartbeats"
	asked := ob.Now() // A slow reply must not make the Leases seem older.
	list, ok := read(ctx, ob, what, func(ctx context.Context) (*coordinationv1.LeaseList, error) {
		leases := ob.conn.CoordinationV1().Leases(corev1.NamespaceNodeLease)
		return leases.List(ctx, metav1.ListOptions{Limit: sampleSize})
	})
	if !ok {
		return nil, nil
	}
	if list.Continue != "" {
		ob.notChecked(what, cluster.ProbeResult{Cause: fmt.Sprintf("all but the first %d", sampleSize)})
	}
	heartbeats = &cluster.Heartbeats{}
	for i := range list.Items {
		lease := &list.Items[i]
		h := ob.hostNamed(lease.Name)
		// A Lease without an owner has outlived its Node, or the Node has yet to register.
		if h != nil && h.node != nil || len(lease.OwnerReferences) == 0 || lease.Spec.RenewTime == nil {
			continue
		}
		heartbeats.Workers++
		age := asked.Sub(lastWritten(&lease.ObjectMeta, lease.Spec.RenewTime.Time))
		duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
		switch {
		case age > duration+heartbeatGrace:
			heartbeats.Silent = append(heartbeats.Silent, lease.Name)
		case age < duration/3 && len(live) < workersAsked: // A kubelet renews after a quarter of the duration.
			live = append(live, lease.Name)
		}
	}
	return heartbeats, live
}

// lastWritten is when an object last changed by the apiserver's clock, or stated if that is later.
// A time that a client has stated is only as good as the client's clock.
func lastWritten(object *metav1.ObjectMeta, stated time.Time) time.Time {
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.Time.After(stated) {
			stated = entry.Time.Time
		}
	}
	return stated
}

// probeKubeletAccess has each apiserver call one kubelet, and a few more if any call fails. That tells an apiserver
// that reaches none from a kubelet that none reaches.
func (ob *observation) probeKubeletAccess(ctx context.Context, servers []apiServer, workers []string) {
	kubelets := slices.Clone(workers)
	for _, h := range ob.allHosts {
		if h.node == nil || h.object == nil || len(kubelets) > workersAsked {
			continue
		}
		if h.node.Kubelet.OK() || h.node.Kubelet.Reason == cluster.ReasonKubeletRejected {
			kubelets = append(kubelets, h.name)
		}
	}
	if len(kubelets) == 0 {
		return
	}
	first := within(ctx, ob.deadline/3, func(ctx context.Context) []cluster.ProbeResult {
		return inParallel(servers, func(s apiServer) cluster.ProbeResult {
			// An apiserver's own kubelet would not show that it can reach beyond its host.
			other := slices.IndexFunc(kubelets, func(name string) bool { return name != s.duties.Node })
			return callKubelet(ctx, s, kubelets[max(other, 0)])
		})
	})
	if !slices.ContainsFunc(first, func(r cluster.ProbeResult) bool { return !r.OK() }) {
		return
	}
	results := inParallel(kubelets, func(kubelet string) []cluster.ProbeResult {
		return ob.askTwice(ctx, servers, func(ctx context.Context, s apiServer) cluster.ProbeResult {
			return callKubelet(ctx, s, kubelet)
		})
	})
	for i, s := range servers {
		s.duties.Kubelets = map[string]cluster.ProbeResult{}
		for j, kubelet := range kubelets {
			s.duties.Kubelets[kubelet] = results[j][i]
		}
		if !slices.ContainsFunc(results, func(r []cluster.ProbeResult) bool { return r[i].State != cluster.Unknown }) {
			ob.notChecked(kubeletCheck, results[0][i])
		}
	}
}

// callKubelet is OK if the kubelet takes the apiserver's call, whatever it says of its own health.
func callKubelet(ctx context.Context, s apiServer, node string) cluster.ProbeResult {
	result := s.Node(node).Health(ctx, "/healthz")
	switch {
	case result.Reason == cluster.ReasonCheckFailed:
		return cluster.ProbeResult{State: cluster.OK}
	case result.Reason == cluster.ReasonKubeletRejected, cannotConnect(result):
		result.State = cluster.Failed
	}
	return result
}
