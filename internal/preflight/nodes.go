package preflight

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// learnerSince is the first kubeadm that adds a member as a learner unless told otherwise.
const learnerSince = 29

func components() []string {
	return []string{kube.Etcd, kube.APIServer, kube.ControllerManager, kube.Scheduler}
}

// Nodes checks the hosts that join and leave a kubeadm control plane.
func (c *Check) Nodes(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	config, err := kube.Read(ctx, c.Observer.API, func(ctx context.Context, conn *kube.Conn) (*kubeadm.Config, error) {
		return kubeadm.ReadConfig(ctx, conn)
	})
	if err != nil {
		return err
	}
	peers := c.readable(c.Intent.Staying, c.Intent.Leaving)
	switch {
	case config.ControlPlaneEndpoint == "":
		c.fail("endpoint", "control-plane", "Put a load balancer in front, and set controlPlaneEndpoint in the kubeadm-config ConfigMap.", "the cluster has no controlPlaneEndpoint, which several nodes need")
	case len(peers) == 0:
		c.fail("ssh", "control-plane", "List a healthy node in the inventory.", "no healthy node can be read over SSH")
	}
	if err := c.verdict(); err != nil {
		return err
	}
	var all sync.WaitGroup
	for i := range c.Intent.Joining {
		all.Go(func() { c.checkJoiner(ctx, &c.Intent.Joining[i], peers[0], config) })
	}
	for _, t := range c.Intent.Leaving {
		all.Go(func() { c.checkLeaver(ctx, t, peers, config) })
	}
	if len(c.Intent.Joining) > 0 {
		all.Go(func() { c.checkDonor(ctx, peers[0], config) })
	}
	all.Wait()
	return c.verdict()
}

func (c *Check) checkLeaver(ctx context.Context, t plan.Target, peers []plan.Target, config *kubeadm.Config) {
	endpoint := hostOf(config.Endpoint())
	for _, peer := range slices.DeleteFunc(slices.Clone(peers), func(p plan.Target) bool { return slices.Contains(plan.Names(c.Intent.Leaving), p.Name) }) {
		found, _ := inspect(ctx, c.ssh(peer), "resolve="+endpoint)
		if slices.ContainsFunc(append(found["resolve="+endpoint], endpoint), func(a string) bool { return slices.Contains(c.Snapshot.Node(t.Name).Addresses, a) }) {
			c.fail("endpoint", t.Name, "Point the endpoint at a load balancer, or let another node leave with --remove.", "the cluster's endpoint %s is this node's own address, as %s sees it", config.Endpoint(), peer.Name)
			break
		}
	}
	facts := c.Observer.Facts(t.Name)
	if facts == nil {
		return
	}
	if _, err := (&handover.Runner{API: c.Observer.API}).Survey(ctx, t.Name, c.Drain); errors.Is(err, kube.ErrUndrainable) {
		c.fail("drain", t.Name, "Move those pods, or add the flag that is named.", "%v", err)
	} else if err != nil {
		c.fail("drain", t.Name, "Run it again.", "could not list its pods: %v", err)
	}
	if service := facts.Etcd; service != nil && service.Active {
		for _, file := range slices.Concat(service.OwnFiles(), service.CAFiles(), service.DataDirs()) {
			if strings.HasPrefix(file, config.PKI()+"/") || file == config.DataDir() {
				c.fail("roles", t.Name, "Move it elsewhere first.", "its etcd.service uses %s, which a reset would take away", file)
			}
		}
	}
}

// checkDonor checks the node from which the new ones get their keys, and which they are to resemble.
func (c *Check) checkDonor(ctx context.Context, peer plan.Target, config *kubeadm.Config) {
	found, err := inspect(ctx, c.ssh(peer), ask("exists", config.SharedFiles()...)...)
	for _, file := range config.SharedFiles() {
		if err == nil && found.one("exists="+file) == "" {
			c.fail("keys", peer.Name, "With a CA that is kept elsewhere, join by hand.", "it has no %s to give to a new node", file)
		}
	}
	// A new apiserver gets what kubeadm-config says. Without these it would misread Secrets or let others in.
	apiServer := c.Observer.Facts(peer.Name).StaticPod(kube.APIServer)
	for _, flag := range []string{"encryption-provider-config", "authentication-config", "authorization-config", "oidc-issuer-url", "audit-policy-file"} {
		if kube.Flag(apiServer, flag) != "" && !strings.Contains(config.Text(), flag) && c.Join.Patches == "" {
			c.fail("drift", peer.Name, "Add it to apiServer.extraArgs in the kubeadm-config ConfigMap, or give --patches.", "its apiserver has --%s, which a new one would not get", flag)
		}
	}
}

// demands is what a new node must have because its peer's pods use it.
type demands struct{ images, files, interfaces []string }

func demandsOf(peer *host.Facts, config *kubeadm.Config) demands {
	var d demands
	for _, file := range slices.Sorted(maps.Keys(peer.Manifests)) {
		name := strings.TrimSuffix(file, ".yaml")
		pod := peer.StaticPod(name)
		if pod == nil || !slices.Contains(components(), name) && !kubeadm.IsKubeVIP(file) {
			continue
		}
		container := pod.Spec.Containers[0]
		d.images = append(d.images, container.Image)
		for _, env := range container.Env {
			if env.Name == "vip_interface" && env.Value != "" {
				d.interfaces = append(d.interfaces, "/sys/class/net/"+env.Value)
			}
		}
		for _, arg := range slices.Concat(container.Command, container.Args) {
			flag, value, _ := strings.Cut(arg, "=")
			made := strings.HasPrefix(value, config.PKI()+"/") && path.Ext(value) != ".yaml" || path.Dir(value) == "/etc/kubernetes" && path.Ext(value) == ".conf"
			if path.IsAbs(value) && (strings.HasSuffix(flag, "config") || strings.HasSuffix(flag, "-file")) && !made && !slices.Contains(config.SharedFiles(), value) {
				d.files = append(d.files, value)
			}
		}
	}
	return d
}

func (c *Check) checkJoiner(ctx context.Context, t *plan.Target, peer plan.Target, config *kubeadm.Config) {
	facts, peerFacts := c.Observer.Facts(t.Name), c.Observer.Facts(peer.Name)
	if problems := validation.IsDNS1123Subdomain(t.Name); len(problems) > 0 {
		c.fail("name", t.Name, "Give the host a name of its own, in lower case.", "this cannot be the name of a new Node")
	}
	if _, err := netip.ParseAddr(t.Address); err != nil || !slices.Contains(facts.Addresses, t.Address) {
		c.fail("address", t.Name, "Set its internal_ipv4 (internalAddress in a Cluster file).", "%s is not one of its own addresses (%s)", t.Address, strings.Join(facts.Addresses, ", "))
		return
	}
	needs, endpoint := demandsOf(peerFacts, config), config.Endpoint()
	if c.Join.Patches != "" {
		needs.files = append(needs.files, c.Join.Patches)
	}
	leftovers := []string{path.Join(config.PKI(), "ca.crt"), path.Join(config.PKI(), "apiserver.crt"), "/etc/kubernetes/admin.conf"}
	for _, component := range components() {
		leftovers = append(leftovers, path.Join(host.ManifestDir, component+".yaml"))
	}
	if config.DataDir() != "" {
		leftovers = append(leftovers, config.DataDir())
	}
	found, err := inspect(ctx, c.ssh(*t), slices.Concat([]string{"kubeadm", "kubelet", "runtime", "ports", "resolve=" + hostOf(endpoint), "source=" + peer.Address},
		ask("image", needs.images...), ask("exists", slices.Concat(needs.files, needs.interfaces)...), ask("holds", leftovers...))...)
	if err != nil {
		c.fail("ssh", t.Name, "Run it again.", "could not inspect the host: %v", err)
		return
	}
	c.checkVersions(*t, found, config)
	c.checkLeftovers(t, found, leftovers)
	c.checkCompanions(*t, facts, peerFacts)
	for _, file := range slices.Concat(needs.files, needs.interfaces) {
		if found.one("exists="+file) == "" {
			c.fail("files", t.Name, "Put it there; kubeadm does not.", "it lacks %s, which a control-plane node needs here", file)
		}
	}
	if t.Images = slices.DeleteFunc(needs.images, func(image string) bool { return found.one("image="+image) != "" }); len(t.Images) > 0 {
		c.note("%s lacks %s. If it reaches no registry, load them there first.", t.Name, strings.Join(t.Images, ", "))
	}
	c.checkPorts(*t, found, strconv.Itoa(c.Snapshot.Node(peer.Name).APIPort), "10250", "10257", "10259")
	if len(found["resolve="+hostOf(endpoint)]) == 0 && net.ParseIP(hostOf(endpoint)) == nil {
		c.fail("endpoint", t.Name, "Add it to DNS, or to /etc/hosts there.", "the endpoint %s does not resolve there", hostOf(endpoint))
	} else {
		c.checkRoute(ctx, t.Name, *t, endpoint, true)
	}
	c.checkEtcdWays(ctx, *t, peer, found, config)
	c.checkClock(ctx, *t, peer)
}

func (c *Check) checkEtcdWays(ctx context.Context, t, peer plan.Target, found answers, config *kubeadm.Config) {
	if config.Etcd.External != nil {
		for _, url := range slices.DeleteFunc(slices.Clone(config.EtcdEndpoints()), func(url string) bool {
			seat := c.Snapshot.MemberAt(c.Snapshot.Membership(), "", url)
			return cluster.IsLoopback(url) || seat != nil && !seat.Live()
		}) {
			c.checkRoute(ctx, t.Name, t, hostPorts([]string{url})[0], true)
		}
		return
	}
	c.checkPorts(t, found, "2379", "2380")
	c.checkPeering(ctx, t, []string{"https://" + net.JoinHostPort(t.Address, "2380"), "https://" + net.JoinHostPort(t.Address, "2379")})
	// etcd holds the address that a peer comes from against its certificate, which will name t.Address.
	if source := found.one("source=" + peer.Address); source != "" && source != t.Address {
		c.fail("address", t.Name, "Set its internal_ipv4 to that address, or change its routes.", "it is to use %s, but reaches %s from %s, which etcd would turn away", t.Address, peer.Name, source)
	}
}

func (c *Check) checkVersions(t plan.Target, found answers, config *kubeadm.Config) {
	const install = "kubectl-cp installs no packages; install it there."
	wanted, err := version.ParseGeneric(config.KubernetesVersion)
	if err != nil {
		c.fail("version", t.Name, "Set it to the version that runs.", "the kubeadm-config ConfigMap has the kubernetesVersion %q", config.KubernetesVersion)
		return
	}
	for _, program := range []string{"kubeadm", "kubelet"} {
		switch has, err := version.ParseGeneric(strings.TrimPrefix(found.one(program), "Kubernetes ")); {
		case err != nil:
			c.fail("version", t.Name, install, "it has no %s; the cluster runs %s", program, config.KubernetesVersion)
		case has.Major() != wanted.Major() || has.Minor() != wanted.Minor():
			c.fail("version", t.Name, install, "it has %s v%s, and the cluster runs %s", program, has, config.KubernetesVersion)
		}
	}
	if config.Etcd.External == nil && (wanted.Minor() < learnerSince || strings.Contains(config.Text(), "EtcdLearnerMode: false")) {
		c.fail("version", t.Name, "Upgrade to Kubernetes 1.29 or later, with EtcdLearnerMode on.", "this kubeadm would add it as a voter before it runs, which can cost the quorum")
	}
	runtime, err := version.ParseGeneric(found.one("runtime"))
	if err != nil {
		c.fail("runtime", t.Name, install, "no container runtime answers crictl or ctr")
	} else if runtime.LessThan(version.MajorMinor(1, 6)) {
		c.fail("runtime", t.Name, install, "its container runtime is v%s, which predates the CRI that the kubelet speaks", runtime)
	}
}

// checkCompanions deals with the peer's static pods that are not kubeadm's.
func (c *Check) checkCompanions(t plan.Target, own, peer *host.Facts) {
	for _, file := range slices.Sorted(maps.Keys(peer.Manifests)) {
		switch _, has := own.Manifests[file]; {
		case has || slices.Contains(components(), strings.TrimSuffix(file, ".yaml")):
		case kubeadm.IsKubeVIP(file):
			c.note("%s gets a copy of the static pod %s.", t.Name, file)
		case kubeadm.IsLocalProxy(file):
			c.fail("static-pod", t.Name, "Put its manifest and its configuration there first.", "its peers run the static pod %s, whose configuration is their own and cannot be copied", file)
		default:
			c.note("%s does not get its peers' static pod %s.", t.Name, file)
		}
	}
}
