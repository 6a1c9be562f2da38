package plan

import (
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// RebootParams belong to [BeginReboot] and [RebootHost].
type RebootParams struct {
	// IfRequired leaves a host alone that says it needs no reboot.
	IfRequired bool
	// Timeout is how long the host may take to come back.
	Timeout time.Duration
	// Resumed is true if an earlier attempt may have told the host. No gate holds such a step up, so it only waits.
	// If the host turns out not to have been told, the step is forgotten, and so is planned and gated afresh.
	Resumed bool
}

// FlagsParams belong to the actions that reconfigure a component, and to [RevertFlags].
type FlagsParams struct {
	Change cluster.ComponentChange
	// Files holds the digest of each file that the host gets, by its path.
	Files map[string]string
}

// ConfigChange is a change of a KubeadmControlPlane's flags and files.
type ConfigChange struct {
	Changes []cluster.ComponentChange `json:"changes,omitempty"`
	// Digests holds the digest of each file that is written, by its path on the Machines.
	Digests map[string]string `json:"digests,omitempty"`
	// Difference is for people.
	Difference string `json:"difference"`
}
