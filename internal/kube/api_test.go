package kube

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// balanced is an endpoint that gives each new connection to the next apiserver. The last takes the rest.
func balanced(t *testing.T, apiServers ...http.HandlerFunc) *API {
	var mu sync.Mutex
	picked := map[string]http.HandlerFunc{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		if picked[r.RemoteAddr] == nil {
			picked[r.RemoteAddr] = apiServers[min(len(picked), len(apiServers)-1)]
		}
		handler := picked[r.RemoteAddr]
		mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	api, err := New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return api
}

func answers(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		w.WriteHeader(code)
		_, _ = io.WriteString(w, http.StatusText(code))
	}
}

func hangs(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func version(ctx context.Context, conn *Conn) ([]byte, error) {
	return conn.Discovery().RESTClient().Get().AbsPath("/version").DoRaw(ctx)
}

func TestReadFindsAWorkingAPIServerAndKeepsIt(t *testing.T) {
	for name, broken := range map[string]http.HandlerFunc{"404": answers(404), "500": answers(500), "hang": hangs} {
		api := balanced(t, broken, answers(200))
		first := api.Conn()
		got, err := Read(t.Context(), api, version)
		if err != nil || string(got) != "OK" || api.Conn() == first {
			t.Errorf("%s: %q, %v; still on the first connection: %t", name, got, err, api.Conn() == first)
		}
		ahead := time.Until(api.Now()).Round(time.Minute)
		if ahead != time.Hour {
			t.Errorf("%s: the server's clock is an hour ahead, not %s", name, ahead)
		}
	}
}

func TestReadReturnsTheErrorThatGotFurthest(t *testing.T) {
	_, err := Read(t.Context(), balanced(t, answers(500), answers(403), answers(500)), version)
	if !apierrors.IsForbidden(err) || !Rejected(err) {
		t.Errorf("error %v, want the denial", err)
	}
}

func TestClassifyReply(t *testing.T) {
	for _, test := range []struct {
		code  int
		body  string
		state cluster.State
		cause string
	}{
		{
			500, "[+]ping ok\n[-]etcd failed: reason withheld\n[-]shutdown failed\nreadyz check failed", cluster.Failed,
			"failing: etcd, shutdown",
		},
		{
			503, `{"kind": "Status", "message": "error trying to reach service: connection refused"}`, cluster.Refused,
			"connection refused",
		},
		{
			503, `{"kind": "Status", "message": "error trying to reach service: i/o timeout"}`, cluster.NoResponse,
			"no answer in time",
		},
		{
			500, `{"kind": "Status", "message": "etcdserver: request timed out"}`, cluster.Unknown,
			"etcdserver: request timed out",
		},
		{
			403, `{"kind": "Status", "message": "cannot get resource \"nodes/proxy\" in API group \"\""}`,
			cluster.Unknown, "may not get nodes/proxy",
		},
		{429, "slow down", cluster.Unknown, "HTTP 429: slow down"},
		{502, "Bad Gateway", cluster.Unknown, "HTTP 502: Bad Gateway"},
	} {
		got := classifyReply(test.code, []byte(test.body))
		if got.State != test.state || got.Cause != test.cause {
			t.Errorf("%d %s: %+v", test.code, test.body, got)
		}
	}
}

func TestFlag(t *testing.T) {
	pod := &corev1.Pod{
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{
				{Command: []string{"etcd", "--name=a", "--cert-file=c"}, Args: []string{"--name", "b", "--last"}},
			},
		},
	}
	for name, want := range map[string]string{"name": "b", "cert-file": "c", "cert": "", "last": ""} {
		got := Flag(pod, name)
		if got != want {
			t.Errorf("--%s is %q, want %q", name, got, want)
		}
	}
}
