// Package nodelocal keeps in sync with the control plane the places where nodes name its apiservers one by one:
// a proxy on each worker, an entry in /etc/hosts, kubeconfig files, and the ConfigMaps that kubeadm makes.
//
// Nothing is remembered between calls. What has to change is always derived from what a node has now.
package nodelocal

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Server is one control-plane node's apiserver.
type Server struct {
	Name string
	// Address is the one that is written to files. OtherAddresses are only recognised there.
	Address        string
	OtherAddresses []string
	Port           int
}

func (s Server) hostPort() string { return net.JoinHostPort(s.Address, strconv.Itoa(s.Port)) }

func (s Server) isAt(host string) bool {
	known := append([]string{s.Name, s.Address}, s.OtherAddresses...)
	return cluster.PointsAt([]string{"https://" + net.JoinHostPort(host, "1")}, known)
}

// Servers is a list of apiservers.
type Servers []Server

// at returns the first server that has one of the names or addresses, or nil.
func (list Servers) at(hosts ...string) *Server {
	for i := range list {
		if slices.ContainsFunc(hosts, list[i].isAt) {
			return &list[i]
		}
	}
	return nil
}

// Change says which apiservers the clients are to use. Any that it does not mention stay as they are.
type Change struct {
	// Serving must not be empty. Where there is room for only one, the first is used.
	Serving Servers
	Removed Servers
	// Endpoint is kubeadm's controlPlaneEndpoint, as host:port.
	Endpoint string
	// KubeProxyHost is the host in kube-proxy's kubeconfig. It may be empty.
	KubeProxyHost string
	// OnlyProxies leaves /etc/hosts and the kubeconfigs alone.
	OnlyProxies bool
}

// endpointAfter is the cluster's endpoint once the change has been made.
func (c Change) endpointAfter() string {
	if c.Removed.at(hostOf(c.Endpoint)) != nil {
		return c.Serving[0].hostPort()
	}
	return c.Endpoint
}

// onlyRemoved returns a removed server if all of the addresses belong to such servers, and otherwise nil.
func (c Change) onlyRemoved(addresses []string) *Server {
	stays := func(address string) bool { return c.Removed.at(address) == nil }
	if slices.ContainsFunc(addresses, stays) {
		return nil
	}
	return c.Removed.at(addresses...)
}

func hostOf(hostPort string) string {
	host, _, _ := net.SplitHostPort(hostPort)
	return host
}

// splitURL returns empty strings for text that is not a URL.
func splitURL(server string) (host, port string) {
	parsed, err := url.Parse(server)
	if err != nil {
		return "", ""
	}
	return parsed.Hostname(), parsed.Port()
}

func isIP(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.Zone() == ""
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}
