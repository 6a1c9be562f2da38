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

const workerBootstrap = `{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, metadata: {name: worker, namespace: %s},
	spec: {template: {spec: {joinConfiguration: {nodeRegistration: {ignorePreflightErrors: [SystemVerification]}}}}}}`

// addWorkers makes a group of one, and does not wait for it.
func (r rig) addWorkers(namespace, cluster, kind, name string) {
	r.apply(r.asServed(workerBootstrap), namespace)
	r.apply(r.asServed(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: %[3]s, metadata: {name: %[4]s, namespace: %[1]s},
		spec: {clusterName: %[2]s, replicas: 1, selector: {matchLabels: {group: %[4]s}}, template: {metadata: {labels: {group: %[4]s}}, spec: {clusterName: %[2]s, version: %[5]s,
		bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: worker}},
		infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LabMachineTemplate, name: %[2]s}}}}}`), namespace, cluster, kind, name, r.lab.KubernetesVersion())
}

// asServed puts a text about workers into v1beta1's words, where the lab has no other.
func (r rig) asServed(text string) string {
	if r.lab.CAPIVersion() != "v1beta1" {
		return text
	}
	return strings.NewReplacer("v1beta2", "v1beta1", `"Available"`, `"NodeHealthy"`,
		"apiGroup: bootstrap.cluster.x-k8s.io", "apiVersion: bootstrap.cluster.x-k8s.io/v1beta1", "apiGroup: "+lab.InfrastructureGroup, "apiVersion: "+lab.InfrastructureGroup+"/v1").Replace(text)
}

// workers waits until the group has so many Machines, all available, and names them, oldest first.
func (r rig) workers(group string, count int) (names []string) {
	r.Helper()
	r.eventually(4*time.Minute, func() error {
		out := r.get(`get machines -A --sort-by=.metadata.creationTimestamp -l group=`+group, "-o", r.asServed(`jsonpath={range .items[*]}{.metadata.name}:{.status.conditions[?(@.type=="Available")].status} {end}`))
		if names = strings.Fields(strings.ReplaceAll(out, ":True", "")); len(names) != count || strings.Count(out, ":True") != count {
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
		if v.Goes() {
			names = append(names, v.Machine)
		}
	}
	return names
}

func (r rig) awaitDue(args string, want ...string) {
	r.Helper()
	r.eventually(3*time.Minute, func() error {
		if got := r.due(args); !slices.Equal(got, want) {
			return fmt.Errorf("due are %v, want %v:\n%s", got, want, r.kubectl("cp-rollout --dry-run "+args))
		}
		return nil
	})
}

func rollsFromACronJob(r rig) {
	const (
		cronJob = "cronjob/kubectl-cp-rollout -n kubectl-cp-rollout"
		policy  = "--expired --allow-short-max-age"
	)
	// The Job cannot reach this balancer, so that must itself end the connections to an apiserver that has
	// lost its member. Kubelets and Cluster API's controllers would otherwise hang on them for minutes.
	r.on("lb", "sed -i 's/default-server check/default-server on-marked-down shutdown-sessions check/' /etc/haproxy/haproxy.cfg; systemctl restart haproxy")
	r.addWorkers("default", "wl", "MachineDeployment", "pool")
	r.importOurImage("mgmt")
	r.must(r.lab.Host("mgmt").StartKubeProxy(context.Background(), r.lab.Kubeconfig()))
	r.kubectl("taint node mgmt node-role.kubernetes.io/control-plane-")
	r.get("apply -k ../../deploy/rollout")
	r.get("patch "+cronJob, "-p", `{"spec":{"suspend":true}}`)
	const args = "/spec/jobTemplate/spec/template/spec/containers/0/args"
	edit := func(patch string) { r.get("patch --type json "+cronJob, "-p", patch) }
	edit(`[{"op":"add","path":"` + args + `/-","value":"--allow-short-max-age"}]`)
	ticks := 0
	start := func() string {
		ticks++
		r.get(fmt.Sprintf("create job tick-%d --from %s", ticks, cronJob))
		return fmt.Sprintf("job/tick-%d -n kubectl-cp-rollout", ticks)
	}
	ends := func(job, phrase string) string {
		status := r.says(5*time.Minute, "get -o jsonpath={.status.conditions[*].type}{.status.failed}: "+job, "e") // Complete or Failed.
		log := r.get("logs " + job)
		if r.Log(log); !strings.Contains(status, "Success") || !strings.Contains(log, phrase) {
			r.Fatalf("the Job is %s, and its log must hold %q", status, phrase)
		}
		return log
	}

	r.kubectl("cp-rollout --expired --dry-run").exits(2, "no policy")
	r.get("annotate cluster wl kubectl-cp/max-age=2m")
	r.kubectl("cp-rollout --expired --dry-run").exits(2, "would roll for ever")
	plane, old := r.machines("default")[0], r.workers("pool", 1)[0]
	r.awaitDue(policy+" --as-of +1m", plane, old) // The second worker is then a minute younger.
	r.get("scale machinedeployment pool --replicas 2")
	young := r.workers("pool", 2)[1]
	r.awaitDue(policy, plane, old)
	r.kubectl("cp-rollout --dry-run "+policy).exits(0, young, "keep").logged()

	closed := time.Now().UTC().AddDate(0, 0, 3).Format("Mon") + " 02:00-06:00 Europe/Berlin"
	edit(`[{"op":"add","path":"` + args + `/-","value":"--window=` + closed + `"}]`)
	ends(start(), "outside the window")
	r.equal("Machines", r.machines("default"), []string{plane})
	edit(`[{"op":"remove","path":"` + args + `/4"}]`)

	job := start()
	r.says(time.Minute, "logs "+job, "machines: 2 due")
	r.Cleanup(func() {
		if r.Failed() {
			r.kubectl("logs --tail 100 -l job-name -n kubectl-cp-rollout").logged()
		}
	})
	r.says(5*time.Minute, "get machinedeployment pool -o jsonpath={.spec.replicas}", "3")
	r.on("mgmt", "kill -9 $(pidof kubectl-cp_rollout)")
	r.Log(r.get("logs " + job))
	r.get("annotate cluster wl --overwrite kubectl-cp/max-age=30m") // Nothing else is to expire while the test goes on.
	r.get("delete jobs --all -n kubectl-cp-rollout")
	r.get("patch "+cronJob, "-p", `{"spec":{"suspend":false,"schedule":"* * * * *"}}`)
	job = strings.Fields(r.says(2*time.Minute, "get jobs -o name -n kubectl-cp-rollout", "job"))[0] + " -n kubectl-cp-rollout"
	r.get("patch "+cronJob, "-p", `{"spec":{"suspend":true}}`)
	ends(job, "1 replaced")

	if now := r.workers("pool", 2); now[0] != young || r.machines("default")[0] == plane {
		r.Fatalf("the workers are %v, and the control plane %v", now, r.machines("default"))
	}
	r.equal("counts", r.get("get kcp/wl machinedeployment/pool -o jsonpath={.items[*].spec.replicas}"), "1 2")
	edit(`[{"op":"add","path":"` + args + `/-","value":"--log-format=json"}]`)
	for line := range strings.Lines(ends(start(), `"status":"Unchanged"`)) {
		r.must(json.Unmarshal([]byte(line), new(any)))
	}
	events := r.kubectl("get events --field-selector involvedObject.kind=Cluster").exits(0, "Deferred "+plane, "Replacing "+plane, "Replaced "+plane, "Finished an earlier run's work")
	r.holdsNoSecret("an Event", events.stdout.String())
	r.get("annotate cluster wl kubectl-cp/max-age-")
	r.leavesNoTrace("default")
}

// replacesTheDead runs the command that cp-health gives as its hint.
func replacesTheDead(r rig, namespace, cluster, target, step string) {
	nodes := byAge(r.diagnoses(target, "Healthy"))
	r.must(r.lab.Host(nodes[1]).Stop())
	_, hint, _ := strings.Cut(r.diagnoses(target, "Unhealthy node.down@"+nodes[1]).Findings[0].Hint, "kubectl ")
	r.kubectl("cp-rollout --yes --node "+nodes[0]+" "+target).exits(1, "not healthy")
	load := r.write(r.lab.WorkloadKubeconfig(namespace, cluster))
	r.despiteKills(hint+" --yes").exits(0, "without a drain", step, "1 replaced").logged()
	load.settled().noneFailed()
	if now := byAge(r.diagnoses(target, "Healthy")); len(now) != 3 || slices.Contains(now, nodes[1]) {
		r.Fatalf("the nodes are %v", now)
	}
	r.leavesNoTrace(namespace)
}

// TestRolloutKinds has the kinds of group and of mishap that TestClusterAPI leaves out.
func TestRolloutKinds(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.CAPI)
	old := "--kubeconfig " + r.onlyV1beta1()
	r.addWorkers("default", "wl", "MachineSet", "bare")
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
	r.step("a bare MachineSet, on v1beta1", func(r rig) { replaces(r, "bare", old, "Set spec.replicas of MachineSet bare to 2") })
	r.step("SIGTERM leaves a surge to the next run, and --abort takes it back", func(r rig) {
		before := r.workers("bare", 1)
		r.start("cp-rollout --yes --node "+before[0]).reaches("start   Wait until the Machines").signal(syscall.SIGTERM).exits(1, "is raised from 1 to 2").logged()
		r.kubectl("cp-rollout --abort --yes").exits(0, "Aborted").logged()
		r.equal("workers", r.workers("bare", 1), before)
		r.leavesNoTrace("default")
	})
	r.step("a count that someone sets in mid-surge stands", func(r rig) {
		p := r.start("cp-rollout --yes --node " + r.workers("bare", 1)[0]).reaches("start   Wait until the Machines")
		r.get("scale machineset bare --replicas 1")
		p.exits(1, "someone has set the count of bare to 1").logged()
		r.workers("bare", 1)
		r.kubectl("cp-rollout --abort --yes").exits(0)
		r.leavesNoTrace("default")
	})
	r.step("a group that the autoscaler owns", func(r rig) {
		r.get("annotate machineset bare cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size=1")
		replaces(r, "bare", "", "deleted first, since the autoscaler owns the count")
		r.get("delete machineset bare")
	})
	r.step("a paused Cluster is overdue, through the one-namespace form's rights", func(r rig) {
		r.get("apply -n default -k ../../deploy/rollout/namespace")
		r.get("delete cronjob kubectl-cp-rollout")
		const tick = "cp-rollout --expired --yes --max-age 1m --allow-short-max-age --as system:serviceaccount:default:kubectl-cp-rollout"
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
		r.despiteKills("cp-rollout wl --yes --node "+nodes[0]+" "+old+" "+balancerSettings("--")).exits(0, "Set spec.rolloutAfter", "Drain "+nodes[0]+" in the load balancer").logged()
		load.settled().noneDropped(disruptions{leaderMoves: 1, closedAtBalancer: 1})
		r.equal("the older Machines", r.machines("default")[:2], nodes[1:])
	})
	r.step("a dead Machine that a MachineHealthCheck selects", func(r rig) {
		r.apply(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: wl}, spec: {clusterName: wl,
			selector: {matchLabels: {cluster.x-k8s.io/control-plane: ""}}, checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 3600}]}}}`)
		replacesTheDead(r, "default", "wl", "wl", "Have its MachineHealthCheck remediate")
		r.must(r.lab.DeleteCluster(context.Background(), "default", "wl"))
	})
	r.step("a ClusterClass", func(r rig) {
		var err error
		workload, err = r.lab.CreateCluster(context.Background(), lab.ClusterSpec{Namespace: "classy", Name: "cc", ClusterClass: true})
		r.must(err)
		r.apply(workerBootstrap, "classy")
		r.get("patch clusterclass cc -n classy --type merge", "-p", classWorkers)
		r.eventually(time.Minute, func() error {
			return r.kubectl("patch cluster cc -n classy --type merge", "-p",
				`{"spec":{"topology":{"workers":{"machineDeployments":[{"class":"worker","name":"md","replicas":1,"metadata":{"labels":{"group":"classy"}}}]}}}}`).failure()
		})
		replaces(r, "classy", "-n classy", "Set spec.topology.workers.machineDeployments.0.replicas of Cluster cc to 2")
		plane := r.machines("classy")[0]
		r.awaitDue("-A --expired --certs-within 300d --as-of +70d", plane)
		r.kubectl("cp-rollout -n classy --yes --node "+plane).exits(0, "Set spec.rollout.after of KubeadmControlPlane").logged()
		r.leavesNoTrace("classy")
	})
}

const classWorkers = `{"spec":{"workers":{"machineDeployments":[{"class":"worker",
	"bootstrap":{"templateRef":{"apiVersion":"bootstrap.cluster.x-k8s.io/v1beta2","kind":"KubeadmConfigTemplate","name":"worker"}},
	"infrastructure":{"templateRef":{"apiVersion":"` + lab.InfrastructureGroup + `/v1","kind":"LabMachineTemplate","name":"cc"}}}]}}}`
