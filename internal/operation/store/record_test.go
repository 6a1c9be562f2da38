package store

import (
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
// The simulation resumes many more, which the last release with version 1 wrote itself.
func TestAVersion1RecordMigratesAndResumes(t *testing.T) {
	for kind, test := range map[plan.Kind]struct{ cluster, steps string }{
		"ScaleMachines":   {},
		"ReplaceMachines": {},
		"ReplaceWorkers":  {"capi 1", "lower-count/ wait/gone/old wait/verify"},
		"ScaleNodes": {
			"stacked 3; balancer; spare cp4; join cp4; backend cp4 down",
			"join/cp4 wait/healthy/cp4 lb-promote/cp4 drain/cp2 lb-withdraw/cp2 stop-apiserver/cp2 " +
				"remove-member/cp2 reset/cp2 delete-node/cp2 lb-drop/cp2 wait/verify",
		},
		"ScaleEtcd": {
			"external 1 1; spare e2; installed e2; unstarted 10.0.0.102",
			"start-etcd/e2 promote-member/e2 repoint/cp1 wait/healthy/cp1 repoint-kubeadm/ move-leader/e1 " +
				"remove-member/e1 retire-etcd/e1 wait/verify",
		},
	} {
		t.Run(string(kind), func(t *testing.T) {
			record := migrate(t, "testdata/v1-"+string(kind)+".json")
			if record.Operation.Spec.Kind() != kind {
				t.Fatalf("it is of kind %s", record.Operation.Spec.Kind())
			}
			if test.cluster == "" {
				return
			}
			s := scenario.Build(strings.Split(test.cluster, "; ")...).Snapshot()
			s.Groups = []cluster.Group{
				{
					UID: "pool", Replicas: 3, Machines: []cluster.Machine{
						{Name: "old", UID: "m1", MarkedForDeletion: true}, {Name: "new", UID: "m3", Available: true},
					},
				},
			}
			steps, err := plan.For(record.Operation, s, health.Options{}).Remaining()
			var keys []string
			for _, step := range steps {
				keys = append(keys, step.Key())
			}
			got := strings.Join(keys, " ")
			if got != test.steps {
				t.Errorf("got %s, %v\nwant %s", got, err, test.steps)
			}
		})
	}
}

// migrate reads a record of version 1, and checks that it survives being stored in the present version.
func migrate(t *testing.T, path string) *Record {
	stored, readErr := os.ReadFile(path)
	record, err := Decode(string(stored))
	if err != nil {
		t.Fatal(readErr, err)
	}
	text, encodeErr := record.Encode(record.Operation)
	again, err := Decode(text)
	if err != nil {
		t.Fatal(encodeErr, err)
	}
	diff := cmp.Diff(record, again, cmpopts.EquateEmpty())
	if diff != "" {
		t.Error(diff)
	}
	return again
}

func TestDecodeRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 99, "op": "of another shape"}`: "upgrade kubectl-cp",
		`{"version": 1, "op": "of another shape"}`:  "damaged",
		`{"version": 1`:                        "damaged",
		`{}`:                                   "damaged",
		`{"version": 1}`:                       "damaged",
		`{"version": 2, "kind": "Teleport"}`:   "upgrade kubectl-cp",
		`{"version": 2, "kind": "ScaleNodes"}`: "damaged",
		`null`:                                 "damaged",
	} {
		_, err := Decode(text)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}
