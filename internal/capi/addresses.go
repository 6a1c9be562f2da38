package capi

import "slices"

const defaultAPIPort = 6443

// apiPorts returns the ports on which the Machines' apiservers may listen. The first Machine and the
// later ones are configured apart, and the Cluster's port is only the load balancer's for some providers.
func apiPorts(clusterObject, kcp object) []int {
	const config = "spec.kubeadmConfigSpec."
	var ports []int
	add := func(port int) {
		if port > 0 && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	joined, _ := kcp.number(config + "joinConfiguration.controlPlane.localAPIEndpoint.bindPort")
	first, _ := kcp.number(config + "initConfiguration.localAPIEndpoint.bindPort")
	add(joined)
	add(first)
	if joined == 0 || first == 0 {
		ofCluster, _ := clusterObject.number("spec.clusterNetwork.apiServerPort")
		add(ofCluster)
		add(defaultAPIPort)
	}
	return ports
}

// addressesOf returns a Machine's addresses of the given types, in the order of those.
func addressesOf(machine object, kinds ...string) []string {
	var addresses []string
	for _, kind := range kinds {
		for _, address := range machine.items("status.addresses") {
			if address.text("type") == kind {
				addresses = append(addresses, address.text("address"))
			}
		}
	}
	return addresses
}
