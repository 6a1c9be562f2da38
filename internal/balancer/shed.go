package balancer

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Shedder is a balancer that can move clients off a drained backend between their requests.
type Shedder interface {
	// Shed takes a moment, closes only what it can close unnoticed, and leaves the rest open.
	Shed(ctx context.Context, backend cluster.Backend)
}
