package sim

import "testing"

// An upgrade has several times as many steps as another operation, so it gets seeds of its own, and fewer.
func TestUpgradeSeeds(t *testing.T) {
	count := *seeds / 5
	tally := playSeeds(t, upgradeKinds, count)
	wanted := []string{
		"step: upgrade-kubelet", "step: upgrade-kubelet-and-pods", "step: revert-manifests", "step: edit-owner",
		"fault: crash",
	}
	for _, name := range wanted {
		if tally[name] == 0 && count >= 200 {
			t.Errorf("no seed met %q", name)
		}
	}
}
