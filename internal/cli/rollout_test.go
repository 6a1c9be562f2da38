package cli_test

import (
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

const expired = "rollout --expired --max-age 30d"

func TestADryRunOfARolloutPrintsItsSteps(t *testing.T) {
	m := newFakeManagement(t)
	m.putWorkers("", 40, 40)
	m.run(expired+" --dry-run", 0, "#1: replace w1", "#2: replace w2", "Set spec.replicas of MachineDeployment md to 3")
	m.run(expired+" --dry-run -o json", 0, `"plans": [ { "batch": 1`, `"action": "raise-count"`)
	m.run(expired, 1, "--yes")
	m.requireNoWrite()
}

func TestNoHookComesOffBeforeTheConfirmation(t *testing.T) {
	m := newFakeManagement(t)
	m.putControlPlane("pre-terminate.delete.hook.machine.cluster.x-k8s.io/kubectl-cp: kubectl-cp", "")
	m.run("scale wl --replicas 3", 1)
	m.run("scale wl --abort", 1, "Take the hook off cp1", "--yes")
	m.run(expired+" --dry-run", 0, "Take the hook off cp1")
	m.run(expired, 1, "--yes")
	m.mu.Lock() // An Event tells of the run that could not go ahead.
	m.writes = slices.DeleteFunc(m.writes, func(write string) bool { return strings.HasSuffix(write, "/events") })
	m.mu.Unlock()
	m.requireNoWrite()
}

func TestAMovedMachineIsAsOldAsItsNode(t *testing.T) {
	m := newFakeManagement(t)
	m.putWorkers("", 40, 300)
	m.run("rollout --expired --max-age 90d --dry-run", 0, "w1 md 40d", "w2 md 300d", "#1: replace w2", "1 due")
	m.forbid("list nodes")
	m.run("rollout --expired --max-age 90d --dry-run", 0, "may be older than it looks")
}

func TestAnAgeThatIsNotKnownIsNotZero(t *testing.T) {
	m := newFakeManagement(t)
	m.putWorkers("", 40)
	m.run(expired+" --dry-run --as-of 2001-01-01", 0, "w1 md - in")
}

func (m *fakeManagement) putOptedInPod(node string) {
	m.put("apps/v1", "StatefulSet", "db", "annotations: {kubectl-cp/handover: policy}",
		"spec: {replicas: 1, selector: {matchLabels: {app: db}}}")
	m.put("v1", "Pod", "db-0", "labels: {app: db}, "+ownedBy("apps/v1", "StatefulSet", "db"),
		"spec: {nodeName: "+node+"}")
}

func TestAMachinesPodsAreHandedOverOrItIsRefused(t *testing.T) {
	m := newFakeManagement(t)
	m.putWorkers("", 40, 40)
	m.putOptedInPod("w1")
	m.run(expired+" --dry-run --max-replacements 1", 1, "pod team/db-0 on w1 cannot be handed over", "#1: replace w2")

	m.put("v1", "ConfigMap", "policy", "", `data: {policy.yaml: "apiVersion: kubectl-cp/v1\nkind: HandoverPolicy\n`+
		`transferred: {command: [moved]}\n"}`)
	m.run("rollout --node w1 --dry-run", 0,
		"4. Cordon w1 5. Hand team/db-0 over, by the policy policy 6. Set spec.replicas of MachineDeployment md to 2")

	m.putWorkers("labels: {kustomize.toolkit.fluxcd.io/name: x}", 40, 40)
	m.run(expired+" --dry-run", 1, "a rollout of its whole group would not wait")
	m.run(expired+" --dry-run --allow-delete-first", 0,
		"Hand team/db-0 over, by the policy policy 3. Delete the Machine w1")

	m.put("v1", "Node", "w1", "", "")
	m.run("rollout --node w1 --dry-run --allow-delete-first", 1, "its Node w1 is not ready")
	m.requireNoWrite()
}

func TestAGroupOfOneInGitGetsItsSuccessorFirst(t *testing.T) {
	m := newFakeManagement(t)
	m.putWorkers("labels: {kustomize.toolkit.fluxcd.io/name: x}", 40)
	out := m.run(expired+" --dry-run", 0, "Set spec.rollout.after of MachineDeployment md")
	if strings.Contains(out, "Delete") {
		t.Errorf("it would be deleted:\n%s", out)
	}
}

func TestARolloutNeedsNoRightToListLeases(t *testing.T) {
	m := newFakeManagement(t)
	m.putWorkers("", 40)
	m.forbid("list leases")
	m.run(expired+" --dry-run -A --as-of +1d", 0, "1 due")
	m.forbid("get leases")
	m.run(expired+" --dry-run -A", 1, "overdue", "cp-rollout wl -n team", "--print-rbac")
}

func TestTheCronJobReachesOnlyItsClustersSecretsAndLease(t *testing.T) {
	m := newFakeManagement(t)
	m.putControlPlane("", "")
	m.put("infrastructure.cluster.x-k8s.io/v1beta2", "OpenStackCluster", "infra", "",
		"spec: {apiServer: {managedLoadBalancer: {}}, identityRef: {name: cloud}}")
	shipped, err := os.ReadFile("../../deploy/rollout/base/rbac.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var reached []string
	for document := range strings.SplitSeq(string(shipped)+"---\n"+m.run("rollout wl --print-rbac", 0), "---\n") {
		var role rbacv1.Role
		err := yaml.Unmarshal([]byte(document), &role)
		if err != nil {
			t.Fatal(err)
		}
		for _, rule := range role.Rules {
			guarded := slices.Contains(rule.Resources, "secrets") || slices.Contains(rule.Resources, "leases")
			if !guarded || slices.Equal(rule.Verbs, []string{"create"}) && role.Namespace == "team" {
				continue
			}
			if len(rule.ResourceNames) == 0 {
				t.Errorf("it may %v all %v", rule.Verbs, rule.Resources)
			}
			reached = append(reached, rule.ResourceNames...)
		}
	}
	want := []string{"wl-kubeconfig", "wl-etcd", "wl-apiserver-etcd-client", "cloud", "kubectl-cp-wl"}
	if !slices.Equal(reached, want) {
		t.Errorf("it reaches %v, want %v", reached, want)
	}
}

func TestAClustersAnnotationsDirectNoLoginUnlessItIsTrusted(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("SSH_AUTH_SOCK", "")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	var logins atomic.Int32
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			logins.Add(1)
			_ = conn.Close()
		}
	}()
	m, host := newFakeManagement(t), listener.Addr().String()

	m.putCluster("kubectl-cp/lb-host: '"+host+"'", "")
	m.run("health -A -o json", 3, "--lb-trust team/wl")
	m.run("health wl --lb-trust other/*,team/wl2", 3, "--lb-trust team/wl")
	m.putCluster("kubectl-cp/lb-config: haproxy.cfg", "")
	m.run("health wl --lb-host "+host, 3, "annotation kubectl-cp/lb-config")
	if logins.Load() != 0 {
		t.Fatal("it has logged in where an annotation said")
	}

	m.putCluster("kubectl-cp/lb-host: '"+host+"'", "")
	m.run("health -A --lb-trust team/*", 3)
	if logins.Load() == 0 {
		t.Error("it has not tried the balancer of a Cluster that is trusted")
	}
}

func TestAScheduledAbortGoesOnWithoutTheBalancerOnlyIfToldTo(t *testing.T) {
	m := newFakeManagement(t)
	m.putControlPlane("pre-terminate.delete.hook.machine.cluster.x-k8s.io/kubectl-cp: kubectl-cp", "")
	const record = `{"version": 1, "intent": {"kind": "ScaleMachines", "summary": "shrink", "request": ["scale"], ` +
		`"through": "haproxy", "leaving": [{"name": "cp1", "machineUID": "cp1"}], "done": ["lb-withdraw/cp1"]}}`
	m.put("coordination.k8s.io/v1", "Lease", "kubectl-cp-wl",
		"labels: {kubectl-cp/journal: 'true'}, annotations: {kubectl-cp/intent: '"+record+"'}", "")
	m.run(expired+" wl --dry-run", 0, "so any hook stays")
	m.run(expired+" wl --dry-run --lb none", 0, "Take the hook off cp1")
}
