package guard

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

// evictionCase is an eviction of shop/store-0, whose StatefulSet has opted in.
type evictionCase struct {
	request  admissionv1.AdmissionRequest
	pod      corev1.Pod
	set      metav1.ObjectMeta
	state    string
	cordoned bool
}

func (s *evictionCase) body(text string) { s.request.Object.Raw = []byte(text) }

func (s *evictionCase) handingOver(pod, uid string) {
	const state = `{"version": 1, "pod": {"name": %q, "uid": %q}, "phase": "replace", "waiting": "no room"}`
	s.state = fmt.Sprintf(state, pod, uid)
}

func (s *evictionCase) annotate(key, value string) { s.pod.Annotations[key] = value }

func (s *evictionCase) find(kind, namespace, name string) (metav1.Object, error) {
	if namespace != s.pod.Namespace {
		return nil, nil
	}
	lease := &metav1.ObjectMeta{Annotations: map[string]string{"kubectl-cp/handover-state": s.state}}
	return map[string]metav1.Object{
		"Pod store-0":                     &s.pod,
		"StatefulSet store":               &s.set,
		"Lease kubectl-cp-handover-store": lease,
	}[kind+" "+name], nil
}

func TestReview(t *testing.T) {
	now := time.Date(2030, time.June, 1, 0, 0, 0, 0, time.UTC)
	for name, test := range map[string]struct {
		change func(*evictionCase)
		want   string
	}{
		"the first request": {func(*evictionCase) {}, "marked 429 pod shop/store-0 is about to be"},
		"a retry writes nothing": {func(s *evictionCase) {
			s.annotate(handover.RetriedAnnotation, now.Format(time.RFC3339))
		}, "429"},
		"it tells the step": {func(s *evictionCase) {
			s.handingOver("store-0", "u0")
		}, "marked 429 pod shop/store-0 is being handed over: starting a replacement: no room"},
		"one at a time": {func(s *evictionCase) {
			s.handingOver("store-1", "u1")
		}, "marked 429 pod shop/store-0 waits for the handover of store-1"},
		"it tells the failure": {func(s *evictionCase) {
			s.annotate(handover.FailedAnnotation, "TIME no room")
		}, "marked 429 the handover of pod shop/store-0 failed, and will be tried again: no room"},
		"a dry run": {func(s *evictionCase) {
			s.request.DryRun = new(true)
		}, "429 pod shop/store-0 would be"},
		"a dry run in the body": {func(s *evictionCase) {
			s.body(`{"deleteOptions": {"dryRun": ["All"]}}`)
		}, "429 pod shop/store-0 would be"},
		"only the body names it": {func(s *evictionCase) {
			s.request.Namespace, s.request.Name = "", ""
			s.body(`{"metadata": {"namespace": "shop", "name": "store-0"}}`)
		}, "marked 429"},
		"it has not opted in": {func(s *evictionCase) { s.set.Annotations = nil }, "allowed"},
		"the pod opts in": {func(s *evictionCase) {
			s.pod.Annotations, s.set.Annotations = s.set.Annotations, nil
		}, "marked 429"},
		"a recreated StatefulSet": {func(s *evictionCase) { s.set.UID = "other" }, "allowed"},
		"an unknown pod":          {func(s *evictionCase) { s.request.Name = "other" }, "allowed"},
		"the guard's own": {func(s *evictionCase) {
			s.pod.Namespace, s.request.Namespace = "guard", "guard"
		}, "allowed"},
		"released": {func(s *evictionCase) {
			s.annotate(handover.ReleasedAnnotation, "true")
		}, "allowed"},
		"terminating": {func(s *evictionCase) {
			s.pod.DeletionTimestamp = new(metav1.Now())
		}, "allowed"},
		"not on any node": {func(s *evictionCase) { s.pod.Spec.NodeName = "" }, "allowed"},
		"a stale UID": {func(s *evictionCase) {
			s.body(`{"deleteOptions": {"preconditions": {"uid": "old"}}}`)
		}, "allowed"},
		"the name has moved": {func(s *evictionCase) { s.handingOver("store-0", "old") }, "404"},
		"and has no node yet": {func(s *evictionCase) {
			s.handingOver("store-0", "old")
			s.pod.Spec.NodeName = ""
		}, "404"},
		"and the handover ended": {func(s *evictionCase) {
			s.annotate(handover.SuccessorAnnotation, "old")
		}, "404"},
		"long ago": {func(s *evictionCase) {
			s.annotate(handover.SuccessorAnnotation, "old")
			s.pod.CreationTimestamp = metav1.Time{}
		}, "marked 429"},
		"and its node is next": {func(s *evictionCase) {
			s.annotate(handover.SuccessorAnnotation, "old")
			s.cordoned = true
		}, "marked 429"},
		"and it is meant by UID": {func(s *evictionCase) {
			s.handingOver("store-0", "old")
			s.body(`{"deleteOptions": {"preconditions": {"uid": "u0"}}}`)
		}, "marked 429"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &evictionCase{
				request: admissionv1.AdmissionRequest{Namespace: "shop", Name: "store-0"},
				set:     metav1.ObjectMeta{UID: "store", Annotations: optIn()},
				pod: corev1.Pod{Spec: corev1.PodSpec{NodeName: "w1"}, ObjectMeta: metav1.ObjectMeta{
					Namespace: "shop", Name: "store-0", UID: "u0", Annotations: map[string]string{},
					CreationTimestamp: metav1.NewTime(now),
					OwnerReferences:   ownedBy("apps/v1", kindStatefulSet, "store"),
				}},
			}
			test.change(s)
			got := ""
			denial := reviewer{
				namespace: "guard",
				now:       func() time.Time { return now },
				annotate: func(context.Context, *corev1.Pod, map[string]string) error {
					got = "marked "
					return nil
				},
				cordoned: func(context.Context, string) (bool, error) { return s.cordoned, nil },
				find:     s.find,
			}.review(t.Context(), &s.request)
			if denial == nil {
				got += "allowed"
			} else {
				got += fmt.Sprint(denial.Code, " ", denial.Message)
			}
			if !strings.HasPrefix(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
