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
	// No leader asks for longer than longestLease, so such a Lease was set by hand, and only keeps the standbys out.
	longestLease = 5 * time.Minute
	usualLease   = 15 * time.Second
)

// podsVisible is false for a distribution that does not run its components as pods.
func (e *evaluator) podsVisible() bool {
	return e.Observed(cluster.SourcePods) && slices.ContainsFunc(e.Nodes, func(n cluster.Node) bool {
		return cmp.Or(n.APIServer.Pod, n.ControllerManager.Pod, n.Scheduler.Pod) != nil
	})
}

func (e *evaluator) podMissing(node *cluster.Node, pod *cluster.Pod) bool {
	return pod == nil && node.UID != "" && e.podsVisible()
}

func manifestHint(node, component string) string {
	return fmt.Sprintf("Check that /etc/kubernetes/manifests/%s.yaml exists on %s, "+
		"and read journalctl -u kubelet there.", component, node)
}

func crashLooping(pod *cluster.Pod) bool { return pod.Waiting == "CrashLoopBackOff" }

func (e *evaluator) keepsRestarting(pod *cluster.Pod) bool {
	return pod.Restarts >= crashRestarts && e.Time.Sub(pod.LastExit) < crashWindow
}

func crashes(pod *cluster.Pod) string {
	return fmt.Sprintf("it is in a crash loop (%s, last exit code %d)", plural(pod.Restarts, "restart"), pod.ExitCode)
}

// checkNodes goes from what others depend on to what depends on others: under kubeadm the
// kubelet, the controller manager and the scheduler all use their own node's apiserver.
func (e *evaluator) checkNodes() {
	if e.cutOffFromEveryNode() {
		return
	}
	for i := range e.Nodes {
		node := &e.Nodes[i]
		if e.unregistered(node) {
			continue
		}
		e.checkComponent(node, "kube-apiserver", node.APIServer)
		e.checkKubelet(node)
		e.checkComponent(node, "kube-controller-manager", node.ControllerManager)
		e.checkComponent(node, "kube-scheduler", node.Scheduler)
		e.checkEtcdPod(node)
		if node.NotReady != "" {
			e.addFault(CheckNodeNotReady, node.Name, "the Node is not Ready: "+node.NotReady,
				e.kubectl("describe node "+node.Name))
		}
		if len(node.Pressure) > 0 {
			e.add(SeverityWarning, CheckNodePressure, node.Name, "the node is under "+list(node.Pressure),
				"Free that resource before etcd runs short of it: "+e.kubectl("describe node "+node.Name))
		}
	}
}

func (e *evaluator) unregistered(node *cluster.Node) bool {
	return node.UID == "" && e.Observed(cluster.SourceNodes)
}

func (e *evaluator) checkRegistration() {
	for i := range e.Nodes {
		node := &e.Nodes[i]
		if e.unregistered(node) {
			e.addFault(CheckNodeMissing, node.Name, "Kubernetes has no Node for it"+phase(node.Machine),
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

func (e *evaluator) checkKubelet(node *cluster.Node) {
	if !node.Kubelet.Unhealthy() {
		return
	}
	message := "the kubelet does not answer (" + node.Kubelet.Cause + ")"
	hint := "On " + node.Name + ": systemctl status kubelet; journalctl -u kubelet"
	if node.Kubelet.State == cluster.Refused && !beingDeleted(node) {
		e.addRootCause(CheckKubelet, node.Name, message, hint)
		return
	}
	e.addFault(CheckKubelet, node.Name, message, hint)
}

// beingDeleted is the only thing that explains a stopped process. A fault elsewhere makes a process
// slow or unready, but does not stop it.
func beingDeleted(node *cluster.Node) bool { return node.Machine != nil && node.Machine.Deleting }

func (e *evaluator) checkComponent(node *cluster.Node, name string, c cluster.Component) {
	logs := e.kubectl("-n kube-system logs " + name + "-" + node.Name)
	isAPIServer := name == "kube-apiserver"
	if isAPIServer { // The kubelet needs its own apiserver to authorize a request for logs.
		logs = "On " + node.Name + ": crictl logs $(crictl ps -aq --latest --name kube-apiserver)"
	}
	pod := c.Pod
	restarting := pod != nil && (crashLooping(pod) || c.Probe.OK() && e.keepsRestarting(pod))
	cause := e.causeOf(topic(name), node.Name)
	switch {
	case cause != nil && (restarting || c.Probe.Unhealthy()):
		cause.Symptoms = append(cause.Symptoms, name+" on "+node.Name+" does not stay up")
	case e.alarm != nil && !isAPIServer && restarting:
		// It exits when it cannot renew its Lease.
		e.alarm.Symptoms = append(e.alarm.Symptoms, name+" on "+node.Name+" keeps restarting")
	case c.Probe.OK():
		if pod != nil && e.keepsRestarting(pod) && !e.addSymptom(node.Name, name+" keeps restarting") {
			e.add(SeverityWarning, CheckComponentCrashLoop, node.Name, name+" answers now, but "+crashes(pod), logs)
		}
	case e.podMissing(node, pod) && !e.hostDown(node.Name) && !beingDeleted(node):
		finding := e.add(SeverityError, CheckComponentMissing, node.Name, name+" is not running: its pod is missing",
			manifestHint(node.Name, name))
		e.causeIf(isAPIServer, finding)
	case pod != nil && crashLooping(pod):
		e.componentFault(isAPIServer, CheckComponentCrashLoop, node.Name, name+" is down: "+crashes(pod), logs)
	case isAPIServer && c.Probe.State == cluster.Failed:
		e.apiServerUnready(node, logs)
	case c.Probe.Unhealthy():
		e.componentFault(isAPIServer, CheckComponentDown, node.Name, name+" does not answer ("+c.Probe.Cause+")", logs)
	case pod != nil && !pod.Ready:
		e.componentFault(isAPIServer, CheckComponentDown, node.Name,
			name+"'s pod is not ready"+strings.TrimSuffix(": "+pod.Waiting, ": "), logs)
	}
}

// componentFault reports a fault unless it has a known cause. Only an apiserver's fault explains others.
func (e *evaluator) componentFault(isAPIServer bool, check, node, message, hint string) {
	if !e.addSymptom(node, message) {
		e.causeIf(isAPIServer, e.add(SeverityError, check, node, message, hint))
	}
}

func (e *evaluator) causeIf(explains bool, finding *Finding) {
	if explains && e.causes[finding.Subject] == nil {
		e.causes[finding.Subject] = finding
	}
}

func (e *evaluator) apiServerUnready(node *cluster.Node, logs string) {
	message := "kube-apiserver is not ready (" + node.APIServer.Probe.Cause + ")"
	forEtcd := node.APIServer.Probe.Reason == cluster.ReasonEtcdCheckFailed
	if e.alarm != nil && e.causes[node.Name] == nil && forEtcd {
		e.alarm.Symptoms = append(e.alarm.Symptoms, node.Name+": "+message)
		return
	}
	e.addFault(CheckAPIServer, node.Name, message, logs)
}

// checkEtcdPod covers a member that could not be asked; one that could has been judged by its answer.
func (e *evaluator) checkEtcdPod(node *cluster.Node) {
	member := e.members.OnHost(node.Name)
	if e.Etcd.External || member != nil && (member.Responded() || e.isDown(*member)) {
		return
	}
	someoneHasOne := slices.ContainsFunc(e.Nodes, func(n cluster.Node) bool { return n.EtcdPod != nil })
	pod := node.EtcdPod
	switch {
	case e.podMissing(node, pod) && someoneHasOne:
		e.addFault(CheckComponentMissing, node.Name, "etcd is not running: its pod is missing",
			manifestHint(node.Name, "etcd"))
	case pod != nil && crashLooping(pod):
		e.addFault(CheckComponentCrashLoop, node.Name, "etcd is down: "+crashes(pod),
			e.kubectl("-n kube-system logs "+pod.Name))
	}
}

func (e *evaluator) checkLeases() {
	for _, lease := range e.Leases {
		age := cmp.Or(lease.Read, e.Time).Sub(lease.Renewed)
		allowed := lease.Duration
		if allowed > longestLease {
			allowed = usualLease
		}
		if age <= allowed+leaseGrace {
			continue
		}
		message := fmt.Sprintf("no %s is active: its Lease was last renewed %s ago, by %s", lease.Component,
			age.Round(time.Second), cmp.Or(lease.Holder, "nobody"))
		cause := cmp.Or(e.outage, e.alarm, e.causeOf(topic(lease.Component), ""))
		if cause != nil {
			cause.Symptoms = append(cause.Symptoms, message)
			continue
		}
		hint := e.kubectl("-n kube-system logs -l component=" + lease.Component)
		if age < lease.Duration {
			hint = "Free it for the standbys: " + e.kubectl("-n kube-system delete lease "+lease.Component)
		}
		finding := e.add(SeverityError, CheckComponentLease, subjectControlPlane, message, hint)
		finding.Effect = leaderless(lease.Component)
	}
}
