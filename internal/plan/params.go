package plan

import (
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// These are the types of [Step.Params]. With them an action needs to know nothing of the kind of operation that it
// is part of. [SetMonitor] takes a [cluster.Monitor].

// ReplicasParams belong to [SetReplicas] and to the steps of a surge. The write fails unless the field holds From.
type ReplicasParams struct {
	Field    cluster.Field
	From, To int
}

// Step makes a step that writes the field.
func (p ReplicasParams) Step(action Action) Step {
	return Step{Action: action, Title: setFieldTitle(p.Field, p.To), Params: p}
}

// RolloutParams belong to [SetRolloutAfter].
type RolloutParams struct {
	Field cluster.Field
	After time.Time
	// WholeGroup is true if the controller then replaces every Machine, and so would wait for no handover.
	WholeGroup bool
	// Config, if set, is written to a KubeadmControlPlane in the same request.
	Config *ConfigChange
}

// Step makes the step that writes the field.
func (p RolloutParams) Step(drains []cluster.Machine) Step {
	title := setFieldTitle(p.Field, p.After.UTC().Format(time.RFC3339))
	if p.Config != nil {
		title = fmt.Sprintf("Give %s %s %s", p.Field.Kind, p.Field.Name, p.Config.Difference)
	}
	return Step{Action: SetRolloutAfter, Title: title, Params: p, Drains: drains, Irreversible: true}
}

func setFieldTitle(field cluster.Field, value any) string {
	return fmt.Sprintf("Set %s of %s %s to %v", field.Path, field.Kind, field.Name, value)
}

// EtcdServersParams belong to [SetEtcdServers] and [SetKubeadmEndpoints].
type EtcdServersParams struct{ URLs []string }

// WipeParams belong to [Reset] and [UninstallEtcd].
type WipeParams struct {
	// KeepData leaves etcd's data directory on the host.
	KeepData bool
}

// KubeletsParams belong to [VerifyKubelets].
type KubeletsParams struct {
	// Exempt names the nodes that are not waited for.
	Exempt []string
}

// RenewalParams belong to [RenewCertificates].
type RenewalParams struct {
	// Due lists files. If it is not empty, the renewal fails unless one of them changes.
	Due []string
	// BackupID is the same for every attempt at one renewal, so that only the first backs the old files up.
	BackupID string
}
