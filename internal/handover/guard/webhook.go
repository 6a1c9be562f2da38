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
	// maxReviewSize allows for the old and the new form of the largest object that etcd stores.
	maxReviewSize = 8 << 20
	// optInPath is called when a workload opts in. It allows everything: it only proves that a guard is running.
	optInPath = "/opt-in"
	// requestTimeout keeps an answer inside the webhook's timeout, after which the eviction would pass.
	requestTimeout = 2 * time.Second
	// refreshEvery spares the API a write for each of a drainer's retries.
	refreshEvery = 20 * time.Second
	// successorTTL is how long a drainer may go on evicting by a name that has passed to another pod.
	successorTTL = 10 * time.Minute
)

// reviewer decides whether an eviction may proceed.
type reviewer struct {
	// namespace is the guard's own.
	namespace string
	find      handover.Lookup
	now       func() time.Time
	annotate  func(ctx context.Context, p *corev1.Pod, annotations map[string]string) error
	cordoned  func(ctx context.Context, node string) (bool, error)
}

func (g *guard) webhook() http.Handler {
	evictions := reviewer{
		namespace: g.Namespace,
		find:      g.caches.find,
		now:       g.api.Now,
		annotate: func(ctx context.Context, p *corev1.Pod, annotations map[string]string) error {
			return handover.PatchPod(ctx, g.api.Conn(), p, nil, annotations)
		},
		cordoned: func(ctx context.Context, name string) (bool, error) {
			node, err := g.api.Conn().CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			return err == nil && node.Spec.Unschedulable, err
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		var review admissionv1.AdmissionReview
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewSize)).Decode(&review)
		if err != nil || review.Request == nil {
			http.Error(w, "the body is not a valid AdmissionReview", http.StatusBadRequest)
			return
		}
		var denial *metav1.Status
		switch {
		case !g.caches.synced():
			denial = retryLater("the guard is starting")
		case r.URL.Path != optInPath:
			denial = evictions.review(r.Context(), review.Request)
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID:     review.Request.UID,
			Allowed: denial == nil,
			Result:  denial,
		}
		review.Request = nil
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
		g.metrics.reviewed(denial, time.Since(began))
	})
}

// retryLater is a 429, the only denial that every drainer retries.
func retryLater(format string, args ...any) *metav1.Status {
	return &metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusTooManyRequests,
		Reason:  metav1.StatusReasonTooManyRequests,
		Message: fmt.Sprintf(format, args...),
	}
}

// review returns nil to allow the eviction.
func (r reviewer) review(ctx context.Context, request *admissionv1.AdmissionRequest) *metav1.Status {
	var eviction policyv1.Eviction
	_ = json.Unmarshal(request.Object.Raw, &eviction) // The request names the pod too.
	options := ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{})
	uid := ptr.Deref(ptr.Deref(options.Preconditions, metav1.Preconditions{}).UID, "")
	found, _ := r.find(kindPod, cmp.Or(request.Namespace, eviction.Namespace), cmp.Or(request.Name, eviction.Name))
	p, _ := found.(*corev1.Pod)
	switch {
	case p == nil, p.Namespace == r.namespace, p.Annotations[handover.ReleasedAnnotation] != "":
		return nil
	case uid != "" && uid != p.UID: // The apiserver refuses a stale UID itself.
		return nil
	}
	// A successor that waits for a node has nothing to hand over, but must still be told from the pod that was meant.
	subject, err := scheduledSubject(p, r.find)
	if err != nil {
		return retryLater("cannot tell whether pod %s/%s must be handed over first: %v", p.Namespace, p.Name, err)
	}
	if subject == nil {
		return nil
	}
	var state *handover.State
	lease, _ := r.find(kindLease, p.Namespace, subject.LeaseName())
	if lease != nil {
		state, _ = handover.StateOf(lease.GetAnnotations())
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if uid == "" {
		denial := r.denyIfSuccessor(ctx, p, state)
		if denial != nil {
			return denial
		}
	}
	switch {
	case p.Spec.NodeName == "":
		return nil
	case ptr.Deref(request.DryRun, false), len(options.DryRun) > 0:
		return retryLater("pod %s would be handed over first, by the policy %s", subject, subject.Policy)
	}
	if err := r.recordRequest(ctx, p); err != nil {
		return retryLater("pod %s must be handed over first, and could not be annotated: %v", subject, err)
	}
	_, failure, failed := strings.Cut(p.Annotations[handover.FailedAnnotation], " ")
	switch {
	case state != nil && state.Pod.UID == p.UID:
		return retryLater("pod %s is being handed over: %s", subject, state.Progress())
	case state != nil:
		return retryLater("pod %s waits for the handover of %s: %s", subject, state.Pod.Name, state.Progress())
	case failed:
		return retryLater("the handover of pod %s failed, and will be tried again: %s", subject, failure)
	}
	return retryLater("pod %s is about to be handed over", subject)
}

// recordRequest annotates the pod, which is how the leader learns that a drainer is waiting for it.
func (r reviewer) recordRequest(ctx context.Context, p *corev1.Pod) error {
	if r.now().Sub(annotatedTime(p, handover.RetriedAnnotation)) <= refreshEvery {
		return nil
	}
	now := r.now().UTC().Format(time.RFC3339)
	return r.annotate(ctx, p, map[string]string{
		handover.RequestedAnnotation: cmp.Or(p.Annotations[handover.RequestedAnnotation], now),
		handover.RetriedAnnotation:   now,
	})
}

// denyIfSuccessor answers a drainer that evicts by name alone, as kubectl does, after the name has passed to
// a pod on another node. The pod that it means is gone, and a 404 tells it so.
func (r reviewer) denyIfSuccessor(ctx context.Context, p *corev1.Pod, state *handover.State) *metav1.Status {
	inHandover := state != nil && state.Pod.Name == p.Name && state.Pod.UID != p.UID
	afterHandover := p.Annotations[handover.SuccessorAnnotation] != "" &&
		r.now().Sub(p.CreationTimestamp.Time) < successorTTL
	if !inHandover && !afterHandover {
		return nil
	}
	if p.Spec.NodeName != "" {
		cordoned, err := r.cordoned(ctx, p.Spec.NodeName)
		if err != nil {
			return retryLater("the node of pod %s/%s cannot be read: %v", p.Namespace, p.Name, err)
		}
		if cordoned { // Its own node is being drained, so this pod is meant.
			return nil
		}
	}
	return &metav1.Status{
		Status: metav1.StatusFailure,
		Code:   http.StatusNotFound,
		Reason: metav1.StatusReasonNotFound,
		Message: fmt.Sprintf("pod %s/%s has been handed over and is gone; the one of that name is its successor, "+
			"on a node that is not cordoned", p.Namespace, p.Name),
	}
}
