package admission_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	registration "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube/admission"
)

func parse[T any](t *testing.T, text string) (object T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func rule(operation, group, resource string) string {
	return `[{operations: ["` + operation + `"], apiGroups: ["` + group + `"], apiVersions: ["*"], resources: ["` +
		resource + `"]}]`
}

func namespaces() admission.Namespaces {
	return admission.Namespaces{
		"default":     {},
		"kube-system": {},
		"shop":        {"mesh": "on", "team": "a"},
		"web":         {"team": "a"},
	}
}

func TestWhatAWebhookStopsAndWhichDryRunCallsIt(t *testing.T) {
	pods := "rules: " + rule("CREATE", "", "pods")
	const notSystem = ", namespaceSelector: {matchExpressions: " +
		"[{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]}"
	for name, c := range map[string]struct{ webhook, stops, probe string }{
		"all Pods":      {pods, "create pods", "/api/v1/namespaces/default/pods"},
		"all but a few": {pods + notSystem, "create pods", "/api/v1/namespaces/default/pods"},
		"one that opted in": {
			pods + `, namespaceSelector: {matchLabels: {mesh: "on"}}`, "", "/api/v1/namespaces/shop/pods",
		},
		"most opted in": {
			pods + ", namespaceSelector: {matchLabels: {team: a}}", "create pods", "/api/v1/namespaces/shop/pods",
		},
		"none opted in":    {pods + ", namespaceSelector: {matchLabels: {team: b}}", "", ""},
		"labelled objects": {pods + ", objectSelector: {matchLabels: {a: b}}", "", ""},
		"objects that did not opt out": {
			pods + ", objectSelector: {matchExpressions: [{key: skip, operator: DoesNotExist}]}",
			"create pods", "/api/v1/namespaces/default/pods",
		},
		"match conditions": {
			pods + ", matchConditions: [{name: a, expression: b}]", "", "/api/v1/namespaces/default/pods",
		},
		"evictions":         {"rules: " + rule("CREATE", "", "pods/eviction"), "", ""},
		"a custom resource": {"rules: " + rule("*", "example.com", "*"), "", ""},
		"bindings": {
			"rules: " + rule("CREATE", "", "*/binding"),
			"create pods/binding", "/api/v1/namespaces/default/pods/kubectl-cp-dry-run/binding",
		},
		"Leases": {
			"rules: " + rule("*", "coordination.k8s.io", "*"),
			"update leases", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler",
		},
		"Leases, but not the leaders'": {"rules: " + rule("*", "coordination.k8s.io", "*") + notSystem, "", ""},
		"Nodes, which are in no namespace": {
			"rules: " + rule("UPDATE", "", "nodes") + ", namespaceSelector: {matchLabels: {team: b}}",
			"update nodes", "/api/v1/nodes/cp1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			configuration := parse[registration.ValidatingWebhookConfiguration](t, "webhooks: [{"+c.webhook+"}]")
			hook := admission.Webhooks(nil, []registration.ValidatingWebhookConfiguration{configuration})[0]
			if stops := strings.Join(hook.Fault("", namespaces(), false).Stops, ", "); stops != c.stops {
				t.Errorf("it stops %q, want %q", stops, c.stops)
			}
			path := ""
			if write, found := hook.Probe(namespaces(), "cp1"); found {
				path, _, _ = strings.Cut(write.DryRun().Path, "?")
			}
			if path != c.probe {
				t.Errorf("its dry run is of %q, want %q", path, c.probe)
			}
		})
	}
}

func TestAWebhookThatFailsOpenIsLeftOut(t *testing.T) {
	open := parse[registration.MutatingWebhookConfiguration](t,
		"webhooks: [{failurePolicy: Ignore, rules: "+rule("*", "*", "*")+"}]")
	if hooks := admission.Webhooks([]registration.MutatingWebhookConfiguration{open}, nil); len(hooks) > 0 {
		t.Errorf("got %+v", hooks)
	}
}

func TestEveryWriteIsADryRun(t *testing.T) {
	for _, write := range admission.Writes("cp1") {
		request := write.DryRun()
		if !strings.Contains(request.Path, "?dryRun=All") || !json.Valid([]byte(request.Body)) {
			t.Errorf("%s: %+v", write, request)
		}
	}
}

func failure(message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Message: message}}
}

func TestWhichDenialsOfAPolicyAreFaults(t *testing.T) {
	const (
		onlyDefault = "matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}}"
		typo        = `, status: {typeChecking: {expressionWarnings: [{warning: "/v1, Kind=Pod: undefined field"}]}}`
		evaluation  = "expression 'object.a' resulted in error: no such key: a"
	)
	for name, c := range map[string]struct {
		expression, status, binding, denial string
		fault                               bool
	}{
		"it wants a label":     {"has(object.a)", "", "", "failed expression", false},
		"it assumes a label":   {"object.a", "", "", evaluation, false},
		"it has a typo":        {"object.a", typo, "", evaluation, true},
		"it has no parameters": {"params.a", "", "", "failed to configure binding: no params found", true},
		"it denies all Pods":   {"false", "", "", "failed expression", true},
		"it bans a namespace":  {"false", "", onlyDefault, "failed expression", false},
	} {
		t.Run(name, func(t *testing.T) {
			policy := parse[registration.ValidatingAdmissionPolicy](t, "metadata: {name: p}, spec: {matchConstraints: "+
				"{resourceRules: "+rule("CREATE", "", "pods")+`}, validations: [{expression: "`+c.expression+`"}]}`+
				c.status)
			binding := parse[registration.ValidatingAdmissionPolicyBinding](t,
				"metadata: {name: b}, spec: {policyName: p, validationActions: [Deny], "+c.binding+"}")
			hook := admission.Policies([]registration.ValidatingAdmissionPolicy{policy},
				[]registration.ValidatingAdmissionPolicyBinding{binding})[0]
			objection, _ := admission.ObjectionIn(
				failure("forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: " + c.denial))
			if !objection.From(hook) || objection.IsFault(admission.NewPod(), hook, namespaces()) != c.fault {
				t.Errorf("%+v: want fault = %t", objection, c.fault)
			}
		})
	}
}

func TestAWebhooksObjections(t *testing.T) {
	const failed = `Internal error occurred: failed calling webhook "a.b": failed to call webhook: ` +
		`Post "https://host/s3cret?timeout=2s": EOF`
	got, _ := admission.ObjectionIn(failure(failed))
	if want := (admission.Objection{Name: "a.b", CallFailed: true, Cause: "EOF"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	// A webhook's own words cannot pass for the apiserver's.
	got, _ = admission.ObjectionIn(failure(`admission webhook "c.d" denied the request: ` + failed))
	if got.Name != "c.d" || got.IsFault(admission.NewPod(), admission.Hook{}, nil) {
		t.Errorf("a denial counts as a fault: %+v", got)
	}
	if _, objected := admission.ObjectionIn(errors.New(failed)); objected {
		t.Error("an error that is not the API's counts as an objection")
	}
}
