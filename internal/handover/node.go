package handover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// NodePods is what a drain must remove from a node.
type NodePods struct {
	// Handovers begins with those that are unfinished, whose pods may be gone already.
	Handovers []Subject
	// Unfinished is the number of those.
	Unfinished int
	// Rest are the pods that are evicted with no handover.
	Rest []corev1.Pod
}

// ListPods sorts a node's pods into those that are handed over and those that are evicted. An emptyDir forbids the
// drain only in a pod whose data is not moved. If the Runner aborts, only the unfinished handovers are listed.
func (r *Runner) ListPods(ctx context.Context, node string, options kube.DrainOptions) (NodePods, error) {
	lenient := options
	lenient.Force = options.Force || r.Abort
	lenient.DeleteEmptyDirData = true
	pods, err := r.API.Conn().PodsToEvict(ctx, node, lenient)
	if err != nil {
		return NodePods{}, err
	}
	unfinished, err := r.unfinishedOn(ctx, node)
	result := NodePods{Handovers: unfinished, Unfinished: len(unfinished)}
	if err != nil || r.Abort {
		return result, err
	}
	var losingData []string
	for _, p := range pods {
		subject, err := SubjectOf(&p, r.lookup(ctx))
		if err != nil {
			return result, err
		}
		loses, err := r.losesEmptyDir(ctx, &p, subject, options)
		if err != nil {
			return result, err
		}
		if loses {
			losingData = append(losingData, p.Namespace+"/"+p.Name)
		}
		switch {
		case subject == nil:
			result.Rest = append(result.Rest, p)
		case !slices.ContainsFunc(unfinished, func(s Subject) bool { return s.Pod.UID == p.UID }):
			result.Handovers = append(result.Handovers, *subject)
		}
	}
	if len(losingData) > 0 {
		return result, fmt.Errorf("%w: these pods would lose their emptyDir data, which --delete-emptydir-data "+
			"allows: %s", kube.ErrUndrainable, strings.Join(losingData, ", "))
	}
	return result, nil
}

func (r *Runner) unfinishedOn(ctx context.Context, node string) ([]Subject, error) {
	leases, err := r.API.Conn().CoordinationV1().Leases("").List(ctx, metav1.ListOptions{LabelSelector: LeaseLabel})
	if err != nil {
		return nil, fmt.Errorf("list unfinished handovers: %w", err)
	}
	var subjects []Subject
	for _, lease := range leases.Items {
		state, err := StateOf(lease.Annotations)
		if err == nil && state.Node == node && state.Namespace == lease.Namespace {
			subjects = append(subjects, state.Subject)
		}
	}
	return subjects, nil
}

// losesEmptyDir reports whether draining the pod would destroy an emptyDir that the options do not allow it to.
// The subject is nil if the pod has not opted in.
func (r *Runner) losesEmptyDir(
	ctx context.Context, p *corev1.Pod, subject *Subject, options kube.DrainOptions,
) (bool, error) {
	hasEmptyDir := slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
	if options.DeleteEmptyDirData || !hasEmptyDir || p.DeletionTimestamp != nil || finished(p) {
		return false, nil
	}
	if subject == nil {
		return true, nil
	}
	policy, err := r.Policy(ctx, *subject)
	if errors.As(err, &policyError{}) {
		return false, nil // An invalid policy lets no pod go, and the handover reports what is wrong with it.
	}
	return err == nil && policy.GateOnly, err
}

// lookup caches the owners that it finds, since a drain lists the same pods every second.
func (r *Runner) lookup(ctx context.Context) Lookup {
	return func(kind, namespace, name string) (metav1.Object, error) {
		if !builtIn(appsV1, kind) {
			return r.customOwners.Get(ctx, r.API, kind, namespace, name)
		}
		key := ownerKey{kind, namespace, name}
		if cached, ok := r.builtInOwners.Load(key); ok {
			return cached.(metav1.Object), nil
		}
		ref := metav1.OwnerReference{APIVersion: appsV1, Kind: kind, Name: name}
		object, _, err := getObject(ctx, r.API.Conn(), namespace, ref)
		if err != nil {
			return nil, ignoreNotFound(err)
		}
		r.builtInOwners.Store(key, object)
		return object, nil
	}
}
