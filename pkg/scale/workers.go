package scale

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// WasWorkerAnnotation marks a Node that was a worker before it joined the control plane.
const WasWorkerAnnotation = "kubectl-cp/was-worker"

// canPromote reports whether a host is a worker of this cluster, which can join the control plane as it is.
func (d *decider) canPromote(host cluster.Host) bool {
	ofThisCluster := host.Joined && d.API != nil && slices.Contains(d.API.CAs, host.CA)
	wasControlPlane := host.APIServerStopped || slices.Contains(host.StaticPods, "kube-apiserver.yaml")
	return d.request.ConvertWorkers && host.WorkerGroup && ofThisCluster && !wasControlPlane
}

// canDemote reports whether a leaving node goes back to being a worker. Any other leaves the cluster, even if it runs
// workloads, since whoever removes a node usually means to turn its host off. So does an unhealthy one.
func (d *decider) canDemote(name string) bool {
	host, node := d.Host(name), d.Node(name)
	wasWorker := host != nil && host.WorkerGroup && node != nil && node.WasWorker
	return d.request.ConvertWorkers && wasWorker && host.SSH.OK() && !d.isUnhealthy(name)
}

func (d *decider) convertedWorkers(decision Decision) []string {
	var workers []string
	for _, name := range decision.Joining {
		if d.canPromote(*d.Host(name)) {
			workers = append(workers, name)
		}
	}
	for _, name := range decision.Leaving {
		if d.canDemote(name) {
			workers = append(workers, name)
		}
	}
	return workers
}

// workersLast has idle hosts join before those that run workloads.
func (d *decider) workersLast(spares []string) []string {
	var idle, workers []string
	for _, name := range spares {
		if d.Host(name).Joined {
			workers = append(workers, name)
		} else {
			idle = append(idle, name)
		}
	}
	return append(idle, workers...)
}
