package observe

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestOnlyAThoroughObservationAsksMoreAndItsTimeoutsAreNoFindings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		more := []string{"pods", "secrets", "token", "apiservices", "kubernetes", "validatingwebhookconfigurations"}
		m := &mockAPI{delay: func(name string, nth int) time.Duration {
			if name == "pods" && nth <= 2 { // These are the lists of the two observations, and not the dry run.
				return 0
			}
			return taking(never, more...)(name, nth)
		}}
		observer := m.observer(t)
		if s := observer.Observe(t.Context(), Options{}); s.Serving != nil || m.count("secrets") > 0 {
			t.Errorf("the observation before a step was thorough: %+v", s.Serving)
		}
		s := observer.Observe(t.Context(), Options{Thorough: true})
		if errorsIn(s) != "" || len(s.NotChecked) < len(more) {
			t.Errorf("errors: %q; not checked: %+v", errorsIn(s), s.NotChecked)
		}
	})
}

func TestAFailureCountsOnlyTwiceAndFromAnAPIServerThatKeepsUp(t *testing.T) {
	ok, silent := cluster.ProbeResult{State: cluster.OK}, cluster.ProbeResult{State: cluster.NoResponse}
	for name, c := range map[string]struct {
		tries  [2]cluster.ProbeResult
		readyz time.Duration
		want   cluster.State
	}{
		"once":                  {[2]cluster.ProbeResult{silent, ok}, 0, cluster.OK},
		"twice":                 {[2]cluster.ProbeResult{silent, silent}, 0, cluster.NoResponse},
		"twice, but it is slow": {[2]cluster.ProbeResult{silent, silent}, time.Second, cluster.Unknown},
	} {
		synctest.Test(t, func(t *testing.T) {
			observer := (&mockAPI{delay: taking(c.readyz, "readyz")}).observer(t)
			servers := []apiServer{{Caller: observer.Clients.API.Conn().Caller()}}
			tried := 0
			ask := func(context.Context, apiServer) cluster.ProbeResult {
				tried++
				return c.tries[tried-1]
			}
			if got := observer.newObservation(Options{}).askTwice(t.Context(), servers, ask)[0]; got.State != c.want {
				t.Errorf("%s: got %q, want %q", name, got.State, c.want)
			}
		})
	}
}

func TestWhatAStandbySaysOfItsOwnRequestToTheAPI(t *testing.T) {
	internal := func(why string) error {
		body := fmt.Sprintf(`Internal Server Error: %q: %s`, guardedPath, why)
		return &kube.ReplyError{Code: http.StatusInternalServerError, Body: body}
	}
	const post = `Post "https://10.0.0.11:6443/apis/authorization.k8s.io/v1/subjectaccessreviews?timeout=10s": `
	const noRole = `User "s" cannot create resource "subjectaccessreviews" in API group "authorization.k8s.io"`
	refusal := apierrors.NewForbidden(schema.GroupResource{}, "", fmt.Errorf("User %q cannot get", "system:anonymous"))
	for _, c := range []struct {
		err  error
		want cluster.State
	}{
		{refusal, cluster.OK},
		{internal("Unauthorized"), cluster.Failed},
		{internal(noRole), cluster.Failed},
		{internal(post + "dial tcp 10.0.0.11:6443: connect: connection refused"), cluster.Refused},
		{internal(post + "tls: failed to verify certificate: x509: unknown authority"), cluster.Failed},
		{internal(post + "context deadline exceeded"), cluster.Unknown},
		{&kube.ReplyError{Code: http.StatusInternalServerError, Body: "a proxy's page"}, cluster.Unknown},
		{context.DeadlineExceeded, cluster.Unknown},
	} {
		if got := classifyDelegated(c.err); got.State != c.want {
			t.Errorf("%v: got %+v, want %q", c.err, got, c.want)
		}
	}
}

func TestASecondEtcdIsNotTakenForTheFirst(t *testing.T) {
	pod := func(args ...string) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Command: args}}}}
	}
	pods := []corev1.Pod{
		pod("--etcd-servers=https://127.0.0.1:2379", "--etcd-servers-overrides=/events#https://127.0.0.1:2479"),
		pod("--listen-client-urls=https://127.0.0.1:2379,https://10.0.0.11:2379"),
		pod("--listen-client-urls=https://127.0.0.1:2479,https://10.0.0.11:2479"),
	}
	for i := range pods {
		if holdsOverrides(&pods[i], pods) != (i == 2) {
			t.Errorf("pod %d is mistaken", i)
		}
	}
}
