// Package alerttest holds the alerting rules against the metrics that the code emits.
package alerttest

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/programs"
)

// Rule is one alerting rule.
type Rule struct {
	Alert, Expr string
	Annotations map[string]string
}

// Rules returns the rules of each group of a file.
func Rules(t testing.TB, file string) map[string][]Rule {
	t.Helper()
	var document struct {
		Groups []struct {
			Name  string
			Rules []Rule
		}
	}
	text, err := os.ReadFile(file)
	if err == nil {
		err = yaml.Unmarshal(text, &document)
	}
	if err != nil {
		t.Fatal(err)
	}
	groups := map[string][]Rule{}
	for _, group := range document.Groups {
		groups[group.Name] = group.Rules
	}
	return groups
}

var (
	selector = regexp.MustCompile(`(kubectl_cp_\w+)(\{[^}]*\})?`)
	matched  = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)"`)
	shown    = regexp.MustCompile(`\$labels\.(\w+)`)
)

// Emitted fails the test unless the page has each metric that the rules name, with each label that they use.
func Emitted(t testing.TB, rules []Rule, page string) {
	t.Helper()
	if len(rules) == 0 {
		t.Fatal("there are no rules")
	}
	for _, rule := range rules {
		selectors := selector.FindAllStringSubmatch(rule.Expr, -1)
		if len(selectors) == 0 {
			t.Errorf("%s names no metric of ours", rule.Alert)
		}
		for _, used := range selectors {
			sample := regexp.MustCompile(`(?m)^` + used[1] + `[{ ].*`).FindString(page)
			if sample == "" {
				t.Errorf("%s names %s, which is not emitted", rule.Alert, used[1])
				continue
			}
			labels := slices.Concat(matched.FindAllStringSubmatch(used[2], -1),
				shown.FindAllStringSubmatch(rule.Annotations["summary"], -1))
			for _, label := range labels {
				if !regexp.MustCompile(`[{,]` + label[1] + `="`).MatchString(sample) {
					t.Errorf("%s uses the label %s, which is not in %s", rule.Alert, label[1], sample)
				}
			}
		}
	}
}

// Promtool runs Prometheus's own tool, which must succeed.
func Promtool(t testing.TB, input string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), programs.Need(t, "promtool"), args...)
	command.Stdin = strings.NewReader(input)
	if out, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}
