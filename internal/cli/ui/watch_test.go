package ui

import (
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestALongReportLeavesRoomForARecovery(t *testing.T) {
	warning := health.Finding{Severity: health.SeverityWarning, Message: "edited", Hint: "record it"}
	d := dashboard{
		report: &health.Report{Status: health.Healthy, Findings: slices.Repeat([]health.Finding{warning}, 20)},
		log:    []string{"fifth", "fourth", "third", "second", "the first change"},
		width:  80,
		height: 24,
	}
	screen := d.View().Content
	if !strings.Contains(screen, "the first change") || strings.Count(screen, "\n") != d.height-1 {
		t.Error(screen)
	}
}
