package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// MemberList is what `cp-etcd members` prints.
type MemberList struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Target     cluster.Target `json:"target"`
	health.EtcdReport
	Findings []health.Finding `json:"findings"`
}

// PrintMembers writes a report's etcd members, and the given findings.
func (t Terminal) PrintMembers(format Format, r *health.Report, findings []health.Finding) error {
	list := MemberList{
		APIVersion: health.APIVersion, Kind: "MemberList", Target: r.Target, EtcdReport: r.Etcd,
		Findings: append([]health.Finding{}, findings...),
	}
	return t.print(format, list, func(width int) string {
		sections := []string{heading(width, r.Target)}
		if len(r.Etcd.Members) > 0 {
			sections = append(sections, memberTable(r, format == Wide))
		}
		if len(r.Etcd.Views) > 1 {
			sections = append(sections, viewTable(r.Etcd.Views))
		}
		for _, finding := range findings {
			sections = append(sections, drawFinding(width, finding, format == Wide))
		}
		return strings.Join(sections, "\n")
	})
}

// mebibytes rounds up. A size of zero is not known.
func mebibytes(n int64) string {
	if n == 0 {
		return "-"
	}
	return fmt.Sprintf("%dMi", (n+1<<20-1)>>20)
}

func memberTable(r *health.Report, wide bool) string {
	header := []string{"MEMBER", "ID", "HOST", "ROLE", "ETCD", "SIZE"}
	if wide {
		header = append(header, "IN-USE", "QUOTA", "VERSION", "CERT", "PEER-URLS", "VIA")
	}
	var rows [][]string
	for _, m := range r.Etcd.Members {
		row := []string{orDash(m.Name), m.ID.String(), orDash(m.Host), m.Role, result(m.Result), mebibytes(m.DBSize)}
		if wide {
			quota := mebibytes(m.Quota)
			if m.QuotaGuessed {
				quota += "?"
			}
			row = append(row, mebibytes(m.DBInUse), quota, orDash(m.Version), certificateExpiry(r.Time, m.Certificate))
			row = append(row, orDash(strings.Join(m.PeerURLs, ",")), orDash(m.Via))
		}
		rows = append(rows, row)
	}
	return table(header, rows)
}

// viewTable sets the member lists side by side, with a row for each member that any of them has.
func viewTable(views []cluster.View) string {
	header, rows := []string{"SEEN BY"}, [][]string{{"cluster ID"}}
	var all []cluster.Member
	for _, view := range views {
		header, rows[0] = append(header, Clean(strings.Join(view.Holders, ", "))),
			append(rows[0], view.ClusterID.String())
		for _, m := range view.Members {
			if !slices.ContainsFunc(all, func(other cluster.Member) bool { return other.ID == m.ID }) {
				all = append(all, m)
			}
		}
	}
	slices.SortFunc(all, func(a, b cluster.Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	for _, member := range all {
		row := []string{Clean(cmp.Or(member.Name, member.ID.String()))}
		for _, view := range views {
			cell := bad("missing")
			i := slices.IndexFunc(view.Members, func(m cluster.Member) bool { return m.ID == member.ID })
			if i >= 0 {
				cell = Clean(strings.Join(view.Members[i].PeerURLs, ","))
				if view.Members[i].Learner {
					cell += " (learner)"
				}
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	return table(header, rows)
}
