package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// slowRead is Kubernetes' own objective for a request about one object.
	slowRead = time.Second
	// exhaustedPercent of the quota is near enough to it to explain why writes fail. The apiserver reports the size
	// of one member, and any of them can raise the alarm.
	exhaustedPercent = 95
)

// DistributionReport describes a control plane that kubeadm did not make.
type DistributionReport struct {
	Name    cluster.DistributionName `json:"name"`
	Version string                   `json:"version,omitempty"`
	// DBSize is the size of etcd's file according to the apiserver.
	DBSize int64 `json:"dbSize,omitempty"`
	// Quota is the provider's limit, or else the distribution's default. The API does not show the real one.
	Quota int64 `json:"quota,omitempty"`
	// ReadSeconds is how long the apiserver takes to read one object from etcd.
	ReadSeconds *float64 `json:"readSeconds,omitempty"`
}

// evaluateDistribution runs the checks that hold on any cluster. They are listed one by one, so that a new check
// which rests on kubeadm's layout is never run here by default.
func (e *evaluator) evaluateDistribution() Report {
	p := profileOf(e.Distribution.Name)
	e.checkGivenMembers(p)
	e.checkDatabase(p)
	e.checkAdmission()
	if cause := e.causeOf(topicHeartbeats, ""); cause != nil { // It stops the leaders' Leases too.
		e.explains(cause, topicScheduler, "")
		e.explains(cause, topicControllerManager, "")
	}
	e.checkServers(p)
	e.checkEndpoint(p)
	e.checkDuties(p)
	e.withHint(p.logsOf(""), e.checkLeases)
	e.checkLogin()
	e.checkAccess()
	e.checkReadErrors()
	e.withHint("Get a new kubeconfig.", e.checkKubeconfigExpiry)
	e.checkLatency(p)
	e.checkLoad()
	e.checkOperation()
	e.skipWhatIsHidden(p)

	r := e.report()
	r.NotRead = nil
	if len(e.Etcd.Endpoints) == 0 {
		r.Etcd.Access = ""
	}
	r.Distribution = e.distributionReport(p)
	r.Nodes = e.serverReports(p)
	if r.Etcd.Voters == 0 {
		r.Etcd.Voters, r.Etcd.LiveVoters = e.serverVoters()
	}
	r.FaultTolerance = e.serverTolerance(&r)
	return r
}

// withHint runs checks whose next steps are written for kubeadm, and gives their findings another.
func (e *evaluator) withHint(hint string, checks ...func()) {
	before := len(e.findings)
	for _, check := range checks {
		check()
	}
	for _, finding := range e.findings[before:] {
		finding.Hint = hint
	}
}

// checkGivenMembers judges the members that --etcd-endpoints names.
func (e *evaluator) checkGivenMembers(p profile) {
	if len(e.Etcd.Endpoints) == 0 {
		return
	}
	e.withHint(p.etcd, e.checkViews, e.checkQuorum, e.checkMembers, e.checkAlarms, e.checkStorage)
	e.checkLeader()
	e.checkData()
	e.withHint("Check --etcd-endpoints, and etcd's certificates.", e.checkUnprobedMembers)
}

func (e *evaluator) checkEndpoint(p profile) {
	if e.API == nil {
		return
	}
	hint := p.logsOf("")
	if e.API.Answer.State != cluster.Failed && e.API.Readyz.State != cluster.Failed {
		hint = "Check the kubeconfig and your route to it first. " + hint
	}
	e.withHint(hint, e.checkAPI)
	if !e.API.Answer.OK() || e.API.Readyz.State != cluster.Failed {
		return
	}
	message := "the apiserver behind the endpoint is not ready (" + e.API.Readyz.Cause + ")"
	if !e.addSymptom(subjectAPI, message) {
		e.add(SeverityError, CheckAPIServer, subjectAPI, message, hint)
	}
}

// checkDuties is checkServing, with next steps that hold where kubeadm's files are not.
func (e *evaluator) checkDuties(p profile) {
	if e.Serving == nil {
		return
	}
	e.withHint(p.logsOf(""), e.checkTokens, e.checkReads)
	e.withoutServersAmongWorkers()
	e.withHint("See whether those machines are up, and reach the API: "+e.kubectl("describe nodes"), e.checkHeartbeats)
	e.withHint("Check the route from the control plane to port 10250 of the nodes, and any tunnel or agent on it.",
		e.checkKubeletAccess)
	e.checkAggregated()
	e.withHint(p.logsOf(""), e.checkKubernetesService)
}

// withoutServersAmongWorkers goes on with a copy of the Snapshot, since a server that is down has its own finding.
func (e *evaluator) withoutServersAmongWorkers() {
	if e.Serving.Heartbeats == nil {
		return
	}
	snapshot, serving, beats := *e.Snapshot, *e.Serving, *e.Serving.Heartbeats
	beats.Silent = slices.Clone(beats.Silent)
	for _, server := range e.Distribution.Servers {
		if server.Heartbeat != nil {
			beats.Silent = slices.DeleteFunc(beats.Silent, func(name string) bool { return name == server.Name })
			beats.Workers = max(beats.Workers-1, len(beats.Silent))
		}
	}
	e.Snapshot, snapshot.Serving, serving.Heartbeats = &snapshot, &serving, &beats
}

// quotaOf returns 0 where nothing is known of the quota.
func (e *evaluator) quotaOf(p profile) int64 {
	d := e.Distribution
	hasMember := slices.ContainsFunc(d.Servers, func(s cluster.Server) bool { return s.RunsEtcd })
	// k3s, RKE2 and k0s can keep their data in SQL. A file well past the default shows that the quota was raised.
	mayLackEtcd := !hasMember && d.Name != cluster.Talos
	if !p.quotaIsFixed && (mayLackEtcd || d.DBSize > p.quota+p.quota/20) {
		return 0
	}
	return p.quota
}

// checkDatabase goes by the apiserver's metrics. They do not show etcd's alarm, but its effect shows within half a
// minute: no leader can renew its Lease.
func (e *evaluator) checkDatabase(p profile) {
	size, quota := e.Distribution.DBSize, e.quotaOf(p)
	if len(e.members.Members) > 0 || quota == 0 || size*100 < quota*fullPercent {
		return
	}
	limit := "limit of " + p.label
	if !p.quotaIsFixed {
		limit = "default quota of " + p.label
	}
	finding := Finding{
		Check:    CheckEtcdSize,
		Severity: SeverityWarning,
		Subject:  subjectEtcd,
		Message:  fmt.Sprintf("the database fills %s, and the %s is %s", mebibytes(size), limit, mebibytes(quota)),
		Effect:   "Once it is full, the API refuses writes.",
		Hint:     "Delete the objects that fill it. To see which those are: " + e.CommandLine("health", "--deep"),
	}
	writesFail := len(e.Leases) > 0 && !slices.ContainsFunc(e.Leases, func(l cluster.Lease) bool {
		return e.leaseAge(&l) <= l.Duration+leaseGrace
	})
	if size*100 < quota*exhaustedPercent || !writesFail {
		e.raise(finding)
		return
	}
	finding.Severity = SeverityError
	finding.Effect = "The API refuses writes: no leader can renew its Lease."
	finding.Hint += ". " + p.etcd
	e.findings = append(e.findings, &finding)
	e.alarm = &finding
}

func (e *evaluator) leaseAge(lease *cluster.Lease) time.Duration {
	return cmp.Or(lease.Read, e.Time).Sub(lease.Renewed)
}

func (e *evaluator) checkLatency(p profile) {
	latency := e.Distribution.ReadLatency
	if latency == nil || *latency < slowRead {
		return
	}
	e.raise(Finding{
		Check:    CheckAPILatency,
		Severity: SeverityWarning,
		Subject:  subjectAPI,
		Message: fmt.Sprintf("the apiserver takes %s to read one object from its database, at best",
			latency.Round(100*time.Millisecond)),
		Effect: "Every client is slow, and leaders may lose their Leases.",
		Hint:   "Look for a client that floods the API: " + e.CommandLine("health", "--deep") + ". " + p.etcd,
	})
}

func (e *evaluator) skipWhatIsHidden(p profile) {
	notApplicable := "not applicable to " + p.label
	if len(e.Distribution.Servers) == 0 {
		e.skip("each apiserver, scheduler and controller manager by itself", notApplicable)
	}
	switch {
	case len(e.Etcd.Endpoints) > 0:
	case p.etcdAccess != "":
		e.skip("etcd's member lists, alarms and data", "needs "+p.etcdAccess)
	default:
		e.skip("etcd's member lists, alarms and data", notApplicable)
	}
	e.skip("kubeadm's manifests, keys and certificates", notApplicable)
	if !e.Observed(cluster.SourceLeases) {
		return
	}
	for _, component := range []string{"kube-controller-manager", "kube-scheduler"} {
		if !slices.ContainsFunc(e.Leases, func(l cluster.Lease) bool { return l.Component == component }) {
			e.skip("whether a "+component+" is active", "it holds no Lease here")
		}
	}
}

func (e *evaluator) distributionReport(p profile) *DistributionReport {
	d := e.Distribution
	r := &DistributionReport{Name: d.Name, Version: d.Version, DBSize: d.DBSize, Quota: e.quotaOf(p)}
	if d.ReadLatency != nil {
		r.ReadSeconds = new(d.ReadLatency.Round(time.Millisecond).Seconds())
	}
	return r
}
