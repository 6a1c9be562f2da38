//go:build e2e

package e2e

import (
	"os"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

func (r rig) pauseImage(host string) string {
	return strings.TrimSpace(r.on(host, "ctr -n k8s.io images ls -q | grep -m1 pause:"))
}

// idlePod is the template of a pod that has a shell and holds nothing.
const idlePod = `selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: "` + lab.ValkeyImage + `", args: [--protected-mode, "no", --save, ""]}]}}`

func (r rig) policy(name, fields string) {
	r.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {policy.yaml: %q}}`, name, "{apiVersion: kubectl-cp/v1, kind: HandoverPolicy, "+strings.Join(strings.Fields(fields), " ")+"}")
}

func (r rig) onlyPod(app, field string) string {
	return r.get("get pods -l app=" + app + " -o jsonpath={.items[*]." + field + "}")
}

// gatesAnEviction needs the guard.
func gatesAnEviction(r rig) {
	r.policy("gate", `gateOnly: true, safe: {command: [valkey-cli, get, state], expect: in-sync}`)
	r.apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, annotations: {kubectl-cp/handover: gate}}, spec: {`+idlePod+`}}`, "gated")
	r.get("rollout status deployment/gated --timeout 1m")
	pod := r.onlyPod("gated", "metadata.name")
	r.get("exec " + pod + " -- valkey-cli set state lagging")
	r.awaitGuard(pod)
	drain := r.start(plainDrain + r.onlyPod("gated", "spec.nodeName") + " --pod-selector app=gated").reaches("lagging")
	r.equal("the pod", r.onlyPod("gated", "metadata.name"), pod)
	r.get("exec " + pod + " -- valkey-cli set state in-sync")
	drain.exits(0).logged()
	r.get("delete deployment gated")
	r.get("uncordon w2 w3")
}

// handsOverACustomResource plays the operator, which copies its resource's size to a StatefulSet.
func handsOverACustomResource(r rig) {
	soakOnly(r)
	r.apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: colonies.lab.invalid},
		spec: {group: lab.invalid, scope: Namespaced, names: {kind: Colony, plural: colonies},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	r.apply(`{apiVersion: lab.invalid/v1, kind: Colony, metadata: {name: ants}, spec: {size: 1}}`)
	r.policy("colony", `replicas: {kind: Colony, field: spec.size}, transferred: {in: to, command: [valkey-cli, get, queen], expect: alive},
		transfer: {command: [valkey-cli, migrate, "{{to.ip}}", "6379", queen, "0", "5000"], expect: "OK|NOKEY"}`)
	r.apply(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %[1]s, annotations: {kubectl-cp/handover: colony},
		ownerReferences: [{apiVersion: lab.invalid/v1, kind: Colony, name: ants, uid: %[2]s, controller: true}]}, spec: {`+idlePod+`}}`, "ants", r.get("get colony ants -o jsonpath={.metadata.uid}"))
	r.get("rollout status statefulset/ants --timeout 1m")
	r.get("exec ants-0 -- valkey-cli set queen alive")
	node := r.onlyPod("ants", "spec.nodeName")
	drain := r.start("cp-drain --yes " + node)
	for _, size := range []string{"2", "1"} {
		r.says(2*time.Minute, "get colony ants -o jsonpath={.spec.size}", size)
		r.get("scale statefulset ants --replicas " + size)
	}
	drain.exits(0).logged()
	r.equal("the key", r.get("exec ants-0 -- valkey-cli get queen"), "alive")
	if now := r.onlyPod("ants", "spec.nodeName"); now == node || strings.Contains(now, " ") {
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
	r.get("create secret generic kubectl-cp-lb -n kube-system --from-file " + r.lab.SSHKey() + " --from-file " + r.lab.KnownHosts())
	r.apply("%s", strings.Replace(string(manifest), "192.0.2.10", lab.BalancerAddress(), 1))
	r.Log(r.says(time.Minute, "logs deployment/kubectl-cp-lb -n kube-system", "Done"))
	r.equal("pool", r.pool(), "cp1")
	r.get("delete deployment kubectl-cp-lb -n kube-system")
}
