//go:build e2e

package e2e

import (
	"context"
	"flag"
	"hash/fnv"
	"math/rand/v2"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

var killSeed = flag.Uint64("kill-seed", 1, "chooses the steps at which a command is killed; LAB_SOAK kills it at each")

// killOneIn is the share of steps in the sample.
const killOneIn = 6

// boundary is the line with which a step begins, or a phase of a handover.
var boundary = regexp.MustCompile(`\] start   (.*)\n|` +
	`\] waiting ((?:raising|starting|moving|checking|restoring|letting|unregistering|awaiting|tidying)[^:\n]*)`)

// despiteKills SIGKILLs a command as a step begins and runs it again, until it ends by itself.
// The result has the output of all the runs.
func (r rig) despiteKills(line string) *process {
	r.Helper()
	name := fnv.New64()
	_, _ = name.Write([]byte(r.Name()))
	sample := rand.New(rand.NewPCG(*killSeed, name.Sum64()))
	passed := map[string]bool{}
	due := func(p *process) (kill bool) {
		for _, match := range boundary.FindAllStringSubmatch(p.stderr.String(), -1) {
			// A run that is killed as it verifies may have finished, and a finished --node names no machine.
			step := match[1] + match[2]
			if !passed[step] && !strings.HasPrefix(step, "Verify") {
				passed[step] = true
				kill = kill || soaking() || sample.IntN(killOneIn) == 0
			}
		}
		return kill
	}
	whole := &process{rig: r, line: "kubectl " + line}
	for kills := 0; ; kills++ {
		p := r.start(line)
		p.killWhen(due)
		_, _ = whole.stderr.Write([]byte(p.stderr.String()))
		if p.code >= 0 {
			_, _ = whole.stdout.Write([]byte(p.stdout.String()))
			whole.code = p.code
			whole.done = p.done
			r.Logf("killed %d times in %d steps", kills, len(passed))
			return whole
		}
		_, _ = whole.stderr.Write([]byte("*** SIGKILL ***\n"))
		r.freeLocks(line)
	}
}

func (p *process) killWhen(due func(*process) bool) {
	for !due(p) {
		select {
		case <-p.done:
			return
		case <-time.After(5 * time.Millisecond):
		}
	}
	_ = p.cmd.Process.Signal(syscall.SIGKILL) // It may just have ended.
	p.wait()
}

// freeLocks expires a killed run's locks, so that a test need not wait for that; other tests do wait. It touches
// only the command's namespace, since another test may be running in another.
func (r rig) freeLocks(line string) {
	namespaces := []string{"default", "kube-system"}
	match := regexp.MustCompile(` -n (\S+)`).FindStringSubmatch(line)
	if match != nil {
		namespaces = match[1:]
	}
	for _, namespace := range namespaces {
		flags := " --request-timeout 3s -n " + namespace
		for lease := range strings.FieldsSeq(r.kubectl("get leases -o name" + flags).stdout.String()) {
			if strings.Contains(lease, "/kubectl-cp") {
				stored := r.kubectl("patch --type merge -o json "+lease+flags, "-p", `{"spec":{"renewTime":null}}`)
				r.holdsNoSecret(lease, stored.stdout.String())
			}
		}
	}
}

// TestFailuresInMidOperation breaks the cluster, and the routes to it, in the middle of an operation.
func TestFailuresInMidOperation(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.FreshKubeadm)
	hosts := r.hosts("cp1 cp2 cp3 cp4 cp5", "", "")
	r.get("cp-lb sync --prune --yes" + hosts)
	// ends allows a run to stop, if the same command then finishes the job.
	ends := func(r rig, p *process, members string) {
		if p.wait().logged().code != 0 {
			r.kubectl(strings.TrimPrefix(p.line, "kubectl ")).exits(0).logged()
		}
		r.diagnoses(hosts, "Healthy")
		r.equal("members", r.members(hosts), members)
		r.equal("pool", r.pool(), members)
		r.leavesNothingBehind()
	}
	const outage = 30 * time.Second // Longer than the lock lasts.

	r.step("SSH is cut during a join", func(r rig) {
		load := r.write(r.lab.Kubeconfig())
		cp4 := r.lab.Host("cp4")
		p := r.start("cp-scale --yes --replicas 5" + hosts + joinFlags).reaches("start   Join cp4")
		r.eventually(time.Minute, func() error {
			_, err := cp4.Shell(context.Background(), "pidof kubeadm")
			return err
		})
		r.must(cp4.Cut(22))
		time.Sleep(outage)
		r.must(cp4.Reconnect())
		ends(r, p, "cp1 cp2 cp3 cp4 cp5")
		load.settled().noneFailed()
	})
	r.step("a survivor dies during a removal", func(r rig) {
		load := r.write(r.lab.Kubeconfig())
		p := r.start("cp-scale --yes --replicas 3" + hosts).reaches("start   Drain cp1 in the load balancer")
		r.must(r.lab.Host("cp5").Stop())
		p.exits(1, "cp5", "Nothing is left in flight").logged()
		load.stop()
		r.must(r.lab.Host("cp5").Start())
		r.recovers("cp5")
		r.equal("members", r.members(hosts), "cp1 cp2 cp3 cp4 cp5")
		r.equal("pool", r.pool(), "cp1 cp2 cp3 cp4 cp5")
		r.leavesNothingBehind()
	})
	r.step("every apiserver is cut off during a removal", func(r rig) {
		load := r.write(r.lab.Kubeconfig())
		p := r.start("cp-scale --yes --replicas 3" + hosts).reaches("done    Remove the etcd member of cp1")
		for _, host := range r.lab.Hosts() {
			r.must(host.Cut(6443))
		}
		time.Sleep(outage)
		for _, host := range r.lab.Hosts() {
			r.must(host.Reconnect())
		}
		ends(r, p, "cp3 cp4 cp5")
		load.stop()
	})
}
