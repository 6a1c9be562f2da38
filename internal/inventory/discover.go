package inventory

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Include makes hosts from the command line relevant. Each is a name in the inventory, or [USER@]HOST[:PORT].
// It returns their names in the inventory.
func (c *Connections) Include(hosts []string) ([]string, error) {
	var names []string
	for _, text := range hosts {
		target, err := ParseTarget(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		h := c.find(func(h Host) bool {
			return slices.Contains(h.addresses(), target.Address) && (target.Port == 0 || target.Port == h.SSH.Port)
		})
		if h == nil {
			h = c.add(target.Address, target)
		}
		h.SSH.User = cmp.Or(target.User, h.SSH.User)
		appendOnce(&c.Extra, h.Name)
		appendOnce(&names, h.Name)
	}
	return names, nil
}

// AddSpares is Include for hosts that are to join in a role.
func (c *Connections) AddSpares(role Role, hosts []string) ([]string, error) {
	names, err := c.Include(hosts)
	for _, name := range names {
		appendOnce(c.Inventory.members(role), name)
	}
	return names, err
}

// ParseTarget reads [USER@]HOST[:PORT].
func ParseTarget(text string) (host.Target, error) {
	var target host.Target
	at := strings.LastIndex(text, "@")
	target.User = text[:max(at, 0)]
	address := text[at+1:]
	validPort := true
	if name, portText, err := net.SplitHostPort(address); err == nil {
		port, err := strconv.ParseUint(portText, 10, 16)
		validPort = err == nil && port > 0
		target.Port = int(port)
		address = name
	}
	if !transport.IsValidUser(target.User) {
		// What comes before the @ may be USER:PASSWORD.
		return target, fmt.Errorf("the user of %q is not a valid user name", address)
	}
	canonical, validAddress := parseAddress(address)
	if !validAddress || !validPort {
		return target, fmt.Errorf("%q is not a valid [USER@]HOST[:PORT]", text)
	}
	target.Address = canonical
	return target, nil
}

// Discover adds the cluster's Nodes and its external etcd hosts to an inventory that has no file. A host that is
// already there gets its Node's roles and keeps its name, so that the name is the same before and after it joins.
// With a nil api it only learns the addresses of the hosts that were named.
func (c *Connections) Discover(ctx context.Context, api *kube.API, timeout time.Duration) error {
	type objects struct {
		nodes      []corev1.Node
		apiservers []corev1.Pod
	}
	c.learnAddresses(ctx, timeout)
	if api == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	found, err := kube.Read(ctx, api, func(ctx context.Context, conn *kube.Conn) (objects, error) {
		nodes, apiservers, err := listNodesAndAPIServers(ctx, conn)
		return objects{nodes, apiservers}, err
	})
	c.addObjects(found.nodes, found.apiservers)
	return err
}

func listNodesAndAPIServers(ctx context.Context, client kubernetes.Interface) ([]corev1.Node, []corev1.Pod, error) {
	// The apiserver's cache is recent enough, and responds even if etcd has lost quorum.
	cached := metav1.ListOptions{ResourceVersion: "0"}
	nodes, err := client.CoreV1().Nodes().List(ctx, cached)
	if err != nil {
		return nil, nil, err
	}
	cached.LabelSelector = "component=" + kube.APIServer
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, cached)
	if err != nil {
		return nil, nil, err
	}
	return nodes.Items, pods.Items, nil
}

// learnAddresses asks the hosts that were named which addresses they have. An alias or a public address would
// otherwise not be recognized as a Node or a member, and the machine would be listed twice.
func (c *Connections) learnAddresses(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	var all sync.WaitGroup
	for i := range c.Inventory.Hosts {
		h := &c.Inventory.Hosts[i]
		connection := c.SSH(h.Name)
		all.Go(func() {
			facts, err := hostfacts.Gather(ctx, connection)
			if err == nil {
				h.otherAddresses = facts.Addresses
				return
			}
			// A host that is down is known only by its HostName. With another port, that may be a gateway's.
			address, port, _ := net.SplitHostPort(connection.Address())
			if port == "22" {
				h.otherAddresses = []string{address}
			}
		})
	}
	all.Wait()
}

func (c *Connections) addObjects(nodes []corev1.Node, apiservers []corev1.Pod) {
	runsAPIServer := map[string]bool{}
	for _, pod := range apiservers {
		runsAPIServer[pod.Spec.NodeName] = pod.Annotations[corev1.MirrorPodAnnotationKey] != ""
	}
	named := len(c.Inventory.Hosts)
	for _, node := range nodes {
		h := c.hostOfNode(node, named)
		if h == nil {
			continue
		}
		_, isControlPlane := node.Labels[kube.ControlPlaneRole]
		_, isWorker := node.Labels["node-role.kubernetes.io/worker"]
		isControlPlane = isControlPlane || runsAPIServer[node.Name]
		if isControlPlane {
			appendOnce(&c.Inventory.ControlPlane, h.Name)
		}
		if isWorker || !isControlPlane {
			c.Inventory.Workers = append(c.Inventory.Workers, h.Name)
		}
	}
	for _, pod := range apiservers {
		if pod.Annotations[corev1.MirrorPodAnnotationKey] == "" {
			continue
		}
		// These hosts get no role. A member may have been removed since, and its host must not become a spare.
		for _, server := range kube.ListFlag(&pod, "etcd-servers") {
			c.includeURLs([]string{server})
		}
	}
}

// hostOfNode finds the Node among the first hosts, which were named, or adds it.
// It returns nil if the Node has no address.
func (c *Connections) hostOfNode(node corev1.Node, named int) *Host {
	internal := nodeAddresses(node, corev1.NodeInternalIP)
	all := slices.Concat(internal, nodeAddresses(node, corev1.NodeExternalIP))
	if len(all) == 0 {
		return nil
	}
	for i := range named {
		h := &c.Inventory.Hosts[i]
		isOwn := func(ip netip.Addr) bool { return slices.Contains(h.addresses(), ip.String()) }
		if h.Name == node.Name || slices.ContainsFunc(all, isOwn) {
			h.InternalAddresses = internal
			return h
		}
	}
	h := c.add(node.Name, host.Target{Address: all[0].String(), Alias: node.Name})
	h.InternalAddresses = internal
	return h
}

func nodeAddresses(node corev1.Node, kind corev1.NodeAddressType) []netip.Addr {
	var addresses []netip.Addr
	for _, address := range node.Status.Addresses {
		ip, err := netip.ParseAddr(address.Address)
		if err == nil && address.Type == kind {
			addresses = append(addresses, ip.Unmap())
		}
	}
	return addresses
}

// IncludeMember puts the host of an external etcd member in the role Etcd, if the inventory has no file.
// It reports whether that changed anything.
func (c *Connections) IncludeMember(peerURLs []string) bool {
	if c.Inventory.Format != Discovered {
		return false
	}
	h := c.includeURLs(peerURLs)
	return h != nil && appendOnce(&c.Inventory.Etcd, h.Name)
}

// includeURLs makes the one host that the URLs point at relevant, and adds it if need be.
func (c *Connections) includeURLs(urls []string) *Host {
	if len(urls) == 0 || cluster.IsLoopback(urls[0]) {
		return nil
	}
	h := c.find(func(h Host) bool { return cluster.PointsAt(urls, h.addresses()) })
	if h == nil {
		parsed, err := url.Parse(urls[0])
		if err != nil {
			return nil
		}
		address, valid := parseAddress(parsed.Hostname())
		if !valid {
			return nil
		}
		h = c.add(address, host.Target{Address: address})
	}
	appendOnce(&c.Extra, h.Name)
	return h
}

// Restore makes a host of an interrupted operation relevant, although it may be in no group any more.
// Without a file, the Node that it was found by may be gone too, so it is added under the name in the record.
func (c *Connections) Restore(name, address string) {
	address, valid := parseAddress(address)
	_, listed := c.Inventory.Host(name)
	if !listed && valid && c.Inventory.Format == Discovered {
		h := c.find(func(h Host) bool { return slices.Contains(h.addresses(), address) })
		if h == nil {
			h = c.add(name, host.Target{Address: address, Alias: name})
		}
		c.rename(h, name)
	}
	appendOnce(&c.Extra, name)
}

func (c *Connections) rename(h *Host, name string) {
	for _, names := range [][]string{c.Inventory.ControlPlane, c.Inventory.Workers, c.Inventory.Etcd, c.Extra} {
		i := slices.Index(names, h.Name)
		if i >= 0 {
			names[i] = name
		}
	}
	h.Name = name
}

// find returns a pointer that is valid until the next host is added, or nil.
func (c *Connections) find(matches func(Host) bool) *Host {
	i := slices.IndexFunc(c.Inventory.Hosts, matches)
	if i < 0 {
		return nil
	}
	return &c.Inventory.Hosts[i]
}

func (c *Connections) add(name string, target host.Target) *Host {
	_, taken := c.Inventory.Host(name)
	if taken {
		name = net.JoinHostPort(name, strconv.Itoa(cmp.Or(target.Port, 22)))
	}
	target.DefaultToLocalUser = c.Inventory.Format == Discovered || c.Inventory.Format == Ansible
	c.Inventory.Hosts = append(c.Inventory.Hosts, Host{Name: name, SSH: target, Unlisted: true})
	return &c.Inventory.Hosts[len(c.Inventory.Hosts)-1]
}

// appendOnce reports whether the name was new.
func appendOnce(names *[]string, name string) bool {
	if slices.Contains(*names, name) {
		return false
	}
	*names = append(*names, name)
	return true
}
