// Package lb is the interface to an API load balancer, and the rule for which state each of its
// backends should have.
package lb

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// DrainedAnnotation on a Node or Machine records that its backend was disabled on purpose.
const DrainedAnnotation = "kubectl-cp/lb-drained"

// State is what a backend is to be.
type State string

// The states.
const (
	// Up lets the backend have connections, as far as the balancer's own monitor agrees.
	Up State = "up"
	// Down keeps it in the pool and gives it no new connections. Open ones go on.
	Down State = "down"
	// Closed is Down, with the open connections ended if the balancer can do that.
	Closed State = "closed"
	// Absent takes it out of the pool.
	Absent State = "absent"
)

// Balancer is one pool of apiservers. Its methods return once the change is in force and would
// survive the balancer's restart. Repeating a call is harmless, also after an error.
//
// It decides nothing: which backend may change, and when, is up to the caller.
type Balancer interface {
	// Read returns the pool and its monitor. The result's Answer is OK.
	Read(ctx context.Context) (*cluster.Balancer, error)
	// Set gives the backend at that address and port a state, adding it under its name if need be.
	// A backend that is added as Down never gets a connection.
	Set(ctx context.Context, backend cluster.Backend, state State) error
	// SetMonitor replaces the health check. If the new one is rejected, the old one stays.
	SetMonitor(ctx context.Context, monitor cluster.Monitor) error
}
