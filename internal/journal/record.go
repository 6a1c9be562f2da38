// Package journal keeps a cluster's lock and its unfinished operation in one Lease, so that one
// compare-and-swap covers both.
package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Version is the format of the records that this release writes, and the newest that it reads.
const Version = 1

const (
	// annotation holds the record on the Lease.
	annotation = "kubectl-cp/intent"
	// label tells our Leases from the thousands that a cluster may have.
	label = "kubectl-cp/journal"
)

// Record is an operation that has begun and not ended.
type Record struct {
	Version int `json:"version"`
	// Command is the command line that finishes it.
	Command string      `json:"command"`
	Actor   string      `json:"actor"`
	Started time.Time   `json:"started"`
	Intent  plan.Intent `json:"intent"`
}

var (
	// ErrDamaged marks a record that no release can read.
	ErrDamaged = errors.New("the operation record is damaged")
	// ErrNewer marks a record that a later release wrote.
	ErrNewer = errors.New("upgrade kubectl-cp")
)

// Decode reads a record of any version up to [Version].
func Decode(text string) (*Record, error) {
	var header struct{ Version int }
	if err := json.Unmarshal([]byte(text), &header); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if header.Version > Version {
		return nil, fmt.Errorf("the operation record has format version %d, and this release reads up to %d: %w",
			header.Version, Version, ErrNewer)
	}
	if header.Version < 1 {
		return nil, fmt.Errorf("%w: it has format version %d", ErrDamaged, header.Version)
	}
	record := &Record{}
	if err := json.Unmarshal([]byte(text), record); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if record.Intent.Kind == "" {
		return nil, fmt.Errorf("%w: it names no kind of operation", ErrDamaged)
	}
	return record, nil
}
