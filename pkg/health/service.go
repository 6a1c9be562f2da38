package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// departure is how long an apiserver that has died can stay in the Service, counted from its last sign of life:
	// 10 s between renewals, 15 s for its entry in etcd to expire, 10 s until a peer notices, and a margin.
	departure = 45 * time.Second
	// settling is how long after an outage or a restart the kubelets and the Service may take to catch up.
	settling = 45 * time.Second
	// silentShare is the share of silent workers from which the node controller, too, suspects the control plane.
	silentShare = 0.55
)

func (e *evaluator) isSettling() bool {
	return e.Time.Sub(e.Serving.Recovered) < settling || e.Operation != nil && e.Operation.Running
}

func (e *evaluator) checkKubernetesService() {
	service := e.Serving.Service
	if service == nil {
		return
	}
	if len(service.Addresses) == 0 {
		e.reportService(subjectAPI, "has no endpoints", "Pods cannot reach the API.",
			"Read the apiservers' logs for why they do not register: admission may be stopping them.")
		return
	}
	strays := slices.Clone(service.Addresses)
	var missing []string
	for i := range e.Nodes {
		node := &e.Nodes[i]
		owned := func(address string) bool { return slices.Contains(node.Addresses, address) }
		strays = slices.DeleteFunc(strays, owned)
		switch {
		case !node.APIServer.Probe.OK() || node.APIServer.Pod == nil:
		case !slices.ContainsFunc(service.Addresses, owned):
			missing = append(missing, node.Name)
		default:
			e.checkAdvertised(node)
		}
	}
	switch {
	case len(strays) > 0 && e.areDead(strays):
		e.reportStrays(strays)
	case len(strays) == 0 && len(missing) > 0 && !e.isSettling():
		e.raiseUnless(about(missing, Finding{
			Check:    CheckServiceEndpoints,
			Severity: SeverityWarning,
			Message:  "the Service kubernetes leaves out " + apiServersOn(missing),
			Effect:   "Pods depend on the other apiservers alone.",
			Hint:     "Check its --advertise-address and --endpoint-reconciler-type.",
		}), e.brokenProcess(), e.alarm)
	}
}

// areDead reports whether addresses that belong to no node are more than the apiservers that could be behind them:
// those that are joining, have just left, or run on a host that is no Node.
func (e *evaluator) areDead(strays []string) bool {
	service := e.Serving.Service
	if len(e.Nodes) == 0 || !e.Observed(cluster.SourceNodes) {
		return false
	}
	if len(service.Identities) == 0 {
		return e.podsVisible() && e.Time.Sub(service.Changed) > departure
	}
	alive := 0
	for _, renewed := range service.Identities {
		if e.Time.Sub(renewed) < departure {
			alive++
		}
	}
	known := len(service.Addresses) - len(strays)
	return len(strays) > alive-known
}

func (e *evaluator) reportStrays(strays []string) {
	remove := "etcdctl del " + ShellQuote("/registry/masterleases/"+strays[0])
	if inPod := e.Serving.Service.Etcdctl; len(inPod) > 0 {
		for _, flag := range inPod[1:] {
			remove += " " + ShellQuote(flag)
		}
		remove = e.kubectl("-n kube-system exec " + ShellQuote(inPod[0]) + " -- " + remove)
	}
	e.reportService(subjectAPI, "lists "+list(strays)+", where no apiserver runs", e.shareFails(len(strays)),
		"Delete its entry in etcd, as is needed after a restore: "+remove)
}

func (e *evaluator) checkAdvertised(node *cluster.Node) {
	service := e.Serving.Service
	for _, address := range service.Unreachable {
		if slices.Contains(node.Addresses, address) {
			fact := "lists " + address + " for " + node.Name + ", and nothing answers there"
			e.reportService(node.Name, fact, e.shareFails(1),
				"Correct --advertise-address in /etc/kubernetes/manifests/kube-apiserver.yaml on "+node.Name+".")
			return
		}
	}
	if slices.Contains(service.OtherPort, node.Name) {
		fact := fmt.Sprintf("has port %d for every apiserver, and that on %s listens on %d",
			service.Port, node.Name, node.APIPort)
		e.reportService(node.Name, fact, e.shareFails(1), "Give every apiserver the same --secure-port.")
	}
}

func (e *evaluator) shareFails(dead int) string {
	return fmt.Sprintf("%d in %d connections from pods to the API fail.", dead, len(e.Serving.Service.Addresses))
}

func (e *evaluator) reportService(subject, fact, effect, hint string) {
	e.raiseUnless(Finding{
		Check:    CheckServiceEndpoints,
		Severity: SeverityError,
		Subject:  subject,
		Message:  "the Service kubernetes " + fact,
		Effect:   effect,
		Hint:     hint,
	}, e.alarm, e.causeOf(topicHeartbeats, ""))
}

// checkHeartbeats holds single silent workers against themselves, and most of them against the control plane.
func (e *evaluator) checkHeartbeats() {
	beats := e.Serving.Heartbeats
	if beats == nil || len(beats.Silent) == 0 {
		return
	}
	finding := Finding{
		Check:    CheckHeartbeats,
		Severity: SeverityWarning,
		Subject:  subjectWorkers,
		Message: fmt.Sprintf("the Leases of %d of %s have run out: %s",
			len(beats.Silent), plural(beats.Workers, "worker"), someOf(beats.Silent)),
		Effect: "No pod can be started or stopped there, and their pods leave their Services.",
		Hint:   "On " + beats.Silent[0] + ", if it is up: journalctl -u kubelet",
	}
	most := len(beats.Silent) > 1 && float64(len(beats.Silent)) >= silentShare*float64(beats.Workers)
	if most && !e.isSettling() {
		finding.Severity = SeverityError
		finding.Hint = "Check the endpoint that the workers' kubelet.conf names, and their certificates. " +
			finding.Hint
	}
	e.raiseUnless(finding, e.alarm, e.causeOf(topicHeartbeats, ""), e.brokenProcess())
}
