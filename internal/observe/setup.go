package observe

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostsetup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// handshakeTTL is how long --watch and --wait keep a connection to an apiserver, and so the certificate that it had.
const handshakeTTL = 10 * time.Second

// setupReading is the work of [observation.readSetup].
type setupReading struct {
	*observation
	setup *cluster.Setup
	salt  string
	// configMaps returns once they have been read.
	configMaps func() configMaps
}

// configMaps is what kubeadm's ConfigMaps say. Whatever is absent or unread is empty.
type configMaps struct {
	config                 *kubeadm.Config
	manifests              *kubeadm.ManifestConfig
	kubeProxy, clusterInfo string
}

// hostReading is what was read of one host.
type hostReading struct {
	worker  bool
	sources hostsetup.Sources
	kubelet kubeletPages
	routes  []cluster.APIClient
}

// readSetup reads how the hosts are configured.
func (ob *observation) readSetup(ctx context.Context) {
	var hosts []*hostInfo
	for _, h := range ob.allHosts {
		if h.node != nil || ob.snapshot.Etcd.External && h.runsEtcdService() {
			hosts = append(hosts, h)
		}
	}
	if len(hosts) == 0 {
		return
	}
	r := &setupReading{observation: ob, setup: &cluster.Setup{}, salt: rand.Text()}
	r.configMaps = sync.OnceValue(func() configMaps { return r.readConfigMaps(ctx) })
	readings := make([]hostReading, len(hosts))
	var all sync.WaitGroup
	all.Go(func() { r.configMaps() })
	for i, h := range hosts {
		all.Go(func() { readings[i] = r.readHostSetup(ctx, h) })
	}
	awaitWorkers := r.startReadingWorkers(ctx)
	all.Wait()
	r.describe(slices.Concat(readings, awaitWorkers()))
	r.describeKubeadm(hosts)
	r.reviewAccess(ctx, readings)
	ob.snapshot.Setup = r.setup
}

func (r *setupReading) readConfigMaps(ctx context.Context) configMaps {
	var found configMaps
	if r.conn == nil || len(r.snapshot.Nodes) == 0 {
		return found
	}
	ctx, cancel := context.WithTimeout(ctx, r.deadline)
	defer cancel()
	note := func(what string, err error) {
		if err != nil && !apierrors.IsNotFound(err) {
			r.notChecked(what, probe.Unknown(err))
		}
	}
	var all sync.WaitGroup
	if len(r.snapshot.Nodes) > 1 {
		all.Go(func() {
			var err error
			found.kubeProxy, err = nodelocal.KubeProxyHost(ctx, r.conn)
			note("kube-proxy's server", err)
		})
		all.Go(func() {
			var err error
			found.clusterInfo, err = nodelocal.ClusterInfoHost(ctx, r.conn)
			note("the server in cluster-info", err)
		})
	}
	config, err := kubeadm.ReadConfig(ctx, r.conn)
	if err == nil {
		found.config = config
		found.manifests, err = kubeadm.ParseManifestConfig(config.Text())
	}
	note("the manifests against kubeadm-config", err)
	all.Wait()
	return found
}

func (r *setupReading) readHostSetup(ctx context.Context, h *hostInfo) hostReading {
	reading := hostReading{sources: hostsetup.Sources{
		Host:       nodetemplate.Host{Name: h.name, Addresses: h.addresses},
		MirrorPods: h.pods,
		Facts:      h.facts,
	}}
	var all sync.WaitGroup
	if h.object != nil && !h.notReady() {
		all.Go(func() {
			reading.kubelet = within(ctx, r.timeoutFor(h.name), func(ctx context.Context) kubeletPages {
				return r.readKubelet(ctx, h.name, h.ssh == nil)
			})
		})
	}
	if h.ssh != nil {
		// The host has just answered, so it is at worst busy, and nothing else would try this again.
		ctx, cancel := context.WithTimeout(ctx, 3*r.deadline)
		defer cancel()
		reading.sources.Host.Addresses = slices.Concat(h.addresses, h.facts.Addresses)
		if h.node != nil {
			all.Go(func() { reading.routes, _ = r.readRoutes(ctx, h.name, h.ssh, nodelocal.ControlPlane) })
		}
		var err error
		reading.sources.Files, err = hostsetup.Read(ctx, h.ssh, h.facts, r.salt)
		if err != nil {
			r.notChecked("the keys and kubeconfigs on "+h.name, probe.Unknown(err))
		}
	}
	all.Wait()
	return reading
}

func (r *setupReading) describe(readings []hostReading) {
	var authorities []*x509.Certificate
	for _, reading := range readings {
		if files := reading.sources.Files; files != nil {
			for _, ca := range files.Authorities() {
				if !slices.ContainsFunc(authorities, ca.Equal) {
					authorities = append(authorities, ca)
				}
			}
		}
	}
	for _, reading := range readings {
		sources := reading.sources
		sources.Salt, sources.Kubeadm, sources.Authorities = r.salt, r.configMaps().manifests, authorities
		described := sources.Describe()
		described.Worker = reading.worker
		r.setup.Clients = slices.Concat(r.setup.Clients, reading.routes, kubeconfigClients(described))
		reading.kubelet.addTo(r.setup, &described)
		r.setup.Hosts = append(r.setup.Hosts, described)
		if sources.Files != nil && sources.Files.KeysUnread() {
			cause := cluster.ProbeResult{Cause: "openssl is missing there, or cannot read a key"}
			r.notChecked("the private keys on "+described.Name, cause)
		}
	}
}

// kubeconfigClients returns the servers of a node's scheduler and controller manager.
func kubeconfigClients(host cluster.HostSetup) []cluster.APIClient {
	names := map[cluster.CredentialUse]string{
		cluster.UseScheduler:         kube.Scheduler,
		cluster.UseControllerManager: kube.ControllerManager,
	}
	var clients []cluster.APIClient
	for _, credential := range host.Credentials {
		if names[credential.Use] != "" && credential.Server != "" {
			clients = append(clients, cluster.APIClient{
				Name: names[credential.Use], Host: host.Name, Source: credential.File,
				Addresses: []string{credential.Server},
			})
		}
	}
	return clients
}

func (r *setupReading) describeKubeadm(hosts []*hostInfo) {
	if r.API != nil {
		r.setup.ServerName = r.API.ServerName()
	}
	found := r.configMaps()
	add := func(configMap, server string) {
		if server != "" {
			client := cluster.APIClient{Name: "the ConfigMap " + configMap, Addresses: []string{server}}
			r.setup.Clients = append(r.setup.Clients, client)
		}
	}
	add("kube-proxy", found.kubeProxy)
	add("cluster-info", found.clusterInfo)
	if found.config == nil {
		return
	}
	add("kubeadm-config", found.config.EndpointHost())
	byClusterAPI := func(h *hostInfo) bool { return h.object != nil && capi.MadeByClusterAPI(*h.object) }
	r.setup.Kubeadm = &cluster.KubeadmConfig{
		EndpointHost: found.config.EndpointHost(),
		ServingNames: found.config.Cluster().ServingNames,
		ByClusterAPI: r.Cluster != nil || slices.ContainsFunc(hosts, byClusterAPI),
	}
}

// noteHandshake keeps a probe that has seen an apiserver's certificate, even if another route gives the answer.
func (h *hostInfo) noteHandshake(component string, client *kube.Probe) {
	if exchange := client.Exchange(); component == kube.APIServer && exchange != nil && exchange.Served != nil {
		h.handshake.Store(client)
	}
}

// addHandshakes completes the setup once the probes have ended.
func (ob *observation) addHandshakes() {
	if ob.snapshot.Setup == nil {
		return
	}
	for _, h := range ob.allHosts {
		client, setup := h.handshake.Load(), ob.snapshot.Setup.Host(h.name)
		if client == nil || setup == nil {
			continue
		}
		exchange := client.Exchange()
		setup.Handshake = &cluster.Handshake{
			Names:         hostsetup.Names(exchange.Served),
			Untrusted:     exchange.Untrusted,
			RejectsClient: exchange.Unauthorized && ob.logsInByCertificate(),
		}
		if setup.Clock == nil {
			setup.Clock = exchange.Clock
		}
		if time.Since(exchange.Connected) > handshakeTTL {
			client.Close()
		}
	}
}

// logsInByCertificate is false for a token, which an apiserver may refuse for some seconds after it starts.
func (ob *observation) logsInByCertificate() bool {
	if ob.API == nil {
		return false
	}
	client, _ := ob.API.Certificates()
	return client != nil
}
