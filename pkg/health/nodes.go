package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// A container that runs now still counts as crash-looping after this many restarts, the last of them this recent.
	crashRestarts = 3
	crashWindow   = 2 * time.Minute
	// leaseGrace, on top of a Lease's duration, lets another node take it over.
	leaseGrace = 10 * time.Second
)

// podsVisible is false for a distribution that does not run its components as pods.
func (j *judge) podsVisible() bool {
	return j.Observed(cluster.SourcePods) && slices.ContainsFunc(j.Nodes, func(n cluster.Node) bool {
		return cmp.Or(n.APIServer.Pod, n.ControllerManager.Pod, n.Scheduler.Pod) != nil
	})
}

func (j *judge) podMissing(node *cluster.Node, pod *cluster.Pod) bool {
	return pod == nil && node.UID != "" && j.podsVisible()
}

func manifestHint(node, component string) string {
	return fmt.Sprintf("Check that /etc/kubernetes/manifests/%s.yaml exists on %s, and read journalctl -u kubelet there.", component, node)
}

func crashLooping(pod *cluster.Pod) bool { return pod.Waiting == "CrashLoopBackOff" }

func (j *judge) keepsRestarting(pod *cluster.Pod) bool {
	return pod.Restarts >= crashRestarts && j.Time.Sub(pod.LastExit) < crashWindow
}

func crashes(pod *cluster.Pod) string {
	return fmt.Sprintf("it is in a crash loop (%s, last exit code %d)", count(pod.Restarts, "restart"), pod.ExitCode)
}

// checkNodes goes from what others depend on to what depends on others: under kubeadm the
// kubelet, the controller manager and the scheduler all use their own node's apiserver.
func (j *judge) checkNodes() {
	if j.cutOffFromEveryNode() {
		return
	}
	for i := range j.Nodes {
		node := &j.Nodes[i]
		if j.unregistered(node) {
			continue
		}
		j.checkComponent(node, "kube-apiserver", node.APIServer)
		j.checkKubelet(node)
		j.checkComponent(node, "kube-controller-manager", node.ControllerManager)
		j.checkComponent(node, "kube-scheduler", node.Scheduler)
		j.checkEtcdPod(node)
		if node.NotReady != "" {
			j.blameUnlessExplained(CheckNodeNotReady, node.Name, "the Node is not Ready: "+node.NotReady, j.kubectl("describe node "+node.Name))
		}
		if len(node.Pressure) > 0 {
			j.add(SeverityWarning, CheckNodePressure, node.Name, "the node is under "+list(node.Pressure), "Free that resource before etcd runs short of it: "+j.kubectl("describe node "+node.Name))
		}
	}
}

func (j *judge) unregistered(node *cluster.Node) bool {
	return node.UID == "" && j.Observed(cluster.SourceNodes)
}

func (j *judge) checkRegistration() {
	for i := range j.Nodes {
		if node := &j.Nodes[i]; j.unregistered(node) {
			j.blameUnlessExplained(CheckNodeMissing, node.Name, "Kubernetes has no Node for it"+phase(node.Machine),
				"If it is joining, wait. Otherwise read the host's console and its kubelet's log.")
		}
	}
}

func phase(machine *cluster.Machine) string {
	if machine == nil || machine.Phase == "" {
		return ""
	}
	return " (its Machine is " + machine.Phase + ")"
}

func (j *judge) checkKubelet(node *cluster.Node) {
	if !node.Kubelet.Unhealthy() {
		return
	}
	message, hint := "the kubelet does not answer ("+node.Kubelet.Cause+")", "On "+node.Name+": systemctl status kubelet; journalctl -u kubelet"
	if node.Kubelet.State == cluster.Refused && j.nothingExplainsAStop(node) {
		j.blame(CheckKubelet, node.Name, message, hint)
		return
	}
	j.blameUnlessExplained(CheckKubelet, node.Name, message, hint)
}

// nothingExplainsAStop is true unless the node is being torn down. A sick neighbour makes a
// program slow or unready, but does not make it vanish.
func (j *judge) nothingExplainsAStop(node *cluster.Node) bool {
	return node.Machine == nil || !node.Machine.Deleting
}

func (j *judge) checkComponent(node *cluster.Node, name string, c cluster.Component) {
	logs := j.kubectl("-n kube-system logs " + name + "-" + node.Name)
	isAPIServer := name == "kube-apiserver"
	if isAPIServer { // The kubelet needs its own apiserver to authorize a request for logs.
		logs = "On " + node.Name + ": crictl logs $(crictl ps -aq --latest --name kube-apiserver)"
	}
	switch pod := c.Pod; {
	case j.alarm != nil && !isAPIServer && pod != nil && (crashLooping(pod) || c.Probe.OK() && j.keepsRestarting(pod)):
		// It ends itself when it cannot write its Lease.
		j.alarm.Symptoms = append(j.alarm.Symptoms, name+" on "+node.Name+" keeps restarting")
	case c.Probe.OK():
		if pod != nil && j.keepsRestarting(pod) && !j.explained(node.Name, name+" keeps restarting") {
			j.add(SeverityWarning, CheckComponentCrashLoop, node.Name, name+" answers now, but "+crashes(pod), logs)
		}
	case j.podMissing(node, pod) && !j.hostDown(node.Name) && j.nothingExplainsAStop(node):
		finding := j.add(SeverityError, CheckComponentMissing, node.Name, name+" is not running: its pod is missing", manifestHint(node.Name, name))
		j.causeIf(isAPIServer, finding)
	case pod != nil && crashLooping(pod):
		j.componentFault(isAPIServer, CheckComponentCrashLoop, node.Name, name+" is down: "+crashes(pod), logs)
	case isAPIServer && c.Probe.State == cluster.Failed:
		j.apiServerUnready(node, logs)
	case c.Probe.Unhealthy():
		j.componentFault(isAPIServer, CheckComponentDown, node.Name, name+" does not answer ("+c.Probe.Cause+")", logs)
	case pod != nil && !pod.Ready:
		j.componentFault(isAPIServer, CheckComponentDown, node.Name, name+"'s pod is not ready"+strings.TrimSuffix(": "+pod.Waiting, ": "), logs)
	}
}

// componentFault reports a fault unless it has a known cause. Only an apiserver's fault explains others.
func (j *judge) componentFault(isAPIServer bool, check, node, message, hint string) {
	if !j.explained(node, message) {
		j.causeIf(isAPIServer, j.add(SeverityError, check, node, message, hint))
	}
}

func (j *judge) causeIf(explains bool, finding *Finding) {
	if explains && j.causes[finding.Subject] == nil {
		j.causes[finding.Subject] = finding
	}
}

func (j *judge) apiServerUnready(node *cluster.Node, logs string) {
	message := "kube-apiserver is not ready (" + node.APIServer.Probe.Cause + ")"
	forEtcd := node.APIServer.Probe.Reason == cluster.ReasonEtcdCheckFailed
	if j.alarm != nil && j.causes[node.Name] == nil && forEtcd {
		j.alarm.Symptoms = append(j.alarm.Symptoms, node.Name+": "+message)
		return
	}
	j.blameUnlessExplained(CheckAPIServer, node.Name, message, logs)
}

// checkEtcdPod covers a member that could not be asked; one that could has been judged by its answer.
func (j *judge) checkEtcdPod(node *cluster.Node) {
	if seat := j.members.OnHost(node.Name); j.Etcd.External || seat != nil && (seat.Responded() || j.lost(*seat)) {
		return
	}
	someoneHasOne := slices.ContainsFunc(j.Nodes, func(n cluster.Node) bool { return n.EtcdPod != nil })
	switch pod := node.EtcdPod; {
	case j.podMissing(node, pod) && someoneHasOne:
		j.blameUnlessExplained(CheckComponentMissing, node.Name, "etcd is not running: its pod is missing", manifestHint(node.Name, "etcd"))
	case pod != nil && crashLooping(pod):
		j.blameUnlessExplained(CheckComponentCrashLoop, node.Name, "etcd is down: "+crashes(pod), j.kubectl("-n kube-system logs "+pod.Name))
	}
}

func (j *judge) checkLeases() {
	for _, lease := range j.Leases {
		age := cmp.Or(lease.Read, j.Time).Sub(lease.Renewed)
		if age <= lease.Duration+leaseGrace {
			continue
		}
		message := fmt.Sprintf("no %s is active: its Lease was last renewed %s ago, by %s", lease.Component, age.Round(time.Second), cmp.Or(lease.Holder, "nobody"))
		if cause := cmp.Or(j.outage, j.alarm); cause != nil {
			cause.Symptoms = append(cause.Symptoms, message)
			continue
		}
		j.add(SeverityError, CheckComponentLease, subjectControlPlane, message, j.kubectl("-n kube-system logs -l component="+lease.Component))
	}
}
