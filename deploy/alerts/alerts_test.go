package alerts_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/alerttest"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestPromtoolAcceptsTheRules(t *testing.T) {
	alerttest.Promtool(t, "", "check", "rules", "rules.yaml")
	alerttest.Promtool(t, "", "test", "rules", "testdata/rules_test.yaml")
}

// The guard's own tests do the same for its group.
func TestTheRulesNameOnlyMetricsThatAreEmitted(t *testing.T) {
	snapshot := scenario.Build("stacked 3", "off cp3").Snapshot()
	snapshot.Nodes[0].Certificates = []cluster.Certificate{{Name: "a.crt", NotAfter: snapshot.Time.Add(time.Hour)}}
	snapshot.Etcd.Endpoints[0].Quota = cluster.DefaultQuota
	report := health.Evaluate(snapshot, health.Options{})
	var page strings.Builder
	if err := (ui.Terminal{Out: &page}).PrintReport(ui.Prometheus, &report); err != nil {
		t.Fatal(err)
	}
	groups := alerttest.Rules(t, "rules.yaml")
	if len(groups) != 2 {
		t.Errorf("there are %d groups, and tests for two", len(groups))
	}
	alerttest.Emitted(t, groups["kubectl-cp-health"], page.String())
	alerttest.Promtool(t, page.String(), "check", "metrics")
}

func read(t *testing.T, pattern string) string {
	t.Helper()
	var all []byte
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, text...)
	}
	return string(all)
}

func TestTheRulesNameOnlyChecksThatExist(t *testing.T) {
	checks := read(t, "../../pkg/health/checks*.go")
	for _, names := range regexp.MustCompile(`check[=!~]+"(.*?)"`).FindAllStringSubmatch(read(t, "rules.yaml"), -1) {
		for name := range strings.SplitSeq(names[1], "|") {
			if !strings.Contains(checks, `= "`+name+`"`) {
				t.Errorf("%s is no check", name)
			}
		}
	}
}

func TestEveryAlertFiresInATestAndIsInTheManual(t *testing.T) {
	tests, manual := read(t, "testdata/rules_test.yaml"), read(t, "../../docs/alerts.md")
	for _, rules := range alerttest.Rules(t, "rules.yaml") {
		for _, rule := range rules {
			if !strings.Contains(tests, `alertname="`+rule.Alert+`"`) {
				t.Errorf("%s fires in no test", rule.Alert)
			}
			if !strings.Contains(manual, "`"+rule.Alert+"`") {
				t.Errorf("docs/alerts.md lacks %s", rule.Alert)
			}
		}
	}
}
