package preflight

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// learnerSince is the first kubeadm that adds a member as a learner unless told otherwise.
const learnerSince = 29

// Nodes checks the hosts that join and leave a kubeadm control plane.
func Nodes(ctx context.Context, in inspect.Inspector) (Result, error) {
	c := newChecker(in)
	err := c.checkNodes(ctx)
	slices.Sort(c.notes)
	return c.result(), err
}

func (c *checker) checkNodes(ctx context.Context) error {
	// Asking thousands of workers takes longer than the rest, and has a limit for each.
	clientsCtx := ctx
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	config, err := kube.Read(ctx, c.Clients.API, func(ctx context.Context, conn *kube.Conn) (*kubeadm.Config, error) {
		return kubeadm.ReadConfig(ctx, conn)
	})
	if err != nil {
		return err
	}
	peers := c.Readable(c.Targets.Staying, c.Targets.Leaving)
	switch {
	case config.ControlPlaneEndpoint == "":
		c.fail("endpoint", "control-plane",
			"Put a load balancer in front, and set controlPlaneEndpoint in the kubeadm-config ConfigMap.",
			"the cluster has no controlPlaneEndpoint, which several nodes need")
	case len(peers) == 0:
		c.fail("ssh", "control-plane", "List a healthy node in the inventory.", "no healthy node can be read over SSH")
	}
	err = c.verdict()
	if err != nil {
		return err
	}
	nodes, err := c.ListNodes(ctx)
	if err != nil {
		return err
	}
	err = cmp.Or(c.register(ctx, nodes), c.checkWorkers(ctx, nodes))
	if err != nil {
		return err
	}
	var all sync.WaitGroup
	for i := range c.Targets.Joining {
		all.Go(func() { c.checkJoiner(ctx, &c.Targets.Joining[i], peers[0], config) })
	}
	for _, t := range c.Targets.Leaving {
		all.Go(func() { c.checkLeaver(ctx, t, config) })
	}
	all.Wait()
	if len(c.Targets.Leaving) > 0 {
		c.checkEtcdOverrides(false)
		c.checkVIPSurvives()
		c.checkPinned(ctx, nodes)
	}
	err = c.checkAPIClients(clientsCtx, nodes, config)
	return cmp.Or(c.verdict(), err)
}

func (c *checker) checkLeaver(ctx context.Context, t plan.Target, config *kubeadm.Config) {
	facts := c.Clients.Facts(t.Name)
	if facts == nil {
		return
	}
	var err error
	if !t.Worker {
		_, err = (&handover.Runner{API: c.Clients.API}).ListPods(ctx, t.Name, c.Drain)
	}
	if errors.Is(err, kube.ErrUndrainable) {
		c.fail("drain", t.Name, "Move those pods, or add the flag that is named.", "%v", err)
	} else if err != nil {
		c.fail("drain", t.Name, "Run it again.", "could not list its pods: %v", err)
	}
	service := facts.Etcd
	if service != nil && service.Active {
		for _, file := range slices.Concat(service.OwnFiles(), service.CAFiles(), service.DataDirs()) {
			if strings.HasPrefix(file, config.PKI()+"/") || file == config.DataDir() {
				c.fail("roles", t.Name, "Move it elsewhere first.",
					"its etcd.service uses %s, which a reset would take away", file)
			}
		}
	}
}

func (c *checker) checkJoiner(ctx context.Context, t *plan.Target, peer plan.Target, config *kubeadm.Config) {
	facts := c.Clients.Facts(t.Name)
	problems := validation.IsDNS1123Subdomain(t.Name)
	if len(problems) > 0 {
		c.fail("name", t.Name, "Give the host a name of its own, in lower case.",
			"this cannot be the name of a new Node")
	}
	if !slices.Contains(facts.Addresses, t.Address) {
		c.fail("address", t.Name, "Set its internal_ipv4 (internalAddress in a Cluster file).",
			"%s is not one of its own addresses (%s)", t.Address, strings.Join(facts.Addresses, ", "))
		return
	}
	node, err := c.NewNode(ctx, *t, config)
	missing, ok := errors.AsType[*nodetemplate.MissingKeyError](err)
	if ok {
		c.fail("keys", missing.Peer, "With a CA that is kept elsewhere, join by hand.", "%v", err)
		return
	}
	if err != nil {
		c.fail("files", t.Name, "Fix that, and run it again.", "could not make it like its peers: %v", err)
		return
	}
	vipPods := c.checkVIPSetup(ctx, *t).StaticPods()
	images, stale := imagesOf(node.Template, vipPods), stalePaths(config, node.Template)
	found, err := inspect.Ask(ctx, c.SSH(*t), slices.Concat(
		[]string{
			"kubeadm", "kubelet", "runtime", "ports", "resolve=" + config.EndpointHost(), "source=" + peer.Address,
		},
		inspect.Questions("image", images...),
		inspect.Questions("exists", node.Template.Required...),
		inspect.Questions("socket", node.CRISocket),
		inspect.Questions("holds", stale...),
	)...)
	if err != nil {
		c.fail("ssh", t.Name, "Run it again.", "could not inspect the host: %v", err)
		return
	}
	c.checkVersions(*t, found, config)
	if t.Worker {
		c.checkPromotion(*t, node, found, stale)
	} else {
		c.checkStaleFiles(t, found, stale)
		c.checkPorts(*t, found, strconv.Itoa(node.APIPort), "10250", "10257", "10259")
	}
	c.checkTemplate(*t, node, found, config)
	c.checkLocalProxies(*t, facts, c.Clients.Facts(peer.Name), vipPods)
	t.MissingImages = slices.DeleteFunc(images, func(image string) bool { return found.One("image="+image) != "" })
	if len(t.MissingImages) > 0 {
		c.note("%s lacks %s. If it reaches no registry, load them there first.", t.Name,
			strings.Join(t.MissingImages, ", "))
	}
	c.checkEndpoint(ctx, *t, peer, node.HostsEntry, found, config)
	c.checkEtcdRoutes(ctx, *t, peer, found, config)
	c.checkClock(ctx, *t, peer)
}

func imagesOf(template *nodetemplate.Template, others map[string]*corev1.Pod) []string {
	var images []string
	for _, pod := range slices.AppendSeq(template.Pods(), maps.Values(others)) {
		for _, container := range pod.Spec.Containers {
			images = append(images, container.Image)
		}
	}
	return images
}

// stalePaths are those that a host has only if it has been a control-plane node.
func stalePaths(config *kubeadm.Config, template *nodetemplate.Template) []string {
	paths := []string{
		path.Join(config.PKI(), "ca.crt"),
		path.Join(config.PKI(), "apiserver.crt"),
		"/etc/kubernetes/admin.conf",
	}
	for _, component := range []string{kube.Etcd, kube.APIServer, kube.ControllerManager, kube.Scheduler} {
		paths = append(paths, path.Join(hostfacts.ManifestDir, component+".yaml"))
	}
	dataDir := nodetemplate.EtcdDataDir(template.Components[kube.Etcd])
	if dataDir != "" {
		paths = append(paths, dataDir)
	}
	return paths
}

func (c *checker) checkEndpoint(
	ctx context.Context, t, peer plan.Target, entry kubeadm.HostsEntry, found inspect.Answers, config *kubeadm.Config,
) {
	name := config.EndpointHost()
	switch {
	case len(entry.WhileJoining) > 0:
		listed := net.JoinHostPort(entry.WhileJoining[0], portOf(config.Endpoint()))
		c.checkRoute(ctx, t.Name, t, c.joinRoute(listed, peer), true)
	case len(found["resolve="+name]) == 0 && net.ParseIP(name) == nil:
		c.fail("endpoint", t.Name, "Add it to DNS, or to /etc/hosts there.",
			"the endpoint %s does not resolve there", name)
	default:
		c.checkRoute(ctx, t.Name, t, c.joinRoute(config.Endpoint(), peer), true)
	}
}

func (c *checker) checkEtcdRoutes(
	ctx context.Context, t, peer plan.Target, found inspect.Answers, config *kubeadm.Config,
) {
	if config.Etcd.External != nil {
		for _, url := range slices.DeleteFunc(slices.Clone(config.EtcdEndpoints()), func(url string) bool {
			member := c.Snapshot.MemberAt(c.Snapshot.Membership(), "", url)
			return cluster.IsLoopback(url) || member != nil && !member.IsHealthyVoter()
		}) {
			c.checkRoute(ctx, t.Name, t, hostPorts([]string{url})[0], true)
		}
		return
	}
	c.checkPorts(t, found, "2379", "2380")
	c.checkPeering(ctx, t, []string{
		"https://" + net.JoinHostPort(t.Address, "2380"), "https://" + net.JoinHostPort(t.Address, "2379"),
	})
	// etcd holds the address that a peer comes from against its certificate, which will name t.Address.
	source := found.One("source=" + peer.Address)
	if source != "" && source != t.Address {
		c.fail("address", t.Name, "Set its internal_ipv4 to that address, or change its routes.",
			"it is to use %s, but reaches %s from %s, which etcd would reject", t.Address, peer.Name, source)
	}
}

func (c *checker) checkVersions(t plan.Target, found inspect.Answers, config *kubeadm.Config) {
	const install = "kubectl-cp installs no packages; install it there."
	wanted, err := version.ParseGeneric(config.KubernetesVersion)
	if err != nil {
		c.fail("version", t.Name, "Set it to the version that runs.",
			"the kubeadm-config ConfigMap has the kubernetesVersion %q", config.KubernetesVersion)
		return
	}
	for _, binary := range []string{"kubeadm", "kubelet"} {
		has, err := version.ParseGeneric(strings.TrimPrefix(found.One(binary), "Kubernetes "))
		switch {
		case err != nil:
			c.fail("version", t.Name, install, "it has no %s; the cluster runs %s", binary, config.KubernetesVersion)
		case has.Major() != wanted.Major() || has.Minor() != wanted.Minor():
			c.fail("version", t.Name, install,
				"it has %s v%s, and the cluster runs %s", binary, has, config.KubernetesVersion)
		}
	}
	if config.Etcd.External == nil &&
		(wanted.Minor() < learnerSince || strings.Contains(config.Text(), "EtcdLearnerMode: false")) {
		c.fail("version", t.Name, "Upgrade to Kubernetes 1.29 or later, with EtcdLearnerMode on.",
			"this kubeadm would add it as a voter before it runs, which can cost the quorum")
	}
	runtime, err := version.ParseGeneric(found.One("runtime"))
	if err != nil {
		c.fail("runtime", t.Name, install, "no container runtime answers crictl or ctr")
	} else if runtime.LessThan(version.MajorMinor(1, 6)) {
		c.fail("runtime", t.Name, install,
			"its container runtime is v%s, which predates the CRI that the kubelet speaks", runtime)
	}
}

// checkLocalProxies demands the static pods of a peer that cannot be copied.
func (c *checker) checkLocalProxies(t plan.Target, own, peer *hostfacts.Facts, copied map[string]*corev1.Pod) {
	for _, file := range slices.Sorted(maps.Keys(peer.Manifests)) {
		_, has := own.Manifests[file]
		if !has && copied[file] == nil && nodetemplate.IsLocalProxy(file) {
			c.fail("static-pod", t.Name, "Put its manifest and its configuration there first.",
				"its peers run the static pod %s, whose configuration is their own and cannot be copied", file)
		}
	}
}
