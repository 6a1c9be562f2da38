package nodelocal

import (
	"context"
	_ "embed" // For the script.
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed read.sh
var readScript string

const (
	kubeletKubeconfig = "/etc/kubernetes/kubelet.conf"
	hostsFile         = "/etc/hosts"

	resolveScript = `for name; do
	timeout 10 getent ahosts -- "$name" | while read -r address _; do printf '%s %s\n' "$name" "$address"; done
done`
)

// Role is what a node is once the change has been made.
type Role int

// The roles.
const (
	Worker Role = iota
	// ControlPlane has an apiserver of its own.
	ControlPlane
	// Demoted loses its apiserver, and stays as a worker.
	Demoted
	// Leaving needs the API only until it has been drained.
	Leaving
)

// Node is a Kubernetes node and its host.
type Node struct {
	Name string
	Role Role
	// Ready is the Node's condition.
	Ready bool
	// Host is unset for a node that the inventory does not list.
	Host host.Verified
	// BalancerOwnsProxy is true if a proxy on this node is the cluster's load balancer, which has its own steps.
	BalancerOwnsProxy bool

	// Root is put before the paths of its files. It is empty except in tests.
	Root string
}

// settings are what a node's files say about its route to the API.
type settings struct {
	// servers holds the URLs in each kubeconfig, by its path.
	servers map[string][]string
	hosts   string
	// kubeProxyHosts is the /etc/hosts of kube-proxy's pod, and empty if the node runs none.
	kubeProxyHosts string
	proxies        []proxyConfig
	// addresses holds what the node's resolver says of the names in all of these.
	addresses map[string][]string
}

func (s *settings) kubeletServer() string { return s.servers[kubeletKubeconfig][0] }

func (s *settings) resolve(name string) []string {
	if isIP(name) || isLoopback(name) {
		return []string{name}
	}
	listed := kubeadm.HostsAddresses(s.hosts, name)
	if len(listed) > 0 {
		return listed
	}
	return s.addresses[name]
}

func (n Node) read(ctx context.Context, c Change) (*settings, error) {
	out, err := n.Host.Run(ctx, host.Command{Script: readScript, Args: []string{n.Root}})
	if err != nil {
		return nil, err
	}
	s := parseSettings(string(out), n.Root)
	if len(s.servers[kubeletKubeconfig]) == 0 {
		return nil, fmt.Errorf("%s: %s is missing, or names no server", n.Name, kubeletKubeconfig)
	}
	kubeletHost, _ := splitURL(s.kubeletServer())
	names := []string{kubeletHost, c.KubeProxyHost, hostOf(c.Endpoint)}
	for _, p := range s.proxies {
		for _, u := range parseUpstreams(p.program, p.text) {
			names = append(names, u.namesAt(c.Serving[0].Port)...)
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" || len(s.resolve(name)) > 0 })
	if len(names) == 0 {
		return s, nil
	}
	slices.Sort(names)
	out, err = n.Host.Run(ctx, host.Command{Script: resolveScript, Args: slices.Compact(names)})
	for line := range strings.Lines(string(out)) {
		name, address, _ := strings.Cut(strings.TrimSpace(line), " ")
		s.addresses[name] = append(s.addresses[name], address)
	}
	if err == nil && len(s.resolve(kubeletHost)) == 0 {
		err = fmt.Errorf("%s: the server in %s does not resolve", n.Name, kubeletKubeconfig)
	}
	return s, err
}

func (u upstream) namesAt(port int) []string {
	var names []string
	for _, e := range u.entries {
		if e.port == port {
			names = append(names, e.host)
		}
	}
	return names
}

func parseSettings(output, root string) *settings {
	s := &settings{servers: map[string][]string{}, addresses: map[string][]string{}}
	for line := range strings.Lines(output) {
		file, value, _ := strings.Cut(strings.TrimSpace(line), "\x00")
		// A kubeconfig's line is not encoded, and so fails to decode.
		content, _ := base64.StdEncoding.DecodeString(value)
		config := proxyConfig{file: root + file, text: string(content), resolve: s.resolve}
		switch {
		case file == hostsFile:
			s.hosts = string(content)
		case file == "kube-proxy-hosts":
			s.kubeProxyHosts += string(content) + "\n"
		case strings.HasSuffix(file, "/nginx.conf"):
			config.program = proxy.Nginx
			s.proxies = append(s.proxies, config)
		case strings.HasSuffix(file, "/haproxy.cfg"):
			config.program = proxy.HAProxy
			s.proxies = append(s.proxies, config)
		default:
			file = strings.TrimPrefix(file, root)
			s.servers[file] = append(s.servers[file], serversIn(value)...)
		}
	}
	return s
}
