package capi

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	skipPreflightAnnotation = "machineset.cluster.x-k8s.io/skip-preflight-checks"
	upgradeStepAnnotation   = "topology.internal.cluster.x-k8s.io/upgrade-step"
	// kubeletSkew is how many minor versions a kubelet may be older than the apiserver.
	kubeletSkew = 3
)

// controlPlaneVersions are a control plane's version as it is asked for, and as its oldest Machine runs it.
type controlPlaneVersions struct{ wanted, running string }

// controlPlaneVersions reads a control plane of another kind from its Machines, since we have no right to its object.
// A hosted one has none, so only a topology can tell its version.
func (f *clusterObjects) controlPlaneVersions() controlPlaneVersions {
	for _, o := range f.owners {
		if o.GetKind() == kindControlPlane {
			found := controlPlaneVersions{wanted: o.text("spec.version"), running: o.text("status.version")}
			inUse := o.items("status.versions")
			if len(inUse) > 0 { // This list, the oldest first, succeeds that field.
				found.running = inUse[0].text("version")
			}
			return found
		}
	}
	var found controlPlaneVersions
	for _, m := range f.machines {
		if !m.labels.Has(controlPlaneLabel) {
			continue
		}
		if found.wanted == "" || older(found.wanted, m.version) {
			found.wanted = m.version
		}
		if found.running == "" || older(m.version, found.running) {
			found.running = m.version
		}
	}
	if found.wanted == "" {
		topology := f.clusterObject.text("spec.topology.version")
		return controlPlaneVersions{wanted: topology, running: topology}
	}
	return found
}

func older(a, b string) bool {
	first, firstErr := version.ParseGeneric(a)
	second, secondErr := version.ParseGeneric(b)
	return firstErr == nil && secondErr == nil && first.LessThan(second)
}

// failedPreflightCheck says why the MachineSet controller would make no new Machine for the workers, or returns "".
// It mirrors that controller's four checks, under their own names.
func (f *clusterObjects) failedPreflightCheck(workers object) string {
	kcp := f.controlPlaneVersions()
	if kcp.wanted == "" {
		return ""
	}
	own := workers.text("spec.template.spec.version")
	skew := minorsBehind(own, kcp.wanted)
	differs := fmt.Sprintf("it is at %s and the control plane at %s", own, kcp.wanted)
	topology := f.clusterObject.text("spec.topology.version")
	atUpgradeStep := f.clusterObject.GetAnnotations()[upgradeStepAnnotation] == kcp.wanted
	usesKubeadm := workers.text("spec.template.spec.bootstrap.configRef.kind") == "KubeadmConfigTemplate"

	const stable = "ControlPlaneIsStable"
	checks := []struct {
		name  string
		fails bool
		fact  string
	}{
		{stable, topology != "" && topology != kcp.wanted && !atUpgradeStep, "the control plane awaits an upgrade"},
		{stable, kcp.running == "", "the control plane is being provisioned"},
		{stable, older(kcp.running, kcp.wanted), "the control plane is being upgraded"},
		{"KubernetesVersionSkew", skew < 0 || skew > kubeletSkew, differs},
		{"KubeadmVersionSkew", usesKubeadm && skew != 0, differs},
		{"ControlPlaneVersionSkew", topology != "" && own != "" && own != kcp.wanted, differs},
	}
	skipped := strings.Split(strings.ReplaceAll(workers.GetAnnotations()[skipPreflightAnnotation], " ", ""), ",")
	for _, check := range checks {
		if check.fails && !slices.Contains(skipped, check.name) && !slices.Contains(skipped, "All") {
			return fmt.Sprintf("%s, so Cluster API would make no new Machine (%s)", check.fact, check.name)
		}
	}
	return ""
}

// minorsBehind is 0 if either version is not set.
func minorsBehind(workers, kcp string) int {
	theirs, workersErr := version.ParseGeneric(workers)
	ours, planeErr := version.ParseGeneric(kcp)
	if workersErr != nil || planeErr != nil {
		return 0
	}
	return int(ours.Minor()) - int(theirs.Minor())
}
