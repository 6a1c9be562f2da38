package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func FuzzARecordIsReadOrNamedAsDamaged(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*.json")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(text))
	}
	f.Add(`{"version":2,"kind":"ScaleNodes","operation":{"summary":"scale","spec":{}}}`)
	f.Add(`{"version":1,"intent":{"kind":"ScaleMachines"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		record, err := Decode(text)
		if errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewer) {
			return
		}
		if err != nil {
			t.Fatalf("--abort would not know what to make of: %v", err)
		}
		stored, err := record.Encode(record.Operation)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Decode(stored); err != nil {
			t.Errorf("it is stored as %s, which cannot be read: %v", stored, err)
		}
	})
}
