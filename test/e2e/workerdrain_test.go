//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const plainDrain = "drain --ignore-daemonsets --delete-emptydir-data --timeout 8m "

// standingBudget is the label of the budgets that the guard keeps.
const standingBudget = "kubectl-cp/standing-budget-of"

func workerNames() []string { return []string{"w1", "w2", "w3"} }

// stores are under constant writes: a Deployment of two primaries, and a StatefulSet of three with a replica each.
type stores []*valkey

func (r rig) stores() stores {
	r.get("apply -f ../../examples/handover/valkey.yaml")
	all := stores{r.valkey("Deployment", "cache", 2, 0), r.valkey("StatefulSet", "store", 3, 1)}
	for _, v := range all {
		v.form()
	}
	return all
}

// node returns a worker that has one of the Deployment's pods.
func (s stores) node() string { return s[0].field("spec.nodeName")[0] }

// drainOrder lists every worker, beginning with one that has pods of both stores.
func (s stores) drainOrder() []string {
	first := s.node()
	return append([]string{first}, slices.DeleteFunc(workerNames(), func(name string) bool { return name == first })...)
}

// intact demands that the node is empty, that nothing is lost and that nothing of ours is left. It uncordons the node.
func (s stores) intact(r rig, emptied string) {
	r.Helper()
	r.eventually(3*time.Minute, func() error {
		left := r.get("get leases,poddisruptionbudgets -o name -l !" + standingBudget)
		if left != "" {
			return fmt.Errorf("left: %s\n%s", left, r.get("get leases -o yaml"))
		}
		return nil
	})
	for _, v := range s {
		v.awaitHealthy()
		r.equal("lost keys", v.lost(r), 0)
		r.equal("replicas", r.get("get -o jsonpath={.spec.replicas} "+v.kind+"/"+v.name), v.size())
		if slices.Contains(v.field("spec.nodeName"), emptied) {
			r.Fatalf("%s still has a pod on %s", v.name, emptied)
		}
	}
	r.equal("held pods", r.get("get pods -o name -l kubectl-cp/handover-held"), "")
	r.get("uncordon w1 w2 w3")
}

func (r rig) deployGuard() {
	r.importOurImage(workerNames()...)
	r.get("apply -k ../../deploy/guard")
	r.get("rollout status deployment/kubectl-cp-guard -n kubectl-cp-guard --timeout 2m")
}

func (r rig) killGuards() {
	for _, host := range workerNames() {
		r.on(host, "for pid in $(pidof kubectl-cp_drain); do kill -9 $pid || true; done")
	}
}

// explainFailure logs what it takes to understand a failed drain.
func (r rig) explainFailure() {
	if r.Failed() {
		r.kubectl("get pods,poddisruptionbudgets -A -o wide --show-labels").logged()
		r.kubectl("get leases -o yaml").logged()
		r.kubectl("logs -n kubectl-cp-guard -l app.kubernetes.io/name=kubectl-cp-guard --tail 60").logged()
	}
}

// evict asks for one eviction, by name.
func (r rig) evict(pod, query string) *process {
	body := r.file(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, pod)
	return r.kubectl("create -f " + body + " --raw /api/v1/namespaces/default/pods/" + pod + "/eviction" + query)
}

func (r rig) awaitGuard(pod string) {
	r.eventually(time.Minute, func() error {
		p := r.evict(pod, "?dryRun=All")
		if !strings.Contains(p.stderr.String(), "would be handed over first") {
			return fmt.Errorf("the guard does not answer:\n%s", p)
		}
		return nil
	})
}

func TestDrain(t *testing.T) {
	r := up(t, lab.Workers)
	defer r.explainFailure()
	for _, host := range workerNames() {
		r.must(r.lab.Host(host).ImportValkey(context.Background()))
	}
	r.step("a custom resource", handsOverACustomResource)
	all := r.stores()
	order := all.drainOrder()

	r.step("keeps the old pod when no replacement can be scheduled", func(r rig) {
		node, pods := all.node(), all[0].field("metadata.name")
		r.policy("hasty", "podDeadline: 4s, transferred: {command: [valkey-cli, nonsense], expect: done}")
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
		node := order[0]
		screen := r.terminal("cp-drain " + node)
		screen.shows("over to a new pod of Deployment cache", "over to a new pod of StatefulSet store", "Go ahead?")
		screen.press("y", "Enter")
		screen.shows("moving data from ")
		screen.shows("Done: drain "+node, "[exit 0]")
		all.intact(r, node)
	})
	r.step("kubectl drain's flags", takesKubectlDrainsFlags)
	r.step("cp-drain, killed at every phase", func(r rig) {
		soakOnly(r)
		node := all.node()
		r.despiteKills("cp-drain --yes " + node).exits(0).logged()
		all.intact(r, node)
	})
	r.step("a killed cp-drain is undone by --abort", func(r rig) {
		soakOnly(r)
		node, pods := all.node(), all[0].field("metadata.name")
		r.start("cp-drain --yes " + node).reaches("moving data from cache-").signal(syscall.SIGKILL)
		const firstPod = "get pods -l app=cache -o jsonpath={.items[0].metadata.name} --field-selector spec.nodeName="
		r.evict(r.get(firstPod+node), "").exits(1, "disruption budget")
		r.kubectl("cp-drain --abort --yes "+node).exits(0, "undoing: moving data").logged()
		all.intact(r, "")
		r.equal("pods", all[0].field("metadata.name"), pods)
	})
	r.step("the guard lets others pass, and a dry run changes nothing", func(r rig) {
		r.deployGuard()
		pod := all[0].field("metadata.name")[0]
		r.awaitGuard(pod)
		annotations := r.get("get -o jsonpath={.metadata.annotations} pod/" + pod)
		r.equal("marks", strings.Contains(annotations, "eviction-requested"), false)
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
		node := order[1]
		leases := r.start("get leases --watch -o yaml")
		drain := r.start(plainDrain + node)
		leases.reaches(`"phase":"transfer"`)
		r.killGuards()
		drain.exits(0, "is being handed over").logged()
		all.intact(r, node)
		r.kubectl("get events").exits(0, "HandingOver", "HandedOver")
	})
	r.step("kubectl drain, begun while no guard runs", func(r rig) {
		const scaleGuard = "scale deployment/kubectl-cp-guard -n kubectl-cp-guard --replicas "
		holdsEachWayOfOptingIn(r, func() {
			r.get(scaleGuard + "0")
			r.killGuards()
			r.get("wait --for delete pods --all -n kubectl-cp-guard --timeout 1m")
		})
		node := order[2]
		const podsOfStores = "get pods -l app -o " +
			"jsonpath={.items[*].metadata.uid},{.items[*].metadata.deletionTimestamp}"
		before := r.get(podsOfStores)
		drain := r.start(plainDrain + node)
		for pod := range strings.FieldsSeq(r.get("get pods -l app -o name --field-selector spec.nodeName=" + node)) {
			drain.reaches(fmt.Sprintf(`%q -n "default" (will retry after 5s): Cannot evict`, path.Base(pod)))
		}
		r.equal("pods", r.get(podsOfStores), before)
		r.get(scaleGuard + "2")
		drain.exits(0, "is being handed over")
		all.intact(r, node)
	})
	r.step("the control: kubectl drain with no guard loses keys", func(r rig) {
		r.get("delete --ignore-not-found --wait=false -k ../../deploy/guard")
		node := all.node()
		r.get("wait --for delete poddisruptionbudgets --timeout 1m -l " + standingBudget)
		r.eventually(time.Minute, func() error {
			return r.evict(all[0].field("metadata.name")[0], "?dryRun=All").failure()
		})
		r.kubectl(plainDrain + node).exits(0)
		all[0].halt()
		if all[0].lost(r) == 0 {
			r.Error("no key was lost, so the steps before prove nothing")
		}
	})
}
