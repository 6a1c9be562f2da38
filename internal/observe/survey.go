package observe

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const componentPods = "component in (" + kube.Etcd + "," + kube.APIServer + "," + kube.ControllerManager + "," + kube.Scheduler + ")"

// survey is the control plane's objects as one apiserver gave them.
type survey struct {
	conn   *kube.Conn
	nodes  []corev1.Node
	pods   []corev1.Pod
	leases []cluster.Lease
	readyz cluster.ProbeResult

	nodesErr, podsErr, leasesErr error
}

// takeSurvey costs the same few requests in a cluster of any size. The lists come from the
// apiserver's cache, which spares etcd a scan of every Node or Pod; the Leases come from etcd, and so
// prove that this apiserver is not cut off.
func (p *pass) takeSurvey(ctx context.Context, conn *kube.Conn) (survey, error) {
	s := survey{conn: conn}
	began := time.Now()
	var all sync.WaitGroup
	all.Go(func() { s.nodes, s.nodesErr = p.readNodes(ctx, conn) })
	all.Go(func() {
		options := metav1.ListOptions{LabelSelector: componentPods, ResourceVersion: "0"}
		list, err := conn.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, options)
		s.podsErr = err
		if err == nil {
			s.pods = list.Items
		}
	})
	all.Go(func() {
		s.readyz = p.askReadyz(ctx, question{topic: topicReadyz}, func() reply {
			asked := time.Now()
			answer := conn.Readyz(ctx)
			p.timed(asked, answer)
			return reply{answer: answer}
		}).answer
	})
	components := []string{kube.ControllerManager, kube.Scheduler}
	leases, errs := make([]*cluster.Lease, len(components)), make([]error, len(components))
	for i, component := range components {
		all.Go(func() { leases[i], errs[i] = readLease(ctx, conn, component) })
	}
	all.Wait()
	s.nodesErr = kube.ExplainTimeout(ctx, s.nodesErr)
	s.podsErr = kube.ExplainTimeout(ctx, s.podsErr)
	s.leasesErr = kube.ExplainTimeout(ctx, cmp.Or(errs...))
	for _, lease := range leases {
		if lease != nil {
			// The reply came no earlier than this, so a long look cannot make the Lease seem older than it was.
			lease.Read = p.API.Now().Add(-time.Since(began))
			s.leases = append(s.leases, *lease)
		}
	}

	gap := cmp.Or(s.nodesErr, s.podsErr, s.leasesErr)
	failure := s.failure()
	switch {
	case failure != nil && (s.nodesErr != nil || kube.Rejected(failure)):
		return s, failure
	case failure != nil: // This attempt got further than one that has no Nodes.
		return s, &apierrors.StatusError{ErrStatus: metav1.Status{Message: failure.Error()}}
	case gap != nil && !kube.Rejected(gap): // Only a list is late, from an apiserver that works.
		return s, fmt.Errorf("%w: %w", kube.ErrInconclusive, gap)
	case gap != nil:
		return s, gap
	case len(s.nodes) == 0 || s.readyz.Unhealthy():
		return s, kube.ErrInconclusive
	}
	return s, nil
}

// readNodes lists the control-plane Nodes from the cache. For a fresh look it then gets each by name,
// which etcd serves without a scan. One that the cache lacks is found by its pods, Machine or host.
func (p *pass) readNodes(ctx context.Context, conn *kube.Conn) ([]corev1.Node, error) {
	options := metav1.ListOptions{LabelSelector: kube.ControlPlaneRole, ResourceVersion: "0"}
	list, err := conn.CoreV1().Nodes().List(ctx, options)
	if err != nil {
		return nil, err
	}
	if !p.options.Fresh {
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

// failure is why this apiserver is of no use. A denial is no such reason, and neither is a list that
// is late or throttled while the Leases show that it reads from etcd.
func (s survey) failure() error {
	for _, err := range []error{s.nodesErr, s.podsErr, s.leasesErr} {
		if err == nil || apierrors.IsForbidden(err) {
			continue
		}
		reason := probe.Classify(err).Reason
		delayed := reason == cluster.ReasonTimeout || reason == cluster.ReasonThrottled
		if !delayed || s.leasesErr != nil {
			return err
		}
	}
	return nil
}

// answer says whether the apiserver serves reads.
func (s survey) answer() cluster.ProbeResult {
	answer := probe.Classify(s.failure())
	// /readyz reads from etcd as well, so if that passes, something else holds the Leases up.
	etcdHangs := probe.Classify(s.leasesErr).State == cluster.NoResponse && !s.readyz.OK()
	if etcdHangs && (s.nodesErr == nil || s.podsErr == nil) {
		answer.State = cluster.Failed
		answer.Cause = "it answers from its cache, but its reads from etcd hang"
	}
	return answer
}

func readLease(ctx context.Context, conn *kube.Conn, component string) (*cluster.Lease, error) {
	lease, err := conn.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, component, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && lease.Spec.RenewTime == nil { // Leader election is off.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	node, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	return &cluster.Lease{
		Component: component, Holder: node, Renewed: lease.Spec.RenewTime.Time,
		Duration: time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second,
	}, nil
}

// survey reads through the endpoint, and around it if it serves nothing.
func (p *pass) survey(ctx context.Context, detours func() []kube.DirectEndpoint) survey {
	if err := p.connect(ctx); err != nil {
		p.snapshot.API = &cluster.API{Answer: probe.Unknown(err)}
		p.gap(cluster.SourceNodes, err)
		p.gap(cluster.SourcePods, err)
		return survey{}
	}
	if p.API == nil {
		return survey{}
	}
	p.API.Login(ctx)
	s := within(ctx, p.limitFor("", p.deadline), func(ctx context.Context) survey {
		s, _ := kube.Read(ctx, p.API, p.takeSurvey)
		return s
	})
	api := &cluster.API{Answer: s.answer(), Readyz: s.readyz}
	// An error that we do not recognise may be the balancer's. Another way would not help with our login or our load.
	unrecognised := api.Answer.State == cluster.Unknown && api.Answer.Reason == ""
	if api.Answer.Unhealthy() || unrecognised {
		if ways := detours(); len(ways) > 0 {
			around := within(ctx, p.Timeout, func(ctx context.Context) survey {
				s, _ := kube.ReadWithFallback(ctx, p.API, ways, p.takeSurvey)
				return s
			})
			if around.conn != nil && around.failure() == nil {
				s, api.Detour = around, around.conn.DirectNode
			} else if len(around.nodes) > len(s.nodes) {
				s = around
			}
		}
	}
	if s.conn != nil && s.failure() == nil {
		p.conn = s.conn
	}
	p.describeKubeconfig(api)
	p.snapshot.API, p.snapshot.Leases, p.snapshot.Target.Server = api, s.leases, p.API.Server()
	for source, err := range map[cluster.Source]error{cluster.SourceNodes: s.nodesErr, cluster.SourcePods: s.podsErr, cluster.SourceLeases: s.leasesErr} {
		if err != nil {
			p.gap(source, err)
		}
	}
	return s
}

// connect fetches the workload cluster's kubeconfig, and etcd's credentials beside it.
func (p *pass) connect(ctx context.Context) error {
	if p.API != nil || p.Cluster == nil {
		return nil
	}
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() { p.credentialsFromSecrets(ctx) })
	return p.Connect(ctx)
}

func (p *pass) describeKubeconfig(api *cluster.API) {
	client, authorities := p.API.Certificates()
	if client != nil {
		api.Certificates = append(api.Certificates, cluster.Certificate{Name: "its client certificate", NotAfter: client.NotAfter})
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
