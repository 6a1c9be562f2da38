//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

func (r rig) pauseImage(host string) string {
	return strings.TrimSpace(r.on(host, "ctr -n k8s.io images ls -q | grep -m1 pause:"))
}

// idlePod is the template of a pod that has a shell and holds nothing.
const idlePod = `selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}},
	spec: {containers: [{name: main, image: "` + lab.ValkeyImage + `", args: [--protected-mode, "no", --save, ""]}]}}`

func (r rig) policy(name, fields string) {
	policy := "{apiVersion: kubectl-cp/v1, kind: HandoverPolicy, " + strings.Join(strings.Fields(fields), " ") + "}"
	r.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {policy.yaml: %q}}`, name, policy)
}

func (r rig) onlyPod(app, field string) string {
	return r.get("get pods -l app=" + app + " -o jsonpath={.items[*]." + field + "}")
}

// budget gives an app a disruption budget of its own.
func (r rig) budget(app string, maxUnavailable int) {
	r.apply(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %[1]s},
		spec: {maxUnavailable: %[2]d, selector: {matchLabels: {app: %[1]s}}}}`, app, maxUnavailable)
}

// laggingPod starts the Deployment gated, whose one pod may go once its key state is in-sync.
func (r rig) laggingPod() string {
	r.policy("gate", `gateOnly: true, safe: {command: [valkey-cli, get, state], expect: in-sync}`)
	r.apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, annotations: {kubectl-cp/handover: gate}},
		spec: {`+idlePod+`}}`, "gated")
	r.get("rollout status deployment/gated --timeout 1m")
	pod := r.onlyPod("gated", "metadata.name")
	r.awaitOutput(time.Minute, "exec "+pod+" -- valkey-cli set state lagging", "OK")
	return pod
}

// takesKubectlDrainsFlags drains two pods that a plain drain would wait for without end, and leaves the others.
func takesKubectlDrainsFlags(r rig) {
	r.budget("gated", 0)
	pod := r.laggingPod()
	node := r.onlyPod("gated", "spec.nodeName")
	r.apply(`{apiVersion: v1, kind: Pod, metadata: {name: stuck, labels: {app: stuck}, finalizers: [lab.invalid/hold]},
		spec: {nodeName: %s, containers: [{name: main, image: %q, args: [--save, ""]}]}}`, node, lab.ValkeyImage)
	stores := func() string { return r.get("get pods -o name -l", "app in (cache, store)") }
	before := stores()
	drain := r.start("cp-drain --yes --force --ignore-daemonsets --disable-eviction --grace-period 1 "+
		"--skip-wait-for-delete-timeout 1 -l kubernetes.io/hostname="+node, "--pod-selector", "app in (gated, stuck)")
	drain.reaches("lagging")
	r.equal("the pod", r.onlyPod("gated", "metadata.name"), pod)
	r.get("exec " + pod + " -- valkey-cli set state in-sync")
	drain.exits(0, "Deleted without a handover", "default/stuck").logged()
	r.kubectl("get pod "+pod).exits(1, "not found")
	r.equal("the other pods", stores(), before)
	r.get(`patch pod stuck -p {"metadata":{"finalizers":null}}`)
	r.get("delete deployment/gated poddisruptionbudget/gated --cascade=foreground")
	r.get("uncordon " + node)
}

// holdsEachWayOfOptingIn needs the guard, which it stops on the way.
func holdsEachWayOfOptingIn(r rig, stopGuards func()) {
	const optIn = "annotations: {kubectl-cp/handover: gate}"
	deployment := func(name, metadata, spec string) {
		r.apply(`{apiVersion: apps/v1, kind: Deployment,
			metadata: {name: %[1]s, `+metadata+`}, spec: {`+spec+`}}`, name)
	}
	twoRunning := func(app string) (pods []string) {
		r.eventually(time.Minute, func() error {
			pods = strings.Fields(r.get("get pods -o jsonpath={.items[*].metadata.name} " +
				"--field-selector status.phase=Running -l app=" + app))
			if len(pods) != 2 {
				return fmt.Errorf("the running pods of %s are %v", app, pods)
			}
			return nil
		})
		return pods
	}
	r.defineColonies()
	r.get("create role colonies --verb get --resource colonies.lab.invalid")
	r.get("create rolebinding colonies --role colonies --serviceaccount kubectl-cp-guard:kubectl-cp-guard")
	r.apply(`{apiVersion: lab.invalid/v1, kind: Colony, metadata: {name: bees, ` + optIn + `}}`)
	bee := func(name string) {
		r.apply(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: bees},
			ownerReferences: [{apiVersion: lab.invalid/v1, kind: Colony, name: bees, uid: %s, controller: true}]},
			spec: {containers: [{name: main, image: %q, args: [--save, ""]}]}}`,
			name, r.get("get colony bees -o jsonpath={.metadata.uid}"), lab.ValkeyImage)
	}
	bee("bee-1")
	deployment("budgeted", optIn, idlePod)
	r.budget("budgeted", 1)
	deployment("templated", "", strings.Replace(idlePod, "metadata: {", "metadata: {"+optIn+", ", 1))
	deployment("mixed", "", "replicas: 2, "+idlePod)
	mixed := twoRunning("mixed")
	// A guard that was killed may still be among the Service's endpoints.
	r.succeedsWithin(time.Minute, "annotate pod "+mixed[0]+" kubectl-cp/handover=gate")
	workloads := []string{"Colony/bees", "Deployment/budgeted", "Deployment/templated", "Deployment/mixed"}
	for _, workload := range workloads {
		r.awaitOutput(time.Minute, "get poddisruptionbudgets -o yaml", workload)
	}

	stopGuards()
	// What opted in now would have no budget, so that fails, and no other write does.
	const refused = `failed calling webhook "opt-in.guard.kubectl-cp.invalid"`
	r.kubectl("annotate deployment mixed kubectl-cp/handover=gate").exits(1, refused)
	r.kubectl("annotate pod "+mixed[1]+" kubectl-cp/handover=gate").exits(1, refused)
	r.get("annotate deployment/mixed deployment/budgeted pod/" + mixed[0] + " example.com/note=unrelated")
	bee("bee-2")
	r.get("scale deployment templated budgeted --replicas 2")
	for _, pod := range slices.Concat(twoRunning("bees"), twoRunning("templated"), mixed[:1]) {
		r.evict(pod, "").exits(1, "TooManyRequests", "disruption budget")
	}
	for _, pod := range twoRunning("budgeted") {
		r.evict(pod, "").exits(1, "more than one PodDisruptionBudget")
	}
	r.evict(mixed[1], "").exits(0)
	r.get("delete --wait=false colony/bees deployment/budgeted deployment/templated deployment/mixed pdb/budgeted")
	r.get("delete pods --wait=false --ignore-not-found bee-1 bee-2") // The garbage collector learns of a new kind late.
	r.eventually(time.Minute, func() error {
		left := r.get("get pods -o name -l", "app, app notin (cache, store)")
		if left != "" {
			return fmt.Errorf("left: %s", left)
		}
		return nil
	})
}

// gatesAnEviction needs the guard. The pod has a budget of its own besides the guard's.
func gatesAnEviction(r rig) {
	r.budget("gated", 1)
	pod := r.laggingPod()
	r.awaitOutput(time.Minute, "get poddisruptionbudgets -o yaml", "Deployment/gated")
	r.awaitGuard(pod)
	drain := r.start(plainDrain + r.onlyPod("gated", "spec.nodeName") + " --pod-selector app=gated").reaches("lagging")
	r.equal("the pod", r.onlyPod("gated", "metadata.name"), pod)
	r.get("exec " + pod + " -- valkey-cli set state in-sync")
	drain.exits(0).logged()
	r.get("delete deployment/gated poddisruptionbudget/gated")
	r.get("uncordon w1 w2 w3")
}

func (r rig) defineColonies() {
	r.apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: colonies.lab.invalid},
		spec: {group: lab.invalid, scope: Namespaced, names: {kind: Colony, plural: colonies},
		versions: [{name: v1, served: true, storage: true,
			schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	r.get("wait --for condition=established crd/colonies.lab.invalid")
}

// handsOverACustomResource plays the operator, which copies its resource's size to a StatefulSet.
func handsOverACustomResource(r rig) {
	soakOnly(r)
	r.defineColonies()
	r.apply(`{apiVersion: lab.invalid/v1, kind: Colony, metadata: {name: ants}, spec: {size: 1}}`)
	r.policy("colony", `replicas: {kind: Colony, field: spec.size},
		transferred: {in: to, command: [valkey-cli, get, queen], expect: alive},
		transfer: {command: [valkey-cli, migrate, "{{to.ip}}", "6379", queen, "0", "5000"], expect: "OK|NOKEY"}`)
	r.apply(`{apiVersion: apps/v1, kind: StatefulSet,
		metadata: {name: %[1]s, annotations: {kubectl-cp/handover: colony},
			ownerReferences: [{apiVersion: lab.invalid/v1, kind: Colony, name: ants, uid: %[2]s, controller: true}]},
		spec: {`+idlePod+`}}`, "ants", r.get("get colony ants -o jsonpath={.metadata.uid}"))
	r.get("rollout status statefulset/ants --timeout 1m")
	r.get("exec ants-0 -- valkey-cli set queen alive")
	node := r.onlyPod("ants", "spec.nodeName")
	drain := r.start("cp-drain --yes " + node)
	for _, size := range []string{"2", "1"} {
		r.awaitOutput(2*time.Minute, "get colony ants -o jsonpath={.spec.size}", size)
		r.get("scale statefulset ants --replicas " + size)
	}
	drain.exits(0).logged()
	r.equal("the key", r.get("exec ants-0 -- valkey-cli get queen"), "alive")
	now := r.onlyPod("ants", "spec.nodeName")
	if now == node || strings.Contains(now, " ") {
		r.Errorf("its pods are on %s", now)
	}
	r.get("delete colony ants")
	r.get("uncordon " + node)
}

// syncsFromAPod needs our image on the workers.
func syncsFromAPod(r rig) {
	manifest, err := os.ReadFile("../../examples/lb-sync.yaml")
	r.must(err)
	r.on("lb", "sed -i 's/server cp1 .*/& disabled/' /etc/haproxy/haproxy.cfg; systemctl reload haproxy")
	r.equal("pool", r.pool(), "(cp1)")
	r.get("create secret generic kubectl-cp-lb -n kube-system",
		"--from-file", r.lab.SSHKey(), "--from-file", r.lab.KnownHosts())
	r.apply("%s", strings.Replace(string(manifest), "192.0.2.10", lab.BalancerAddress(), 1))
	r.Log(r.awaitOutput(time.Minute, "logs deployment/kubectl-cp-lb -n kube-system", "Done"))
	r.equal("pool", r.pool(), "cp1")
	r.get("delete deployment kubectl-cp-lb -n kube-system")
}
