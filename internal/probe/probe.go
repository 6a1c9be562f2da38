// Package probe classifies the error of a network call: the target is broken, or it could not be checked.
package probe

import (
	"cmp"
	"context"
	"errors"
	"net"
	"regexp"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// DialFunc opens a connection to one fixed address.
type DialFunc func(context.Context) (net.Conn, error)

// Direct dials address from this machine.
func Direct(address string) DialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
}

// RouteError is a failure on the route to the target, which says nothing about the target itself.
type RouteError struct{ Err error }

func (e *RouteError) Error() string { return e.Err.Error() }
func (e *RouteError) Unwrap() error { return e.Err }

// LoginError means that a kubeconfig yields no credentials that its API accepts.
type LoginError struct {
	// Plugin is the failure of the credential plugin. It is nil if the API rejected the credentials.
	Plugin error
}

func (e *LoginError) Error() string {
	if e.Plugin == nil {
		return "the API rejects the kubeconfig's credentials"
	}
	return "the kubeconfig's credential plugin failed: " + strings.TrimPrefix(e.Plugin.Error(), "getting credentials: ")
}

var forbidden = regexp.MustCompile(
	`cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)")?`)

// Unknown is the result of a probe that err kept from reaching its target.
func Unknown(err error) cluster.ProbeResult {
	result := cluster.ProbeResult{Reason: reasonFor(err), Cause: brief(err)}
	if result.Reason == cluster.ReasonUnauthenticated {
		// Every request fails alike, so which one it was is left out.
		login, _ := errors.AsType[*LoginError](err)
		result.Cause = brief(cmp.Or(login, &LoginError{}))
	}
	if errors.Is(err, context.DeadlineExceeded) {
		result.Cause = strings.Replace(result.Cause, context.DeadlineExceeded.Error(), "no answer in time", 1)
	}
	m := forbidden.FindStringSubmatch(err.Error())
	if m != nil {
		verb, group, namespace := m[1], m[3], m[4]
		resource, subresource, _ := strings.Cut(m[2], "/")
		result.Denied = verb + " " + resource + prefixed(".", group) + prefixed("/", subresource) +
			prefixed(" in ", namespace)
		result.Cause = "may not " + result.Denied
	}
	return result
}

// Rank orders results by how much they say about the target.
func Rank(a cluster.ProbeResult) int {
	switch a.State {
	case cluster.OK:
		return 5
	case cluster.Failed:
		return 4
	case cluster.Refused:
		return 3
	case cluster.NoResponse:
		return 2
	}
	if a.Denied != "" || a.Reason == cluster.ReasonUnauthenticated {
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
func IsRefused(err error) bool { return Classify(err).State == cluster.Refused }

// oneLine keeps joined errors apart.
func oneLine(err error) string {
	return strings.NewReplacer(":\n", ": ", "\n", "; ").Replace(strings.TrimSpace(err.Error()))
}
