package observe

import (
	"context"
	"crypto/tls"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcddata"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// diskTimeout is generous, since a host may be busy with loading a database.
const diskTimeout = 20 * time.Second

// DataOf returns a host that the latest observation has read, as package etcddata works on it.
func DataOf(set *clients.Set, h *cluster.Host) etcddata.Host {
	return etcddata.On(host.Verified{Host: set.Hosts.SSH(h.InventoryName), MachineID: h.MachineID}, set.Facts(h.Name))
}

// Glance is [Observer.Observe] without the retries that confirm a silence. With lost hosts and an API that hangs, those
// take most of a minute, and a restore treats a host that is slow like one that is off: it asks the operator.
func (o *Observer) Glance(ctx context.Context, options Options) *cluster.Snapshot {
	ob := o.observeOnce(ctx, o.newObservation(options), false)
	noneRead := !slices.ContainsFunc(ob.snapshot.Hosts, func(h cluster.Host) bool { return h.SSH.OK() })
	if noneRead { // The link may be slow.
		return o.Observe(ctx, options)
	}
	if ob.includeUngroupedHosts() {
		ob = o.observeOnce(ctx, o.newObservation(options), false)
	}
	ob.shareWithSteps()
	return ob.snapshot
}

// AddDisks completes the latest Snapshot with what each host that answered has on its disk.
func AddDisks(ctx context.Context, set *clients.Set, s *cluster.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	var all sync.WaitGroup
	for i := range s.Hosts {
		h := &s.Hosts[i]
		if set.Facts(h.Name) == nil {
			continue
		}
		data := DataOf(set, h)
		all.Go(func() {
			disk, err := data.Read(ctx, true, s.Time)
			if err != nil {
				h.SSH = probe.Unknown(err)
				return
			}
			disk.EncryptionKeys = data.EncryptionKeys(ctx)
			h.Disk = disk
		})
	}
	all.Wait()
}

// HostsOnly observes a control plane that is being stopped and started, through SSH to the given hosts alone.
// An ordinary observation would wait for the hosts that are gone, and for the API, before each step.
type HostsOnly struct {
	Clients *clients.Set
	Targets []plan.Target

	mu      sync.Mutex
	etcdTLS *tls.Config
	admin   *rest.TLSClientConfig
	apis    map[string]*kube.API
}

// reading is what one host gave.
type reading struct {
	host     cluster.Host
	facts    *hostfacts.Facts
	node     *cluster.Node
	endpoint *cluster.Endpoint
	api      *kube.API
}

// Observe leaves the hosts' facts in Clients. Once an apiserver is ready, Clients.API leads to it with the
// credentials of a host's admin.conf, since the operator's own may not exist in the restored data.
func (o *HostsOnly) Observe(ctx context.Context) *cluster.Snapshot {
	readings := make([]reading, len(o.Targets))
	var all sync.WaitGroup
	for i, t := range o.Targets {
		ssh := o.Clients.Hosts.SSH(t.Host)
		all.Go(func() { readings[i] = o.read(ctx, t, ssh) })
	}
	all.Wait()
	s := &cluster.Snapshot{Time: time.Now(), Target: o.Clients.Target}
	o.Clients.HostFacts = map[string]*hostfacts.Facts{}
	for _, r := range readings {
		s.Hosts = append(s.Hosts, r.host)
		if r.facts != nil {
			o.Clients.HostFacts[r.host.Name] = r.facts
		}
		if r.endpoint != nil {
			s.Etcd.Endpoints = append(s.Etcd.Endpoints, *r.endpoint)
		}
		if r.node != nil {
			s.Nodes = append(s.Nodes, *r.node)
		}
		if r.node != nil && r.node.APIServer.Probe.OK() {
			o.Clients.API = r.api
		}
	}
	return s
}

func (o *HostsOnly) read(ctx context.Context, t plan.Target, ssh *host.Host) reading {
	r := reading{host: cluster.Host{Name: t.Name, InventoryName: t.Host, Addresses: []string{t.Address}}}
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	facts, err := hostfacts.Gather(ctx, ssh)
	var data etcddata.Host
	if err == nil {
		data = etcddata.On(host.Verified{Host: ssh}, facts)
		r.host.Disk, err = data.Read(ctx, false, time.Now())
	}
	r.host.SSH = probe.Classify(err)
	if err != nil {
		return r
	}
	r.facts, r.host.MachineID = facts, facts.MachineID
	var probes sync.WaitGroup
	if member := r.host.Disk.Member; member != nil && member.Running && len(member.ClientURLs) > 0 {
		probes.Go(func() { r.endpoint = o.probeMember(ctx, t.Name, data, facts) })
	}
	if facts.StaticPod(kube.APIServer) != nil {
		r.node, r.api = o.probeAPIServer(ctx, t, ssh, facts)
	}
	probes.Wait()
	return r
}

func (o *HostsOnly) probeMember(
	ctx context.Context, name string, data etcddata.Host, facts *hostfacts.Facts,
) *cluster.Endpoint {
	ctx, cancel := context.WithTimeout(ctx, o.Clients.Timeout)
	defer cancel()
	var endpoint cluster.Endpoint
	client, err := o.connect(ctx, data, facts)
	if err == nil {
		defer client.Close()
		endpoint = etcd.Probe(ctx, client)
	} else {
		endpoint.Answer = probe.Unknown(err)
	}
	endpoint.Host, endpoint.URL = name, data.ClientURLs[0]
	return &endpoint
}

func (o *HostsOnly) connect(ctx context.Context, data etcddata.Host, facts *hostfacts.Facts) (etcd.Client, error) {
	address, err := url.Parse(data.ClientURLs[0])
	if err != nil {
		return nil, err
	}
	var config *tls.Config
	if address.Scheme == "https" {
		config, err = o.memberCredentials(ctx, data.Host, facts)
	}
	if err != nil {
		return nil, err
	}
	return etcd.Connect(host.DialFrom(data.Host, address.Host), address.Hostname(), config)
}

// memberCredentials prefers the apiserver's. A member's pod on a host of its own has only its peer certificate.
func (o *HostsOnly) memberCredentials(
	ctx context.Context, ssh *host.Host, facts *hostfacts.Facts,
) (*tls.Config, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.etcdTLS != nil {
		return o.etcdTLS, nil
	}
	paths := (&hostInfo{facts: facts, node: &cluster.Node{}}).etcdClientFiles()
	if pod := facts.StaticPod(kube.Etcd); paths[0] == "" {
		paths = [3]string{
			kube.Flag(pod, "trusted-ca-file"), kube.Flag(pod, "peer-cert-file"), kube.Flag(pod, "peer-key-file"),
		}
	}
	var files [3][]byte
	var err error
	for i, path := range paths {
		if files[i], err = ssh.ReadFile(ctx, path); err != nil {
			return nil, err
		}
	}
	o.etcdTLS, err = etcd.TLS(files[0], files[1], files[2])
	return o.etcdTLS, err
}

func (o *HostsOnly) probeAPIServer(
	ctx context.Context, t plan.Target, ssh *host.Host, facts *hostfacts.Facts,
) (*cluster.Node, *kube.API) {
	ctx, cancel := context.WithTimeout(ctx, o.Clients.Timeout)
	defer cancel()
	info := &hostInfo{name: t.Name, facts: facts, addresses: []string{t.Address}}
	node := info.describe(defaultAPIPort)
	api, err := o.localAPI(ctx, ssh, facts)
	if err != nil {
		node.APIServer.Probe = probe.Unknown(err)
		return &node, nil
	}
	node.APIServer.Probe = api.Conn().Readyz(ctx)
	if !node.APIServer.Probe.OK() {
		api.Close() // A connection to a process that was killed may stay open, and answer nothing.
	}
	return &node, api
}

// localAPI uses the first admin.conf that can be read for every host.
func (o *HostsOnly) localAPI(ctx context.Context, ssh *host.Host, facts *hostfacts.Facts) (*kube.API, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.admin == nil {
		credentials, err := kubeadm.AdminCredentials(ctx, ssh)
		if err != nil {
			return nil, err
		}
		o.admin, o.apis = &credentials, map[string]*kube.API{}
	}
	if o.apis[ssh.Name()] == nil {
		api, err := kubeadm.LocalAPI(ssh, facts.StaticPod(kube.APIServer), *o.admin)
		if err != nil {
			return nil, err
		}
		o.apis[ssh.Name()] = api
	}
	return o.apis[ssh.Name()], nil
}
