package sim

import "testing"

// An upgrade has several times as many steps as another operation, so it gets seeds of its own, and fewer.
func TestUpgradeSeeds(t *testing.T) {
	count, tally := *seeds/5, Tally{}
	for seed := *first; seed < *first+count; seed++ {
		if err := runOneOf(upgradeKinds(), seed, tally); err != nil {
			t.Fatalf("%v\nTo play it again: go -C test test ./sim -run TestUpgradeSeeds -first %d -seeds 5", err, seed)
		}
	}
	wanted := []string{
		"step: upgrade-kubelet", "step: upgrade-kubelet-and-pods", "step: revert-manifests", "step: edit-owner",
		"fault: crash",
	}
	for _, name := range wanted {
		if tally[name] == 0 && count >= 200 {
			t.Errorf("no seed met %q", name)
		}
	}
	if reached := tally["end: reached"]; uint64(reached) < count/2 {
		t.Errorf("only %d seeds reached their target, which proves little", reached)
	}
}
