package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/reach"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const componentPods = "component in (" + kube.Etcd + "," + kube.APIServer + "," + kube.ControllerManager + "," + kube.Scheduler + ")"

// survey is the control plane's objects as one apiserver gave them.
type survey struct {
	conn   *kube.Conn
	nodes  []corev1.Node
	pods   []corev1.Pod
	leases []cluster.Lease
	readyz cluster.Answer

	nodesErr, podsErr, leasesErr error
}

// takeSurvey costs the same five requests in a cluster of any size. The lists come from the
// apiserver's cache, which spares a wait for it to catch up; the Leases come from etcd, and so
// prove that this apiserver is not cut off.
func (p *pass) takeSurvey(ctx context.Context, conn *kube.Conn) (survey, error) {
	s := survey{conn: conn}
	var all sync.WaitGroup
	all.Go(func() {
		options := metav1.ListOptions{LabelSelector: kube.ControlPlaneRole, ResourceVersion: "0"}
		if p.Fresh {
			options.ResourceVersion = ""
		}
		list, err := conn.CoreV1().Nodes().List(ctx, options)
		if s.nodesErr = err; err == nil {
			s.nodes = list.Items
		}
	})
	all.Go(func() {
		list, err := conn.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: componentPods, ResourceVersion: "0"})
		if s.podsErr = err; err == nil {
			s.pods = list.Items
		}
	})
	all.Go(func() { s.readyz = conn.Readyz(ctx) })
	components := []string{kube.ControllerManager, kube.Scheduler}
	leases, errs := make([]*cluster.Lease, len(components)), make([]error, len(components))
	for i, component := range components {
		all.Go(func() { leases[i], errs[i] = readLease(ctx, conn, component) })
	}
	all.Wait()
	s.leasesErr = cmp.Or(errs...)
	for _, lease := range leases {
		if lease != nil {
			s.leases = append(s.leases, *lease)
		}
	}

	switch err := s.failure(); {
	case err != nil && s.nodesErr != nil:
		return s, err
	case err == nil && cmp.Or(s.nodesErr, s.podsErr, s.leasesErr) != nil:
		return s, cmp.Or(s.nodesErr, s.podsErr, s.leasesErr)
	case err != nil:
		return s, &apierrors.StatusError{ErrStatus: metav1.Status{Message: err.Error()}}
	case len(s.nodes) == 0 || s.readyz.Broken():
		return s, kube.ErrDoubtful
	}
	return s, nil
}

// failure is why this apiserver is of no use. A denial is no such reason.
func (s survey) failure() error {
	for _, err := range []error{s.nodesErr, s.podsErr, s.leasesErr} {
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	return nil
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
func (p *pass) survey(ctx context.Context, detours func() []kube.Detour) survey {
	if err := p.connect(ctx); err != nil {
		p.snapshot.API = &cluster.API{Answer: reach.Unseen(err)}
		p.gap(cluster.SourceNodes, err)
		p.gap(cluster.SourcePods, err)
		return survey{}
	}
	if p.API == nil {
		return survey{}
	}
	p.API.Login(ctx)
	began := time.Now()
	s := within(ctx, p.Timeout, func(ctx context.Context) survey {
		s, _ := kube.Read(ctx, p.API, p.takeSurvey)
		return s
	})
	p.surveyTook = time.Since(began)
	api := &cluster.API{Answer: reach.Judge(s.failure()), Readyz: s.readyz}
	if s.failure() != nil && s.nodesErr == nil && api.Answer.State == cluster.Silent {
		api.Answer = cluster.Answer{State: cluster.Failed, Cause: "it answers from its cache, but its reads from etcd hang"}
	}
	if api.Answer.Broken() {
		if ways := detours(); len(ways) > 0 {
			around := within(ctx, p.Timeout, func(ctx context.Context) survey {
				s, _ := kube.ReadAround(ctx, p.API, ways, p.takeSurvey)
				return s
			})
			if around.conn != nil && around.failure() == nil {
				s, api.Detour = around, around.conn.Detour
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
	config, err := p.Cluster.Kubeconfig(ctx)
	if apierrors.IsNotFound(err) {
		return errors.New("Cluster API has not written its kubeconfig Secret yet") //nolint:staticcheck // A name.
	}
	if err != nil {
		return err
	}
	if p.API, err = kube.New(config); err != nil {
		return fmt.Errorf("the Cluster's %w", err)
	}
	p.ownsAPI = true
	return nil
}

func (p *pass) describeKubeconfig(api *cluster.API) {
	client, authorities := p.API.Certificates()
	if client != nil {
		api.Certificates = append(api.Certificates, cluster.Certificate{Name: "its client certificate", NotAfter: client.NotAfter})
	}
	var lastCA time.Time // A bundle is good for as long as any of its CAs.
	for _, ca := range authorities {
		api.CAs = append(api.CAs, host.Fingerprint(ca))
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
