//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestServing makes the states in which every process is up and users suffer, and those that only look wrong.
func TestServing(t *testing.T) {
	r := shared(t, lab.Kubeadm)
	r.step("a role without the optional rights", optionalRightsAreOptional)
	r.tryStates(webhookForWorkloads(), staleEndpoint(), narrowWebhookDown(), urlWebhookDown(), policyWithoutParams(),
		aggregatedAPIDown())
	r.step("keys and credentials", func(r rig) {
		soakOnly(r)
		r.tryStates(schedulersExpired(), ownServiceAccountKey(), kubeletsForbid(), ownEncryptionKey())
	})
	r.step("unusual", func(r rig) {
		soakOnly(r)
		r.tryStates(boundToNode(), hardened(), otherPorts(), strictPolicy(), failOpenWebhookDown())
		r.tryStates(noDebugHandlers(), etcdForEvents())
	})
	r.step("more", func(r rig) {
		soakOnly(r)
		r.tryStates(firewallToWorkers(), leaseTakenByHand(), noElection(), wrongAdvertiseAddress(), policyDeniesPods())
		r.tryStates(workersSilent())
	})
}

// optionalRightsAreOptional gives one user the rights of the first release, and another the roles in deploy/health.
func optionalRightsAreOptional(r rig) {
	const released = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: released}, rules: [
		{apiGroups: [""], resources: [nodes], verbs: [get, list]},
		{apiGroups: [""], resources: [pods], verbs: [list]},
		{apiGroups: ["", coordination.k8s.io], resources: [nodes/proxy, leases, configmaps], verbs: [get]},
		{apiGroups: [""], resources: [pods/portforward, pods/exec], verbs: [get, create]}]}`
	r.apply(released)
	r.get("apply -k ../../deploy/health")
	r.get("create clusterrolebinding released --clusterrole released --user released")
	r.get("create rolebinding shipped -n kube-system --role kubectl-cp-health --user shipped")
	for _, role := range []string{"kubectl-cp-health", "kubectl-cp-health-probes"} {
		r.get("create clusterrolebinding --user shipped --clusterrole", role, role)
	}
	r.allDiagnose([]string{"--as released", "--as shipped"}, "Healthy")
	r.kubectl("cp-health --as released").says(0, "Not checked:", "you may not create pods in default").logged()
	r.kubectl("cp-health --as shipped").logged()
	r.get("delete clusterrolebinding released kubectl-cp-health kubectl-cp-health-probes")
	r.get("delete -n kube-system rolebinding/shipped role/kubectl-cp-health")
	r.get("delete clusterrole released kubectl-cp-health kubectl-cp-health-probes")
}

// objects is a state that a manifest makes.
func objects(s state, manifest string) state {
	s.make = func(r rig) { r.apply("%s", manifest) }
	s.mend = func(r rig) {
		r.deleteDespiteRestarts("-f " + r.file("---\n%s", strings.ReplaceAll(manifest, "\t", " ")))
	}
	return s
}

func webhook(kind, name, policy, client, selection string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration,
		metadata: {name: %s}, webhooks: [{name: %[2]s.example.com, failurePolicy: %s, sideEffects: None,
			admissionReviewVersions: [v1], timeoutSeconds: 2, clientConfig: %s, %s}]}`,
		kind, name, policy, client, selection)
}

func onCreating(group, resources string) string {
	return fmt.Sprintf(`[{apiGroups: [%s], apiVersions: ["*"], operations: [CREATE], resources: [%s]}]`,
		group, resources)
}

func admissionPolicy(name, group, resource, spec, binding string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
		metadata: {name: %s}, spec: {matchConstraints: {resourceRules: %s}, %s}}`+"\n---\n"+
		`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s},
		spec: {policyName: %[1]s, validationActions: [Deny], %[4]s}}`, name, onCreating(group, resource), spec, binding)
}

const (
	missingService    = "{service: {namespace: default, name: policy-engine}}"
	outsideKubeSystem = "namespaceSelector: {matchExpressions: " +
		"[{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]}"
)

func webhookForWorkloads() state {
	return objects(state{
		name:  "webhook_workloads",
		alone: "Unhealthy admission.webhook@policy-engine",
		names: "default/policy-engine does not exist",
		also: func(r rig) {
			hosts := r.hosts("cp5 cp4 cp3 cp2 cp1", "w1 w2", "")
			r.kubectl("cp-scale --replicas 2 --allow-even --remove cp3 --dry-run"+hosts).says(1, "would not come back")
			r.kubectl("cp-etcd defrag --dry-run" + r.inventory()).exits(0)
		},
	}, webhook("Validating", "policy-engine", "Fail", missingService,
		"rules: "+onCreating(`"", apps`, "pods, deployments")+", "+outsideKubeSystem))
}

func urlWebhookDown() state {
	return objects(state{name: "url_webhook", alone: "Unhealthy admission.webhook@by-url", names: "connection refused"},
		webhook("Mutating", "by-url", "Fail", `{url: "https://10.77.0.10:9/"}`, "rules: "+onCreating(`""`, "services")))
}

func narrowWebhookDown() state {
	const idle = "{apiVersion: v1, kind: Service, metadata: {name: idle, namespace: default}, " +
		"spec: {selector: {app: none}, ports: [{port: 443}]}}\n---\n"
	return objects(state{name: "narrow_webhook", alone: "Healthy admission.webhook@injector", names: "no ready"},
		idle+webhook("Mutating", "injector", "Fail", "{service: {namespace: default, name: idle}}",
			"rules: "+onCreating(`""`, "pods")+", namespaceSelector: {matchLabels: {inject: sidecar}}"))
}

func failOpenWebhookDown() state {
	return objects(state{name: "fail_open_webhook", alone: "Healthy"},
		webhook("Validating", "advisor", "Ignore", missingService, "rules: "+onCreating(`""`, "pods")))
}

func policyWithoutParams() state {
	return objects(state{name: "policy_params", alone: "Unhealthy admission.policy@job-limits", names: "no params"},
		admissionPolicy("job-limits", "batch", "jobs",
			`paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "has(params.data)"}]`,
			"paramRef: {name: gone, namespace: default, parameterNotFoundAction: Deny}"))
}

func policyDeniesPods() state {
	return objects(state{name: "policy_denies_pods", alone: "Unhealthy admission.policy@freeze", names: "freeze"},
		admissionPolicy("freeze", `""`, "pods", `validations: [{expression: "false"}]`,
			"matchResources: {"+outsideKubeSystem+"}"))
}

func strictPolicy() state {
	return objects(state{
		name:  "strict_policy",
		alone: "Healthy",
		also:  func(r rig) { r.kubectl("cp-health").says(0, "Not checked: a dry run to create pods", "needs-team") },
	}, admissionPolicy("needs-team", `""`, "pods", `validations: [{expression: "object.metadata.labels.team != ''"}]`,
		"matchResources: {"+outsideKubeSystem+"}"))
}

func aggregatedAPIDown() state {
	const name = "v1beta1.metrics.example.com"
	return objects(state{name: "aggregated_api", alone: "Unhealthy api.aggregated@" + name, names: "default/metrics"},
		`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: `+name+`},
		spec: {group: metrics.example.com, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
			insecureSkipTLSVerify: true, service: {namespace: default, name: metrics}}}`)
}

func staleEndpoint() state {
	const key = "/registry/masterleases/10.77.0.99"
	return state{
		name:  "stale_endpoint",
		alone: "Unhealthy service.endpoints@api",
		names: "10.77.0.99",
		make: func(r rig) {
			const endpoints = "k8s\x00\x0a\x0f\x0a\x02v1\x12\x09Endpoints\x12\x10\x12\x0e\x0a\x0c\x0a\x0a10.77.0.99"
			flags := strings.Fields(strings.ReplaceAll(r.etcdAccess().certificates, "--etcd-", "--"))
			put := r.lab.Command(context.Background(), "etcdctl",
				append(flags, "--endpoints", r.lab.Host("cp1").Address+":2379", "put", key)...)
			put.Stdin = strings.NewReader(endpoints) // An argument cannot hold a NUL.
			r.must(put.Run())
		},
		also: func(r rig) { // The finding's own command is the repair.
			report, _ := r.report("")
			for _, finding := range report.Findings {
				if _, command, found := strings.Cut(finding.Hint, "after a restore: kubectl "); found {
					r.equal("keys deleted", r.get(command), 1)
				}
			}
		},
		mend: func(r rig) { r.etcdctl(r.etcdAccess(), "del", key) },
	}
}

func leaseTakenByHand() state {
	return state{
		name:  "lease_taken",
		alone: "Unhealthy component.lease@control-plane",
		names: "by gone",
		make: func(r rig) {
			r.get("patch -n kube-system lease kube-scheduler -p",
				`{"spec": {"holderIdentity": "gone_1", "leaseDurationSeconds": 86400}}`)
		},
		mend: func(r rig) { r.deleteDespiteRestarts("-n kube-system lease kube-scheduler") },
	}
}
