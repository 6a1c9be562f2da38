package observe

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostsetup"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// An installer sets all workers up alike, so a few show most faults, and the requests do not grow with the cluster.
	workersSampled     = 3
	workersSampledDeep = 100
	// workersAtOnce keeps within the default MaxStartups of a bastion's sshd.
	workersAtOnce = 8
	// workersGrace is how long the report waits for workers after the control plane has been read.
	workersGrace = time.Second
)

// startReadingWorkers reads a sample of the workers: over SSH, or with --deep from their kubelets.
func (r *setupReading) startReadingWorkers(ctx context.Context) (wait func() []hostReading) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan []hostReading, 1)
	go func() { done <- r.readWorkers(ctx) }()
	return func() []hostReading {
		defer cancel()
		if !r.options.Deep {
			defer time.AfterFunc(workersGrace, cancel).Stop()
		}
		return <-done
	}
}

func (r *setupReading) readWorkers(ctx context.Context) []hostReading {
	names := r.sampleWorkers(ctx)
	readings := make([]hostReading, len(names))
	var all errgroup.Group
	all.SetLimit(workersAtOnce)
	for i, name := range names {
		all.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, r.deadline)
			defer cancel()
			readings[i] = r.readWorker(ctx, name)
			return nil
		})
	}
	_ = all.Wait()
	return slices.DeleteFunc(readings, func(reading hostReading) bool { return reading.sources.Host.Name == "" })
}

func (r *setupReading) sampleWorkers(ctx context.Context) []string {
	if r.conn == nil || len(r.snapshot.Nodes) == 0 {
		return nil
	}
	var names []string
	switch {
	case r.Hosts != nil:
		names = slices.DeleteFunc(slices.Clone(r.Hosts.Inventory.Workers), func(name string) bool {
			h := r.findHost(func(h *hostInfo) bool {
				return h.name == name || h.listed != nil && h.listed.Name == name
			})
			return h != nil && (h.node != nil || h.runsEtcdService())
		})
	case r.options.Deep:
		names = r.listWorkers(ctx)
	}
	limit, cause := workersSampled, "--deep reads more of them"
	if r.options.Deep {
		limit, cause = workersSampledDeep, "they are too many"
	}
	if len(names) > limit {
		r.notChecked("how the other workers reach the API", cluster.ProbeResult{Cause: cause})
	}
	return names[:min(limit, len(names))]
}

func (r *setupReading) listWorkers(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, r.deadline)
	defer cancel()
	options := metav1.ListOptions{LabelSelector: "!" + kube.ControlPlaneRole, Limit: workersSampledDeep + 1}
	list, err := r.conn.CoreV1().Nodes().List(ctx, options)
	if err != nil {
		r.notChecked("how the workers reach the API", probe.Unknown(err))
		return nil
	}
	var names []string
	for _, node := range list.Items {
		if r.hostNamed(node.Name) == nil {
			names = append(names, node.Name)
		}
	}
	return names
}

// readWorker returns a reading without a name for a host that cannot be read, or is no worker of this cluster.
func (r *setupReading) readWorker(ctx context.Context, name string) hostReading {
	reading := hostReading{worker: true}
	reading.sources.Host.Name = name
	if r.Hosts == nil {
		reading.kubelet = r.readKubeletMetrics(ctx, name)
		return reading
	}
	ssh := r.Hosts.SSH(name)
	files, err := hostsetup.Read(ctx, ssh, nil, r.salt)
	if err != nil {
		cause := probe.Unknown(err)
		if ctx.Err() != nil {
			cause.Cause = "no answer in time"
		}
		r.notChecked("how "+name+" reaches the API", cause)
		return hostReading{}
	}
	for _, ca := range files.Authorities() {
		if slices.Contains(r.snapshot.API.CAs, hostfacts.Fingerprint(ca)) {
			reading.sources.Files = files
		}
	}
	if reading.sources.Files == nil {
		return hostReading{}
	}
	reading.routes, err = r.readRoutes(ctx, name, ssh, nodelocal.Worker)
	if err != nil {
		r.notChecked("how "+name+" reaches the API", probe.Unknown(err))
	}
	return reading
}

func (r *setupReading) readRoutes(
	ctx context.Context, name string, ssh *host.Host, role nodelocal.Role,
) ([]cluster.APIClient, error) {
	change := nodelocal.Change{KubeProxyHost: r.configMaps().kubeProxy}
	for i := range r.snapshot.Nodes {
		node := &r.snapshot.Nodes[i]
		server := nodelocal.Server{Name: node.Name, OtherAddresses: node.Addresses, Port: node.APIPort}
		change.Serving = append(change.Serving, server)
	}
	return nodelocal.Node{Name: name, Role: role, Host: host.Verified{Host: ssh}}.Routes(ctx, change)
}
