package health

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (e *evaluator) checkAPI() {
	api := e.API
	if api == nil || api.Answer.OK() || accessProblem(api.Answer) {
		return
	}
	message := "the API endpoint serves no reads (" + api.Answer.Cause + ")"
	if !api.Answer.Unhealthy() {
		message = "could not read from the API endpoint (" + api.Answer.Cause + ")"
	}
	if api.Readyz.State == cluster.Failed && api.Readyz.Cause != api.Answer.Cause {
		message += "; /readyz: " + api.Readyz.Cause
	}
	mayBeReady := func(n cluster.Node) bool { return !n.APIServer.Probe.Unhealthy() }
	noneReady := len(e.Nodes) > 0 && !slices.ContainsFunc(e.Nodes, mayBeReady)
	bypassHint := "See what is behind it without the API: " + e.CommandLine("health", "--etcd-endpoints", "URL,...") +
		" with etcd's certificates, or with --ssh or -i INVENTORY."
	switch {
	case e.outage != nil:
		e.outage.Symptoms = append(e.outage.Symptoms, message)
	case api.Detour != "" && api.Answer.Unhealthy():
		message += ", although the apiserver on " + api.Detour + " does"
		e.add(SeverityError, CheckAPIEndpoint, subjectAPI, message, "Check the load balancer, and its health check.")
	case api.Detour != "":
		message += ", although the apiserver on " + api.Detour + " answers"
		e.add(SeverityUnknown, CheckAPIEndpoint, subjectAPI, message, "Check the load balancer, and your route to it.")
	case api.Answer.Reason == cluster.ReasonThrottled:
		e.add(SeverityUnknown, CheckAPIEndpoint, subjectAPI, message, "Run it again when the API is less busy.")
	case noneReady:
		e.add(SeverityError, CheckAPIEndpoint, subjectAPI, message, "No apiserver is ready; fix the nodes first.")
	case api.Answer.State == cluster.Failed || api.Readyz.State == cluster.Failed:
		e.add(SeverityError, CheckAPIEndpoint, subjectAPI, message,
			"No apiserver behind it works, most often because etcd has no quorum. "+bypassHint)
	default: // The fault may be in our own network or credentials.
		e.add(SeverityUnknown, CheckAPIEndpoint, subjectAPI, message,
			"Check the kubeconfig and your route to it. "+bypassHint)
	}
}

func (e *evaluator) apiDown() bool {
	return e.API != nil && !e.API.Answer.OK() && e.API.Answer.Denied == "" && e.API.Detour == ""
}

// apiResults returns the answers that may have needed the kubeconfig's credentials.
func (e *evaluator) apiResults() []cluster.ProbeResult {
	var results []cluster.ProbeResult
	if e.API != nil {
		results = append(results, e.API.Answer)
	}
	for _, readErr := range e.ReadErrors {
		if readErr.Source != cluster.SourceOperation { // The record says nothing about health.
			results = append(results, readErr.Answer)
		}
	}
	for _, node := range e.Nodes {
		results = append(results, node.Kubelet, node.APIServer.Probe, node.ControllerManager.Probe,
			node.Scheduler.Probe)
	}
	for _, ep := range e.Etcd.Endpoints {
		results = append(results, ep.Answer)
	}
	return results
}

func unauthenticated(result cluster.ProbeResult) bool {
	return result.Reason == cluster.ReasonUnauthenticated
}

// accessProblem is true for a result that checkLogin or checkAccess reports.
func accessProblem(result cluster.ProbeResult) bool {
	return result.Denied != "" || unauthenticated(result)
}

// LoginHint is the next step when a kubeconfig's credentials are missing or rejected.
const LoginHint = "Log in again, or get a new kubeconfig. To test it: kubectl auth whoami"

// checkLogin reports rejected credentials once, however many probes they stopped.
func (e *evaluator) checkLogin() {
	results := e.apiResults()
	at := slices.IndexFunc(results, unauthenticated)
	if at < 0 {
		return
	}
	hint := LoginHint
	if e.Target.Name != "" && e.Observed(cluster.SourceMachines) { // Our own login to the management cluster works.
		hint = "Have Cluster API renew the Secret " + e.Target.Name + "-kubeconfig, or check the apiservers' client CA."
	}
	e.add(SeverityUnknown, CheckLogin, subjectAPI, results[at].Cause, hint)
}

// checkAccess reports each missing permission once, however many probes it stopped.
func (e *evaluator) checkAccess() {
	var permissions []string
	for _, result := range e.apiResults() {
		if result.Denied != "" && !slices.Contains(permissions, result.Denied) {
			permissions = append(permissions, result.Denied)
		}
	}
	if len(permissions) == 0 {
		return
	}
	slices.Sort(permissions)
	message := "you may not " + list(permissions)
	if e.members.Split() { // An apiserver on an empty database knows no role bindings.
		e.outage.Symptoms = append(e.outage.Symptoms, message)
		return
	}
	e.add(SeverityUnknown, CheckAccess, subjectAPI, message,
		"Ask for these rights, or use an admin kubeconfig. docs/rbac.md lists what each command needs.")
}

// checkVisibility adds a finding for whatever could not be checked and has none yet, so that an incomplete check
// is never Healthy.
func (e *evaluator) checkVisibility() {
	e.checkReadErrors()
	listed := e.API != nil && e.Observed(cluster.SourceNodes) && e.Observed(cluster.SourcePods)
	if listed && !e.podsVisible() && !e.anyComponentAnswered() {
		e.reportHidden()
		if len(e.members.Views) == 0 {
			return
		}
	} else if !e.apiDown() {
		e.checkUnprobedNodes()
	}
	e.checkUnprobedMembers()
}

func (e *evaluator) checkReadErrors() {
	for _, readErr := range e.ReadErrors {
		fromWorkloadAPI := readErr.Source != cluster.SourceMachines
		reported := accessProblem(readErr.Answer) || e.outage != nil || fromWorkloadAPI && e.apiDown()
		if !reported && readErr.Source != cluster.SourceOperation {
			e.add(SeverityUnknown, CheckAPIObjects, subjectAPI,
				"could not read the "+string(readErr.Source)+" ("+readErr.Answer.Cause+")",
				"Run it again, with a longer --probe-timeout if the API is slow.")
		}
	}
}

func (e *evaluator) anyComponentAnswered() bool {
	return slices.ContainsFunc(e.Nodes, func(n cluster.Node) bool {
		return n.Scheduler.Probe.OK() || n.ControllerManager.Probe.OK()
	})
}

func (e *evaluator) reportHidden() {
	readyz := e.API.Readyz
	message := "the API shows no control-plane Node, and nothing shows that a provider hosts the control plane"
	if len(e.Nodes) > 0 {
		message = "the control-plane components do not run as pods"
	}
	message += "; /readyz: " + cmp.Or(readyz.Cause, "ok")
	severity := SeverityUnknown
	hint := "If it had such Nodes, they were deleted or etcd has lost its data. To look at the hosts: " +
		e.CommandLine("health", "--ssh=HOST,...")
	if e.ControlPlane != nil {
		severity = SeverityError
		hint = "A KubeadmControlPlane should show its nodes. If it is new, wait; " +
			"otherwise the API may be serving an empty database."
	} else if readyz.State == cluster.Failed {
		severity = SeverityError
	}
	e.add(severity, CheckHidden, subjectControlPlane, message, hint)
}

func (e *evaluator) checkUnprobedNodes() {
	if e.cutOffFromEveryNode() {
		e.add(SeverityUnknown, CheckNodeUnseen, subjectControlPlane,
			"the API works, but its apiserver reaches no control-plane node",
			"Check the route from the apiservers to the kubelets (port 10250), and Konnectivity if you use it.")
		return
	}
	for _, node := range e.Nodes {
		var unchecked grouped
		note := func(component string, result cluster.ProbeResult) {
			if result.State == cluster.Unknown && !accessProblem(result) && !e.rejectedRelay(result) {
				unchecked.add(cmp.Or(result.Cause, "not asked"), component)
			}
		}
		note("kubelet", node.Kubelet)
		note("kube-apiserver", node.APIServer.Probe)
		note("kube-controller-manager", node.ControllerManager.Probe)
		note("kube-scheduler", node.Scheduler.Probe)
		if len(unchecked.keys) > 0 && !e.hasError(node.Name) && e.outage == nil {
			e.add(SeverityUnknown, CheckNodeUnseen, node.Name, "could not ask: "+unchecked.String(),
				"Run it again, with a longer --probe-timeout if the link is slow.")
		}
	}
}

func (e *evaluator) hasError(subject string) bool {
	return slices.ContainsFunc(e.findings, func(f *Finding) bool {
		return f.Subject == subject && f.Severity == SeverityError && !f.Narrow
	})
}

const etcdAccessHint = "Give etcd's certificates (--etcd-cacert, --etcd-cert, --etcd-key) " +
	"and --etcd-endpoints that you can reach, or --ssh=HOST,... or -i INVENTORY."

func (e *evaluator) checkUnprobedMembers() {
	if e.outage != nil {
		return
	}
	if e.etcdIsVouchedFor() {
		e.skip("etcd's member lists, alarms and size",
			"the cluster allows no etcdctl in its pods; --ssh would read them")
		return
	}
	if len(e.members.Views) == 0 {
		e.reportNoMemberList()
		return
	}
	for _, member := range e.members.Members {
		if member.IsHealthyVoter() || member.Learner && member.Responded() || e.isDown(member) {
			continue
		}
		result := cluster.ProbeResult{Cause: "no route to it is known"}
		if member.Responded() {
			result = member.Endpoint.Quorum
		} else if member.Endpoint != nil {
			result = member.Endpoint.Answer
		}
		message := "could not ask its etcd member (" + cmp.Or(result.Cause, "no quorum read") + ")"
		reportedAsDenied := result.Denied != "" && !member.Responded()
		if !reportedAsDenied && !e.rejectedRelay(result) && !e.addSymptom(member.DisplayName(), message) {
			e.add(SeverityUnknown, CheckEtcdAccess, member.DisplayName(), message, etcdAccessHint)
		}
	}
}

func (e *evaluator) reportNoMemberList() {
	var causes grouped
	for _, ep := range e.Etcd.Endpoints {
		if ep.Answer.Denied == "" && !e.rejectedRelay(ep.Answer) && !e.hasError(ep.Name()) {
			causes.add(cmp.Or(ep.Answer.Cause, ep.Quorum.Cause, "no member list"), ep.Name())
		}
	}
	wouldPass := !slices.ContainsFunc(e.findings, func(f *Finding) bool { return f.Severity != SeverityWarning })
	if len(causes.keys) > 0 || wouldPass {
		message := "no etcd member could be asked: " + cmp.Or(causes.String(), "none was found")
		e.add(SeverityUnknown, CheckEtcdAccess, subjectEtcd, message, etcdAccessHint)
	}
}
