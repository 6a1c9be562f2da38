package health

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// kubectl returns a command for the observed cluster, which under Cluster API is not the kubeconfig's own.
func (e *evaluator) kubectl(args string) string {
	if e.Target.Name != "" {
		return "kubectl " + args + " (in the workload cluster)"
	}
	return "kubectl " + args
}

// evaluator collects the findings on one Snapshot.
type evaluator struct {
	*cluster.Snapshot
	Options
	members  cluster.Membership
	findings []*Finding
	// causes holds, for each host, the fault that explains its later ones.
	causes map[string]*Finding
	// outage is the fault, if any, that explains trouble on every host.
	outage *Finding
	// alarm is the first etcd alarm, which explains whatever fails because etcd refuses writes.
	alarm *Finding
	// explanations are the causes that are known of single duties' failures.
	explanations []explanation
	skipped      []cluster.NotChecked
}

// Evaluate runs every check. The order matters: a check reports its fault as a symptom when an
// earlier one has found the cause.
func Evaluate(s *cluster.Snapshot, options Options) Report {
	e := &evaluator{Snapshot: s, Options: options, members: s.Membership(), causes: map[string]*Finding{}}
	if s.Distribution != nil {
		return e.evaluateDistribution()
	}

	e.checkInventory()
	e.checkRestore()
	e.checkOldMembers()
	e.checkViews()
	e.checkQuorum()
	e.checkMachines()
	e.checkHostsDown()
	e.checkRegistration()
	setup := e.newSetupChecker()
	setup.checkCauses()
	e.checkMembers()
	e.checkLeader()
	e.checkAlarms()
	e.checkData()
	e.checkAdmission()
	e.checkNodes()
	e.checkAPI()
	e.checkServing()
	e.checkLeases()

	e.checkLogin()
	e.checkAccess()
	e.checkSSH()
	e.checkVisibility()

	e.checkCertificates()
	e.checkStorage()
	e.checkEtcdServers()
	e.checkEtcdOverrides()
	e.checkTopology()
	e.checkVersions()
	e.checkBalancer()
	e.checkVirtualIP()
	e.checkBackups()
	e.checkHooks()
	e.checkMarks()
	e.checkOperation()
	setup.checkOutlook()
	e.checkLoad()
	return e.report()
}

func (e *evaluator) add(severity Severity, check, subject, message, hint string) *Finding {
	finding := &Finding{Check: check, Severity: severity, Subject: subject, Message: message, Hint: hint}
	e.findings = append(e.findings, finding)
	return finding
}

// addRootCause records a fault that explains the later ones on its host.
func (e *evaluator) addRootCause(check, host, message, hint string) {
	finding := e.add(SeverityError, check, host, message, hint)
	e.causes[host] = cmp.Or(e.causes[host], finding)
}

// addSymptom adds a symptom to the finding that causes it, and reports whether there is one.
func (e *evaluator) addSymptom(host, symptom string) bool {
	cause := e.causes[host]
	if cause != nil {
		cause.Symptoms = append(cause.Symptoms, symptom)
		return true
	}
	if e.outage != nil {
		e.outage.Symptoms = append(e.outage.Symptoms, host+": "+symptom)
		return true
	}
	return false
}

// addFault is addRootCause for a fault that can also be the effect of another.
func (e *evaluator) addFault(check, host, message, hint string) {
	if !e.addSymptom(host, message) {
		e.addRootCause(check, host, message, hint)
	}
}

func (e *evaluator) report() Report {
	r := Report{
		APIVersion: APIVersion,
		Kind:       "HealthReport",
		Target:     e.Target,
		Time:       e.Time,
		Status:     Healthy,
		API:        e.API,
		VirtualIP:  e.VirtualIP,
		Operation:  e.Operation,
		Backups:    e.Backups,
		Findings:   []Finding{},
		Etcd:       e.etcdReport(),
		NotRead:    e.certificatesNotRead(),
		NotChecked: slices.Concat(e.NotChecked, e.skipped),
	}
	r.Nodes = e.nodeReports(r.Etcd.Members)
	r.FaultTolerance = e.faultTolerance()
	for _, finding := range e.findings {
		r.Findings = append(r.Findings, *finding)
	}
	order := map[Severity]int{SeverityError: 0, SeverityUnknown: 1, SeverityWarning: 2}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return order[a.Severity] - order[b.Severity] })
	if len(r.Findings) > 0 {
		statuses := map[Severity]Status{SeverityError: Unhealthy, SeverityUnknown: Unknown, SeverityWarning: Healthy}
		r.Status = statuses[r.Findings[0].Severity]
	}
	return r
}

func (e *evaluator) faultTolerance() int {
	tolerance := e.members.Tolerance()
	if len(e.Nodes) > 0 {
		serving := 0
		for _, node := range e.Nodes {
			if node.APIServer.Probe.OK() {
				serving++
			}
		}
		tolerance = min(tolerance, serving-1)
	}
	if e.alarm != nil { // No write is served as it is.
		return 0
	}
	return max(tolerance, 0)
}
