//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkDistance times a check and a swap from beside the cluster and from 150 ms away, and the swap of a host
// that is off.
func BenchmarkDistance(tb *testing.B) {
	b := newBench(tb, up(tb, lab.FreshKubeadm).lab)
	balancer := " --lb-host " + lab.BalancerAddress()
	near := b.sshFlags() + balancer
	api, ssh := b.fromAfar(150 * time.Millisecond)
	far := api + ssh + balancer
	b.get("cp-lb sync --prune --yes" + near)

	const health = "cp-health --no-shortcuts" // A shortcut would go round the delay.
	times := interleave(5, b.timed(health+near), b.timed(health+far), b.timed(health+api))
	b.milliseconds("near-health", times[0])
	b.milliseconds("far-health", times[1])
	b.milliseconds("far-kubeconfig", times[2])

	swap := func(name, node, spare, flags string) {
		line := fmt.Sprintf("--replicas 3 --remove %s --add %s", node, b.lab.Host(spare).Address)
		b.metric(b.scale(flags, line).exits(0, "Done").logged().took.Seconds(), name+"-swap-s")
	}
	swap("near", "cp3", "cp4", near)
	swap("far", "cp4", "cp5", far)

	b.must(b.lab.Host("cp5").Stop())
	b.diagnoses(near, "Unhealthy node.down@cp5")
	b.kubectl("cp-health" + near).logged()
	earlier := len(b.timeline.all())
	swap("off", "cp5", "cp3", near)
	var steps []time.Duration
	for _, step := range b.timeline.all()[earlier:] {
		if !strings.HasPrefix(step.title, "Join") && !strings.HasPrefix(step.title, "Wait") { // kubeadm's own time.
			steps = append(steps, step.ended.Sub(step.began))
		}
	}
	slices.Sort(steps)
	b.milliseconds("off-step", steps[len(steps)/2])
	b.milliseconds("off-slowest-step", steps[len(steps)-1])
}

// fromAfar returns the flags that reach the API, and the hosts through a jump host, over a link with that delay.
func (b bench) fromAfar(delay time.Duration) (api, ssh string) {
	const jump = "Host far\n  HostName 127.0.0.1\n  Port %s\n  HostKeyAlias %s\nHost * !far\n  ProxyJump far\n%s"
	config, err := os.ReadFile(b.lab.SSHConfig())
	b.must(err)
	_, port, err := net.SplitHostPort(b.delayed("lb:22", delay))
	b.must(err)
	return " --tls-server-name kubernetes --server https://" + b.delayed("lb:6443", delay),
		" --ssh --ssh-config " + b.localFile(fmt.Sprintf(jump, port, lab.BalancerAddress(), config))
}
