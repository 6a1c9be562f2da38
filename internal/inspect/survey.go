package inspect

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// ReadAPI is [kube.Read] under a deadline of its own.
func ReadAPI[T any](ctx context.Context, api *kube.API, read func(context.Context, *kube.Conn) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return kube.Read(ctx, api, read)
}

// Versions reads the part of a survey that an overview needs. The configuration is nil for a cluster that has none.
func (in Inspector) Versions(ctx context.Context) (upgrade.Survey, *kubeadm.Config, error) {
	var survey upgrade.Survey
	nodes, err := in.ListNodes(ctx)
	if err != nil {
		return survey, nil, err
	}
	for i := range nodes {
		info := nodes[i].Status.NodeInfo
		survey.Nodes = append(survey.Nodes, upgrade.NodeInfo{
			Name: nodes[i].Name, Kubelet: info.KubeletVersion, Runtime: info.ContainerRuntimeVersion,
			OS: info.OperatingSystem, Ready: IsReady(&nodes[i]),
		})
	}
	slices.SortFunc(survey.Nodes, func(a, b upgrade.NodeInfo) int { return strings.Compare(a.Name, b.Name) })
	config, err := ReadAPI(ctx, in.Clients.API, func(ctx context.Context, conn *kube.Conn) (*kubeadm.Config, error) {
		config, err := kubeadm.ReadConfig(ctx, conn)
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return config, err
	})
	var settings kubeadm.UpgradeSettings
	if config != nil {
		settings, err = config.UpgradeSettings()
		survey.Configured, survey.EtcdPin = config.KubernetesVersion, settings.Etcd.Local.ImageTag
	}
	if err == nil {
		survey.Addons, err = in.addons(ctx, settings)
	}
	return survey, config, err
}

// Addon returns nil if the cluster has no such add-on.
func (in Inspector) Addon(ctx context.Context, name string) (*kubeadm.Addon, error) {
	return ReadAPI(ctx, in.Clients.API, func(ctx context.Context, conn *kube.Conn) (*kubeadm.Addon, error) {
		return kubeadm.ReadAddon(ctx, conn, name)
	})
}

func (in Inspector) addons(ctx context.Context, settings kubeadm.UpgradeSettings) ([]upgrade.Addon, error) {
	var addons []upgrade.Addon
	disabled := map[string]bool{kubeadm.CoreDNS: settings.DNS.Disabled, kubeadm.KubeProxy: settings.Proxy.Disabled}
	for _, name := range []string{kubeadm.CoreDNS, kubeadm.KubeProxy} {
		found, err := in.Addon(ctx, name)
		if err != nil {
			return nil, err
		}
		if found == nil {
			continue
		}
		addon := upgrade.Addon{Name: name, Manager: found.Manager}
		_, addon.Version = nodetemplate.SplitImage(found.Image)
		if addon.Manager == "" && disabled[name] {
			addon.Manager = "whoever installed it; kubeadm-config has it disabled"
		}
		addons = append(addons, addon)
	}
	return addons, nil
}

// SurveyAPI adds to a survey what the API shows of the cluster's readiness for another version.
func (in Inspector) SurveyAPI(ctx context.Context, survey *upgrade.Survey) (err error) {
	survey.Usage = make([]upgrade.APIUsage, len(in.Snapshot.Nodes))
	var reads sync.WaitGroup
	for i := range in.Snapshot.Nodes {
		reads.Go(func() { survey.Usage[i] = in.apiUsage(ctx, &in.Snapshot.Nodes[i]) })
	}
	defer reads.Wait()
	if survey.Commands, err = ReadAPI(ctx, in.Clients.API, readCommands); err != nil {
		return err
	}
	survey.Budgets, err = in.blockingBudgets(ctx)
	return err
}

// apiUsage goes over SSH if it can. Otherwise it tries the node's address, and then a port-forward.
func (in Inspector) apiUsage(ctx context.Context, node *cluster.Node) upgrade.APIUsage {
	usage := upgrade.APIUsage{Node: node.Name}
	if len(node.Addresses) == 0 {
		usage.Unread = "it has no address"
		return usage
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	route := kube.DirectEndpoint{
		Node: node.Name, Address: net.JoinHostPort(node.Addresses[0], strconv.Itoa(node.APIPort)),
	}
	if h := in.Snapshot.Host(node.Name); h != nil && h.SSH.OK() {
		route.Dial = host.DialFrom(in.Clients.Hosts.SSH(h.InventoryName), route.Address)
	} else if !accepts(ctx, route.Address, in.Clients.Timeout) && node.APIServer.Pod != nil {
		tunnel, err := in.Clients.API.OpenTunnel(ctx, metav1.NamespaceSystem, node.APIServer.Pod.Name)
		if err != nil {
			usage.Unread = err.Error()
			return usage
		}
		defer tunnel.Close()
		route.Dial = func(ctx context.Context) (net.Conn, error) { return tunnel.Dial(ctx, node.APIPort) }
	}
	apis, err := in.Clients.API.DeprecatedAPIs(ctx, route)
	if err != nil {
		usage.Unread = err.Error()
	}
	for _, api := range apis {
		usage.APIs = append(usage.APIs, upgrade.DeprecatedAPI(api))
	}
	return usage
}

func accepts(ctx context.Context, address string, timeout time.Duration) bool {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// readCommands reads the mirror pods, and the ConfigMaps of the kubelets and of kube-proxy.
func readCommands(ctx context.Context, conn *kube.Conn) ([]upgrade.Command, error) {
	pods, err := conn.CoreV1().Pods(metav1.NamespaceSystem).List(ctx,
		metav1.ListOptions{LabelSelector: "tier=control-plane"})
	if err != nil {
		return nil, fmt.Errorf("list the control plane's pods: %w", err)
	}
	var commands []upgrade.Command
	for _, pod := range pods.Items {
		component := pod.Labels["component"]
		if !slices.Contains(kubeadm.Components(), component) {
			continue
		}
		pod.Name = component
		main := nodetemplate.MainContainer(&pod)
		flags := nodetemplate.ParseFlags(slices.Concat(main.Command, main.Args))
		commands = append(commands, command(pod.Spec.NodeName, component, flags, nil))
	}
	for _, source := range []struct{ component, name, key string }{
		{upgrade.Kubelet, "kubelet-config", "kubelet"}, {upgrade.KubeProxy, "kube-proxy", "config.conf"},
	} {
		stored, err := conn.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, source.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read the %s ConfigMap: %w", source.name, err)
		}
		commands = append(commands,
			command("ConfigMap "+source.name, source.component, nil, []byte(stored.Data[source.key])))
	}
	return commands, nil
}

// command takes the feature gates from the flags, and from a configuration file if there is one.
func command(where, component string, flags map[string]string, config []byte) upgrade.Command {
	var file struct {
		FeatureGates map[string]bool `json:"featureGates"`
	}
	_ = yaml.Unmarshal(config, &file) // The program would not run with a file that cannot be read.
	gates := upgrade.ParseFeatureGates(flags["feature-gates"])
	for name, value := range file.FeatureGates {
		if _, set := gates[name]; !set {
			gates[name] = value
		}
	}
	return upgrade.Command{Host: where, Component: component, Flags: flags, FeatureGates: gates}
}

func (in Inspector) blockingBudgets(ctx context.Context) ([]upgrade.Budget, error) {
	list, err := ReadAPI(ctx, in.Clients.API,
		func(ctx context.Context, conn *kube.Conn) (*policyv1.PodDisruptionBudgetList, error) {
			return conn.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{})
		})
	if err != nil {
		return nil, fmt.Errorf("list the PodDisruptionBudgets: %w", err)
	}
	var budgets []upgrade.Budget
	evicted := map[string][]corev1.Pod{}
	for _, budget := range list.Items {
		if budget.Status.DisruptionsAllowed > 0 || budget.Spec.Selector == nil {
			continue
		}
		nodes, err := in.nodesHeldBy(ctx, &budget, evicted)
		if err != nil {
			return nil, err
		}
		if len(nodes) > 0 {
			budgets = append(budgets, upgrade.Budget{Name: budget.Namespace + "/" + budget.Name, Nodes: nodes})
		}
	}
	return budgets, nil
}

// nodesHeldBy leaves out the pods that a drain hands over, or leaves alone. evicted remembers the others, by node.
func (in Inspector) nodesHeldBy(
	ctx context.Context, budget *policyv1.PodDisruptionBudget, evicted map[string][]corev1.Pod,
) ([]string, error) {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	if err != nil {
		return nil, fmt.Errorf("read the PodDisruptionBudget %s/%s: %w", budget.Namespace, budget.Name, err)
	}
	pods, err := ReadAPI(ctx, in.Clients.API, func(ctx context.Context, conn *kube.Conn) (*corev1.PodList, error) {
		return conn.CoreV1().Pods(budget.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	})
	if err != nil {
		return nil, fmt.Errorf("list the pods of the PodDisruptionBudget %s/%s: %w", budget.Namespace, budget.Name, err)
	}
	var nodes []string
	for _, pod := range pods.Items {
		node := pod.Spec.NodeName
		if !isHeld(budget, &pod) || slices.Contains(nodes, node) {
			continue
		}
		if _, listed := evicted[node]; !listed {
			onNode, err := (&handover.Runner{API: in.Clients.API}).ListPods(ctx, node, MachineDrain())
			if err != nil {
				return nil, fmt.Errorf("list the pods of %s: %w", node, err)
			}
			evicted[node] = onNode.Rest
		}
		if slices.ContainsFunc(evicted[node], func(other corev1.Pod) bool { return other.UID == pod.UID }) {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes, nil
}

// isHeld follows the eviction API, for a budget that allows no disruption.
func isHeld(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil {
		return false
	}
	isReady := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	policy := budget.Spec.UnhealthyPodEvictionPolicy
	alwaysAllows := policy != nil && *policy == policyv1.AlwaysAllow
	isMet := budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
	return isReady || !alwaysAllows && !isMet
}
