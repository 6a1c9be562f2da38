package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestJudge(t *testing.T) {
	refused := errors.New("dial tcp 10.0.0.1:2379: connect: connection refused")
	for err, want := range map[error]cluster.State{
		nil:                                     cluster.OK,
		refused:                                 cluster.Refused,
		&RouteError{Err: refused}:               cluster.Unknown,
		context.Canceled:                        cluster.Unknown,
		context.DeadlineExceeded:                cluster.NoResponse,
		errors.New("connect: no route to host"): cluster.NoResponse,
		errors.New("lookup e1: no such host"):   cluster.Unknown,
		errors.New("x509: certificate signed by unknown authority"):     cluster.Unknown,
		errors.New("remote error: tls: bad certificate"):                cluster.Unknown,
		errors.New("Unauthorized"):                                      cluster.Unknown,
		errors.New("x509: certificate has expired or is not yet valid"): cluster.Failed,
		errors.New("etcdserver: no leader"):                             cluster.Failed,
		fmt.Errorf("read: %w", io.EOF):                                  cluster.Failed,
	} {
		got := Classify(err)
		if got.State != want || (got.Cause == "") != (err == nil) {
			t.Errorf("%v: %+v, want %q", err, got, want)
		}
	}
}

func TestOnlyTheAddresseesOwnErrorIsAFailure(t *testing.T) {
	type judged struct {
		state  cluster.State
		reason cluster.Reason
	}
	proxyPage := apierrors.NewGenericServerResponse(502, "GET", schema.GroupResource{}, "", "Bad Gateway", 0, true)
	pluginFailure := &LoginError{Plugin: errors.New("dial tcp 127.0.0.1:1: connection refused")}
	for err, want := range map[error]judged{
		errors.New("something that nobody foresaw"):        {},
		errors.New("etcdserver: user name not found"):      {},
		errors.New("proxyconnect tcp: connection refused"): {},
		proxyPage: {},
		fmt.Errorf("list Nodes: %w", pluginFailure):         {reason: cluster.ReasonUnauthenticated},
		apierrors.NewUnauthorized("Unauthorized"):           {reason: cluster.ReasonUnauthenticated},
		apierrors.NewTooManyRequests("try again later", 1):  {reason: cluster.ReasonThrottled},
		errors.New("remote error: tls: bad certificate"):    {reason: cluster.ReasonTLS},
		&RouteError{Err: context.DeadlineExceeded}:          {reason: cluster.ReasonTimeout},
		errors.New("etcdserver: request timed out"):         {cluster.Failed, cluster.ReasonTimeout},
		errors.New("etcdserver: leader changed"):            {cluster.Failed, cluster.ReasonInterrupted},
		apierrors.NewInternalError(errors.New("no leader")): {state: cluster.Failed},
	} {
		got := Classify(err)
		if (judged{got.State, got.Reason}) != want {
			t.Errorf("%v: %+v, want %+v", err, got, want)
		}
	}
}

func TestADenialNamesTheRight(t *testing.T) {
	for text, want := range map[string]string{
		`User "ana" cannot list resource "nodes" in API group "" at the cluster scope`: "list nodes",
		`User "ana" cannot create resource "pods/exec" in API group "" ` +
			`in the namespace "kube-system"`: "create pods/exec in kube-system",
		`User "ana" cannot get resource "leases" in API group "coordination.k8s.io" ` +
			`in the namespace "a"`: "get leases.coordination.k8s.io in a",
	} {
		got := Classify(errors.New(text))
		if got.Denied != want || got.State != cluster.Unknown {
			t.Errorf("%s: %+v, want %q", text, got, want)
		}
	}
}

func TestACauseIsOneShortLine(t *testing.T) {
	cause := Classify(errors.New(`Get "https://api/readyz": ` + strings.Repeat("très\nlong ", 500))).Cause
	if !strings.HasPrefix(cause, "très; long très") || len([]rune(cause)) > 301 {
		t.Error(cause)
	}
}

func TestPeekReadsACertificateThatItDoesNotTrust(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	got, err := ServedCertificate(t.Context(), Direct(server.Listener.Addr().String()))
	if err != nil || !got.Equal(server.Certificate()) {
		t.Errorf("another certificate, or %v", err)
	}
}
