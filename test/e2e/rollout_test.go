//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const workerBootstrap = `{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate,
	metadata: {name: worker, namespace: %s},
	spec: {template: {spec: {joinConfiguration: {nodeRegistration: {ignorePreflightErrors: [SystemVerification]}}}}}}`

// addWorkers gives the cluster wl a group of one, and does not wait for it.
func (r rig) addWorkers(kind, name string) {
	const namespace, cluster = "default", "wl"
	r.apply(r.asServed(workerBootstrap), namespace)
	const group = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: %[3]s, metadata: {name: %[4]s, namespace: %[1]s},
		spec: {clusterName: %[2]s, replicas: 1, selector: {matchLabels: {group: %[4]s}},
		template: {metadata: {labels: {group: %[4]s}}, spec: {clusterName: %[2]s, version: %[5]s,
		bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}},
		infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LabMachineTemplate, name: %[2]s}}}}}`
	r.apply(r.asServed(group), namespace, cluster, kind, name, r.lab.KubernetesVersion())
}

// asServed translates a text about workers to v1beta1, if the lab serves no newer version.
func (r rig) asServed(text string) string {
	if r.lab.CAPIVersion() != "v1beta1" {
		return text
	}
	return strings.NewReplacer(
		"v1beta2", "v1beta1",
		`"Available"`, `"NodeHealthy"`,
		"apiGroup: bootstrap.cluster.x-k8s.io", "apiVersion: bootstrap.cluster.x-k8s.io/v1beta1",
		"apiGroup: "+lab.InfrastructureGroup, "apiVersion: "+lab.InfrastructureGroup+"/v1",
	).Replace(text)
}

// workers waits until the group has so many Machines, all available, and names them, oldest first.
func (r rig) workers(group string, count int) (names []string) {
	r.Helper()
	r.eventually(4*time.Minute, func() error {
		const fields = `{.metadata.name}:{.status.conditions[?(@.type=="Available")].status}`
		out := r.get("get machines -A --sort-by=.metadata.creationTimestamp -l group="+group,
			"-o", r.asServed("jsonpath={range .items[*]}"+fields+" {end}"))
		names = strings.Fields(strings.ReplaceAll(out, ":True", ""))
		if len(names) != count || strings.Count(out, ":True") != count {
			return fmt.Errorf("want %d available Machines: %s", count, out)
		}
		return nil
	})
	return names
}

// due names the machines that a dry run would act on, in order.
func (r rig) due(args string) []string {
	r.Helper()
	var report struct{ Machines []rollout.Verdict }
	r.must(json.Unmarshal([]byte(r.kubectl("cp-rollout --dry-run -o json "+args).stdout.String()), &report))
	slices.SortStableFunc(report.Machines, func(a, b rollout.Verdict) int { return a.Batch - b.Batch })
	var names []string
	for _, v := range report.Machines {
		if v.Selected() {
			names = append(names, v.Machine)
		}
	}
	return names
}

func (r rig) awaitDue(args string, want ...string) {
	r.Helper()
	r.eventually(3*time.Minute, func() error {
		got := r.due(args)
		if !slices.Equal(got, want) {
			return fmt.Errorf("due are %v, want %v:\n%s", got, want, r.kubectl("cp-rollout --dry-run "+args))
		}
		return nil
	})
}

func rollsFromACronJob(r rig) {
	const policy = "--expired --allow-short-max-age"
	r.addWorkers("MachineDeployment", "pool")
	cron := r.installCronJob()
	cron.addArgument("--allow-short-max-age")

	r.kubectl("cp-rollout --expired --dry-run").exits(2, "no policy")
	r.get("annotate cluster wl kubectl-cp/max-age=2m")
	r.kubectl("cp-rollout --expired --dry-run").exits(2, "would roll for ever")
	plane := r.machines("default")[0]
	old := r.workers("pool", 1)[0]
	r.addOptedInPod()
	r.awaitDue(policy+" --as-of +1m", plane, old) // The second worker is then a minute younger.
	r.get("scale machinedeployment pool --replicas 2")
	young := r.workers("pool", 2)[1]
	r.awaitDue(policy, plane, old)
	r.kubectl("cp-rollout --dry-run "+policy).
		exits(0, young, "keep", "Set spec.rollout", "Cordon "+old, "Hand default/store-").logged()

	r.kubectl("cp-rollout -A --yes "+policy+" --as "+cronJobUser).exits(1, "no rights", "--print-rbac").logged()
	cron.grant()
	cron.hasNoOtherRights()
	cron.useBalancer()

	closed := time.Now().UTC().AddDate(0, 0, 3).Format("Mon") + " 02:00-06:00 Europe/Berlin"
	cron.addArgument("--window=" + closed)
	cron.succeeds(cron.tick(), "outside the window")
	r.equal("Machines", r.machines("default"), []string{plane})
	cron.removeLastArgument()

	// The first run dies at the worst moment: the only Machine is hooked, and its successor is disabled.
	job := cron.tick()
	cron.waitsFor(job, "to the load balancer, as down", "done")
	cron.kill(job)
	left := r.leftBehind()
	if len(left) != 2 {
		r.Fatalf("want a hook and a disabled backend, and the run has left %q", left)
	}
	r.get("annotate cluster wl --overwrite kubectl-cp/max-age=30m") // Nothing else is to expire while the test goes on.
	r.get("annotate machine " + old + " kubectl-cp/max-age=2m")
	job = cron.tick()
	cron.waitsFor(job, "Wait until the Machines that stay are available", "start")
	cron.kill(job) // This one has finished the control plane, and dies in the workers' surge.
	r.equal("what the next tick left", r.leftBehind(), []string{})

	log := cron.succeeds(cron.scheduledTick(), "1 replaced")
	handedOver := strings.Index(log, "done    Hand default/store-")
	lowered := strings.Index(log, "start   Set spec.replicas")
	if handedOver < 0 || lowered < handedOver {
		r.Fatal("the pod was not handed over before replicas were lowered")
	}
	now := r.workers("pool", 2)
	if now[0] != young || r.machines("default")[0] == plane {
		r.Fatalf("the workers are %v, and the control plane %v", now, r.machines("default"))
	}
	r.equal("counts", r.get("get kcp/wl machinedeployment/pool -o jsonpath={.items[*].spec.replicas}"), "1 2")
	cron.addArgument("--log-format=json")
	for line := range strings.Lines(cron.succeeds(cron.tick(), `"status":"Unchanged"`)) {
		r.must(json.Unmarshal([]byte(line), new(any)))
	}
	events := r.kubectl("get events --field-selector involvedObject.kind=Cluster").
		exits(0, "Deferred "+plane, "Replacing "+plane,
			"Finished an earlier run's work: replace "+plane, "replace "+old)
	r.holdsNoSecret("an Event", events.stdout.String())
	r.get("annotate cluster wl kubectl-cp/max-age- kubectl-cp/lb-host- kubectl-cp/lb-backend-")
	r.leavesNoTrace("default")
}

// addOptedInPod runs a pod on the only worker of the cluster wl. Its policy passes as soon as a replacement runs:
// what is tested here is when the handover happens, and TestDrain has those that move data.
func (r rig) addOptedInPod() {
	workload := " --kubeconfig " + r.lab.WorkloadKubeconfig("default", "wl")
	image := r.get("get pods -n kube-system -l component=etcd"+workload,
		"-o", "jsonpath={.items[0].spec.containers[0].image}")
	r.get("apply -f " + r.file(`
apiVersion: v1
kind: ConfigMap
metadata: {name: store}
data:
  policy.yaml: |
    apiVersion: kubectl-cp/v1
    kind: HandoverPolicy
    transferred: {in: to, command: [etcd, --version]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: store, annotations: {kubectl-cp/handover: store}}
spec:
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      containers:
        - name: store
          image: %q
          command: [etcd, --data-dir=/data]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
`, image) + workload)
	r.get("rollout status deployment/store --timeout 2m" + workload)
}

// TestKilledReplacement kills an operator's replacement of a control-plane Machine as each of its steps begins.
// Only the CronJob's next tick follows, which has no Machine of its own to replace.
func TestKilledReplacement(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.CAPI)
	cron := r.installCronJob()
	cron.grant()
	cron.useBalancer()
	r.get("annotate cluster wl kubectl-cp/max-age=30d")
	const mostSteps = 25
	ranOut := false
	for step := 1; step <= mostSteps && !ranOut; step++ {
		r.step(fmt.Sprintf("step %02d", step), func(r rig) {
			cron.rig = r
			oldest := r.machines("default")[0]
			r.awaitDue("--lb-trust default/wl --node "+oldest, oldest)
			p := r.start("cp-rollout --yes --lb-trust default/wl --node " + oldest)
			p.killWhen(func(p *process) bool { return len(boundary.FindAllString(p.stderr.String(), -1)) >= step })
			if p.logged().code >= 0 {
				ranOut = true
				p.exits(0)
				r.Skip("the replacement has fewer steps")
			}
			r.Logf("the kill has left %q", r.leftBehind())
			r.freeLocks("")
			cron.succeeds(cron.tick(), "")
			r.equal("what the next tick left", r.leftBehind(), []string{})
			r.leavesNoTrace("default")
			r.kubectl("cp-health wl --wait 2m --lb-trust default/wl").exits(0)
		})
	}
}

// awaitsTheLeader is what a removal says while etcd's leader may be blocked in a write to the member.
const awaitsTheLeader = "until etcd's leader gives up its connections to"

// replacesTheDead runs the command that cp-health gives as its hint.
func replacesTheDead(r rig, namespace, cluster, target, step string) {
	nodes := byAge(r.diagnoses(target, "Healthy"))
	r.must(r.lab.Host(nodes[1]).Stop())
	_, hint, _ := strings.Cut(r.diagnoses(target, "Unhealthy node.down@"+nodes[1]).Findings[0].Hint, "kubectl ")
	r.kubectl("cp-rollout --yes --node "+nodes[0]+" "+target).exits(1, "not healthy")
	load := r.write(r.lab.WorkloadKubeconfig(namespace, cluster))
	r.despiteKills(hint+" --yes").exits(0, "without a drain", step, awaitsTheLeader, "1 replaced").logged()
	load.settled().noneFailed()
	now := byAge(r.diagnoses(target, "Healthy"))
	if len(now) != 3 || slices.Contains(now, nodes[1]) {
		r.Fatalf("the nodes are %v", now)
	}
	r.leavesNoTrace(namespace)
}

// TestRolloutKinds has the kinds of group and of failure that TestClusterAPI leaves out.
func TestRolloutKinds(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.CAPI)
	old := "--kubeconfig " + r.onlyV1beta1()
	r.addWorkers("MachineSet", "bare")
	workload := r.lab.WorkloadKubeconfig("default", "wl")
	replaces := func(r rig, group, target string, phrases ...string) {
		before := r.workers(group, 1)[0]
		r.awaitDue("--node "+before+" "+target, before)
		load := r.write(workload)
		r.despiteKills("cp-rollout --yes --node "+before+" "+target).exits(0, phrases...).logged()
		load.stop().noneFailed()
		if r.workers(group, 1)[0] == before {
			r.Fatal("it is still there")
		}
	}
	r.step("a bare MachineSet, on v1beta1", func(r rig) {
		replaces(r, "bare", old, "Set spec.replicas of MachineSet bare to 2")
	})
	r.step("SIGTERM leaves a surge to the next run, and --abort takes it back", func(r rig) {
		before := r.workers("bare", 1)
		r.start("cp-rollout --yes --node "+before[0]).reaches("start   Wait until the Machines").
			signal(syscall.SIGTERM).exits(1, "are raised from 1 to 2").logged()
		r.kubectl("cp-rollout --abort --yes").exits(0, "Aborted").logged()
		r.equal("workers", r.workers("bare", 1), before)
		r.leavesNoTrace("default")
	})
	r.step("replicas that someone sets during a surge are kept", func(r rig) {
		p := r.start("cp-rollout --yes --node " + r.workers("bare", 1)[0]).reaches("start   Wait until the Machines")
		r.get("scale machineset bare --replicas 1")
		p.exits(1, "someone has set the replicas of bare to 1").logged()
		r.workers("bare", 1)
		r.kubectl("cp-rollout --abort --yes").exits(0)
		r.leavesNoTrace("default")
	})
	r.step("a group that the autoscaler owns", func(r rig) {
		r.get("annotate machineset bare cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size=1")
		first := r.workers("bare", 1)[0]
		r.kubectl("cp-rollout --yes --node "+first).exits(1, "last available Machine").logged()
		r.get("scale machineset bare --replicas 2")
		second := r.workers("bare", 2)[1]
		r.awaitDue("--node "+first, first)
		r.despiteKills("cp-rollout --yes --node "+first).exits(0, "deleted first, since the autoscaler owns").logged()
		r.equal("the oldest worker", r.workers("bare", 2)[0], second)
		r.get("delete machineset bare")
	})
	r.step("a MachineDeployment of one, whose replicas are in Git", func(r rig) {
		r.addWorkers("MachineDeployment", "flux")
		r.get("label machinedeployment flux kustomize.toolkit.fluxcd.io/name=x")
		replaces(r, "flux", "", "Set spec.rollout.after of MachineDeployment flux")
		r.get("delete machinedeployment flux")
	})
	r.step("a paused Cluster is overdue, through the one-namespace form's rights", func(r rig) {
		r.get("apply -n default -k ../../deploy/rollout/namespace")
		r.get("delete cronjob kubectl-cp-rollout")
		r.apply("%s", r.get("cp-rollout --print-rbac --service-account default/kubectl-cp-rollout"))
		const tick = "cp-rollout --expired --yes --max-age 1m --allow-short-max-age" +
			" --as system:serviceaccount:default:kubectl-cp-rollout"
		r.get("annotate cluster wl cluster.x-k8s.io/paused=")
		r.kubectl(tick).exits(1, "overdue", "Cluster wl is paused").logged()
		r.get("annotate cluster wl cluster.x-k8s.io/paused-")
		r.kubectl(tick+" -A").exits(1, "forbidden")
	})
	r.step("three nodes, through the balancer, on v1beta1", func(r rig) {
		r.get("cp-health wl --wait 1m")
		r.get("cp-scale wl --replicas 3 --yes")
		nodes := r.machines("default")
		r.kubectl("cp-rollout --yes --node "+nodes[1]).exits(1, "would also take Machine "+nodes[0]).logged()
		load := r.write(workload)
		r.despiteKills("cp-rollout wl --yes --node "+nodes[0]+" "+old+" "+balancerSettings("--")).
			exits(0, "Set spec.rolloutAfter", "Drain "+nodes[0]+" in the load balancer").logged()
		load.settled().noneDropped(leaderMoveByController, backendDrain)
		r.equal("the older Machines", r.machines("default")[:2], nodes[1:])
	})
	r.step("a dead Machine that a MachineHealthCheck selects", func(r rig) {
		r.apply(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: wl},
			spec: {clusterName: wl, selector: {matchLabels: {cluster.x-k8s.io/control-plane: ""}},
			checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 3600}]}}}`)
		replacesTheDead(r, "default", "wl", "wl", "Have its MachineHealthCheck remediate")
		r.must(r.lab.DeleteCluster(context.Background(), "default", "wl"))
	})
	r.step("a ClusterClass", func(r rig) {
		var err error
		spec := lab.ClusterSpec{Namespace: "classy", Name: "cc", ClusterClass: true}
		workload, err = r.lab.CreateCluster(context.Background(), spec)
		r.must(err)
		r.apply(workerBootstrap, "classy")
		r.get("patch clusterclass cc -n classy --type merge", "-p", classWorkers)
		r.succeedsWithin(time.Minute, "patch cluster cc -n classy --type merge", "-p",
			`{"spec":{"topology":{"workers":{"machineDeployments":[
				{"class":"worker","name":"md","replicas":1,"metadata":{"labels":{"group":"classy"}}}]}}}}`)
		replaces(r, "classy", "-n classy", "Set spec.topology.workers.machineDeployments.0.replicas of Cluster cc to 2")
		plane := r.machines("classy")[0]
		r.awaitDue("-A --expired --certs-within 300d --as-of +70d", plane)
		r.kubectl("cp-rollout -n classy --yes --node "+plane).
			exits(0, "Set spec.rollout.after of KubeadmControlPlane").logged()
		r.leavesNoTrace("classy")
	})
}

const classWorkers = `{"spec":{"workers":{"machineDeployments":[{"class":"worker",
	"bootstrap":{"templateRef":{
		"apiVersion":"bootstrap.cluster.x-k8s.io/v1beta2","kind":"KubeadmConfigTemplate","name":"worker"}},
	"infrastructure":{"templateRef":{
		"apiVersion":"` + lab.InfrastructureGroup + `/v1","kind":"LabMachineTemplate","name":"cc"}}}]}}}`
