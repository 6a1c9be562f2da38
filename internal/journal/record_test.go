package journal

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// Clusters hold records like this one, so the file must never be changed to suit the code.
func TestAVersion1RecordDecodesWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.json")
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
}

func TestDecodeRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 99, "intent": "of another shape"}`: "upgrade kubectl-cp",
		`{"version": 1, "intent": "of another shape"}`:  "damaged",
		`{"version": 1`: "damaged",
		`{}`:            "damaged",
		`null`:          "damaged",
	} {
		if _, err := Decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}
