package kube

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/kubetest"
)

// counted is an API whose /readyz takes so long, and which counts the other requests.
func counted(t *testing.T, readyz time.Duration, handler http.HandlerFunc) (*API, *atomic.Int32) {
	var requests atomic.Int32
	api, err := New(kubetest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			kubetest.Delay(r, readyz)
			return
		}
		requests.Add(1)
		handler(w, r)
	})))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return api, &requests
}

func TestReadAddsNoLoadToABusyAPIServer(t *testing.T) {
	slow := func(_ http.ResponseWriter, r *http.Request) { kubetest.Delay(r, 4*time.Second) }
	longReply := func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		slow(w, r)
	}
	for name, test := range map[string]struct {
		readyz  time.Duration
		handler http.HandlerFunc
		most    int32
	}{
		"a slow read":            {0, slow, 1},
		"a reply that has begun": {time.Hour, longReply, 1},
		"everything is slow":     {2 * time.Second, slow, 1},
		"429":                    {time.Hour, answers(http.StatusTooManyRequests), 1},
		"403":                    {0, answers(http.StatusForbidden), 1},
		"401":                    {0, answers(http.StatusUnauthorized), maxUnauthorized},
		"404":                    {0, answers(http.StatusNotFound), 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			api, requests := counted(t, test.readyz, test.handler)
			_, err := Read(t.Context(), api, version)
			if requests.Load() > test.most || err != nil && !Rejected(err) {
				t.Errorf("%s: %d requests, want at most %d; error: %v", name, requests.Load(), test.most, err)
			}
		})
	}
}

func TestReadGetsPastAnAPIServerThatRejectsTheLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int32
		api, _ := counted(t, 0, func(w http.ResponseWriter, _ *http.Request) {
			if tries.Add(1) <= 2 {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		_, err := Read(t.Context(), api, version)
		if err != nil {
			t.Errorf("after %d tries: %v", tries.Load(), err)
		}
	})
}

func TestReadRetriesAThrottledRequestOnlyAsItIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, requests := counted(t, time.Hour, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		_, err := Read(ctx, api, version)
		if !apierrors.IsTooManyRequests(err) || requests.Load() != 3 {
			t.Errorf("%d requests and %v, want one a second and 429", requests.Load(), err)
		}
	})
}
