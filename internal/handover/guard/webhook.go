package guard

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

const (
	// reviewLimit allows for the old and the new form of the largest object that etcd stores.
	reviewLimit = 8 << 20
	// optInPath is asked when a workload opts in. That a guard answers is all that matters there.
	optInPath = "/opt-in"
	// callLimit keeps an answer inside the webhook's timeout, after which the eviction would pass.
	callLimit = 2 * time.Second
	// refreshEvery spares the API a write for each of a drainer's retries.
	refreshEvery = 20 * time.Second
	// successorLife is how long a drainer may go on evicting by a name that has passed to another pod.
	successorLife = 10 * time.Minute
)

// judge decides on evictions.
type judge struct {
	// namespace is the guard's own.
	namespace string
	find      handover.Lookup
	now       func() time.Time
	mark      func(ctx context.Context, p *corev1.Pod, annotations map[string]string) error
	cordoned  func(ctx context.Context, node string) (bool, error)
}

func (g *guard) webhook() http.Handler {
	j := judge{
		namespace: g.Namespace, find: g.caches.find, now: g.api.Now,
		mark: func(ctx context.Context, p *corev1.Pod, annotations map[string]string) error {
			return handover.Mark(ctx, g.api.Conn(), p, nil, annotations)
		},
		cordoned: func(ctx context.Context, name string) (bool, error) {
			node, err := g.api.Conn().CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			return err == nil && node.Spec.Unschedulable, err
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, reviewLimit)).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "this is no AdmissionReview", http.StatusBadRequest)
			return
		}
		denial := tooMany("the guard is starting")
		switch {
		case !g.caches.synced():
		case r.URL.Path == optInPath:
			denial = nil
		default:
			denial = j.review(r.Context(), review.Request)
		}
		review.Response, review.Request = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: denial == nil, Result: denial}, nil
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
		g.metrics.reviewed(denial, time.Since(began))
	})
}

// tooMany is the one refusal after which every drainer asks again.
func tooMany(format string, args ...any) *metav1.Status {
	return &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Message: fmt.Sprintf(format, args...)}
}

// review returns nil to allow the eviction.
func (j judge) review(ctx context.Context, request *admissionv1.AdmissionRequest) *metav1.Status {
	var eviction policyv1.Eviction
	_ = json.Unmarshal(request.Object.Raw, &eviction) // The request names the pod too, and the body may name no namespace.
	options := ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{})
	uid := ptr.Deref(ptr.Deref(options.Preconditions, metav1.Preconditions{}).UID, "")
	found, _ := j.find(kindPod, cmp.Or(request.Namespace, eviction.Namespace), cmp.Or(request.Name, eviction.Name))
	p, _ := found.(*corev1.Pod)
	if p == nil || p.Namespace == j.namespace || uid != "" && uid != p.UID || p.Annotations[handover.Released] != "" { // The API refuses a stale UID itself.
		return nil
	}
	// A successor that waits for a node has nothing to hand over, and is still not the pod that was meant.
	placed := *p
	placed.Spec.NodeName = cmp.Or(p.Spec.NodeName, "none")
	subject, err := handover.SubjectOf(&placed, j.find)
	if err != nil {
		return tooMany("cannot tell whether pod %s/%s must be handed over first: %v", p.Namespace, p.Name, err)
	}
	if subject == nil {
		return nil
	}
	var state *handover.State
	if lease, _ := j.find(kindLease, p.Namespace, subject.LeaseName()); lease != nil {
		state, _ = handover.StateOf(lease.GetAnnotations())
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if uid == "" {
		if denial := j.stale(ctx, p, state); denial != nil {
			return denial
		}
	}
	switch {
	case p.Spec.NodeName == "":
		return nil
	case ptr.Deref(request.DryRun, false) || len(options.DryRun) > 0:
		return tooMany("pod %s would be handed over first, by the policy %s", subject, subject.Policy)
	}
	if retried, _ := time.Parse(time.RFC3339, p.Annotations[handover.Retried]); j.now().Sub(retried) > refreshEvery {
		now := j.now().UTC().Format(time.RFC3339)
		if err := j.mark(ctx, p, map[string]string{handover.Requested: cmp.Or(p.Annotations[handover.Requested], now), handover.Retried: now}); err != nil {
			return tooMany("pod %s must be handed over first, and could not be marked: %v", subject, err)
		}
	}
	_, failure, failed := strings.Cut(p.Annotations[handover.Failed], " ")
	switch {
	case state != nil && state.Pod.UID == p.UID:
		return tooMany("pod %s is being handed over: %s", subject, state.Progress())
	case state != nil:
		return tooMany("pod %s waits for the handover of %s: %s", subject, state.Pod.Name, state.Progress())
	case failed:
		return tooMany("the handover of pod %s failed, and will be tried again: %s", subject, failure)
	}
	return tooMany("pod %s is about to be handed over", subject)
}

// stale answers a drainer that evicts by name alone, as kubectl does, after the name has passed to
// a pod on another node. The pod that it means is gone, and 404 is how it learns so.
func (j judge) stale(ctx context.Context, p *corev1.Pod, state *handover.State) *metav1.Status {
	succeeds := state != nil && state.Pod.Name == p.Name && state.Pod.UID != p.UID ||
		p.Annotations[handover.Successor] != "" && j.now().Sub(p.CreationTimestamp.Time) < successorLife
	if !succeeds {
		return nil
	}
	if p.Spec.NodeName != "" {
		if cordoned, err := j.cordoned(ctx, p.Spec.NodeName); err != nil {
			return tooMany("the node of pod %s/%s cannot be read: %v", p.Namespace, p.Name, err)
		} else if cordoned {
			return nil
		}
	}
	return &metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound,
		Message: fmt.Sprintf("pod %s/%s has been handed over and is gone; the one of that name is its successor, on a node that is not cordoned", p.Namespace, p.Name),
	}
}
