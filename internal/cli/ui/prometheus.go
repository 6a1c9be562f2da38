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

// metrics writes the text exposition format, without timestamps, which the node exporter refuses.
func metrics(reports []health.Report) string {
	var families []*family
	gauge := func(name, help string) *family {
		families = append(families, &family{name: "kubectl_cp_" + name, help: help, values: map[string]int64{}})
		return families[len(families)-1]
	}
	var (
		verdicts  = gauge("status", "1 for the verdict that holds.")
		checked   = gauge("checked_timestamp_seconds", "When the control plane was checked.")
		tolerance = gauge("fault_tolerance", "How many more hosts can fail.")
		findings  = gauge("findings", "Findings by check and subject.")
		component = gauge("component_up", "Whether a component answered well. Absent when it could not be asked.")
		member    = gauge("etcd_member_up", "Whether an etcd member answered well. Absent when it could not be asked.")
		size      = gauge("etcd_db_size_bytes", "The size of a member's database.")
		quota     = gauge("etcd_quota_bytes", "The size at which a member refuses writes.")
		backedUp  = gauge("last_backup_timestamp_seconds", "When the last good backup was taken.")
		storage   = gauge("storage_size_bytes", "The size of the database, on another distribution than kubeadm.")
		expires   = gauge("certificate_expiry_timestamp_seconds",
			"When the first of a node's certificates that were read expires.")
	)
	for _, r := range reports {
		with := func(labels ...string) []string {
			return append([]string{"cluster", cmp.Or(r.Target.Name, r.Target.Context, r.Target.Server),
				"namespace", r.Target.Namespace}, labels...)
		}
		for _, s := range []health.Status{health.Healthy, health.Unhealthy, health.Unknown} {
			verdicts.add(flag(r.Status == s), with("status", string(s))...)
		}
		checked.add(r.Time.Unix(), with()...)
		if !toleranceIsHidden(&r) {
			tolerance.add(int64(r.FaultTolerance), with()...)
		}
		if r.Distribution != nil && r.Distribution.DBSize > 0 {
			storage.add(r.Distribution.DBSize, with()...)
		}
		if r.Backups != nil && r.Backups.Last != nil {
			backedUp.add(r.Backups.Last.Time.Unix(), with()...)
		}
		for _, f := range r.Findings {
			findings.add(1, with("check", f.Check, "severity", string(f.Severity), "subject", f.Subject)...)
		}
		for _, n := range r.Nodes {
			component.addResult(n.APIServer, with("node", n.Name, "component", "kube-apiserver")...)
			component.addResult(n.ControllerManager, with("node", n.Name, "component", "kube-controller-manager")...)
			component.addResult(n.Scheduler, with("node", n.Name, "component", "kube-scheduler")...)
			component.addResult(n.Kubelet, with("node", n.Name, "component", "kubelet")...)
			if n.Certificate != nil {
				expires.add(n.Certificate.NotAfter.Unix(), with("node", n.Name)...)
			}
		}
		for _, m := range r.Etcd.Members {
			labels := []string{"member", cmp.Or(m.Host, m.Name), "id", m.ID.String()}
			member.addResult(m.Result, with(labels...)...)
			if m.DBSize > 0 {
				size.add(m.DBSize, with(labels...)...)
			}
			if m.Quota > 0 && !m.QuotaGuessed {
				quota.add(m.Quota, with(labels...)...)
			}
		}
	}
	return exposition(families)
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
