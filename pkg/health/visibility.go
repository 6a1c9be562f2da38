package health

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (j *judge) checkAPI() {
	api := j.API
	if api == nil || api.Answer.OK() || api.Answer.Denied != "" || unauthenticated(api.Answer) {
		return
	}
	message := "the API endpoint serves no reads (" + api.Answer.Cause + ")"
	if !api.Answer.Unhealthy() {
		message = "could not read from the API endpoint (" + api.Answer.Cause + ")"
	}
	if api.Readyz.State == cluster.Failed && api.Readyz.Cause != api.Answer.Cause {
		message += "; /readyz: " + api.Readyz.Cause
	}
	noneReady := len(j.Nodes) > 0 && !slices.ContainsFunc(j.Nodes, func(n cluster.Node) bool { return !n.APIServer.Probe.Unhealthy() })
	lookCloser := "See what is behind it without the API: " + j.CommandLine("health", "--etcd-endpoints", "URL,...") + " with etcd's certificates, or with -i INVENTORY."
	switch {
	case j.outage != nil:
		j.outage.Symptoms = append(j.outage.Symptoms, message)
	case api.Detour != "" && api.Answer.Unhealthy():
		message += ", although the apiserver on " + api.Detour + " does"
		j.add(SeverityError, CheckAPIEndpoint, subjectAPI, message, "Check the load balancer, and its health check.")
	case api.Detour != "":
		message += ", although the apiserver on " + api.Detour + " answers"
		j.add(SeverityUnknown, CheckAPIEndpoint, subjectAPI, message, "Check the load balancer, and your route to it.")
	case api.Answer.Reason == cluster.ReasonThrottled:
		j.add(SeverityUnknown, CheckAPIEndpoint, subjectAPI, message, "Run it again when the API is less busy.")
	case noneReady:
		j.add(SeverityError, CheckAPIEndpoint, subjectAPI, message, "No apiserver is ready; fix the nodes first.")
	case api.Answer.State == cluster.Failed || api.Readyz.State == cluster.Failed:
		j.add(SeverityError, CheckAPIEndpoint, subjectAPI, message, "No apiserver behind it works, most often because etcd has no quorum. "+lookCloser)
	default: // The fault may be in our own network or credentials.
		j.add(SeverityUnknown, CheckAPIEndpoint, subjectAPI, message, "Check the kubeconfig and your route to it. "+lookCloser)
	}
}

func (j *judge) apiDown() bool {
	return j.API != nil && !j.API.Answer.OK() && j.API.Answer.Denied == "" && j.API.Detour == ""
}

// apiAnswers returns the answers that may have needed the kubeconfig's credentials.
func (j *judge) apiAnswers() []cluster.ProbeResult {
	var answers []cluster.ProbeResult
	if j.API != nil {
		answers = append(answers, j.API.Answer)
	}
	for _, gap := range j.ReadErrors {
		if gap.Source != cluster.SourceOperation { // The record says nothing about health.
			answers = append(answers, gap.Answer)
		}
	}
	for _, node := range j.Nodes {
		answers = append(answers, node.Kubelet, node.APIServer.Probe, node.ControllerManager.Probe, node.Scheduler.Probe)
	}
	for _, e := range j.Etcd.Endpoints {
		answers = append(answers, e.Answer)
	}
	return answers
}

func unauthenticated(answer cluster.ProbeResult) bool {
	return answer.Reason == cluster.ReasonUnauthenticated
}

// LoginHint is the next step when a kubeconfig's credentials are missing or rejected.
const LoginHint = "Log in again, or get a new kubeconfig. To test it: kubectl auth whoami"

// checkLogin names a lapsed login once, however many questions it stopped.
func (j *judge) checkLogin() {
	answers := j.apiAnswers()
	at := slices.IndexFunc(answers, unauthenticated)
	if at < 0 {
		return
	}
	hint := LoginHint
	if j.Target.Name != "" && j.Observed(cluster.SourceMachines) { // Our own login to the management cluster works.
		hint = "Have Cluster API renew the Secret " + j.Target.Name + "-kubeconfig, or check the apiservers' client CA."
	}
	j.add(SeverityUnknown, CheckLogin, subjectAPI, answers[at].Cause, hint)
}

// checkAccess names each missing right once, however many questions it stopped.
func (j *judge) checkAccess() {
	var rights []string
	for _, answer := range j.apiAnswers() {
		if answer.Denied != "" && !slices.Contains(rights, answer.Denied) {
			rights = append(rights, answer.Denied)
		}
	}
	if len(rights) == 0 {
		return
	}
	slices.Sort(rights)
	message := "you may not " + list(rights)
	if j.members.Split() { // An apiserver on an empty database knows no role bindings.
		j.outage.Symptoms = append(j.outage.Symptoms, message)
		return
	}
	j.add(SeverityUnknown, CheckAccess, subjectAPI, message, "Ask for these rights, or use an admin kubeconfig. docs/rbac.md lists what each command needs.")
}

// checkVisibility makes sure that whatever was not seen, and has no finding yet, gets one.
// "Could not look" must never add up to Healthy.
func (j *judge) checkVisibility() {
	for _, gap := range j.ReadErrors {
		fromWorkloadAPI := gap.Source != cluster.SourceMachines
		named := gap.Answer.Denied != "" || unauthenticated(gap.Answer)
		if !named && gap.Source != cluster.SourceOperation && j.outage == nil && (!fromWorkloadAPI || !j.apiDown()) {
			j.add(SeverityUnknown, CheckAPIObjects, subjectAPI, "could not read the "+string(gap.Source)+" ("+gap.Answer.Cause+")", "Run it again, with a longer --probe-timeout if the API is slow.")
		}
	}
	if j.API != nil && j.Observed(cluster.SourceNodes) && j.Observed(cluster.SourcePods) && !j.podsVisible() && !j.anyComponentAnswered() {
		j.reportHidden()
		if len(j.members.Views) == 0 {
			return
		}
	} else if !j.apiDown() {
		j.checkUnseenNodes()
	}
	j.checkUnseenMembers()
}

func (j *judge) anyComponentAnswered() bool {
	return slices.ContainsFunc(j.Nodes, func(n cluster.Node) bool { return n.Scheduler.Probe.OK() || n.ControllerManager.Probe.OK() })
}

func (j *judge) reportHidden() {
	readyz := j.API.Readyz
	message := "the control plane is not visible from the API, as on a managed cluster"
	if len(j.Nodes) > 0 {
		message = "the control-plane components do not run as pods"
	}
	message += "; /readyz: " + cmp.Or(readyz.Cause, "ok")
	severity, hint := SeverityUnknown, "On a managed cluster the provider runs etcd and the apiservers; ask its status page."
	if j.ControlPlane != nil {
		severity, hint = SeverityError, "A KubeadmControlPlane should show its nodes. If it is new, wait; otherwise the API may be serving an empty database."
	} else if readyz.State == cluster.Failed {
		severity = SeverityError
	}
	j.add(severity, CheckHidden, subjectControlPlane, message, hint)
}

func (j *judge) checkUnseenNodes() {
	if j.cutOffFromEveryNode() {
		j.add(SeverityUnknown, CheckNodeUnseen, subjectControlPlane, "the API works, but its apiserver reaches no control-plane node",
			"Check the route from the apiservers to the kubelets (port 10250), and Konnectivity if you use it.")
		return
	}
	for _, node := range j.Nodes {
		var unseen grouped
		for _, probe := range []struct {
			name   string
			answer cluster.ProbeResult
		}{{"kubelet", node.Kubelet}, {"kube-apiserver", node.APIServer.Probe}, {"kube-controller-manager", node.ControllerManager.Probe}, {"kube-scheduler", node.Scheduler.Probe}} {
			if probe.answer.State == cluster.Unknown && probe.answer.Denied == "" && !unauthenticated(probe.answer) {
				unseen.add(cmp.Or(probe.answer.Cause, "not asked"), probe.name)
			}
		}
		if len(unseen.keys) > 0 && !j.hasError(node.Name) && j.outage == nil {
			j.add(SeverityUnknown, CheckNodeUnseen, node.Name, "could not ask: "+unseen.String(), "Run it again, with a longer --probe-timeout if the link is slow.")
		}
	}
}

func (j *judge) hasError(subject string) bool {
	return slices.ContainsFunc(j.findings, func(f *Finding) bool { return f.Subject == subject && f.Severity == SeverityError })
}

func (j *judge) checkUnseenMembers() {
	const hint = "Give etcd's certificates (--etcd-cacert, --etcd-cert, --etcd-key) and --etcd-endpoints that you can reach, or -i INVENTORY."
	if j.outage != nil {
		return
	}
	if len(j.members.Views) == 0 {
		var causes grouped
		for _, e := range j.Etcd.Endpoints {
			if e.Answer.Denied == "" && !j.hasError(e.Name()) {
				causes.add(cmp.Or(e.Answer.Cause, e.Quorum.Cause, "no member list"), e.Name())
			}
		}
		if len(causes.keys) > 0 || !slices.ContainsFunc(j.findings, func(f *Finding) bool { return f.Severity != SeverityWarning }) {
			j.add(SeverityUnknown, CheckEtcdAccess, subjectEtcd, "no etcd member could be asked: "+cmp.Or(causes.String(), "none was found"), hint)
		}
		return
	}
	for _, seat := range j.members.Members {
		if seat.IsHealthyVoter() || seat.Learner && seat.Responded() || j.lost(seat) {
			continue
		}
		answer := cluster.ProbeResult{Cause: "no route to it is known"}
		if e := seat.Endpoint; e != nil {
			if answer = e.Answer; seat.Responded() {
				answer = e.Quorum
			}
		}
		message := "could not ask its etcd member (" + cmp.Or(answer.Cause, "no quorum read") + ")"
		if (answer.Denied == "" || seat.Responded()) && !j.explained(seat.DisplayName(), message) {
			j.add(SeverityUnknown, CheckEtcdAccess, seat.DisplayName(), message, hint)
		}
	}
}
