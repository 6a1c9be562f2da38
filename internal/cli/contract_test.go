package cli

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/backup/trial"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func updating() bool { return os.Getenv("UPDATE") == "1" }

// everyCommand names the commands as they are typed under kubectl, and install as it is under clusterctl.
func everyCommand() []*cobra.Command {
	var all []*cobra.Command
	a := &app{prefix: "kubectl cp-"}
	for _, verb := range a.verbs() {
		root := a.rootCommand(verb)
		all = append(all, root)
		for _, sub := range root.Commands() {
			all = append(append(all, sub), sub.Commands()...)
		}
	}
	install, _, _ := (&app{prefix: "clusterctl cp "}).rootCommand("").Find([]string{"install"})
	return append(all, install)
}

func jsonFields(path string, t reflect.Type) (lines []string) {
	own := reflect.PointerTo(t)
	switch {
	case own.Implements(reflect.TypeFor[json.Marshaler]()), own.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " string"}
	case t.Kind() == reflect.Pointer:
		return jsonFields(path, t.Elem())
	case t.Kind() == reflect.Slice:
		return jsonFields(path+"[]", t.Elem())
	case t.Kind() == reflect.Map:
		return jsonFields(path+".*", t.Elem())
	case t.Kind() != reflect.Struct:
		return []string{path + " " + t.Kind().String()}
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			lines = append(lines, jsonFields(path, field.Type)...)
		} else if field.IsExported() && name != "-" {
			lines = append(lines, jsonFields(path+"."+cmp.Or(name, field.Name), field.Type)...)
		}
	}
	return lines
}

// Scripts rest on every line of the file, so UPDATE=1 adds lines and never takes one away.
func TestCommandsFlagsAndJSONFieldsOnlyGrow(t *testing.T) {
	const path = "testdata/contract.txt"
	have := commandsAndFlags()
	for kind, document := range map[string]any{
		"HealthReport": health.Report{}, "HealthReportList": ui.ReportList{}, "Operation": operation.Result{},
		"BalancerStatus": ui.PoolStatus{}, "MemberList": ui.MemberList{}, "RolloutReport": rollout.Report{},
		"BackupList": ui.BackupList{}, "BackupReport": trial.Report{},
	} {
		have = append(have, jsonFields("json "+kind, reflect.TypeOf(document))...)
	}
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(stored), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range promised {
		if !slices.Contains(have, line) {
			t.Errorf("a release has promised this, and it is gone: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, have))))
	upToDate(t, path, strings.Join(all, "\n")+"\n")
}

func commandsAndFlags() (have []string) {
	for _, command := range everyCommand() {
		have = append(have, command.CommandPath())
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if groupOf(flag) == kubectlFlags &&
				!slices.Contains([]string{"kubeconfig", "context", "namespace"}, flag.Name) {
				return // They change with kubectl.
			}
			have = append(have, fmt.Sprintf("%s --%s %s", command.CommandPath(), flag.Name, flag.Value.Type()))
			if flag.Shorthand != "" {
				have = append(have, fmt.Sprintf("%s -%s is --%s", command.CommandPath(), flag.Shorthand, flag.Name))
			}
			choice, ok := flag.Value.(interface{ words() string })
			if ok {
				for word := range strings.SplitSeq(choice.words(), ", ") {
					have = append(have, fmt.Sprintf("%s --%s=%s", command.CommandPath(), flag.Name, word))
				}
			}
		})
	}
	return have
}

func upToDate(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	if updating() {
		err = os.WriteFile(path, []byte(want), 0o644)
	} else if string(got) != want {
		t.Errorf("%s is out of date: run make docs", path)
	}
	if err != nil {
		t.Fatal(err)
	}
}
