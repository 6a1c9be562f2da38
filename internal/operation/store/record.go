package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Version is the format of the records that this release writes, and the newest that it reads.
const Version = 2

var (
	// ErrDamaged marks a record that no release can read.
	ErrDamaged = errors.New("the operation record is damaged")
	// ErrNewer marks a record that a later release wrote.
	ErrNewer = errors.New("upgrade kubectl-cp")
)

// Record is an operation that has begun and not ended.
type Record struct {
	// Request is the verb and the arguments that ask for this operation. The same ones resume it.
	Request []string `json:"request"`
	// Command is the whole command line that finishes it.
	Command   string          `json:"command"`
	Actor     string          `json:"actor"`
	Started   time.Time       `json:"started"`
	Operation *plan.Operation `json:"operation"`
}

// header says how to read the rest of a record.
type header struct {
	Version int       `json:"version"`
	Kind    plan.Kind `json:"kind"`
}

// Encode returns the record's stored form, with op as its operation.
func (r Record) Encode(op *plan.Operation) (string, error) {
	r.Operation = op
	encoded, err := json.Marshal(struct {
		header
		Record
	}{header{Version, op.Spec.Kind()}, r})
	return string(encoded), err
}

// Decode reads a record of any version up to [Version].
func Decode(text string) (*Record, error) {
	var h header
	err := unmarshal(text, &h)
	switch {
	case h.Version > Version:
		return nil, fmt.Errorf("the operation record has format version %d, and this release reads up to %d: %w",
			h.Version, Version, ErrNewer)
	case err != nil:
		return nil, err
	case h.Version < 1:
		return nil, fmt.Errorf("%w: it has format version %d", ErrDamaged, h.Version)
	}
	var record *Record
	if h.Version == 1 {
		record, err = decodeV1(text)
	} else {
		record, err = decodeCurrent(text, h.Kind)
	}
	if err != nil {
		return nil, err
	}
	if record.Operation == nil || record.Operation.Spec == nil || record.Operation.Summary == "" {
		return nil, fmt.Errorf("%w: it has no operation", ErrDamaged)
	}
	return record, nil
}

func decodeCurrent(text string, kind plan.Kind) (*Record, error) {
	spec, err := newSpec(kind)
	if err != nil {
		return nil, err
	}
	record := &Record{Operation: &plan.Operation{Spec: spec}}
	return record, unmarshal(text, record)
}

func unmarshal(text string, into any) error {
	err := json.Unmarshal([]byte(text), into)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}
