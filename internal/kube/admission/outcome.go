package admission

import (
	"crypto/x509"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Objection is what a webhook or a policy did to a write. The apiserver tells it only as text.
type Objection struct {
	// Name is the webhook's or the policy's, and Binding the policy's binding, if the apiserver named one.
	Name, Binding string
	Policy        bool
	// CallFailed is true if a webhook gave no answer, as opposed to a denial.
	CallFailed bool
	Cause      string
}

var (
	callFailed = regexp.MustCompile(
		`(?s)^Internal error occurred: failed calling webhook "([^"]+)": (?:failed to call webhook: )?(.*)`)
	webhookDenied = regexp.MustCompile(`(?s)admission webhook "([^"]+)" denied the request:? ?(.*)`)
	policyDenied  = regexp.MustCompile(
		`(?s)ValidatingAdmissionPolicy '([^']+)'(?: with binding '([^']+)')? denied request: (.*)`)
	// webhookRequest is left out of causes, since a webhook's URL can have a secret in its path.
	webhookRequest = regexp.MustCompile(`Post "[^"]*": `)
	misconfigured  = regexp.MustCompile(`^(failed to configure (policy|binding)|compilation (error|failed))`)
	variable       = regexp.MustCompile(`\b(object|oldObject|request|params|namespaceObject|variables|authorizer)\b`)
)

// ObjectionIn returns the objection that failed a write, if it was one.
func ObjectionIn(err error) (Objection, bool) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return Objection{}, false
	}
	message := status.ErrStatus.Message
	if m := callFailed.FindStringSubmatch(message); m != nil {
		return Objection{Name: m[1], CallFailed: true, Cause: webhookRequest.ReplaceAllString(m[2], "")}, true
	}
	if m := policyDenied.FindStringSubmatch(message); m != nil {
		return Objection{Name: m[1], Binding: m[2], Policy: true, Cause: m[3]}, true
	}
	if m := webhookDenied.FindStringSubmatch(message); m != nil {
		return Objection{Name: m[1], Cause: m[2]}, true
	}
	return Objection{}, false
}

// From reports whether the objection came from the hook.
func (o Objection) From(h Hook) bool {
	return o.Name == h.Name && o.Policy == (h.Policy != nil) && (o.Binding == "" || o.Binding == h.Object)
}

// IsFault reports whether the objection would meet any object, and so is not a policy at work on ours.
// h is the hook that it came from, and the zero Hook if that is not known.
func (o Objection) IsFault(w Write, h Hook, all Namespaces) bool {
	if o.CallFailed || o.Policy && misconfigured.MatchString(o.Cause) {
		return true
	}
	if h.Policy == nil {
		return false
	}
	if strings.Contains(o.Cause, "resulted in error") { // Our object may merely lack a label that real ones have.
		return namesUnknownField(h.Policy, w.Kind)
	}
	// An operator may ban a resource, or a namespace. No cluster can do without these writes.
	vital := []string{cluster.WriteCreatePods, cluster.WriteBindPods, cluster.WriteUpdateLeases}
	constant := !slices.ContainsFunc(h.Policy.Spec.Validations, func(v registration.Validation) bool {
		return variable.MatchString(v.Expression)
	})
	return constant && slices.Contains(vital, w.String()) && slices.Contains(h.Fault("", all, false).Stops, w.String())
}

// namesUnknownField reports whether the policy's type check has failed for a kind.
func namesUnknownField(policy *registration.ValidatingAdmissionPolicy, kind string) bool {
	checked := policy.Status.TypeChecking
	ofKind := func(w registration.ExpressionWarning) bool { return strings.Contains(w.Warning, "Kind="+kind+":") }
	return checked != nil && slices.ContainsFunc(checked.ExpressionWarnings, ofKind)
}

// CAExpired reports whether every certificate in a webhook's caBundle has expired.
func (h Hook) CAExpired(now time.Time) bool {
	authorities, err := certutil.ParseCertsPEM(h.Client.CABundle)
	return err == nil && !slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool {
		return ca.NotAfter.After(now)
	})
}
