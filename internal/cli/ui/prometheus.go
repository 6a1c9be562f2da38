package ui

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// family is one metric's samples. The text format wants them together, and no series twice.
type family struct {
	name, help string
	series     []string
	values     map[string]int64
}

func (f *family) add(value int64, labels ...string) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	var pairs []string
	for i := 0; i < len(labels); i += 2 {
		pairs = append(pairs, labels[i]+`="`+escape.Replace(Clean(labels[i+1]))+`"`)
	}
	key := strings.Join(pairs, ",")
	_, seen := f.values[key]
	if !seen {
		f.series = append(f.series, key)
	}
	f.values[key] += value
}

// addResult adds nothing for a probe that could not be made.
func (f *family) addResult(result health.Result, labels ...string) {
	if result == health.ResultOK || result == health.ResultFailed {
		f.add(flag(result == health.ResultOK), labels...)
	}
}

func flag(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// gauges are the metrics of all reports.
type gauges struct {
	all                                    []*family
	verdicts, checked, tolerance, findings *family
	component, member, size, quota         *family
	backedUp, storage, expires             *family
}

func newGauges() *gauges {
	g := &gauges{}
	gauge := func(name, help string) *family {
		g.all = append(g.all, &family{name: "kubectl_cp_" + name, help: help, values: map[string]int64{}})
		return g.all[len(g.all)-1]
	}
	g.verdicts = gauge("status", "1 for the verdict that holds.")
	g.checked = gauge("checked_timestamp_seconds", "When the control plane was checked.")
	g.tolerance = gauge("fault_tolerance", "How many more hosts can fail.")
	g.findings = gauge("findings", "Findings by check and subject.")
	g.component = gauge("component_up", "Whether a component answered well. Absent when it could not be asked.")
	g.member = gauge("etcd_member_up", "Whether an etcd member answered well. Absent when it could not be asked.")
	g.size = gauge("etcd_db_size_bytes", "The size of a member's database.")
	g.quota = gauge("etcd_quota_bytes", "The size at which a member refuses writes.")
	g.backedUp = gauge("last_backup_timestamp_seconds", "When the last good backup was taken.")
	g.storage = gauge("storage_size_bytes", "The size of the database, on another distribution than kubeadm.")
	g.expires = gauge("certificate_expiry_timestamp_seconds",
		"When the first of a node's certificates that were read expires.")
	return g
}

// metrics writes the text exposition format, without timestamps, which the node exporter refuses.
func metrics(reports []health.Report) string {
	g := newGauges()
	for _, r := range reports {
		g.addCluster(&r)
		g.addNodes(&r)
		g.addMembers(&r)
	}
	return exposition(g.all)
}

// labelsOf puts the cluster's labels before the given names and values.
func labelsOf(r *health.Report, labels ...string) []string {
	name := cmp.Or(r.Target.Name, r.Target.Context, r.Target.Server)
	return append([]string{"cluster", name, "namespace", r.Target.Namespace}, labels...)
}

func (g *gauges) addCluster(r *health.Report) {
	for _, s := range []health.Status{health.Healthy, health.Unhealthy, health.Unknown} {
		g.verdicts.add(flag(r.Status == s), labelsOf(r, "status", string(s))...)
	}
	g.checked.add(r.Time.Unix(), labelsOf(r)...)
	if !toleranceIsHidden(r) {
		g.tolerance.add(int64(r.FaultTolerance), labelsOf(r)...)
	}
	if r.Distribution != nil && r.Distribution.DBSize > 0 {
		g.storage.add(r.Distribution.DBSize, labelsOf(r)...)
	}
	if r.Backups != nil && r.Backups.Last != nil {
		g.backedUp.add(r.Backups.Last.Time.Unix(), labelsOf(r)...)
	}
	for _, f := range r.Findings {
		g.findings.add(1, labelsOf(r, "check", f.Check, "severity", string(f.Severity), "subject", f.Subject)...)
	}
}

func (g *gauges) addNodes(r *health.Report) {
	for _, n := range r.Nodes {
		add := func(component string, result health.Result) {
			g.component.addResult(result, labelsOf(r, "node", n.Name, "component", component)...)
		}
		add("kube-apiserver", n.APIServer)
		add("kube-controller-manager", n.ControllerManager)
		add("kube-scheduler", n.Scheduler)
		add("kubelet", n.Kubelet)
		if n.Certificate != nil {
			g.expires.add(n.Certificate.NotAfter.Unix(), labelsOf(r, "node", n.Name)...)
		}
	}
}

func (g *gauges) addMembers(r *health.Report) {
	for _, m := range r.Etcd.Members {
		labels := labelsOf(r, "member", cmp.Or(m.Host, m.Name), "id", m.ID.String())
		g.member.addResult(m.Result, labels...)
		if m.DBSize > 0 {
			g.size.add(m.DBSize, labels...)
		}
		if m.Quota > 0 && !m.QuotaGuessed {
			g.quota.add(m.Quota, labels...)
		}
	}
}

func exposition(families []*family) string {
	var out strings.Builder
	for _, f := range families {
		fmt.Fprintf(&out, "# HELP %s %s\n# TYPE %s gauge\n", f.name, f.help, f.name)
		for _, series := range f.series {
			fmt.Fprintf(&out, "%s{%s} %d\n", f.name, series, f.values[series])
		}
	}
	return out.String()
}
