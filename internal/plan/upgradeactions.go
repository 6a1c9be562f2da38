package plan

import (
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// The actions of an upgrade. Each takes [UpgradeParams].
const (
	// FetchPrograms, FetchImages, CheckUpgrade and EndUpgrade work on all of [UpgradeParams.Hosts] at once.
	FetchPrograms Action = "fetch-programs"
	FetchImages   Action = "fetch-images"
	CheckUpgrade  Action = "check-upgrade"
	EndUpgrade    Action = "end-upgrade"
	// UpgradeMember, InstallManifests and UpgradeKubelet put back by themselves what does not even start.
	UpgradeMember    Action = "upgrade-member"
	RevertMember     Action = "revert-member"
	InstallManifests Action = "install-manifests"
	RevertManifests  Action = "revert-manifests"
	UpgradeKubelet   Action = "upgrade-kubelet"
	RevertKubelet    Action = "revert-kubelet"
	VerifyManifests  Action = "verify-manifests"
	RunKubeadm       Action = "kubeadm-upgrade"
	UpgradeAddon     Action = "upgrade-addon"
	// UpgradeKubeletAndPods is UpgradeKubelet for a new minor release on a control-plane node. Such a kubelet computes
	// other IDs for the static pods, and so replaces them all, with a second's grace.
	UpgradeKubeletAndPods Action = "upgrade-kubelet-and-pods"
)

// EndRound changes only the record: see [Status.ForgetTurns].
const EndRound Action = "end-round"

// EditOwner writes the fields of a Cluster API object that have its controller replace Machines.
const EditOwner Action = "edit-owner"

func (a Action) upgradeEffects() (effects Effects, known bool) {
	switch a {
	case UpgradeMember, RevertMember:
		return RestartsMember, true
	case InstallManifests, RevertManifests:
		return RestartsAPIServer, true
	case UpgradeKubeletAndPods:
		return RestartsMember | RestartsAPIServer, true
	case EditOwner:
		return DeletesMachines, true
	case FetchPrograms, FetchImages, CheckUpgrade, EndUpgrade, EndRound,
		UpgradeKubelet, RevertKubelet, VerifyManifests, RunKubeadm, UpgradeAddon:
		return 0, true
	}
	return 0, false
}

func (a Action) upgradeUndoes() []Action {
	switch a {
	case UpgradeMember:
		return []Action{RevertMember}
	case RevertMember:
		return []Action{UpgradeMember}
	case InstallManifests:
		return []Action{RevertManifests}
	case RevertManifests:
		return []Action{InstallManifests, VerifyManifests, RestartFailed}
	case UpgradeKubelet, UpgradeKubeletAndPods:
		return []Action{RevertKubelet}
	case RevertKubelet:
		return []Action{RunKubeadm, UpgradeKubelet, UpgradeKubeletAndPods, VerifyNode}
	}
	return nil
}

// UpgradeParams belong to the actions of an upgrade.
type UpgradeParams struct {
	// Version is the new one of Kubernetes, and empty if only etcd changes.
	Version string
	// Etcd is the version that was asked for, if any. Otherwise kubeadm chooses that of a stacked etcd.
	Etcd string
	// Packages is true if the programs come from the hosts' package managers.
	Packages bool
	// Hosts are nodes, and Members the hosts of an external etcd.
	Hosts, Members []Target
	// Lead is the control-plane node whose kubeadm acts for the whole cluster.
	Lead Target
	// Addons names those that are upgraded. [UpgradeAddon] has one.
	Addons []string
}

// ForgetTurns drops every step on the targets from the record, so that each can have another turn.
func (s *Status) ForgetTurns(targets []Target) {
	s.forgetWhere(func(key string) bool {
		_, subject, _ := strings.Cut(key, "/")
		return Includes(targets, subject)
	})
}

// Edit is one write to a Cluster API object. It is the parameter of [EditOwner].
type Edit struct {
	// Object has no Path.
	Object cluster.Field `json:"object"`
	Values []FieldValue  `json:"values"`
}

// FieldValue is what the field at a dotted path is to hold.
type FieldValue struct {
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// Subject is that of the edit's step.
func (e Edit) Subject() string { return e.Object.Kind + "/" + e.Object.Name }

func (e Edit) String() string {
	var parts []string
	for _, v := range e.Values {
		parts = append(parts, fmt.Sprintf("%s to %v", v.Path, v.Value))
	}
	return fmt.Sprintf("%s in %s %s", strings.Join(parts, " and "), e.Object.Kind, e.Object.Name)
}

// Step makes the step that writes the fields.
func (e Edit) Step(drains []cluster.Machine) Step {
	return Step{
		Action: EditOwner, Subject: e.Subject(), Title: "Set " + e.String(),
		Params: e, Drains: drains, Irreversible: true,
	}
}

// Check is one line of the readiness report that comes with a plan.
type Check struct {
	Name   string      `json:"name"`
	Result CheckResult `json:"result"`
	Detail string      `json:"detail"`
}

// CheckResult is the outcome of a [Check]. One that fails refuses the plan.
type CheckResult string

// The results.
const (
	CheckPassed  CheckResult = "ok"
	CheckWarns   CheckResult = "warning"
	CheckSkipped CheckResult = "not checked"
	CheckIgnored CheckResult = "ignored"
	CheckFailed  CheckResult = "failed"
)
