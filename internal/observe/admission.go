package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube/admission"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// sampleSize bounds the lists whose length grows with the cluster.
const sampleSize = 500

// admissionProbe is one look at a cluster's admission.
type admissionProbe struct {
	*observation
	hooks      []admission.Hook
	namespaces admission.Namespaces
	// down holds, for each of the hooks, why it cannot be called, if its objects alone show that.
	down []string
}

// probeAdmission finds the webhooks whose backends are gone, and tries writes in dry runs for all else.
func (ob *observation) probeAdmission(ctx context.Context, servers func() []apiServer) []cluster.AdmissionFault {
	p := &admissionProbe{observation: ob}
	var policies []admission.Hook
	var both sync.WaitGroup
	both.Go(func() { p.hooks = ob.readWebhooks(ctx) })
	both.Go(func() { policies = ob.readPolicies(ctx) })
	both.Wait()
	p.hooks = append(p.hooks, policies...)
	both.Go(func() { p.readNamespaces(ctx) })
	both.Go(func() { p.readBackends(ctx) })
	both.Wait()

	tried := inParallel(p.writes(), func(w admission.Write) []cluster.AdmissionFault { return p.try(ctx, w, servers) })
	faults := slices.Concat(tried...)
	for i, hook := range p.hooks {
		if p.down[i] != "" {
			faults = append(faults, hook.Fault(p.down[i], p.namespaces, false))
		}
	}
	var distinct []cluster.AdmissionFault
	for _, fault := range faults {
		same := func(other cluster.AdmissionFault) bool {
			return other.Kind == fault.Kind && other.Object == fault.Object && other.Name == fault.Name
		}
		if !slices.ContainsFunc(distinct, same) {
			distinct = append(distinct, fault)
		}
	}
	return distinct
}

func fromCache() metav1.ListOptions { return metav1.ListOptions{ResourceVersion: "0"} }

func (ob *observation) readWebhooks(ctx context.Context) []admission.Hook {
	api := ob.conn.AdmissionregistrationV1()
	hooks, _ := read(ctx, ob, "the webhooks' backends", func(ctx context.Context) ([]admission.Hook, error) {
		var mutating *registration.MutatingWebhookConfigurationList
		var mutatingErr error
		var other sync.WaitGroup
		other.Go(func() { mutating, mutatingErr = api.MutatingWebhookConfigurations().List(ctx, fromCache()) })
		validating, err := api.ValidatingWebhookConfigurations().List(ctx, fromCache())
		other.Wait()
		if err := cmp.Or(err, mutatingErr); err != nil {
			return nil, err
		}
		return admission.Webhooks(mutating.Items, validating.Items), nil
	})
	return hooks
}

func (ob *observation) readPolicies(ctx context.Context) []admission.Hook {
	api := ob.conn.AdmissionregistrationV1()
	hooks, _ := read(ctx, ob, "the admission policies", func(ctx context.Context) ([]admission.Hook, error) {
		bindings, err := api.ValidatingAdmissionPolicyBindings().List(ctx, fromCache())
		if apierrors.IsNotFound(err) { // They came with Kubernetes 1.30.
			return nil, nil
		}
		if err != nil || len(bindings.Items) == 0 {
			return nil, err
		}
		policies, err := api.ValidatingAdmissionPolicies().List(ctx, fromCache())
		if err != nil {
			return nil, err
		}
		return admission.Policies(policies.Items, bindings.Items), nil
	})
	return hooks
}

func (p *admissionProbe) readNamespaces(ctx context.Context) {
	if !slices.ContainsFunc(p.hooks, admission.Hook.SelectsNamespaces) {
		return
	}
	const what = "which namespaces the webhooks are for"
	list, ok := read(ctx, p.observation, what, func(ctx context.Context) (*corev1.NamespaceList, error) {
		return p.conn.CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: sampleSize})
	})
	if !ok {
		return
	}
	p.namespaces = admission.Namespaces{}
	for _, namespace := range list.Items {
		if namespace.DeletionTimestamp == nil {
			p.namespaces[namespace.Name] = namespace.Labels
		}
	}
}

// backend is a port of a Service.
type backend struct {
	types.NamespacedName
	port int32
}

func backendOf(service *registration.ServiceReference) backend {
	const defaultPort = 443
	name := types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
	return backend{name, ptr.Deref(service.Port, defaultPort)}
}

// readBackends reads each Service once, however many webhooks it serves.
func (p *admissionProbe) readBackends(ctx context.Context) {
	var backends []backend
	for _, hook := range p.hooks {
		if hook.Client.Service != nil && !slices.Contains(backends, backendOf(hook.Client.Service)) {
			backends = append(backends, backendOf(hook.Client.Service))
		}
	}
	causes := inParallel(backends, func(b backend) string {
		ask := func(ctx context.Context) (string, error) { return p.whyDown(ctx, b) }
		cause, _ := read(ctx, p.observation, "the webhooks' backends", ask)
		if cause != "" && clock.Sleep(ctx, secondTryPause) {
			cause, _ = read(ctx, p.observation, "the webhooks' backends", ask)
		}
		return cause
	})
	p.down = make([]string, len(p.hooks))
	for i, hook := range p.hooks {
		if hook.Client.Service != nil {
			p.down[i] = causes[slices.Index(backends, backendOf(hook.Client.Service))]
		}
		if p.down[i] == "" && hook.CAExpired(p.Now()) {
			p.down[i] = "its caBundle has expired"
		}
	}
}

// whyDown says why nothing can answer at a backend, and is empty if something may.
func (ob *observation) whyDown(ctx context.Context, b backend) (string, error) {
	service, err := ob.conn.CoreV1().Services(b.Namespace).Get(ctx, b.Name, metav1.GetOptions{ResourceVersion: "0"})
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Sprintf("its Service %s does not exist", b.NamespacedName), nil
	case err != nil || service.Spec.Type == corev1.ServiceTypeExternalName:
		return "", err
	case !slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == b.port }):
		return fmt.Sprintf("its Service %s has no port %d", b.NamespacedName, b.port), nil
	}
	options := fromCache()
	options.LabelSelector = discoveryv1.LabelServiceName + "=" + b.Name
	list, err := ob.conn.DiscoveryV1().EndpointSlices(b.Namespace).List(ctx, options)
	if err != nil {
		return "", err
	}
	for _, slice := range list.Items {
		// With no ready endpoint, kube-proxy falls back on those that are terminating and still serve.
		if slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return ptr.Deref(e.Conditions.Ready, true) || ptr.Deref(e.Conditions.Serving, false)
		}) {
			return "", nil
		}
	}
	return fmt.Sprintf("its Service %s has no ready endpoint", b.NamespacedName), nil
}

// writes chooses the dry runs: a Pod, one write for each hook, and the renewal of a leader's Lease that is overdue.
func (p *admissionProbe) writes() []admission.Write {
	writes := []admission.Write{admission.NewPod()}
	for _, lease := range p.snapshot.Leases {
		if lease.Read.Sub(lease.Renewed) > lease.Duration {
			writes = append(writes, admission.LeaseRenewal(lease.Component))
		}
	}
	node := ""
	if h := p.findHost(func(h *hostInfo) bool { return h.object != nil }); h != nil {
		node = h.name
	}
	for _, hook := range p.hooks {
		w, found := hook.Probe(p.namespaces, node)
		switch {
		case found && !slices.Contains(writes, w):
			writes = append(writes, w)
		case !found && hook.Client.URL != nil:
			p.notChecked("the webhook "+hook.Name, cluster.ProbeResult{Cause: "it has a URL, and no dry run calls it"})
		}
	}
	return slices.DeleteFunc(writes, p.isBoundToFail)
}

// isBoundToFail spares the wait for a webhook that is known to be down.
func (p *admissionProbe) isBoundToFail(w admission.Write) bool {
	for i, hook := range p.hooks {
		if p.down[i] != "" && !hook.Conditional && hook.Intercepts(w, p.namespaces) {
			return true
		}
	}
	return false
}

// try makes a dry run. If that calls a webhook, each apiserver makes it, since each has its own route there.
func (p *admissionProbe) try(
	ctx context.Context, w admission.Write, eachServer func() []apiServer,
) []cluster.AdmissionFault {
	var longest time.Duration
	for _, hook := range p.hooks {
		if hook.Intercepts(w, p.namespaces) {
			longest = max(longest, hook.Timeout)
		}
	}
	servers := []apiServer{{Caller: p.conn.Caller(), duties: &cluster.APIServerDuties{}}}
	if longest > 0 {
		servers = eachServer()
	}
	errs := inParallel(servers, func(s apiServer) error { return p.dryRun(ctx, s, w, p.deadline+longest) })
	var faults []cluster.AdmissionFault
	for i, err := range errs {
		fault, isFault := p.faultIn(w, err)
		if !isFault {
			p.noteRejection(w, err)
			continue
		}
		at := slices.IndexFunc(faults, func(f cluster.AdmissionFault) bool { return f.Name == fault.Name })
		if at < 0 {
			at, faults = len(faults), append(faults, fault)
		}
		if slices.Contains(errs, nil) {
			faults[at].Only = append(faults[at].Only, servers[i].duties.Node)
		}
	}
	return faults
}

// dryRun returns a fault only if two tries have met one. The second does not wait for a first that hangs.
func (p *admissionProbe) dryRun(ctx context.Context, s apiServer, w admission.Write, limit time.Duration) error {
	after := func(pause time.Duration) hedge.Attempt[error] {
		return func(ctx context.Context) (error, bool) {
			clock.Sleep(ctx, pause)
			err := within(ctx, limit, func(ctx context.Context) error { return s.Call(ctx, w.DryRun(), nil) })
			_, isFault := p.faultIn(w, err)
			return err, !isFault
		}
	}
	err := hedge.Race(ctx, p.deadline/3, func(error) int { return 0 }, after(0), after(secondTryPause))
	objection, _ := admission.ObjectionIn(err)
	if objection.CallFailed && transient(probe.Classify(errors.New(objection.Cause))) && !p.keepsUp(ctx, s) {
		return fmt.Errorf("the webhook %s is late, and so is all else", objection.Name)
	}
	return err
}

// faultIn returns the fault that failed a dry run, if it was one.
func (p *admissionProbe) faultIn(w admission.Write, err error) (cluster.AdmissionFault, bool) {
	objection, objected := admission.ObjectionIn(err)
	if !objected {
		return cluster.AdmissionFault{}, false
	}
	cause := probe.Unknown(errors.New(objection.Cause)).Cause
	var hook admission.Hook
	fault := cluster.AdmissionFault{
		Name:   objection.Name,
		Policy: objection.Policy,
		Cause:  cause,
		Stops:  []string{w.String()},
	}
	if at := slices.IndexFunc(p.hooks, objection.From); at >= 0 {
		hook = p.hooks[at]
		fault = hook.Fault(cmp.Or(p.down[at], cause), p.namespaces, true)
	}
	if !objection.CallFailed {
		fault.Denies, fault.Cause = true, cause
	}
	if p.stopsALeader(w) && !objection.CallFailed {
		fault.Stops = []string{w.String()}
		return fault, true
	}
	return fault, objection.IsFault(w, hook, p.namespaces)
}

// stopsALeader reports whether the write is the renewal of a Lease that is overdue. A denial then is no coincidence.
func (p *admissionProbe) stopsALeader(w admission.Write) bool {
	return slices.ContainsFunc(p.snapshot.Leases, func(lease cluster.Lease) bool {
		return w == admission.LeaseRenewal(lease.Component) && lease.Read.Sub(lease.Renewed) > lease.Duration
	})
}

// noteRejection records a dry run that ended early, and so did not show all that it could have.
func (p *admissionProbe) noteRejection(w admission.Write, err error) {
	_, objected := admission.ObjectionIn(err)
	// A missing object is found out after admission, or there is nothing of the kind to protect.
	if err == nil || apierrors.IsNotFound(err) || objected && w != admission.NewPod() {
		return
	}
	p.notChecked("a dry run to "+w.String(), probe.Unknown(err))
}
