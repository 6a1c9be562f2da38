// Package reach turns the error of a network call into an answer: broken, or merely not seen.
package reach

import (
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// DialFunc opens a connection to one fixed place.
type DialFunc func(context.Context) (net.Conn, error)

// Direct dials address from this machine.
func Direct(address string) DialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
}

// RouteError is a failure on the way to the addressee, which says nothing about the addressee itself.
type RouteError struct{ Err error }

func (e *RouteError) Error() string { return e.Err.Error() }
func (e *RouteError) Unwrap() error { return e.Err }

var forbidden = regexp.MustCompile(`cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)")?`)

// Judge classifies the outcome of a call. It goes by the error's text, because errors that an
// apiserver, a kubelet, sshd or etcdctl relays arrive as nothing else.
func Judge(err error) cluster.Answer {
	if err == nil {
		return cluster.Answer{State: cluster.OK}
	}
	text := strings.ToLower(err.Error())
	has := func(parts ...string) bool {
		for _, part := range parts {
			if strings.Contains(text, part) {
				return true
			}
		}
		return false
	}
	var route *RouteError
	switch {
	case errors.As(err, &route), errors.Is(err, context.Canceled), forbidden.MatchString(err.Error()), has("no such host"):
		return Unseen(err)
	case has("connection refused", "actively refused"):
		return cluster.Answer{State: cluster.Refused, Cause: "connection refused"}
	case has("no route to host", "network is unreachable", "host is down"):
		return cluster.Answer{State: cluster.Silent, Cause: "no route to host"}
	case has("deadline exceeded", "i/o timeout", "connection timed out", "handshake timeout"):
		return cluster.Answer{State: cluster.Silent, Cause: "no answer in time"}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), has("connection reset"):
		return cluster.Answer{State: cluster.Failed, Cause: "the connection was closed without a reply"}
	case has("certificate has expired"):
		return cluster.Answer{State: cluster.Failed, Cause: "its certificate has expired or is not yet valid"}
	case has("x509:", "remote error: tls", "unauthorized", "provide credentials", "user name is empty", "permission denied"):
		// Our credentials are as likely to be wrong as theirs.
		return Unseen(err)
	}
	return cluster.Answer{State: cluster.Failed, Cause: brief(err)}
}

// Unseen is the answer of a question that err kept from being put.
func Unseen(err error) cluster.Answer {
	answer := cluster.Answer{Cause: brief(err)}
	if errors.Is(err, context.DeadlineExceeded) {
		answer.Cause = strings.Replace(answer.Cause, context.DeadlineExceeded.Error(), "no answer in time", 1)
	}
	if m := forbidden.FindStringSubmatch(err.Error()); m != nil {
		verb, group, namespace := m[1], m[3], m[4]
		resource, subresource, _ := strings.Cut(m[2], "/")
		answer.Denied = verb + " " + resource + prefixed(".", group) + prefixed("/", subresource) + prefixed(" in ", namespace)
		answer.Cause = "may not " + answer.Denied
	}
	return answer
}

// Rank orders answers by how much they tell about the addressee.
func Rank(a cluster.Answer) int {
	switch a.State {
	case cluster.OK:
		return 5
	case cluster.Failed:
		return 4
	case cluster.Refused:
		return 3
	case cluster.Silent:
		return 2
	}
	if a.Denied != "" {
		return 1
	}
	return 0
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

var requestPrefix = regexp.MustCompile(`(Get|Post) "https?://[^"]*": |rpc error: code = \w+ desc = `)

// brief keeps a cause to one line, without the request that the reader did not make.
func brief(err error) string {
	const limit = 300
	text := []rune(strings.Join(strings.Fields(requestPrefix.ReplaceAllString(oneLine(err), "")), " "))
	if len(text) > limit {
		return string(text[:limit]) + "…"
	}
	return string(text)
}

// IsRefused reports whether err says that nothing listens on the port.
func IsRefused(err error) bool { return Judge(err).State == cluster.Refused }

// oneLine keeps joined errors apart.
func oneLine(err error) string {
	return strings.NewReplacer(":\n", ": ", "\n", "; ").Replace(strings.TrimSpace(err.Error()))
}
