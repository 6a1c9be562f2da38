package handover

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// NodePods is what a drain must take off a node.
type NodePods struct {
	// Handovers begins with those that are unfinished, whose pods may have gone already.
	Handovers []Subject
	// Unfinished counts those.
	Unfinished int
	// Rest are the pods that are simply evicted.
	Rest []corev1.Pod
}

// ListPods sorts a node's pods. An emptyDir forbids the drain only in a pod whose data is not moved.
func (r *Runner) ListPods(ctx context.Context, node string, options kube.DrainOptions) (NodePods, error) {
	var load NodePods
	conn := r.API.Conn()
	listing := options
	listing.Force, listing.DeleteEmptyDirData = options.Force || r.Abort, true
	pods, err := conn.PodsToEvict(ctx, node, listing)
	if err != nil {
		return load, err
	}
	leases, err := conn.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{LabelSelector: LeaseLabel})
	if err != nil {
		return load, fmt.Errorf("look for unfinished handovers: %w", err)
	}
	for _, lease := range leases.Items {
		if state, err := StateOf(lease.Annotations); err == nil && state.Node == node && state.Namespace == lease.Namespace {
			load.Handovers = append(load.Handovers, state.Subject)
		}
	}
	if load.Unfinished = len(load.Handovers); r.Abort {
		return load, nil
	}
	var local []string
	for _, p := range pods {
		subject, err := SubjectOf(&p, r.lookup(ctx))
		if err != nil {
			return load, err
		}
		if !options.DeleteEmptyDirData {
			loses, err := r.losesEmptyDir(ctx, &p, subject)
			if err != nil {
				return load, err
			}
			if loses {
				local = append(local, p.Namespace+"/"+p.Name)
			}
		}
		switch {
		case subject == nil:
			load.Rest = append(load.Rest, p)
		case !slices.ContainsFunc(load.Handovers, func(s Subject) bool { return s.Pod.UID == p.UID }):
			load.Handovers = append(load.Handovers, *subject)
		}
	}
	if len(local) > 0 {
		return load, fmt.Errorf("%w: these pods would lose their emptyDir data, which --delete-emptydir-data allows: %s", kube.ErrUndrainable, strings.Join(local, ", "))
	}
	return load, nil
}

// lookup remembers its answers, since a drain sorts the same pods every second.
func (r *Runner) lookup(ctx context.Context) Lookup {
	return func(kind, namespace, name string) (metav1.Object, error) {
		if !builtIn(apps, kind) {
			return r.customOwners.Get(ctx, r.API, kind, namespace, name)
		}
		key := [3]string{kind, namespace, name}
		if known, found := r.owners.Load(key); found {
			return known.(metav1.Object), nil
		}
		object, _, err := (&workload{Conn: r.API.Conn(), Subject: Subject{Namespace: namespace}}).read(ctx, apps, kind, name)
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		r.owners.Store(key, object)
		return object, nil
	}
}

// Check reports what is wrong with the subject's policy, before anything is changed.
func (r *Runner) Check(ctx context.Context, subject Subject) (*Policy, error) {
	policy, err := r.Policy(ctx, subject)
	if err == nil {
		_, err = (&workload{Conn: r.API.Conn(), Subject: subject, policy: policy}).look(ctx)
	}
	return policy, err
}
