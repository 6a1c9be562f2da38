package plan

import (
	"cmp"
	"fmt"
	"time"
)

// LapsedLease describes a leader that has missed its renewals, and is empty when there is none. A leader that could
// not reach its apiserver exits when two thirds of its Lease have run out, well before the Lease counts as a fault.
// An operation that ended in between would leave a cluster that is about to be unhealthy. A Lease that is
// much older is for the health checks to judge.
func (s *State) LapsedLease() string {
	for _, lease := range s.Leases {
		age := cmp.Or(lease.Read, s.Time).Sub(lease.Renewed)
		if age > lease.Duration/2 && age < 2*lease.Duration {
			return fmt.Sprintf("%s has not renewed its Lease for %s", lease.Component, age.Round(time.Second))
		}
	}
	return ""
}
