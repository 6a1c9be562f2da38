package observe

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// peersAPIPort is the port that a node will have once its apiserver's pod is there: that of its peers.
func peersAPIPort(nodes []*hostInfo) int {
	for _, h := range nodes {
		pod := h.spec(kube.APIServer)
		if pod != nil {
			return portOf(pod, defaultAPIPort)
		}
	}
	return defaultAPIPort
}

func (h *hostInfo) describe(apiPort int) cluster.Node {
	apiServer, etcd := h.spec(kube.APIServer), h.spec(kube.Etcd)
	// A member or an apiserver may use another interface than the Node reports.
	h.addAddresses(kube.Flag(apiServer, "advertise-address"))
	h.addAddresses(hostsOf(kube.ListFlag(etcd, "initial-advertise-peer-urls"))...)
	h.addAddresses(hostsOf(kube.ListFlag(etcd, "advertise-client-urls"))...)
	node := cluster.Node{
		Name:              h.name,
		Addresses:         h.addresses,
		APIPort:           portOf(apiServer, apiPort),
		EtcdServers:       kube.ListFlag(apiServer, "etcd-servers"),
		EtcdOverrides:     etcdOverrides(apiServer),
		EtcdPod:           describePod(h.pods[kube.Etcd]),
		APIServer:         cluster.Component{Pod: describePod(h.pods[kube.APIServer])},
		ControllerManager: cluster.Component{Pod: describePod(h.pods[kube.ControllerManager])},
		Scheduler:         cluster.Component{Pod: describePod(h.pods[kube.Scheduler])},
	}
	if h.object != nil {
		node.UID = string(h.object.UID)
		node.Created = h.object.CreationTimestamp.Time
		node.Zone = h.object.Labels[corev1.LabelTopologyZone]
		node.KubeletVersion = h.object.Status.NodeInfo.KubeletVersion
		node.MachineID = h.object.Status.NodeInfo.MachineID
		node.Cordoned, node.MaxAge = h.object.Spec.Unschedulable, h.object.Annotations[rollout.MaxAgeAnnotation]
		_, node.BackendDrained = h.object.Annotations[lb.DrainedAnnotation]
		_, node.WasWorker = h.object.Annotations[scale.WasWorkerAnnotation]
		node.NotReady, node.Pressure = conditions(h.object)
	}
	if h.machine != nil {
		node.Machine, node.Zone = &h.machine.Machine, cmp.Or(h.machine.Zone, node.Zone)
		// clusterctl move and a restore recreate the Machine, and leave the Node as old as it is.
		if node.Created.IsZero() || h.machine.Created.Before(node.Created) {
			node.Created = h.machine.Created
		}
		node.BackendDrained = node.BackendDrained || h.machine.BackendDrained
	}
	if h.facts != nil {
		node.Certificates = slices.Clone(h.facts.Certificates)
	}
	return node
}

func (h *hostInfo) describeHost(inv *inventory.Inventory) cluster.Host {
	name := h.listed.Name
	described := cluster.Host{
		Name:              h.name,
		InventoryName:     name,
		Addresses:         slices.Clone(h.addresses),
		ControlPlaneGroup: slices.Contains(inv.ControlPlane, name),
		WorkerGroup:       slices.Contains(inv.Workers, name),
		EtcdGroup:         slices.Contains(inv.Etcd, name),
		SSH:               h.listed.result,
	}
	if h.facts == nil {
		return described
	}
	described.MachineID = h.facts.MachineID
	described.CA = h.facts.CA
	described.Joined = h.facts.KubeletServer != ""
	described.StaticPods = slices.Sorted(maps.Keys(h.facts.Manifests))
	described.OperationUnfinished = h.facts.HasRecord()
	described.UnfinishedRestore, described.LostMembers = h.facts.UnfinishedRestore(), h.facts.LostMembers
	described.APIServerStopped = h.facts.APIServerStopped
	if h.facts.Etcd != nil {
		described.EtcdService = &cluster.EtcdService{Active: h.facts.Etcd.Active, CreatedAt: h.facts.Etcd.CreatedAt}
	}
	return described
}

// etcdOverrides returns the URLs in a flag of the form group/resource#url;url,group/resource#url.
func etcdOverrides(apiServer *corev1.Pod) []string {
	var urls []string
	for _, override := range kube.ListFlag(apiServer, "etcd-servers-overrides") {
		_, servers, ok := strings.Cut(override, "#")
		if ok && servers != "" {
			urls = append(urls, strings.Split(servers, ";")...)
		}
	}
	return urls
}

func conditions(node *corev1.Node) (notReady string, pressure []string) {
	notReady = "it has reported no status"
	for _, c := range node.Status.Conditions {
		holds := c.Status == corev1.ConditionTrue
		switch {
		case c.Type == corev1.NodeReady && holds:
			notReady = ""
		case c.Type == corev1.NodeReady:
			notReady = cmp.Or(c.Message, c.Reason, string(c.Status))
		case holds && strings.HasSuffix(string(c.Type), "Pressure"):
			pressure = append(pressure, string(c.Type))
		}
	}
	return notReady, pressure
}

func describePod(pod *corev1.Pod) *cluster.Pod {
	if pod == nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	image, _, _ := strings.Cut(pod.Spec.Containers[0].Image, "@")
	described := &cluster.Pod{Name: pod.Name}
	colon := strings.LastIndexByte(image, ':')
	if colon > strings.LastIndexByte(image, '/') {
		described.Version = image[colon+1:]
	}
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name != pod.Spec.Containers[0].Name {
			continue
		}
		described.Ready, described.Restarts = status.Ready, int(status.RestartCount)
		waiting := status.State.Waiting
		if waiting != nil {
			described.Waiting = waiting.Reason
		}
		exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if exit != nil {
			described.LastExit, described.ExitCode = exit.FinishedAt.Time, int(exit.ExitCode)
		}
	}
	return described
}

func portOf(pod *corev1.Pod, fallback int) int {
	if port, err := strconv.Atoi(kube.Flag(pod, "secure-port")); err == nil {
		return port
	}
	return fallback
}
