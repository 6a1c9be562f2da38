//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	inJobNamespace = " -n kubectl-cp-rollout"
	cronJobName    = "cronjob/kubectl-cp-rollout" + inJobNamespace
	cronJobUser    = "system:serviceaccount:kubectl-cp-rollout:kubectl-cp-rollout"
	jobPod         = "/spec/jobTemplate/spec/template/spec"
)

// cronJob is deploy/rollout on the management node. It is suspended, and ticks when the test says so.
type cronJob struct {
	rig
	ticks int
}

func (r rig) installCronJob() *cronJob {
	r.importOurImage("mgmt")
	r.must(r.lab.Host("mgmt").StartKubeProxy(context.Background(), r.lab.Kubeconfig()))
	r.kubectl("taint node mgmt node-role.kubernetes.io/control-plane-")
	r.get("apply -k ../../deploy/rollout")
	r.get("patch "+cronJobName, "-p", `{"spec":{"suspend":true}}`)
	r.Cleanup(func() {
		if r.Failed() {
			r.Log(r.kubectl("logs --tail 100 -l job-name" + inJobNamespace))
			r.Log(r.kubectl("get machines,leases -o wide"))
		}
	})
	return &cronJob{rig: r}
}

func (c *cronJob) add(path, value string) {
	c.get("patch --type json "+cronJobName, "-p", `[{"op":"add","path":"`+jobPod+path+`","value":`+value+`}]`)
}

func (c *cronJob) addArgument(argument string) {
	c.add("/containers/0/args/-", fmt.Sprintf("%q", argument))
}

func (c *cronJob) removeLastArgument() {
	c.get("patch --type json "+cronJobName, "-p", `[{"op":"remove","path":"`+jobPod+`/containers/0/args/-1"}]`)
}

func (c *cronJob) grant() {
	c.get("apply -f " + c.file("%s", c.get("cp-rollout wl --print-rbac")))
}

func (c *cronJob) hasNoOtherRights() {
	for _, right := range []string{
		"get secret/wl-ca -n default", "get secret/wl-kubeconfig -n kube-system", "list secrets -n default",
		"get lease/kube-scheduler -n kube-system", "update lease/mgmt -n kube-node-lease",
		"delete lease/other -n default",
		"list leases -n default", "create leases -n kube-system", "delete machines -n kube-system",
	} {
		c.kubectl("auth can-i "+right+" --as "+cronJobUser).exits(1, "no")
	}
}

// useBalancer gives the job the lab's SSH key, and has it take HAProxy from the annotations of the cluster wl.
func (c *cronJob) useBalancer() {
	c.get("create secret generic ssh"+inJobNamespace,
		"--from-file=id_ed25519="+c.lab.SSHKey(), "--from-file=known_hosts="+c.lab.KnownHosts())
	c.add("/securityContext/fsGroup", "65532")
	c.add("/volumes", `[{"name":"ssh","secret":{"secretName":"ssh","defaultMode":288}}]`)
	c.add("/containers/0/volumeMounts", `[{"name":"ssh","mountPath":"/home/.ssh"}]`)
	c.addArgument("--lb-trust=default/*")
	c.get("annotate cluster wl " + balancerSettings("kubectl-cp/"))
}

// tick starts a Job as the schedule would, and returns its name.
func (c *cronJob) tick() string {
	c.ticks++
	c.get(fmt.Sprintf("create job tick-%d --from %s", c.ticks, cronJobName))
	return fmt.Sprintf("job/tick-%d", c.ticks)
}

// scheduledTick leaves it to the schedule itself.
func (c *cronJob) scheduledTick() string {
	c.get("delete jobs --all" + inJobNamespace)
	c.get("patch "+cronJobName, "-p", `{"spec":{"suspend":false,"schedule":"* * * * *"}}`)
	job := strings.Fields(c.awaitOutput(2*time.Minute, "get jobs -o name"+inJobNamespace, "job"))[0]
	c.get("patch "+cronJobName, "-p", `{"spec":{"suspend":true}}`)
	return job
}

// waitsFor returns when the job has logged that a step with that phrase in its title is in that state.
func (c *cronJob) waitsFor(job, phrase, state string) {
	c.Helper()
	line := regexp.MustCompile(`\] ` + state + ` .*` + regexp.QuoteMeta(phrase))
	c.eventually(5*time.Minute, func() error {
		ended := c.ending(job)
		p := c.kubectl("logs " + job + inJobNamespace)
		if line.MatchString(p.stdout.String()) {
			return nil
		}
		if ended != "" {
			c.Fatalf("the Job has ended without %q:\n%s", phrase, p)
		}
		return fmt.Errorf("the log lacks %q:\n%s", phrase, p)
	})
}

// ending returns the types of the job's conditions, of which it has none while it runs.
func (c *cronJob) ending(job string) string {
	return c.get("get -o jsonpath={.status.conditions[*].type} " + job + inJobNamespace)
}

func (c *cronJob) kill(job string) {
	c.on("mgmt", "kill -9 $(pidof kubectl-cp_rollout)")
	c.Log(c.get("logs " + job + inJobNamespace))
}

// succeeds waits for the job's end, and returns its log.
func (c *cronJob) succeeds(job, phrase string) string {
	c.Helper()
	c.eventually(5*time.Minute, func() error {
		if c.ending(job) == "" {
			return fmt.Errorf("%s runs", job)
		}
		return nil
	})
	ending := c.ending(job)
	log := c.get("logs " + job + inJobNamespace)
	c.Log(log)
	if !strings.Contains(ending, "Success") || !strings.Contains(log, phrase) {
		c.Fatalf("the Job is %s, and its log must hold %q", ending, phrase)
	}
	return log
}

// leftBehind lists our hooks on the Machines of the cluster wl, and the backends that are disabled in its pool.
func (r rig) leftBehind() []string {
	left := []string{}
	const fields = `jsonpath={range .items[*]}{.metadata.name} {.metadata.annotations}{"\n"}{end}`
	machines := r.get("get machines -o", fields)
	for line := range strings.Lines(machines) {
		if strings.Contains(line, "hook.machine.cluster.x-k8s.io/kubectl-cp") {
			left = append(left, "a hook on "+strings.Fields(line)[0])
		}
	}
	var status struct{ Balancer cluster.Balancer }
	p := r.kubectl("cp-lb status --capi-cluster wl -o json " + balancerSettings("--"))
	err := json.Unmarshal([]byte(p.stdout.String()), &status)
	if err != nil || len(status.Balancer.Backends) == 0 {
		r.Fatalf("the pool cannot be read: %v\n%s", err, p)
	}
	for _, backend := range status.Balancer.Backends {
		if !backend.Enabled {
			left = append(left, "the disabled backend "+backend.Name)
		}
	}
	return left
}
