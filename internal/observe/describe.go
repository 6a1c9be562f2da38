package observe

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// Kubernetes' objects, as a Snapshot tells of them.

// usualAPIPort is the port that a node will have once its apiserver's pod is there: that of its peers.
func usualAPIPort(nodes []*site) int {
	for _, s := range nodes {
		if pod := s.spec(kube.APIServer); pod != nil {
			return portOf(pod, defaultAPIPort)
		}
	}
	return defaultAPIPort
}

func (s *site) describe(apiPort int) cluster.Node {
	apiServer, etcd := s.spec(kube.APIServer), s.spec(kube.Etcd)
	// A member or an apiserver may use another interface than the Node reports.
	s.learn(kube.Flag(apiServer, "advertise-address"))
	s.learn(hostsOf(slices.Concat(kube.ListFlag(etcd, "initial-advertise-peer-urls"), kube.ListFlag(etcd, "advertise-client-urls")))...)
	node := cluster.Node{
		Name: s.name, Addresses: s.addresses, APIPort: portOf(apiServer, apiPort), EtcdServers: kube.ListFlag(apiServer, "etcd-servers"),
		EtcdOverrides:     etcdOverrides(apiServer),
		EtcdPod:           describePod(s.pods[kube.Etcd]),
		APIServer:         cluster.Component{Pod: describePod(s.pods[kube.APIServer])},
		ControllerManager: cluster.Component{Pod: describePod(s.pods[kube.ControllerManager])},
		Scheduler:         cluster.Component{Pod: describePod(s.pods[kube.Scheduler])},
	}
	if object := s.object; object != nil {
		node.UID, node.Created, node.Zone = string(object.UID), object.CreationTimestamp.Time, object.Labels[corev1.LabelTopologyZone]
		node.KubeletVersion, node.MachineID = object.Status.NodeInfo.KubeletVersion, object.Status.NodeInfo.MachineID
		node.Cordoned, node.MaxAge = object.Spec.Unschedulable, object.Annotations[rollout.MaxAgeAnnotation]
		_, node.BackendDrained = object.Annotations[lb.DrainedAnnotation]
		node.NotReady, node.Pressure = conditions(object)
	}
	if machine := s.machine; machine != nil {
		node.Machine, node.Zone = &machine.Machine, cmp.Or(machine.Zone, node.Zone)
		// clusterctl move and a restore make the Machine anew, and leave the Node as old as it is.
		if node.Created.IsZero() || machine.Created.Before(node.Created) {
			node.Created = machine.Created
		}
		node.BackendDrained = node.BackendDrained || machine.BackendDrained
	}
	if s.facts != nil {
		node.Certificates = slices.Clone(s.facts.Certificates)
	}
	return node
}

// etcdOverrides returns the URLs in a flag of the form group/resource#url;url,group/resource#url.
func etcdOverrides(apiServer *corev1.Pod) []string {
	var urls []string
	for _, override := range kube.ListFlag(apiServer, "etcd-servers-overrides") {
		if _, servers, ok := strings.Cut(override, "#"); ok && servers != "" {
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
	if colon := strings.LastIndexByte(image, ':'); colon > strings.LastIndexByte(image, '/') {
		described.Version = image[colon+1:]
	}
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name != pod.Spec.Containers[0].Name {
			continue
		}
		described.Ready, described.Restarts = status.Ready, int(status.RestartCount)
		if waiting := status.State.Waiting; waiting != nil {
			described.Waiting = waiting.Reason
		}
		if exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); exit != nil {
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
