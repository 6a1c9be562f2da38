package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// topicHeartbeats is the renewal of the kubelets' Leases.
const topicHeartbeats topic = "heartbeats"

// checkAdmission gives one finding for each object that puts broken webhooks in force, since those share a backend.
func (e *evaluator) checkAdmission() {
	if e.Serving == nil {
		return
	}
	faults := slices.Clone(e.Serving.Admission)
	slices.SortStableFunc(faults, func(a, b cluster.AdmissionFault) int { return len(b.Stops) - len(a.Stops) })
	reported := map[string]*Finding{}
	for _, fault := range faults {
		key := cmp.Or(fault.Object, fault.Name)
		if fault.Service != "" {
			key = fault.Namespace + "/" + fault.Service
		}
		finding := e.raiseUnless(e.admissionFinding(fault), reported[key])
		reported[key] = finding
		if slices.Contains(fault.Stops, cluster.WriteUpdateLeases) {
			e.explains(finding, topicHeartbeats, "")
			for _, node := range e.Nodes {
				e.explains(finding, topicScheduler, node.Name)
				e.explains(finding, topicControllerManager, node.Name)
			}
		}
	}
}

func (e *evaluator) admissionFinding(fault cluster.AdmissionFault) Finding {
	finding := Finding{
		Check:    CheckAdmissionWebhook,
		Severity: SeverityError,
		Subject:  cmp.Or(fault.Object, fault.Name),
		Message:  fmt.Sprintf("the webhook %s fails closed, and cannot be called: %s", fault.Name, fault.Cause),
		Effect:   admissionEffect(fault) + ".",
		Hint:     e.admissionHint(fault),
	}
	switch {
	case fault.Policy:
		finding.Check = CheckAdmissionPolicy
		finding.Message = fmt.Sprintf("the admission policy %s lets nothing pass: %s", fault.Name, fault.Cause)
	case fault.Denies:
		finding.Message = fmt.Sprintf("the webhook %s keeps the leaders from their Leases: %s", fault.Name, fault.Cause)
	case len(fault.Only) > 0:
		finding.Message = fmt.Sprintf("%s cannot call the webhook %s, which fails closed: %s",
			apiServersOn(fault.Only), fault.Name, fault.Cause)
		finding.Effect = admissionEffect(fault) + e.whenServedBy(fault.Only) + "."
		finding.Hint = "Check kube-proxy, the network plugin and the firewall on " + list(fault.Only) + "."
		finding.Nodes = fault.Only
	}
	if len(fault.Stops) == 0 {
		finding.Severity = SeverityWarning
	}
	stopsPods := slices.Contains(fault.Stops, cluster.WriteCreatePods) ||
		slices.Contains(fault.Stops, cluster.WriteBindPods)
	if stopsPods && len(fault.Only) == 0 { // A node's lost route may be what a reboot is to repair.
		finding.Blocks = []Change{MovingPods}
	}
	return finding
}

func admissionEffect(fault cluster.AdmissionFault) string {
	switch {
	case len(fault.Stops) == 0:
		return "Only writes of " + fault.Scope + " fail"
	case slices.Contains(fault.Stops, cluster.WriteUpdateLeases):
		return "No Lease can be renewed, so nothing is scheduled and no controller runs"
	case fault.Stops[0] == cluster.WriteCreatePods && fault.Scope != "":
		return "No Pod can be created, and none that is lost is replaced: writes of " + fault.Scope + " fail"
	}
	return "Requests to " + someOf(fault.Stops) + " fail"
}

func (e *evaluator) admissionHint(fault cluster.AdmissionFault) string {
	if fault.Object == "" {
		return "Find what puts it in force: " + e.kubectl("get validatingwebhookconfigurations,"+
			"mutatingwebhookconfigurations,validatingadmissionpolicybindings")
	}
	object := strings.ToLower(fault.Kind) + " " + ShellQuote(fault.Object)
	if fault.Policy {
		const warnOnly = ` --type merge -p '{"spec":{"validationActions":["Warn"]}}'`
		return "Correct the policy or its parameters. To have it only warn meanwhile: " +
			e.kubectl("patch "+object+warnOnly)
	}
	if fault.Denies {
		return "Exempt leases from it: " + e.kubectl("edit "+object)
	}
	repair := "Bring its server back."
	if fault.Service != "" {
		repair = "Bring its backend back: " + e.kubectl("-n "+ShellQuote(fault.Namespace)+" get pods,services") + "."
	}
	failOpen := fmt.Sprintf(`{"webhooks":[{"name":%q,"failurePolicy":"Ignore"}]}`, fault.Name)
	return repair + " To let writes pass unchecked meanwhile: " + e.kubectl("patch "+object+" -p "+ShellQuote(failOpen))
}
