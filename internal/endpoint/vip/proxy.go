package vip

import (
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/haproxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// ProxyOf returns the file and the backend of the HAProxy on a host that fronts the Snapshot's apiservers.
func ProxyOf(s *cluster.Snapshot, f *hostfacts.Facts) (options haproxy.Options, found bool) {
	var apiServers []cluster.Backend
	for i := range s.Nodes {
		node := &s.Nodes[i]
		for _, address := range append([]string{node.Name}, node.Addresses...) {
			apiServers = append(apiServers, cluster.Backend{Address: address, Port: node.APIPort})
		}
	}
	return haproxy.Detect(f.HAProxyConfigs, apiServers)
}

// ListensOnAddress reports whether something on a host listens on the virtual IP itself, and not on every address.
func ListensOnAddress(ctx context.Context, h *host.Host, v *cluster.VirtualIP) (bool, error) {
	out, err := h.Run(ctx, host.Command{Script: "ss -Hltn"})
	return strings.Contains(string(out), " "+net.JoinHostPort(v.Address, strconv.Itoa(v.Port))+" "), err
}
