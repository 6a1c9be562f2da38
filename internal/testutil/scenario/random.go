package scenario

import (
	"fmt"
	"math/rand/v2"
)

// RandomFaults returns lines that give n of the cluster's hosts a fault each, and those hosts' names.
func (c *Cluster) RandomFaults(random *rand.Rand, n int) (lines, unhealthy []string) {
	for _, i := range random.Perm(len(c.Hosts))[:min(n, len(c.Hosts))] {
		h, faults := c.Hosts[i], []string{"off %s"}
		if h.Member {
			faults = append(faults, "stop %s etcd", "unseen %s etcd")
		}
		if h.Member && len(c.members()) > 1 {
			faults = append(faults, "cut %s")
		}
		if h.ControlPlane {
			faults = append(faults, "stop %s kubelet", "stop %s apiserver", "crash %s scheduler",
				"remove-pod %s controller-manager", "unseen %s kubelet", "unseen %s apiserver")
		}
		lines = append(lines, fmt.Sprintf(faults[random.IntN(len(faults))], h.Name))
		unhealthy = append(unhealthy, h.Name)
	}
	return lines, unhealthy
}
