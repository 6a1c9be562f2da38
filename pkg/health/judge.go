package health

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Options shape a report's wording. The zero value is ready to use.
type Options struct {
	// Command spells a kubectl-cp command line for this cluster, for hints: given "scale" it might
	// return "kubectl cp-scale prod". The default is "kubectl cp-" and the verb.
	Command func(verb string) string
}

// CommandLine returns the command line of a kubectl-cp verb, followed by args.
func (o Options) CommandLine(verb string, args ...string) string {
	command := "kubectl cp-" + verb
	if o.Command != nil {
		command = o.Command(verb)
	}
	for _, arg := range args {
		command += " " + ShellQuote(arg)
	}
	return command
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellQuote makes a word safe to paste into a POSIX shell, and leaves a plain one as it is.
func ShellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// kubectl spells a command for the observed cluster, which under Cluster API is not the kubeconfig's own.
func (j *judge) kubectl(args string) string {
	if j.Target.Name != "" {
		return "kubectl " + args + " (in the workload cluster)"
	}
	return "kubectl " + args
}

// judge collects the findings on one Snapshot.
type judge struct {
	*cluster.Snapshot
	Options
	members  cluster.Membership
	findings []*Finding
	// causes holds, for each host, the fault that explains its later ones.
	causes map[string]*Finding
	// outage is the fault, if any, that explains trouble on every host.
	outage *Finding
	// alarm is the first etcd alarm, which explains whatever fails for want of writes.
	alarm *Finding
}

// Evaluate runs every check. The order matters: a check reports its fault as a symptom when an
// earlier one has found the cause.
func Evaluate(s *cluster.Snapshot, options Options) Report {
	j := &judge{Snapshot: s, Options: options, members: s.Membership(), causes: map[string]*Finding{}}

	j.checkInventory()
	j.checkViews()
	j.checkQuorum()
	j.checkMachines()
	j.checkHostsDown()
	j.checkRegistration()
	j.checkMembers()
	j.checkLeader()
	j.checkAlarms()
	j.checkData()
	j.checkNodes()
	j.checkAPI()
	j.checkLeases()

	j.checkLogin()
	j.checkAccess()
	j.checkSSH()
	j.checkVisibility()

	j.checkCertificates()
	j.checkStorage()
	j.checkEtcdServers()
	j.checkEtcdOverrides()
	j.checkShape()
	j.checkVersions()
	j.checkBalancer()
	j.checkHooks()
	j.checkOperation()
	return j.report()
}

func (j *judge) add(severity Severity, check, subject, message, hint string) *Finding {
	finding := &Finding{Check: check, Severity: severity, Subject: subject, Message: message, Hint: hint}
	j.findings = append(j.findings, finding)
	return finding
}

// blame records a fault that explains the later ones on its host.
func (j *judge) blame(check, host, message, hint string) {
	finding := j.add(SeverityError, check, host, message, hint)
	j.causes[host] = cmp.Or(j.causes[host], finding)
}

// explained files symptom under its cause, and reports whether there was one.
func (j *judge) explained(host, symptom string) bool {
	if cause := j.causes[host]; cause != nil {
		cause.Symptoms = append(cause.Symptoms, symptom)
		return true
	}
	if j.outage != nil {
		j.outage.Symptoms = append(j.outage.Symptoms, host+": "+symptom)
		return true
	}
	return false
}

// blameUnlessExplained is blame for a fault that can also be the effect of another.
func (j *judge) blameUnlessExplained(check, host, message, hint string) {
	if !j.explained(host, message) {
		j.blame(check, host, message, hint)
	}
}

func (j *judge) report() Report {
	r := Report{
		APIVersion: APIVersion, Kind: "HealthReport", Target: j.Target, Time: j.Time, Status: Healthy,
		API: j.API, Operation: j.Operation, Findings: []Finding{}, Etcd: j.etcdReport(), NotRead: j.certificatesNotRead(),
	}
	r.Nodes = j.nodeReports(r.Etcd.Members)
	r.FaultTolerance = j.faultTolerance()
	for _, finding := range j.findings {
		r.Findings = append(r.Findings, *finding)
	}
	gravity := map[Severity]int{SeverityError: 0, SeverityUnknown: 1, SeverityWarning: 2}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return gravity[a.Severity] - gravity[b.Severity] })
	if len(r.Findings) > 0 {
		r.Status = map[Severity]Status{SeverityError: Unhealthy, SeverityUnknown: Unknown, SeverityWarning: Healthy}[r.Findings[0].Severity]
	}
	return r
}

func (j *judge) faultTolerance() int {
	voters, live := j.members.Voters()
	tolerance := live - cluster.Majority(voters)
	if len(j.Nodes) > 0 {
		serving := 0
		for _, node := range j.Nodes {
			if node.APIServer.Probe.OK() {
				serving++
			}
		}
		tolerance = min(tolerance, serving-1)
	}
	if j.alarm != nil { // No write is served as it is.
		return 0
	}
	return max(tolerance, 0)
}

// count writes "1 voter" or "3 voters".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func list(names []string) string { return strings.Join(names, ", ") }

// grouped collects names under keys, and remembers the order in which the keys came.
type grouped struct {
	keys  []string
	names map[string][]string
}

func (g *grouped) add(key, name string) {
	if g.names == nil {
		g.names = map[string][]string{}
	}
	if g.names[key] == nil {
		g.keys = append(g.keys, key)
	}
	if !slices.Contains(g.names[key], name) {
		g.names[key] = append(g.names[key], name)
	}
}

// String writes "a (cp1, cp2); b (cp3)".
func (g *grouped) String() string {
	var parts []string
	for _, key := range g.keys {
		parts = append(parts, fmt.Sprintf("%s (%s)", key, list(g.names[key])))
	}
	return strings.Join(parts, "; ")
}
