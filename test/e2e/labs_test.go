//go:build e2e

package e2e

import (
	"context"
	"os"
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// sharedLabIsUp is true while a test that passed has left its lab to the next one.
var sharedLabIsUp bool

func keepingLabs() bool { return os.Getenv("LAB_KEEP") != "" }

// up gives a test a lab that it may leave in any state.
func up(t testing.TB, profile lab.Profile) rig {
	t.Helper()
	return useLab(t, profile, false)
}

// shared gives a test a lab that it must leave as it found it, so that the next test need not boot one. Tests run
// in the order of their files' names, so a test of another profile between two that share one costs a boot.
func shared(t testing.TB, profile lab.Profile) rig {
	t.Helper()
	return useLab(t, profile, true)
}

func useLab(t testing.TB, profile lab.Profile, handOn bool) rig {
	t.Helper()
	l := reusableLab(profile)
	sharedLabIsUp = false
	booted := l == nil
	if booted {
		var err error
		l, err = lab.Up(context.Background(), profile, t.Output())
		if err != nil {
			t.Fatalf("bring up the lab: %v", err)
		}
	}
	t.Cleanup(func() {
		sharedLabIsUp = handOn && !t.Failed()
		finish := l.Down
		if sharedLabIsUp || keepingLabs() {
			finish = l.Close
		}
		if err := finish(); err != nil {
			t.Errorf("take the lab down: %v", err)
		}
	})
	r := newRig(t, l)
	switch {
	case booted && profile == lab.Kubeadm:
		kubeadmIsLivedIn(r)
	case booted && profile == lab.ExternalEtcd:
		externalEtcdIsLivedIn(r)
	}
	return r
}

// reusableLab returns the lab that is up, if it has the profile and was left to be used. Otherwise it returns nil.
func reusableLab(profile lab.Profile) *lab.Lab {
	if !sharedLabIsUp && !keepingLabs() {
		return nil
	}
	l, err := lab.Attach()
	if err != nil {
		return nil
	}
	if !l.Is(profile) {
		_ = l.Close()
		return nil
	}
	return l
}

// dropSharedLab takes down the lab that the last test handed on.
func dropSharedLab() error {
	if !sharedLabIsUp || keepingLabs() {
		return nil
	}
	l, err := lab.Attach()
	if err != nil {
		return err
	}
	return l.Down()
}
