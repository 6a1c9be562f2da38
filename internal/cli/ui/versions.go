package ui

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
)

// PrintVersions writes the version of everything, and what could come next.
func (t Terminal) PrintVersions(format Format, o upgrade.Overview) error {
	return t.print(format, o, func(width int) string {
		var rows [][]string
		for _, h := range o.Hosts {
			rows = append(rows, []string{
				Clean(h.Name), h.Role, orDash(h.APIServer), orDash(h.ControllerManager), orDash(h.Scheduler),
				orDash(h.Etcd), orDash(h.Kubelet), orDash(h.Runtime),
			})
		}
		var text strings.Builder
		text.WriteString(heading(width, o.Target) + "\n")
		text.WriteString(fittedTable(width, []string{
			"HOST", "ROLE", "APISERVER", "CONTROLLERS", "SCHEDULER", "ETCD", "KUBELET", "RUNTIME",
		}, rows, 0, "Runtime of "))
		facts := []string{"kubeadm-config: " + Clean(cmp.Or(o.Configured, "none"))}
		for _, addon := range o.Addons {
			facts = append(facts, Clean(addon.Name+": "+addon.Version))
		}
		text.WriteString("\n" + paragraph(width, "", strings.Join(facts, ", ")))
		if len(o.Next) > 0 {
			text.WriteString("\n" + strong("What could come next") + "\n")
		}
		for _, option := range o.Next {
			text.WriteString(paragraph(width, "  ", Clean(option.Summary)+":") + "    " + Clean(option.Command) + "\n")
		}
		return text.String()
	})
}

func drawReadiness(checks []plan.Check, width int) string {
	var text strings.Builder
	for _, check := range checks {
		result := fmt.Sprintf("%-11s", check.Result)
		if check.Result == plan.CheckPassed {
			result = good(result)
		} else {
			result = warning(result)
		}
		text.WriteString(paragraph(width, fmt.Sprintf("%-9s %s ", check.Name, result), Clean(check.Detail)))
	}
	return text.String()
}
