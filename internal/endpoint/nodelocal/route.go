package nodelocal

import (
	"context"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Routes reads where the node's kubelet and kube-proxy find the API. One that uses the node's own apiserver is left
// out. The change only says which apiservers there are.
func (n Node) Routes(ctx context.Context, c Change) ([]cluster.APIClient, error) {
	s, err := n.read(ctx, c)
	if err != nil {
		return nil, err
	}
	name, _ := splitURL(s.kubeletServer())
	kubelet := cluster.APIClient{Name: "the kubelet", Source: kubeletKubeconfig, Addresses: s.resolve(name)}
	if len(kubeadm.HostsAddresses(s.hosts, name)) > 0 {
		kubelet.Source = hostsFile
	}
	found := []cluster.APIClient{kubelet}
	// An address in kube-proxy's ConfigMap is the same on every node, and is reported as the ConfigMap's.
	if !isIP(c.KubeProxyHost) {
		addresses := (&inspector{settings: s, change: c}).kubeProxyAddresses()
		source := "kube-proxy's " + hostsFile
		found = append(found, cluster.APIClient{Name: "kube-proxy", Source: source, Addresses: addresses})
	}
	var routes []cluster.APIClient
	for _, client := range found {
		client.Host = n.Name
		if slices.ContainsFunc(client.Addresses, isLoopback) {
			client.Source, client.Addresses = n.proxyList(s, c)
			client.Proxied = true
		}
		if len(client.Addresses) > 0 {
			client.Addresses = slices.Compact(slices.Sorted(slices.Values(client.Addresses)))
			routes = append(routes, client)
		}
	}
	return routes, nil
}

// proxyList returns the hosts to which a worker's proxy sends requests, and the file that lists them.
func (n Node) proxyList(s *settings, c Change) (file string, hosts []string) {
	if n.Role != Worker {
		return "", nil
	}
	for _, config := range s.proxies {
		upstreams := config.apiUpstreams(c)
		if len(upstreams) == 0 {
			continue
		}
		for _, e := range upstreams[0].entries {
			if server := config.serverOf(e, c.Serving); server != nil {
				e.host = server.Name
			}
			if e.isActive() {
				hosts = append(hosts, e.host)
			}
		}
		return config.file, hosts
	}
	return "", nil
}

// ClusterInfoHost returns the host that a joining node is told to connect to, or "" if there is no such ConfigMap.
func ClusterInfoHost(ctx context.Context, client kubernetes.Interface) (string, error) {
	return references()[0].host(ctx, client)
}
