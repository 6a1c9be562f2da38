package balancer

import (
	"reflect"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Merge combines pools that should be identical. A backend is enabled if any pool has it
// enabled, and healthy only if every pool says so.
func Merge(pools ...[]cluster.Backend) []cluster.Backend {
	merged := []cluster.Backend{}
	for _, backend := range slices.Concat(pools...) {
		i := slices.IndexFunc(merged, func(b cluster.Backend) bool { return SameEndpoint(b, backend) })
		if i < 0 {
			merged = append(merged, backend)
		} else {
			merged[i] = combine(merged[i], backend)
		}
	}
	for i, backend := range merged {
		for _, pool := range pools {
			if !slices.ContainsFunc(pool, func(b cluster.Backend) bool { return SameEndpoint(b, backend) }) {
				merged[i].Partial = true
				merged[i].Health = worse(backend.Health, cluster.Unknown)
			}
		}
	}
	return merged
}

// MergeMonitors returns the monitor that all have, or one of the type "Mixed" if they differ.
func MergeMonitors(monitors []*cluster.Monitor) *cluster.Monitor {
	for _, monitor := range monitors {
		if !reflect.DeepEqual(monitor, monitors[0]) {
			return &cluster.Monitor{Type: "Mixed"}
		}
	}
	return monitors[0]
}

func combine(a, b cluster.Backend) cluster.Backend {
	a.Partial = a.Partial || b.Partial || a.Enabled != b.Enabled
	a.Enabled = a.Enabled || b.Enabled
	a.Health = worse(a.Health, b.Health)
	if a.Connections != nil && b.Connections != nil {
		a.Connections = new(*a.Connections + *b.Connections)
	} else {
		a.Connections = nil
	}
	return a
}

func worse(a, b cluster.State) cluster.State {
	if a == cluster.OK || b == cluster.Failed {
		return b
	}
	return a
}
