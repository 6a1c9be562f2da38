// Package admission works out which writes a webhook or an admission policy is for, how to try one of them in a
// dry run, and what the outcome means. It does no I/O.
package admission

import (
	"cmp"
	"slices"
	"strings"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// defaultTimeoutSeconds is what the API gives a webhook that sets none.
const defaultTimeoutSeconds = 10

// Hook is a webhook that fails closed, or a policy with a binding that denies.
type Hook struct {
	// Kind and Object name what puts it in force.
	Kind, Object, Name string
	// Client and Timeout are a webhook's, and Policy is nil for one.
	Client  registration.WebhookClientConfig
	Timeout time.Duration
	Policy  *registration.ValidatingAdmissionPolicy
	// Conditional is true if it has match conditions, so that only a dry run tells what it is for.
	Conditional bool

	rules               []registration.RuleWithOperations
	namespaces, objects labels.Selector
}

// Namespaces holds the labels of a cluster's namespaces, or of a sample of them.
type Namespaces map[string]labels.Set

// Webhooks returns those that fail closed, the mutating ones first.
func Webhooks(
	mutating []registration.MutatingWebhookConfiguration, validating []registration.ValidatingWebhookConfiguration,
) []Hook {
	var hooks []Hook
	add := func(kind, object string, w registration.ValidatingWebhook) {
		if ptr.Deref(w.FailurePolicy, registration.Fail) != registration.Fail || len(w.Rules) == 0 {
			return
		}
		hooks = append(hooks, Hook{
			Kind:        kind,
			Object:      object,
			Name:        w.Name,
			Client:      w.ClientConfig,
			Timeout:     time.Duration(ptr.Deref(w.TimeoutSeconds, defaultTimeoutSeconds)) * time.Second,
			Conditional: len(w.MatchConditions) > 0,
			rules:       w.Rules,
			namespaces:  allOf(w.NamespaceSelector),
			objects:     allOf(w.ObjectSelector),
		})
	}
	for _, configuration := range mutating {
		for _, w := range configuration.Webhooks {
			add("MutatingWebhookConfiguration", configuration.Name, registration.ValidatingWebhook{
				Name:              w.Name,
				ClientConfig:      w.ClientConfig,
				Rules:             w.Rules,
				FailurePolicy:     w.FailurePolicy,
				NamespaceSelector: w.NamespaceSelector,
				ObjectSelector:    w.ObjectSelector,
				TimeoutSeconds:    w.TimeoutSeconds,
				MatchConditions:   w.MatchConditions,
			})
		}
	}
	for _, configuration := range validating {
		for _, w := range configuration.Webhooks {
			add("ValidatingWebhookConfiguration", configuration.Name, w)
		}
	}
	return hooks
}

// Policies returns a Hook for each binding that denies.
func Policies(
	policies []registration.ValidatingAdmissionPolicy, bindings []registration.ValidatingAdmissionPolicyBinding,
) []Hook {
	var hooks []Hook
	for _, binding := range bindings {
		at := slices.IndexFunc(policies, func(p registration.ValidatingAdmissionPolicy) bool {
			return p.Name == binding.Spec.PolicyName && p.Spec.MatchConstraints != nil
		})
		if at < 0 || !slices.Contains(binding.Spec.ValidationActions, registration.Deny) {
			continue
		}
		policy := &policies[at]
		outer := policy.Spec.MatchConstraints
		inner := ptr.Deref(binding.Spec.MatchResources, registration.MatchResources{})
		hook := Hook{
			Kind:        "ValidatingAdmissionPolicyBinding",
			Object:      binding.Name,
			Name:        policy.Name,
			Policy:      policy,
			Conditional: len(policy.Spec.MatchConditions) > 0,
			namespaces:  allOf(outer.NamespaceSelector, inner.NamespaceSelector),
			objects:     allOf(outer.ObjectSelector, inner.ObjectSelector),
		}
		rules := outer.ResourceRules
		if len(inner.ResourceRules) > 0 { // A binding's rules select among the policy's.
			rules = inner.ResourceRules
		}
		for _, rule := range rules {
			hook.rules = append(hook.rules, rule.RuleWithOperations)
		}
		hooks = append(hooks, hook)
	}
	return hooks
}

func allOf(selectors ...*metav1.LabelSelector) labels.Selector {
	all := labels.NewSelector()
	for _, selector := range selectors {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		if selector != nil && err == nil {
			requirements, _ := parsed.Requirements()
			all = all.Add(requirements...)
		}
	}
	return all
}

// SelectsNamespaces reports whether what it is for depends on the namespaces' labels.
func (h Hook) SelectsNamespaces() bool { return !h.namespaces.Empty() }

func (h Hook) hasRuleFor(w Write) bool {
	resource, subresource, _ := strings.Cut(w.Resource, "/")
	covers := func(pattern string) bool {
		name, sub, _ := strings.Cut(pattern, "/")
		return (name == "*" || name == resource) && (sub == "*" || sub == subresource)
	}
	otherScope := registration.ClusterScope
	if w.clusterScoped {
		otherScope = registration.NamespacedScope
	}
	return slices.ContainsFunc(h.rules, func(rule registration.RuleWithOperations) bool {
		return lists(rule.Operations, w.Operation) && lists(rule.APIGroups, w.Group) && lists(rule.APIVersions, "v1") &&
			slices.ContainsFunc(rule.Resources, covers) && ptr.Deref(rule.Scope, registration.AllScopes) != otherScope
	})
}

func lists[T ~string](values []T, wanted T) bool {
	return slices.Contains(values, wanted) || slices.Contains(values, "*")
}

// selects also works for a namespace that was not read, which has at least the label of its name.
func (h Hook) selects(namespace string, all Namespaces) bool {
	return h.namespaces.Matches(labels.Merge(all[namespace], labels.Set{corev1.LabelMetadataName: namespace}))
}

// Intercepts reports whether it is for the write of an object without labels, match conditions aside.
func (h Hook) Intercepts(w Write, all Namespaces) bool {
	switch {
	case !h.hasRuleFor(w) || !h.objects.Matches(labels.Set{}):
		return false
	case w.Resource == "namespaces": // A namespace is selected by its own labels.
		return h.selects(probeName, all)
	}
	return w.clusterScoped || h.selects(w.Namespace, all)
}

// selected returns the namespaces that it is for, with the default one first and Kubernetes' own last.
func (h Hook) selected(all Namespaces) []string {
	names := []string{metav1.NamespaceDefault, metav1.NamespaceSystem}
	for name := range all {
		names = append(names, name)
	}
	rank := func(name string) int {
		switch {
		case name == metav1.NamespaceDefault:
			return 0
		case isSystem(name):
			return 2
		}
		return 1
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) })
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !h.selects(name, all) })
}

func isSystem(namespace string) bool { return strings.HasPrefix(namespace, "kube-") }

// atLarge reports whether it is for a namespace that has not opted in, for kube-system, or for most namespaces.
func (h Hook) atLarge(all Namespaces) bool {
	if h.selects(probeName, all) || h.selects(metav1.NamespaceSystem, all) {
		return true
	}
	var selected, others int
	for name := range all {
		switch {
		case isSystem(name):
		case h.selects(name, all):
			selected++
		default:
			others++
		}
	}
	return selected > max(others, 1)
}

// Probe returns a write that a dry run can try, and that it is for.
func (h Hook) Probe(all Namespaces, node string) (Write, bool) {
	selected := h.selected(all)
	for _, w := range Writes(node) {
		if w.home == "" && !w.clusterScoped && len(selected) > 0 {
			w.Namespace = selected[0]
		}
		if w.canBeTried() && (w.clusterScoped || w.Namespace != "") && h.Intercepts(w, all) {
			return w, true
		}
	}
	return Write{}, false
}

// Fault describes what fails while it does. proven is true if it has failed a dry run, which shows that its match
// conditions hold for ordinary objects.
func (h Hook) Fault(cause string, all Namespaces, proven bool) cluster.AdmissionFault {
	fault := cluster.AdmissionFault{
		Kind:   h.Kind,
		Object: h.Object,
		Name:   h.Name,
		Policy: h.Policy != nil,
		Cause:  cause,
		Scope:  h.scope(all),
	}
	if h.Client.Service != nil {
		fault.Namespace, fault.Service = h.Client.Service.Namespace, h.Client.Service.Name
	}
	if h.Conditional && !proven {
		return fault
	}
	for _, w := range Writes("") {
		anywhere := w.home == "" && !w.clusterScoped
		stopsAtLarge := anywhere && h.hasRuleFor(w) && h.objects.Matches(labels.Set{}) && h.atLarge(all)
		if stopsAtLarge || !anywhere && h.Intercepts(w, all) {
			fault.Stops = append(fault.Stops, w.String())
		}
	}
	return fault
}

// scope is like "pods labelled team=a in the namespaces shop, web".
func (h Hook) scope(all Namespaces) string {
	const named = 5
	var resources []string
	for _, rule := range h.rules {
		for _, resource := range rule.Resources {
			if strings.HasPrefix(resource, "*") {
				resource = "the resources of " + cmp.Or(strings.Join(rule.APIGroups, ", "), "the core group")
			}
			resources = append(resources, resource)
		}
	}
	slices.Sort(resources)
	text := strings.Join(slices.Compact(resources), ", ")
	if !h.objects.Empty() {
		text += " labelled " + h.objects.String()
	}
	selected := h.selected(all)
	switch {
	case !h.SelectsNamespaces():
	case len(selected) == 0 || len(selected) > named:
		text += " in namespaces labelled " + h.namespaces.String()
	default:
		text += " in " + strings.Join(selected, ", ")
	}
	if h.Conditional {
		text += " that meet its match conditions"
	}
	return text
}
