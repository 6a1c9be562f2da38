//go:build e2e

package e2e

import (
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

func (m maintenance) movesTheLeaderPastALockedHost() {
	m.on("cp2", "systemd-run --unit hold-lock flock /run/lock/kubectl-cp.lock sleep infinity")
	defer m.on("cp2", "systemctl stop hold-lock")
	m.awaitOnHost("cp2", "! flock --nonblock /run/lock/kubectl-cp.lock true")
	m.kubectl("cp-etcd move-leader --yes"+m.hosts).exits(0, "Done").logged()
}

// movesTheLeaderUnderWrites writes so often that about every second move would lose a write, were the apiservers not
// paused. One move may lose some all the same, since a pause can run out on a starved machine.
func (m maintenance) movesTheLeaderUnderWrites() {
	const oneMove = time.Second
	moves := 7
	if soaking() {
		moves = 30
	}
	load := m.writeFrom(m.lab.Kubeconfig(), origin{
		name: "balancer", server: "https://" + lab.Endpoint(6443), dial: m.lab.DialContext,
		writers: 24, every: 200 * time.Millisecond,
	})
	for range moves {
		m.kubectl("cp-etcd move-leader --yes"+m.hosts).exits(0, "Done")
	}
	failures := load.settled().failures
	if len(failures) == 0 {
		return
	}
	slices.SortFunc(failures, func(a, b failure) int { return a.inFlight.from.Compare(b.inFlight.from) })
	m.Log(firstLines(failures))
	if failures[len(failures)-1].inFlight.from.Sub(failures[0].inFlight.from) > oneMove {
		m.Errorf("more than one of %d moves lost writes", moves)
	}
}
