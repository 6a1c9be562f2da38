// Package vip finds the virtual IP that keepalived or kube-vip moves between the control-plane hosts, moves it off a
// host, and sets its manager up on a new one.
package vip

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Discover returns the virtual IP of the API, or nil if no node is set up to hold one. facts holds what was read from
// the Snapshot's hosts, by name.
func Discover(s *cluster.Snapshot, facts map[string]*hostfacts.Facts) *cluster.VirtualIP {
	var v *cluster.VirtualIP
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if v == nil && facts[node.Name] != nil {
			v = virtualIPOf(node, facts[node.Name], s.Target.Server)
		}
	}
	if v == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(facts)) {
		f := facts[name]
		if f == nil {
			continue
		}
		if slices.Contains(f.Addresses, v.Address) {
			v.Holders = append(v.Holders, name)
		}
		candidate := candidateOf(v, f)
		if candidate != nil {
			candidate.Host = name
			v.Candidates = append(v.Candidates, *candidate)
		}
	}
	v.Proxied = v.Proxied || v.Manager == cluster.Keepalived && bindsOwnAddress(facts)
	return v
}

// virtualIPOf returns the address that a node's manager holds for the API, or nil. server is the kubeconfig's.
func virtualIPOf(node *cluster.Node, f *hostfacts.Facts, server string) *cluster.VirtualIP {
	endpoint, _ := url.Parse(cmp.Or(f.VIP.Endpoint, server))
	if endpoint == nil {
		return nil
	}
	isEndpoint := func(address string) bool {
		return slices.Contains(f.VIP.EndpointAddresses, address) ||
			cluster.PointsAt([]string{f.VIP.Endpoint, server}, []string{address})
	}
	settings, _ := kubeVIPOf(f)
	ofKubeVIP := settings.virtualIP(isEndpoint, f.VIP.EndpointAddresses, node.APIPort)
	if ofKubeVIP != nil && isEndpoint(ofKubeVIP.Address) {
		return ofKubeVIP
	}
	// keepalived may hold other addresses too, such as an ingress controller's.
	for _, i := range instancesOf(f) {
		at := slices.IndexFunc(i.addresses(), isEndpoint)
		if at < 0 {
			continue
		}
		port, _ := strconv.Atoi(cmp.Or(endpoint.Port(), "443"))
		return &cluster.VirtualIP{
			Manager: cluster.Keepalived,
			Address: i.addresses()[at],
			Port:    port,
			Proxied: port != node.APIPort,
		}
	}
	return ofKubeVIP
}

// bindsOwnAddress reports whether the apiservers listen on one address each, which leaves their port on the virtual
// IP to a proxy.
func bindsOwnAddress(facts map[string]*hostfacts.Facts) bool {
	for _, f := range facts {
		address, err := netip.ParseAddr(kube.Flag(f.StaticPod(kube.APIServer), "bind-address"))
		if err == nil && !address.IsUnspecified() {
			return true
		}
	}
	return false
}

func candidateOf(v *cluster.VirtualIP, f *hostfacts.Facts) *cluster.VIPCandidate {
	c := &cluster.VIPCandidate{Listening: Listens(v, f), Released: f.VIP.Released}
	if v.Manager == cluster.KubeVIP {
		settings, runsAs := kubeVIPOf(f)
		if settings == nil {
			return nil
		}
		c.RunsAs = runsAs
		c.Running = len(f.VIP.KubeVIPEnv) > 0
		return c
	}
	i, file := instanceFor(v, f)
	if file == "" {
		return nil
	}
	c.RunsAs = cluster.AsService
	manifest, _ := manifestOf(f, cluster.Keepalived)
	if manifest != "" {
		c.RunsAs = cluster.AsStaticPod
	}
	c.Running = f.VIP.KeepalivedRunning
	c.Priority = i.priority()
	c.Unicast = slices.ContainsFunc(instancesOf(f), func(i instance) bool { return len(i.peers()) > 0 })
	return c
}

// Listens reports whether something on a host listens on the port of the virtual IP.
func Listens(v *cluster.VirtualIP, f *hostfacts.Facts) bool {
	return slices.Contains(f.VIP.ListeningPorts, strconv.Itoa(v.Port))
}

func instancesOf(f *hostfacts.Facts) []instance {
	var instances []instance
	for _, file := range slices.Sorted(maps.Keys(f.VIP.KeepalivedFiles)) {
		instances = append(instances, parseConfig(f.VIP.KeepalivedFiles[file]).instances()...)
	}
	return instances
}

// instanceFor returns a host's instance of keepalived for the virtual IP, and its file, which is "" if there is none.
func instanceFor(v *cluster.VirtualIP, f *hostfacts.Facts) (_ instance, file string) {
	for _, file := range slices.Sorted(maps.Keys(f.VIP.KeepalivedFiles)) {
		for _, i := range parseConfig(f.VIP.KeepalivedFiles[file]).instances() {
			if slices.Contains(i.addresses(), v.Address) {
				return i, file
			}
		}
	}
	return instance{}, ""
}

// manifestOf returns the path and the pod of a manager's static pod, or "" and nil.
func manifestOf(f *hostfacts.Facts, manager string) (string, *corev1.Pod) {
	for _, file := range slices.Sorted(maps.Keys(f.VIP.Manifests)) {
		pod := podRunning(f.VIP.Manifests[file], manager)
		// A second kube-vip may serve Services alone.
		if pod != nil && (manager != cluster.KubeVIP || settingsOf(pod) != nil) {
			return file, pod
		}
	}
	return "", nil
}

// podRunning returns the pod in a manifest if its image has the program's name, and otherwise nil.
func podRunning(manifest, program string) *corev1.Pod {
	pod := &corev1.Pod{}
	runsIt := func(c corev1.Container) bool { return strings.Contains(c.Image, program) }
	if yaml.Unmarshal([]byte(manifest), pod) != nil || !slices.ContainsFunc(pod.Spec.Containers, runsIt) {
		return nil
	}
	return pod
}
