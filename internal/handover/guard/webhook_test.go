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

// scene is an eviction of shop/store-0, whose StatefulSet has opted in.
type scene struct {
	request  admissionv1.AdmissionRequest
	pod      corev1.Pod
	set      metav1.ObjectMeta
	state    string
	cordoned bool
}

func (s *scene) body(text string) { s.request.Object.Raw = []byte(text) }

func (s *scene) handingOver(pod, uid string) {
	s.state = fmt.Sprintf(`{"version": 1, "pod": {"name": %q, "uid": %q}, "phase": "replace", "waiting": "no room"}`, pod, uid)
}

func TestReview(t *testing.T) {
	now := time.Date(2030, time.June, 1, 0, 0, 0, 0, time.UTC)
	for name, test := range map[string]struct {
		change func(*scene)
		want   string
	}{
		"the first request":      {func(*scene) {}, "marked 429 pod shop/store-0 is about to be"},
		"a retry writes nothing": {func(s *scene) { s.pod.Annotations[handover.Retried] = now.Format(time.RFC3339) }, "429"},
		"it tells the step":      {func(s *scene) { s.handingOver("store-0", "u0") }, "marked 429 pod shop/store-0 is being handed over: starting a replacement: no room"},
		"one at a time":          {func(s *scene) { s.handingOver("store-1", "u1") }, "marked 429 pod shop/store-0 waits for the handover of store-1"},
		"it tells the failure":   {func(s *scene) { s.pod.Annotations[handover.Failed] = "TIME no room" }, "marked 429 the handover of pod shop/store-0 failed, and will be tried again: no room"},
		"a dry run":              {func(s *scene) { s.request.DryRun = new(true) }, "429 pod shop/store-0 would be"},
		"a dry run in the body":  {func(s *scene) { s.body(`{"deleteOptions": {"dryRun": ["All"]}}`) }, "429 pod shop/store-0 would be"},
		"only the body names it": {func(s *scene) {
			s.request.Namespace, s.request.Name = "", ""
			s.body(`{"metadata": {"namespace": "shop", "name": "store-0"}}`)
		}, "marked 429"},
		"it has not opted in":      {func(s *scene) { s.set.Annotations = nil }, "allowed"},
		"the pod opts in":          {func(s *scene) { s.pod.Annotations, s.set.Annotations = s.set.Annotations, nil }, "marked 429"},
		"a namesake's StatefulSet": {func(s *scene) { s.set.UID = "other" }, "allowed"},
		"an unknown pod":           {func(s *scene) { s.request.Name = "other" }, "allowed"},
		"the guard's own":          {func(s *scene) { s.pod.Namespace, s.request.Namespace = "guard", "guard" }, "allowed"},
		"released":                 {func(s *scene) { s.pod.Annotations[handover.Released] = "true" }, "allowed"},
		"terminating":              {func(s *scene) { s.pod.DeletionTimestamp = new(metav1.Now()) }, "allowed"},
		"not on any node":          {func(s *scene) { s.pod.Spec.NodeName = "" }, "allowed"},
		"a stale UID":              {func(s *scene) { s.body(`{"deleteOptions": {"preconditions": {"uid": "old"}}}`) }, "allowed"},
		"the name has moved":       {func(s *scene) { s.handingOver("store-0", "old") }, "404"},
		"and has no node yet":      {func(s *scene) { s.handingOver("store-0", "old"); s.pod.Spec.NodeName = "" }, "404"},
		"and the handover ended":   {func(s *scene) { s.pod.Annotations[handover.Successor] = "old" }, "404"},
		"long ago":                 {func(s *scene) { s.pod.Annotations[handover.Successor], s.pod.CreationTimestamp = "old", metav1.Time{} }, "marked 429"},
		"and its node is next":     {func(s *scene) { s.pod.Annotations[handover.Successor], s.cordoned = "old", true }, "marked 429"},
		"and it is meant by UID": {func(s *scene) {
			s.handingOver("store-0", "old")
			s.body(`{"deleteOptions": {"preconditions": {"uid": "u0"}}}`)
		}, "marked 429"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &scene{
				request: admissionv1.AdmissionRequest{Namespace: "shop", Name: "store-0"},
				set:     metav1.ObjectMeta{UID: "set", Annotations: map[string]string{handover.OptInAnnotation: "valkey"}},
				pod: corev1.Pod{Spec: corev1.PodSpec{NodeName: "w1"}, ObjectMeta: metav1.ObjectMeta{
					Namespace: "shop", Name: "store-0", UID: "u0", Annotations: map[string]string{}, CreationTimestamp: metav1.NewTime(now),
					OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "store", UID: "set", Controller: new(true)}},
				}},
			}
			test.change(s)
			got := ""
			denial := judge{
				namespace: "guard", now: func() time.Time { return now },
				mark:     func(context.Context, *corev1.Pod, map[string]string) error { got = "marked "; return nil },
				cordoned: func(context.Context, string) (bool, error) { return s.cordoned, nil },
				find: func(kind, namespace, name string) (metav1.Object, error) {
					return map[string]metav1.Object{
						"Pod store-0": &s.pod, "StatefulSet store": &s.set,
						"Lease kubectl-cp-handover-set": &metav1.ObjectMeta{Annotations: map[string]string{"kubectl-cp/handover-state": s.state}},
					}[strings.Replace(kind+" "+namespace+name, s.pod.Namespace, "", 1)], nil
				},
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
