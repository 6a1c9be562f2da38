package observe

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const componentPods = "component in (etcd,kube-apiserver,kube-controller-manager,kube-scheduler)"

// apiObjects is the control plane's objects, as one apiserver returned them.
type apiObjects struct {
	conn   *kube.Conn
	nodes  []corev1.Node
	pods   []corev1.Pod
	leases []cluster.Lease
	readyz cluster.ProbeResult

	nodesErr, podsErr, leasesErr error
}

// readObjects costs the same few requests in a cluster of any size. The lists come from the
// apiserver's cache, which spares etcd a scan of every Node or Pod; the Leases come from etcd, and so
// prove that this apiserver is not cut off.
func (ob *observation) readObjects(ctx context.Context, conn *kube.Conn) (apiObjects, error) {
	objects := apiObjects{conn: conn}
	began := time.Now()
	var all sync.WaitGroup
	all.Go(func() { objects.nodes, objects.nodesErr = ob.readNodes(ctx, conn) })
	all.Go(func() {
		options := metav1.ListOptions{LabelSelector: componentPods, ResourceVersion: "0"}
		list, err := conn.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, options)
		objects.podsErr = err
		if err == nil {
			objects.pods = list.Items
		}
	})
	all.Go(func() {
		objects.readyz = ob.probeReadyz(ctx, probeKey{kind: kindReadyz}, func() reply {
			asked := time.Now()
			result := conn.Readyz(ctx)
			ob.recordLatency(asked, result)
			return reply{result: result}
		}).result
	})
	components := []string{kube.ControllerManager, kube.Scheduler}
	leases, errs := make([]*cluster.Lease, len(components)), make([]error, len(components))
	for i, component := range components {
		all.Go(func() { leases[i], errs[i] = readLease(ctx, conn, metav1.NamespaceSystem, component) })
	}
	all.Wait()
	objects.nodesErr = kube.ExplainTimeout(ctx, objects.nodesErr)
	objects.podsErr = kube.ExplainTimeout(ctx, objects.podsErr)
	objects.leasesErr = kube.ExplainTimeout(ctx, cmp.Or(errs...))
	for _, lease := range leases {
		if lease != nil {
			// The reply came no earlier than this, so a slow observation cannot make the Lease seem older than it was.
			lease.Read = ob.API.Now().Add(-time.Since(began))
			objects.leases = append(objects.leases, *lease)
		}
	}

	readErr := cmp.Or(objects.nodesErr, objects.podsErr, objects.leasesErr)
	failure := objects.failure()
	switch {
	case failure != nil && (objects.nodesErr != nil || kube.Rejected(failure)):
		return objects, failure
	case failure != nil: // This attempt got further than one that has no Nodes.
		return objects, &apierrors.StatusError{ErrStatus: metav1.Status{Message: failure.Error()}}
	case readErr != nil && !kube.Rejected(readErr): // Only a list is late, from an apiserver that works.
		return objects, fmt.Errorf("%w: %w", kube.ErrInconclusive, readErr)
	case apierrors.IsForbidden(readErr) && ob.observer.denials.Add(1) == 1:
		// An apiserver whose etcd member has lost its data knows no role bindings, and would hide that fault.
		return objects, fmt.Errorf("%w: %w", kube.ErrInconclusive, readErr)
	case readErr != nil:
		return objects, readErr
	case len(objects.nodes) == 0 || objects.readyz.Unhealthy():
		return objects, kube.ErrInconclusive
	}
	ob.observer.denials.Store(0)
	return objects, nil
}

// readNodes lists the control-plane Nodes from the cache. With Options.Fresh it then gets each by name, which etcd
// serves without a scan. A Node that the cache lacks is found by its pods, Machine or host.
func (ob *observation) readNodes(ctx context.Context, conn *kube.Conn) ([]corev1.Node, error) {
	options := metav1.ListOptions{LabelSelector: kube.ControlPlaneRole, ResourceVersion: "0"}
	list, err := conn.CoreV1().Nodes().List(ctx, options)
	if err != nil {
		return nil, err
	}
	if !ob.options.Fresh {
		return list.Items, nil
	}
	current := make([]*corev1.Node, len(list.Items))
	errs := make([]error, len(list.Items))
	var all sync.WaitGroup
	for i, cached := range list.Items {
		all.Go(func() { current[i], errs[i] = conn.CoreV1().Nodes().Get(ctx, cached.Name, metav1.GetOptions{}) })
	}
	all.Wait()
	var nodes []corev1.Node
	for i, node := range current {
		switch {
		case apierrors.IsNotFound(errs[i]):
		case errs[i] != nil:
			return nil, errs[i]
		case metav1.HasLabel(node.ObjectMeta, kube.ControlPlaneRole):
			nodes = append(nodes, *node)
		}
	}
	return nodes, nil
}

// failure says why this apiserver cannot be used. A denial does not count, and neither does a list that
// is late or throttled while the Leases show that it reads from etcd.
func (objects apiObjects) failure() error {
	for _, err := range []error{objects.nodesErr, objects.podsErr, objects.leasesErr} {
		if err == nil || apierrors.IsForbidden(err) {
			continue
		}
		reason := probe.Classify(err).Reason
		delayed := reason == cluster.ReasonTimeout || reason == cluster.ReasonThrottled
		if !delayed || objects.leasesErr != nil {
			return err
		}
	}
	return nil
}

// result says whether the apiserver serves reads.
func (objects apiObjects) result() cluster.ProbeResult {
	result := probe.Classify(objects.failure())
	// /readyz reads from etcd as well, so if that passes, something else holds the Leases up.
	etcdHangs := probe.Classify(objects.leasesErr).State == cluster.NoResponse && !objects.readyz.OK()
	if etcdHangs && (objects.nodesErr == nil || objects.podsErr == nil) {
		result.State = cluster.Failed
		result.Cause = "it answers from its cache, but its reads from etcd hang"
	}
	return result
}

func readLease(ctx context.Context, conn *kube.Conn, namespace, name string) (*cluster.Lease, error) {
	lease, err := conn.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) { // Leader election is off.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return describeLease(lease), nil
}

// describeLease returns nil for a Lease that was never held.
func describeLease(lease *coordinationv1.Lease) *cluster.Lease {
	if lease.Spec.RenewTime == nil {
		return nil
	}
	node, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	return &cluster.Lease{
		Component: lease.Name,
		Holder:    node,
		Renewed:   lease.Spec.RenewTime.Time,
		Acquired:  ptr.Deref(lease.Spec.AcquireTime, metav1.MicroTime{}).Time,
		Duration:  time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second,
	}
}

// listObjects reads through the API endpoint, and from single apiservers if the endpoint serves nothing.
func (ob *observation) listObjects(ctx context.Context, directEndpoints func() []kube.DirectEndpoint) apiObjects {
	if err := ob.connect(ctx); err != nil {
		ob.snapshot.API = &cluster.API{Answer: probe.Unknown(err)}
		ob.addReadError(cluster.SourceNodes, err)
		ob.addReadError(cluster.SourcePods, err)
		return apiObjects{}
	}
	if ob.API == nil {
		return apiObjects{}
	}
	ob.API.Login(ctx)
	objects := within(ctx, ob.limitFor("", ob.deadline), func(ctx context.Context) apiObjects {
		objects, _ := kube.Read(ctx, ob.API, ob.readObjects)
		return objects
	})
	api := &cluster.API{Answer: objects.result(), Readyz: objects.readyz}
	// An unrecognised error may be the load balancer's. Another apiserver would not help with a 401 or a 429.
	unrecognised := api.Answer.State == cluster.Unknown && api.Answer.Reason == ""
	if api.Answer.Unhealthy() || unrecognised {
		objects = ob.listDirectly(ctx, directEndpoints(), objects, api)
	}
	if objects.conn != nil && objects.failure() == nil {
		ob.conn = objects.conn
	}
	ob.describeKubeconfig(api)
	ob.snapshot.API = api
	ob.snapshot.Leases = objects.leases
	ob.snapshot.Target.Server = ob.API.Server()
	ob.addReadError(cluster.SourceNodes, objects.nodesErr)
	ob.addReadError(cluster.SourcePods, objects.podsErr)
	ob.addReadError(cluster.SourceLeases, objects.leasesErr)
	return objects
}

// listDirectly asks single apiservers, and returns the better of their result and the endpoint's.
// If one of them works, it is named in api.
func (ob *observation) listDirectly(
	ctx context.Context, apiServers []kube.DirectEndpoint, viaEndpoint apiObjects, api *cluster.API,
) apiObjects {
	if len(apiServers) == 0 {
		return viaEndpoint
	}
	ctx, cancel := context.WithTimeout(ctx, ob.Timeout)
	defer cancel()
	direct, _ := kube.ReadWithFallback(ctx, ob.API, apiServers, ob.readObjects)
	if direct.conn != nil && direct.failure() == nil {
		api.Detour = direct.conn.DirectNode
		return direct
	}
	if len(direct.nodes) > len(viaEndpoint.nodes) {
		return direct
	}
	return viaEndpoint
}

// connect fetches the workload cluster's kubeconfig, and etcd's credentials beside it.
func (ob *observation) connect(ctx context.Context) error {
	if ob.API != nil || ob.Cluster == nil {
		return nil
	}
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() { ob.credentialsFromSecrets(ctx) })
	return ob.Connect(ctx)
}

func (ob *observation) describeKubeconfig(api *cluster.API) {
	client, authorities := ob.API.Certificates()
	if client != nil {
		api.Certificates = append(api.Certificates, cluster.Certificate{
			Name:     "its client certificate",
			NotAfter: client.NotAfter,
		})
	}
	var lastCA time.Time // A bundle is good for as long as any of its CAs.
	for _, ca := range authorities {
		api.CAs = append(api.CAs, hostfacts.Fingerprint(ca))
		if ca.NotAfter.After(lastCA) {
			lastCA = ca.NotAfter
		}
	}
	if !lastCA.IsZero() {
		api.Certificates = append(api.Certificates, cluster.Certificate{Name: "the cluster's CA", NotAfter: lastCA})
	}
}

func within[T any](ctx context.Context, limit time.Duration, ask func(context.Context) T) T {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return ask(ctx)
}
