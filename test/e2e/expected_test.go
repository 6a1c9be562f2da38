//go:build e2e

package e2e

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// comesWithTheLab reports whether a warning is about what the profiles have on purpose, or about the machine that runs
// them. A summary leaves those out. The same check counts as soon as it names anything else.
func comesWithTheLab(f health.Finding) bool {
	if f.Severity != health.SeverityWarning {
		return false
	}
	switch f.Check {
	case health.CheckKubeadmDrift:
		return namesOnlyTheLabsEdits(f.Message)
	case health.CheckSingleNode: // The lived-in profiles pin a worker to cp1, and Kubespray names one node.
		clients := strings.TrimPrefix(f.Message, "no other apiserver is known to ")
		return f.Subject == "cp1" && clients == "the kubelet on w1" ||
			clients == "the ConfigMap cluster-info; the ConfigMap kubeadm-config"
	case health.CheckServingNames: // customizeForJoin puts this name in kubeadm-config.
		return strings.HasSuffix(f.Message, " lacks other.example.com")
	case health.CheckDisk: // A test's own file systems are smaller than the machine's.
		return regexp.MustCompile(`free of \d{5,} MiB`).MatchString(f.Message)
	case health.CheckEtcdSlowDisk, health.CheckEtcdSlowPeers, health.CheckEtcdElections, health.CheckThrottling:
		return true // These follow from the machine's load, and from what earlier tests did.
	}
	return false
}

func namesOnlyTheLabsEdits(message string) bool {
	edits := []string{
		"$GOGC", "--audit-log-maxbackup", "--audit-log-maxsize", "--audit-log-path", "--audit-policy-file",
		"the mount " + lab.AuditPolicy, "the mount " + path.Dir(lab.AuditLog), "--quota-backend-bytes",
		lab.BalancerAddress(), // customizeForJoin takes this name out of kubeadm-config.
	}
	for _, match := range regexp.MustCompile(`\((.*?)\)`).FindAllStringSubmatch(message, -1) {
		for named := range strings.SplitSeq(match[1], ", ") {
			if !slices.Contains(edits, named) {
				return false
			}
		}
	}
	return true
}
