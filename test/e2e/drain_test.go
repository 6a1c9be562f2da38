//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const plainDrain = "drain --ignore-daemonsets --delete-emptydir-data --timeout 8m "

func workerNames() []string { return []string{"w1", "w2", "w3"} }

// stores are a Deployment and a StatefulSet, under constant writes.
type stores []*valkey

func (r rig) stores() stores {
	r.get("apply -f ../../examples/handover/valkey.yaml")
	r.get("cordon w3")
	all := stores{r.valkey("Deployment", "cache"), r.valkey("StatefulSet", "store")}
	for _, v := range all {
		v.form()
		r.equal("nodes", slices.Sorted(slices.Values(v.field("spec.nodeName"))), "[w1 w2]")
	}
	r.get("cordon " + anchor)
	r.get("uncordon w3")
	return all
}

// node returns the worker with the pods that get the writes.
func (s stores) node() string {
	return slices.DeleteFunc(s[0].field("spec.nodeName"), func(node string) bool { return node == anchor })[0]
}

// intact demands that the node is empty, that nothing is lost and that nothing of ours is left. It uncordons the node.
func (s stores) intact(r rig, emptied string) {
	r.Helper()
	r.eventually(3*time.Minute, func() error {
		if left := r.get("get leases,poddisruptionbudgets -o name"); left != "" {
			return fmt.Errorf("left: %s\n%s", left, r.get("get leases -o yaml"))
		}
		return nil
	})
	for _, v := range s {
		v.whole()
		r.equal("lost keys", v.lost(r), 0)
		r.equal("count", r.get("get -o jsonpath={.spec.replicas} "+v.kind+"/"+v.name), 2)
		if slices.Contains(v.field("spec.nodeName"), emptied) {
			r.Fatalf("%s still has a pod on %s", v.name, emptied)
		}
	}
	r.equal("held pods", r.get("get pods -o name -l kubectl-cp/handover-held"), "")
	r.get("uncordon w2 w3")
}

func (r rig) deployGuard() {
	r.importOurImage(workerNames()...)
	r.get("apply -k ../../deploy/guard")
	r.get("rollout status deployment/kubectl-cp-guard -n kubectl-cp-guard --timeout 2m")
}

// evict asks for one eviction, by name.
func (r rig) evict(pod, query string) *process {
	path := r.file(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, pod)
	return r.kubectl("create -f " + path + " --raw /api/v1/namespaces/default/pods/" + pod + "/eviction" + query)
}

func (r rig) awaitGuard(pod string) {
	r.eventually(time.Minute, func() error {
		if p := r.evict(pod, "?dryRun=All"); !strings.Contains(p.stderr.String(), "would be handed over first") {
			return fmt.Errorf("the guard does not answer:\n%s", p)
		}
		return nil
	})
}

func TestDrain(t *testing.T) {
	r := up(t, lab.Workers)
	for _, host := range workerNames() {
		r.must(r.lab.Host(host).ImportValkey(context.Background()))
	}
	r.step("a custom resource", handsOverACustomResource)
	all := r.stores()

	r.step("keeps the old pod when no replacement can be scheduled", func(r rig) {
		node, pods := all.node(), all[0].field("metadata.name")
		r.policy("hasty", "podDeadline: 2s, transferred: {command: [valkey-cli, nonsense], expect: done}")
		r.get("annotate deployment cache --overwrite kubectl-cp/handover=nosuch")
		r.kubectl("cp-drain --yes "+node).exits(1, "the policy default/nosuch is missing")
		r.get("annotate deployment cache --overwrite kubectl-cp/handover=hasty")
		r.get("cordon " + strings.Join(workerNames(), " "))
		r.kubectl("cp-drain --yes "+node).exits(1, "it cannot be scheduled", "stays cordoned").logged()
		r.get("annotate deployment cache --overwrite kubectl-cp/handover=valkey")
		all.intact(r, "")
		r.equal("pods", all[0].field("metadata.name"), pods)
	})
	r.step("cp-drain, with nothing installed", func(r rig) {
		node := all.node()
		screen := r.terminal("cp-drain " + node)
		screen.shows("over to a new pod of Deployment cache", "over to a new pod of StatefulSet store", "Go ahead?")
		screen.press("y", "Enter")
		screen.shows("moving data from cache-")
		screen.shows("Done: drain "+node, "[exit 0]")
		all.intact(r, node)
	})
	r.step("cp-drain, killed at every phase", func(r rig) {
		soakOnly(r)
		node := all.node()
		r.despiteKills("cp-drain --yes " + node).exits(0).logged()
		all.intact(r, node)
	})
	r.step("a killed cp-drain is undone by --abort", func(r rig) {
		soakOnly(r)
		node, pods := all.node(), all[0].field("metadata.name")
		r.start("cp-drain --yes " + node).reaches("slots are left").signal(syscall.SIGKILL)
		r.evict(r.get("get pods -l app=cache -o jsonpath={.items[0].metadata.name} --field-selector spec.nodeName="+node), "").exits(1, "disruption budget")
		r.kubectl("cp-drain --abort --yes "+node).exits(0, "undoing: moving data").logged()
		all.intact(r, "")
		r.equal("pods", all[0].field("metadata.name"), pods)
	})
	r.step("the guard lets others pass, and a dry run changes nothing", func(r rig) {
		r.deployGuard()
		pod := all[0].field("metadata.name")[0]
		r.awaitGuard(pod)
		r.equal("marks", strings.Contains(r.get("get -o jsonpath={.metadata.annotations} pod/"+pod), "eviction-requested"), false)
		r.get("run bystander --image "+lab.ValkeyImage, "--", "--save", "")
		r.evict("bystander", "").exits(0)
	})
	r.step("a gate, with no replacement", gatesAnEviction)
	r.step("cp-lb sync --watch runs in a pod", syncsFromAPod)
	r.step("kubectl drain, with the guard", func(r rig) {
		soakOnly(r)
		node := all.node()
		r.kubectl(plainDrain+node).exits(0, "is being handed over").logged()
		all.intact(r, node)
	})
	r.step("kubectl drain, with both guards killed in mid-transfer", func(r rig) {
		node := all.node()
		drain := r.start(plainDrain + node)
		r.says(2*time.Minute, "get leases -o yaml", "slots are left")
		for _, host := range workerNames() {
			r.on(host, "for pid in $(pidof kubectl-cp_drain); do kill -9 $pid; done")
		}
		drain.exits(0, "is being handed over").logged()
		all.intact(r, node)
		r.kubectl("get events").exits(0, "HandingOver", "HandedOver")
	})
	r.step("the control: kubectl drain with no guard loses keys", func(r rig) {
		r.get("delete --ignore-not-found --wait=false -k ../../deploy/guard")
		node := all.node()
		r.eventually(time.Minute, func() error { return r.evict(all[0].field("metadata.name")[0], "?dryRun=All").failure() })
		r.kubectl(plainDrain + node).exits(0)
		if all[0].halt(); all[0].lost(r) == 0 {
			r.Error("no key was lost, so the steps before prove nothing")
		}
	})
}
