package journal

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Clusters hold records like these, so the files must never be changed to suit the code.
// Repairs and changes to the balancer keep no record.
func TestAVersion1RecordDecodesWholeAndResumes(t *testing.T) {
	for kind, test := range map[plan.Kind]struct{ cluster, steps string }{
		plan.ScaleMachines:   {},
		plan.ReplaceMachines: {},
		plan.ReplaceWorkers:  {"capi 1", "lower-count/ wait/gone/old wait/verify"},
		plan.ScaleNodes: {
			"stacked 3; balancer; spare cp4; join cp4; backend cp4 down",
			"join/cp4 wait/healthy/cp4 lb-promote/cp4 drain/cp2 lb-withdraw/cp2 stop-apiserver/cp2 remove-member/cp2 reset/cp2 delete-node/cp2 lb-drop/cp2 wait/verify",
		},
		plan.ScaleEtcd: {
			"external 1 1; spare e2; installed e2; unstarted 10.0.0.102",
			"start-etcd/e2 promote-member/e2 repoint/cp1 wait/healthy/cp1 repoint-kubeadm/ move-leader/e1 remove-member/e1 retire-etcd/e1 wait/verify",
		},
	} {
		t.Run(string(kind), func(t *testing.T) {
			record := decodeWhole(t, "testdata/v1-"+string(kind)+".json")
			if record.Intent.Kind != kind {
				t.Fatalf("it is of kind %s", record.Intent.Kind)
			}
			if test.cluster == "" {
				return
			}
			s := scenario.Build(strings.Split(test.cluster, "; ")...).Snapshot()
			s.Groups = []cluster.Group{{UID: "pool", Replicas: 3, Machines: []cluster.Machine{{Name: "old", UID: "m1", MarkedForDeletion: true}, {Name: "new", UID: "m3", Available: true}}}}
			planner, err := plan.For(&record.Intent, s, health.Options{})
			if err != nil {
				t.Fatal(err)
			}
			steps, err := planner.Remaining()
			var keys []string
			for _, step := range steps {
				keys = append(keys, step.Key())
			}
			if got := strings.Join(keys, " "); got != test.steps {
				t.Errorf("got %s, %v\nwant %s", got, err, test.steps)
			}
		})
	}
}

func decodeWhole(t *testing.T, path string) *Record {
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	record, err := Decode(string(stored))
	if err != nil {
		t.Fatal(err)
	}
	again, _ := json.Marshal(record)
	var want, got map[string]any
	_, _ = json.Unmarshal(stored, &want), json.Unmarshal(again, &got)
	newFields := cmpopts.IgnoreMapEntries(func(key string, _ any) bool { return !strings.Contains(string(stored), `"`+key+`":`) })
	if diff := cmp.Diff(want, got, newFields); diff != "" {
		t.Error(diff)
	}
	return record
}

func TestDecodeRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 99, "intent": "of another shape"}`: "upgrade kubectl-cp",
		`{"version": 1, "intent": "of another shape"}`:  "damaged",
		`{"version": 1`:  "damaged",
		`{}`:             "damaged",
		`{"version": 1}`: "damaged",
		`null`:           "damaged",
	} {
		if _, err := Decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}
