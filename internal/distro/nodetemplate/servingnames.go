package nodetemplate

import (
	"net/netip"
	"slices"
)

// extraServingNames returns the names that were added to every model's certificate by hand. A client
// that reaches the API by one of them would reject a new apiserver's certificate.
func extraServingNames(in Input) []string {
	var extra []string
	for _, name := range in.Models[0].ServingNames {
		lacksName := func(p Peer) bool { return !slices.Contains(p.ServingNames, name) }
		everywhere := !slices.ContainsFunc(in.Models, lacksName)
		ofOneHost := slices.ContainsFunc(in.Models, func(p Peer) bool { return name == p.Name || name == p.Address })
		fromKubeadm := slices.Contains(in.Cluster.ServingNames, name) || isInSubnets(name, in.Cluster.ServiceSubnets)
		if everywhere && !ofOneHost && !fromKubeadm {
			extra = append(extra, name)
		}
	}
	return extra
}

func isInSubnets(name string, subnets []string) bool {
	address, err := netip.ParseAddr(name)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(subnets, func(subnet string) bool {
		prefix, err := netip.ParsePrefix(subnet)
		return err == nil && prefix.Contains(address)
	})
}
