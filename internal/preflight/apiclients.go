package preflight

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

// This file finds the clients that reach the API only through nodes that leave.

//go:embed apiclients.sh
var apiClientsScript string

const (
	nodesAskedAtOnce = 32
	askNodeLimit     = 20 * time.Second
)

var errNotInInventory = errors.New("not in the inventory")

// dependency is one way in which nodes would be cut off from the API.
type dependency struct{ what, hint string }

// leavers knows the names and addresses of the control plane, and which of them go.
type leavers struct {
	// leaving maps each name and address of a node that leaves to the node.
	leaving map[string]string
	staying []string
}

func (c *checker) leavers() leavers {
	identities := func(t plan.Target) []string {
		all := []string{t.Name, t.Address}
		node := c.Snapshot.Node(t.Name)
		if node != nil {
			all = append(all, node.Addresses...)
		}
		return all
	}
	l := leavers{leaving: map[string]string{}}
	for _, t := range c.Targets.Leaving {
		for _, identity := range identities(t) {
			l.leaving[identity] = t.Name
		}
	}
	for _, t := range slices.Concat(c.Targets.Staying, c.Targets.Joining) {
		l.staying = append(l.staying, identities(t)...)
	}
	return l
}

// onlyLeaver returns a leaving node if all of the addresses belong to such nodes, and otherwise "".
func (l leavers) onlyLeaver(addresses ...string) string {
	if len(addresses) == 0 || slices.ContainsFunc(addresses, func(a string) bool { return l.leaving[a] == "" }) {
		return ""
	}
	return l.leaving[addresses[0]]
}

// dependencies reads a node's answers. It returns them by the leaver that each is on.
func (l leavers) dependencies(found inspect.Answers, kubeProxyHost string) map[dependency]string {
	all := map[dependency]string{}
	leaver := l.onlyLeaver(found["kubelet"]...)
	if leaver != "" {
		all[dependency{
			what: "the kubelet's server " + found.One("kubelet-server") + " leads only to " + leaver,
			hint: "Point that name (in /etc/hosts or DNS) or kubelet.conf at a load balancer or a node that stays, " +
				"and restart the kubelet and kube-proxy there.",
		}] = leaver
	}
	ofKubeProxy := kubeadm.HostsAddresses(strings.Join(found["kube-proxy-hosts"], "\n"), kubeProxyHost)
	if len(ofKubeProxy) == 0 {
		ofKubeProxy = found["kube-proxy"]
	}
	leaver = l.onlyLeaver(ofKubeProxy...)
	if leaver != "" && len(all) == 0 {
		all[dependency{
			what: "kube-proxy's server " + kubeProxyHost + " leads only to " + leaver,
			hint: "Point that name at a load balancer or a node that stays, and then delete the kube-proxy pods there.",
		}] = leaver
	}
	for question, backends := range found {
		config, isProxy := strings.CutPrefix(question, "proxy=")
		usesProxy := slices.ContainsFunc(slices.Concat(found["kubelet"], ofKubeProxy), inspect.IsLoopback)
		listsStayer := slices.ContainsFunc(backends, func(a string) bool { return slices.Contains(l.staying, a) })
		at := slices.IndexFunc(backends, func(a string) bool { return l.leaving[a] != "" })
		if isProxy && usesProxy && !listsStayer && at >= 0 {
			all[dependency{
				what: "the local proxy (" + config + ") lists no apiserver that stays",
				hint: "Add the nodes that stay to that file, or have Kubespray or KubeKey write it again, " +
					"and restart the proxy.",
			}] = l.leaving[backends[at]]
		}
	}
	return all
}

func (c *checker) checkAPIClients(ctx context.Context, nodes []corev1.Node, config *kubeadm.Config) {
	l := c.leavers()
	leaver := l.onlyLeaver(config.EndpointHost())
	if leaver != "" {
		c.fail("endpoint", leaver, "Point the endpoint at a load balancer, or let another node leave with --remove.",
			"the cluster's endpoint %s is this node's own address", config.Endpoint())
	}
	c.checkKubeconfigIn(ctx, l, metav1.NamespacePublic, "cluster-info", "kubeconfig")
	kubeProxyHost := c.checkKubeconfigIn(ctx, l, metav1.NamespaceSystem, "kube-proxy", "kubeconfig.conf")

	var remaining []corev1.Node
	for _, node := range nodes {
		if !inspect.IsReady(&node) {
			c.notReady = append(c.notReady, node.Name)
		}
		if !plan.Includes(c.Targets.Leaving, node.Name) {
			remaining = append(remaining, node)
		}
	}
	replies, unasked := c.askNodes(ctx, remaining, kubeProxyHost)

	type key struct {
		dependency
		leaver string
	}
	dependents := map[key][]string{}
	for _, node := range slices.Sorted(maps.Keys(replies)) {
		for found, leaver := range l.dependencies(replies[node], kubeProxyHost) {
			dependents[key{found, leaver}] = append(dependents[key{found, leaver}], node)
		}
	}
	for key, names := range dependents {
		c.depends("endpoint", key.leaver, key.hint, fmt.Sprintf("on %s, %s", prose.ShortList(names), key.what))
	}
	if len(unasked) > 0 {
		c.checkUnasked(ctx, unasked, config)
	}
}

// depends refuses the removal of a node that others need. One that is down serves nobody, so
// its removal takes nothing away, and must not be held up.
func (c *checker) depends(check, leaver, hint, fact string) {
	node := c.Snapshot.Node(leaver)
	serves := node != nil && (node.APIServer.Probe.OK() || check != "endpoint" && node.Kubelet.OK())
	if serves {
		c.fail(check, leaver, hint, "%s", fact)
		return
	}
	text := fmt.Sprintf("%s is down, and %s. %s", leaver, fact, hint)
	c.note("%s", text)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextSteps = append(c.nextSteps, text)
}

// checkKubeconfigIn returns the host that the kubeconfig in a ConfigMap names, or "" if there is none.
func (c *checker) checkKubeconfigIn(ctx context.Context, l leavers, namespace, name, key string) string {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	text, err := kube.Read(ctx, c.Clients.API, func(ctx context.Context, conn *kube.Conn) (string, error) {
		stored, err := conn.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "", nil
		}
		if err != nil {
			return "", err
		}
		return stored.Data[key], nil
	})
	if err != nil {
		c.fail("endpoint", "control-plane", "Run it again.",
			"could not read the ConfigMap %s/%s: %v", namespace, name, err)
		return ""
	}
	host := serverHost(text)
	leaver := l.onlyLeaver(host)
	if leaver != "" {
		hint := fmt.Sprintf("Put the cluster's endpoint there: kubectl edit configmap -n %s %s", namespace, name)
		c.depends("endpoint", leaver, hint,
			fmt.Sprintf("the ConfigMap %s/%s has it as the API's server", namespace, name))
	}
	return host
}

func serverHost(kubeconfig string) string {
	config, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil {
		return ""
	}
	for _, cluster := range config.Clusters {
		server, err := url.Parse(cluster.Server)
		if err == nil {
			return server.Hostname()
		}
	}
	return ""
}

// askNodes returns each node's answers, and why the Ready ones among the rest could not be asked.
func (c *checker) askNodes(
	ctx context.Context, nodes []corev1.Node, kubeProxyHost string,
) (replies map[string]inspect.Answers, unasked map[string]error) {
	replies, unasked = map[string]inspect.Answers{}, map[string]error{}
	var mu sync.Mutex
	var all errgroup.Group
	all.SetLimit(nodesAskedAtOnce)
	hosts := hostsByAddress(c.Clients.Hosts.Inventory)
	for _, node := range nodes {
		all.Go(func() error {
			found, err := c.askNode(ctx, &node, hosts, kubeProxyHost)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				replies[node.Name] = found
			} else if inspect.IsReady(&node) {
				unasked[node.Name] = err
			}
			return nil
		})
	}
	_ = all.Wait()
	return replies, unasked
}

// hostsByAddress finds the inventory's name for a host by any name or address that the inventory gives it.
func hostsByAddress(hosts *inventory.Inventory) map[string]string {
	names := map[string]string{}
	for _, host := range hosts.Hosts {
		names[host.Name], names[host.SSH.Address] = host.Name, host.Name
		for _, address := range host.InternalAddresses {
			names[address.String()] = host.Name
		}
	}
	return names
}

// askNode logs in only where the inventory says. A Node's own addresses merely choose among those hosts.
func (c *checker) askNode(
	ctx context.Context, node *corev1.Node, hosts map[string]string, kubeProxyHost string,
) (inspect.Answers, error) {
	name := hosts[node.Name]
	for _, address := range node.Status.Addresses {
		if name == "" {
			name = hosts[address.Address]
		}
	}
	if name == "" {
		return nil, errNotInInventory
	}
	ctx, cancel := context.WithTimeout(ctx, askNodeLimit)
	defer cancel()
	out, err := c.Clients.Hosts.SSH(name).Run(ctx, host.Command{
		Script: apiClientsScript, Args: []string{kubeProxyHost},
	})
	found := inspect.ParseAnswers(out)
	if err == nil && len(found["kubelet"]) == 0 {
		err = fmt.Errorf("%s: the server in /etc/kubernetes/kubelet.conf is missing, or does not resolve", name)
	}
	return found, err
}

// checkUnasked refuses where the cluster's layout gives each node a way of its own to the API.
// Otherwise the nodes' heartbeats are left to show a dependency, before the point of no return.
func (c *checker) checkUnasked(ctx context.Context, unasked map[string]error, config *kubeadm.Config) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	names := slices.Sorted(maps.Keys(unasked))
	fact := fmt.Sprintf("%s could not be asked how they reach the API (%v)", prose.ShortList(names), unasked[names[0]])
	if !c.endpointIsLocal(ctx, config) {
		c.note("%s. Their heartbeats are checked before any member is removed.", fact)
		return
	}
	for _, t := range c.Targets.Leaving {
		c.depends("endpoint", t.Name, "List them in the inventory, with SSH access.",
			fmt.Sprintf("each node has its own address for %s, and %s", config.EndpointHost(), fact))
	}
}

// endpointIsLocal reports whether the endpoint is loopback on the control plane, so that it must be something else on
// workers.
func (c *checker) endpointIsLocal(ctx context.Context, config *kubeadm.Config) bool {
	question := "resolve=" + config.EndpointHost()
	for _, peer := range c.Readable(c.Targets.Staying, c.Targets.Leaving) {
		found, err := inspect.Ask(ctx, c.SSH(peer), question)
		if err != nil || slices.ContainsFunc(found[question], inspect.IsLoopback) {
			return true
		}
	}
	return false
}
