package guard

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/kubetest"
)

// humioAPI serves one HumioCluster with these annotations, or fails with the status.
func humioAPI(t *testing.T, status int, annotations string) *kube.API {
	config := kubetest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/apis/core.humio.com/v1alpha1":
			_, _ = fmt.Fprint(w, `{"apiVersion": "v1", "kind": "APIResourceList"}`)
		case "/apis/core.humio.com/v1alpha1/namespaces/shop/humioclusters/logs":
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, `{"apiVersion": "core.humio.com/v1alpha1", "kind": "HumioCluster",
				"metadata": {"uid": "logs", "annotations": {%s}}}`, annotations)
		default:
			http.NotFound(w, r)
		}
	}))
	api, err := kube.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return api
}

func TestACustomResourceOptsItsPodsIn(t *testing.T) {
	for name, test := range map[string]struct {
		status            int
		annotations, want string
	}{
		"it has opted in":     {http.StatusOK, `"kubectl-cp/handover": "humio"`, "429 pod shop/logs-core-a"},
		"it has not":          {http.StatusOK, "", "allowed"},
		"it has been deleted": {http.StatusNotFound, "", "allowed"},
		"it may not be read":  {http.StatusForbidden, "", "429 cannot tell whether pod shop/logs-core-a"},
	} {
		t.Run(name, func(t *testing.T) {
			api := humioAPI(t, test.status, test.annotations)
			c := newCaches(api.Conn())
			c.custom = customOwners(t.Context(), api)
			owner := metav1.OwnerReference{
				APIVersion: "core.humio.com/v1alpha1", Kind: "HumioCluster",
				Name: "logs", UID: "logs", Controller: new(true),
			}
			p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "w1"}}
			p.Namespace, p.Name, p.OwnerReferences = "shop", "logs-core-a", []metav1.OwnerReference{owner}
			if err := c.informers[kindPod].GetStore().Add(p); err != nil {
				t.Fatal(err)
			}
			r := reviewer{
				find:     c.find,
				now:      time.Now,
				annotate: func(context.Context, *corev1.Pod, map[string]string) error { return nil },
			}
			got := "allowed"
			denial := r.review(t.Context(), &admissionv1.AdmissionRequest{Namespace: p.Namespace, Name: p.Name})
			if denial != nil {
				got = fmt.Sprint(denial.Code, " ", denial.Message)
			}
			if !strings.HasPrefix(got, test.want) {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}
