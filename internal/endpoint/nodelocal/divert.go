package nodelocal

import (
	"context"
	_ "embed" // For the script.
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed divert.sh
var divertScript string

// HostsCacheTime is how long a Go program, such as the kubelet, goes on using what it has read from /etc/hosts.
const HostsCacheTime = 5 * time.Second

// EndpointName returns the name by which nodes may find the endpoint in /etc/hosts. It is empty for an address, and
// for a node's own name, which must go on meaning that node.
func (c Change) EndpointName() string {
	name := hostOf(c.Endpoint)
	if isIP(name) || isLoopback(name) || slices.Concat(c.Serving, c.Removed).at(name) != nil {
		return ""
	}
	return name
}

// PinnedTo returns the names of the serving apiservers that the node's /etc/hosts gives for the endpoint.
func (n Node) PinnedTo(ctx context.Context, c Change) ([]string, error) {
	hosts, err := n.Host.ReadFile(ctx, n.Root+"/etc/hosts")
	var names []string
	for _, address := range kubeadm.HostsAddresses(string(hosts), c.EndpointName()) {
		server := c.Serving.at(address)
		if server != nil {
			names = append(names, server.Name)
		}
	}
	return names, err
}

// Divert has the node's /etc/hosts give the serving apiservers in place of the removed ones. If none is removed, it
// puts the entries back as they were. It reports whether that has changed anything.
func (n Node) Divert(ctx context.Context, c Change) (bool, error) {
	var removed, serving []string
	for _, server := range c.Removed {
		removed = slices.Concat(removed, []string{server.Address}, server.OtherAddresses)
	}
	for _, server := range c.Serving {
		if isIP(server.Address) {
			serving = append(serving, server.Address)
		}
	}
	if c.EndpointName() == "" || len(serving) == 0 {
		return false, nil
	}
	args := []string{n.Root, c.EndpointName(), strings.Join(removed, " "), strings.Join(serving, " ")}
	out, err := n.Host.Change(ctx, host.Command{Script: divertScript, Args: args})
	return len(out) > 0, err
}
