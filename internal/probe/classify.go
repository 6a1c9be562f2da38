package probe

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Classify turns the outcome of a call into a result. An error counts against the target only if it is known to
// come from there, or from the network about it. Any other gives Unknown.
//
// Errors that an apiserver, a kubelet, sshd or etcdctl relays arrive as nothing but text, so this
// is the one place that matches the words of other programs.
func Classify(err error) cluster.ProbeResult {
	if err == nil {
		return cluster.ProbeResult{State: cluster.OK}
	}
	if failedOnRoute(err) {
		return Unknown(err)
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return classifyStatus(status)
	}
	switch {
	case mentions(err, "connection refused", "actively refused"):
		return cluster.ProbeResult{State: cluster.Refused, Cause: "connection refused"}
	case mentions(err, "no route to host", "network is unreachable", "host is down"):
		return cluster.ProbeResult{State: cluster.NoResponse, Reason: cluster.ReasonNoRoute, Cause: "no route to host"}
	case timedOut(err):
		return cluster.ProbeResult{State: cluster.NoResponse, Reason: cluster.ReasonTimeout, Cause: "no answer in time"}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), mentions(err, "connection reset"):
		return failed(cluster.ReasonInterrupted, "the connection was closed without a reply")
	case mentions(err, "certificate has expired"):
		return failed(cluster.ReasonTLS, "its certificate has expired or is not yet valid")
	case mentions(err, "etcdserver: request timed out"):
		return failed(cluster.ReasonTimeout, brief(err))
	case mentions(err, "etcdserver: leader changed"):
		return failed(cluster.ReasonInterrupted, brief(err))
	case mentions(err, "etcdserver: no leader", "etcdserver: server stopped", "etcdserver: corrupt cluster"):
		return failed("", brief(err))
	}
	return Unknown(err)
}

func failed(reason cluster.Reason, cause string) cluster.ProbeResult {
	return cluster.ProbeResult{State: cluster.Failed, Reason: reason, Cause: cause}
}

// failedOnRoute reports whether the request never reached the target, whatever else the error says.
func failedOnRoute(err error) bool {
	_, onRoute := errors.AsType[*RouteError](err)
	_, atLogin := errors.AsType[*LoginError](err)
	atResolver := mentions(err, "no such host", "dial tcp: lookup ")
	return onRoute || atLogin || atResolver || mentions(err, "proxyconnect ") || errors.Is(err, context.Canceled)
}

// classifyStatus reads an error reply of the Kubernetes API.
func classifyStatus(err *apierrors.StatusError) cluster.ProbeResult {
	if mentions(err, "error dialing backend") { // The apiserver relays what became of its call to a kubelet.
		return Classify(errors.New(err.Error()))
	}
	// client-go makes up a Status for a reply that has none, such as a proxy's error page.
	fromAPIServer := !apierrors.HasStatusCause(err, metav1.CauseTypeUnexpectedServerResponse)
	switch {
	case !fromAPIServer, err.Status().Code < http.StatusInternalServerError:
		return Unknown(err)
	case apierrors.IsTimeout(err), apierrors.IsServerTimeout(err), mentions(err, "request timed out"):
		return failed(cluster.ReasonTimeout, brief(err))
	case mentions(err, "etcdserver: leader changed"):
		return failed(cluster.ReasonInterrupted, brief(err))
	}
	return failed("", brief(err))
}

// reasonFor says why a probe did not reach its target.
func reasonFor(err error) cluster.Reason {
	_, atLogin := errors.AsType[*LoginError](err)
	switch {
	case atLogin, apierrors.IsUnauthorized(err):
		return cluster.ReasonUnauthenticated
	case apierrors.IsTooManyRequests(err), mentions(err, "etcdserver: too many requests"):
		return cluster.ReasonThrottled
	case mentions(err, "forbidden (user=", "http 401: unauthorized", "unable to upgrade connection: unauthorized"):
		return cluster.ReasonKubeletRejected
	case mentions(err, "debug endpoints are disabled", "executable file not found"),
		mentions(err, "denied the request", "denied request"): // Admission forbids it.
		return cluster.ReasonDisabled
	case timedOut(err):
		return cluster.ReasonTimeout
	case mentions(err, "x509: ", "tls: "):
		return cluster.ReasonTLS
	}
	return ""
}

func timedOut(err error) bool {
	return mentions(err, "deadline exceeded", "i/o timeout", "connection timed out", "handshake timeout")
}

func mentions(err error, phrases ...string) bool {
	text := strings.ToLower(err.Error())
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}
