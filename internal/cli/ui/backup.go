package ui

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/backup/trial"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// BackupList is the document that backup list prints.
type BackupList struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Location   string         `json:"location"`
	Items      []backup.Entry `json:"items"`
}

func backupSize(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%d KiB", (bytes+1023)>>10)
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// PrintBackups writes what a directory or a bucket holds.
func (t Terminal) PrintBackups(format Format, location string, entries []backup.Entry, now time.Time) error {
	if len(entries) == 0 && format.ForPeople() {
		t.Notify("There are no backups in " + location + ".")
		return nil
	}
	document := BackupList{health.APIVersion, "BackupList", location, append([]backup.Entry{}, entries...)}
	return t.print(format, document, func(int) string {
		header := []string{"NAME", "AGE", "SIZE", "STATE"}
		if format == Wide {
			header = append(header, "CA", "ETCD CLUSTER")
		}
		var rows [][]string
		for _, e := range entries {
			row := []string{Clean(e.Name), age(now, e.Time), backupSize(e.Size), backupState(e)}
			if format == Wide {
				row = append(row, orDash(e.CA), e.EtcdCluster.String())
			}
			rows = append(rows, row)
		}
		return table(header, rows)
	})
}

func backupState(e backup.Entry) string {
	switch {
	case !e.Verified:
		return warning("unverified")
	case !e.IsBackup():
		return "snapshot only"
	case e.Encrypted:
		return "encrypted"
	}
	return "unencrypted"
}

// PrintBackupReport writes the outcome of backup verify.
func (t Terminal) PrintBackupReport(format Format, r *trial.Report, now time.Time) error {
	return t.print(format, r, func(width int) string {
		sections := []string{paragraph(width, "", strong(Clean(r.Location))+" ("+backupSize(r.Size)+")")}
		if r.Revision > 0 {
			sections = append(sections, backupFacts(width, r, now, format == Wide))
		}
		if format == Wide && r.Manifest != nil {
			sections = append(sections, backupFiles(r.Manifest))
		}
		var remarks string
		for _, problem := range r.Problems {
			remarks += paragraph(width, bad("✗")+" ", capitalize(Clean(problem))+".")
		}
		for _, text := range r.Warnings {
			remarks += paragraph(width, warning("!")+" ", Clean(text)+".")
		}
		if remarks != "" {
			sections = append(sections, remarks)
		}
		verdict := good("Restorable:") + " every checksum matches, and etcd restored the data."
		if !r.Restorable {
			verdict = bad("Not restorable.")
		}
		return strings.Join(append(sections, paragraph(width, "", verdict)), "\n")
	})
}

func backupFacts(width int, r *trial.Report, now time.Time, wide bool) (text string) {
	line := func(label, format string, args ...any) {
		text += paragraph(width, fmt.Sprintf("%-12s", label+":"), Clean(fmt.Sprintf(format, args...)))
	}
	if m := r.Manifest; m != nil {
		taken := m.Time.UTC().Format(time.DateTime + " MST")
		line("Taken", "%s (%s ago), from %s", taken, age(now, m.Time), m.Etcd.Source)
		name := cmp.Or(strings.Trim(m.Cluster.Namespace+"/"+m.Cluster.Name, "/"), m.Cluster.Endpoint, "unnamed")
		line("Cluster", "%s, Kubernetes %s, CA %.19s", name, cmp.Or(m.Cluster.KubernetesVersion, "?"), m.Cluster.CA)
		line("etcd", "%s, cluster %s, %s", m.Etcd.Version, m.Etcd.ClusterID, plural(len(m.Etcd.Members), "member"))
		var hosts []string
		for _, h := range m.Hosts {
			hosts = append(hosts, h.Name+" ("+plural(len(h.Files), "file")+")")
		}
		line("Hosts", "%s", strings.Join(hosts, ", "))
	}
	line("Data", "%s at revision %d, in %s", plural(r.Keys, "key"), r.Revision, backupSize(r.DatabaseSize))
	if len(r.Objects) > 0 {
		line("Objects", "%s", objectCounts(r.Objects, wide))
	}
	for _, use := range r.Encryption {
		line("Encrypted", "%s with %s, of which the backup's keys decrypt %d",
			plural(use.Objects, "object"), use.Key, use.Decrypted)
	}
	return text
}

// objectCounts names the resources by which an operator knows a cluster, or with wide all of them.
func objectCounts(objects map[string]int, wide bool) string {
	names := []string{"nodes", "namespaces", "pods", "deployments", "statefulsets", "secrets", "configmaps",
		"persistentvolumes"}
	names = slices.DeleteFunc(names, func(name string) bool { return objects[name] == 0 })
	if wide || len(names) == 0 {
		names = slices.Sorted(maps.Keys(objects))
	}
	var counts []string
	for _, name := range names {
		counts = append(counts, fmt.Sprintf("%s %d", name, objects[name]))
	}
	if others := len(objects) - len(names); others > 0 {
		counts = append(counts, "and "+plural(others, "other resource"))
	}
	return strings.Join(counts, ", ")
}

func backupFiles(m *backup.Manifest) string {
	var rows [][]string
	for _, h := range m.Hosts {
		for _, file := range h.Files {
			rows = append(rows, []string{Clean(h.Name), fmt.Sprintf("%04o", uint32(file.Mode)), Clean(file.Path)})
		}
	}
	return table([]string{"HOST", "MODE", "FILE"}, rows)
}

// lastBackup is the line of a health report on the last good backup, if one is recorded.
func lastBackup(width int, r *health.Report) string {
	if r.Backups == nil || r.Backups.Last == nil {
		return ""
	}
	last := r.Backups.Last
	// The backup's own name says no more than its age does.
	where := last.Location[:max(strings.LastIndexAny(last.Location, `/\`), 0)]
	if last.Host != "" {
		where += " on " + last.Host
	}
	return paragraph(width, "Last backup: ", age(r.Time, last.Time)+" ago, in "+Clean(where))
}
