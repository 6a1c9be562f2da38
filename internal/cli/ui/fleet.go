package ui

import (
	"fmt"
	"strconv"
	"sync"

	"charm.land/bubbles/v2/progress"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// ReportList is the health of several clusters.
type ReportList struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Status is the worst of the clusters', and Unknown if there are none.
	Status health.Status   `json:"status"`
	Items  []health.Report `json:"items"`
	// Error says why the Clusters could not be listed.
	Error string `json:"error,omitempty"`
}

// NewReportList sums reports up.
func NewReportList(reports []health.Report) *ReportList {
	list := &ReportList{
		APIVersion: health.APIVersion, Kind: "HealthReportList", Status: health.Healthy,
		Items: append([]health.Report{}, reports...),
	}
	counts := list.counts()
	if counts[health.Unhealthy] > 0 {
		list.Status = health.Unhealthy
	} else if counts[health.Unknown] > 0 || len(reports) == 0 {
		list.Status = health.Unknown
	}
	return list
}

func (l *ReportList) counts() map[health.Status]int {
	counts := map[health.Status]int{}
	for _, r := range l.Items {
		counts[r.Status]++
	}
	return counts
}

// PrintReports writes a row for each cluster.
func (t Terminal) PrintReports(format Format, list *ReportList) error {
	if list.Error != "" {
		t.Notify("error: " + list.Error)
		if format.ForPeople() {
			return nil
		}
	}
	return t.print(format, list, func(int) string {
		if format == Prometheus {
			return metrics(list.Items)
		}
		if len(list.Items) == 0 {
			return "No Clusters found.\n"
		}
		var rows [][]string
		for _, r := range list.Items {
			voters, tolerance := fmt.Sprintf("%d/%d", r.Etcd.LiveVoters, r.Etcd.Voters), strconv.Itoa(r.FaultTolerance)
			if toleranceIsHidden(&r) {
				voters, tolerance = "-", "-"
			}
			rows = append(rows, []string{
				Clean(r.Target.Namespace), Clean(r.Target.Name), status(r.Status), strconv.Itoa(len(r.Nodes)),
				voters, tolerance, firstFinding(r.Findings, format == Wide),
			})
		}
		counts := list.counts()
		return table([]string{"NAMESPACE", "CLUSTER", "STATUS", "NODES", "VOTERS", "TOLERATES", "FINDING"}, rows) +
			fmt.Sprintf("\n%s: %d healthy, %d unhealthy, %d unknown.\n", plural(len(list.Items), "Cluster"),
				counts[health.Healthy], counts[health.Unhealthy], counts[health.Unknown])
	})
}

func firstFinding(findings []health.Finding, wide bool) string {
	if len(findings) == 0 {
		return "-"
	}
	text := findings[0].Subject + ": " + findings[0].Check
	if wide {
		text += ": " + findings[0].Message
	}
	if len(findings) > 1 {
		text += fmt.Sprintf(" (+%d)", len(findings)-1)
	}
	return Clean(text)
}

// Bar draws a progress bar, if there is a terminal to draw it on. Call advance once for each of
// the total, from any goroutine; the last call erases the bar.
func (t Terminal) Bar(total int, noun string) (advance func()) {
	if !isTerminal(t.Err) {
		return func() {}
	}
	var (
		mu   sync.Mutex
		done = -1
		bar  = progress.New(progress.WithWidth(40), progress.WithColors(lipgloss.Green), progress.WithoutPercentage())
	)
	advance = func() {
		mu.Lock()
		defer mu.Unlock()
		done++
		_, _ = fmt.Fprint(t.Err, "\r"+ansi.EraseEntireLine)
		if done < total {
			_ = t.show(t.Err, func(int) string {
				return fmt.Sprintf("%s %d of %s", bar.ViewAs(float64(done)/float64(total)), done, plural(total, noun))
			})
		}
	}
	advance()
	return advance
}
