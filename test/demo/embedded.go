package main

import (
	"context"
	"errors"
	"os"

	"github.com/kubectlcp/kubectl-cp/test/embedded"
)

// embeddedStory splits an etcd cluster in two, and lets the plugin find that out.
func embeddedStory(ctx context.Context, s console, binDir string) (err error) {
	dir, err := os.MkdirTemp("", "kubectl-cp-demo")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	s.say("Start three real etcd members on loopback.")
	etcd, err := embedded.Start(ctx, dir, 3)
	if err != nil {
		return err
	}
	defer etcd.Stop()
	line := "kubectl-cp_health --etcd-endpoints " + etcd.Endpoints()

	s.say("Each is asked for a quorum read and for its own member list. They agree.\n" +
		"# (kubectl-cp_health is the binary that `kubectl cp-health` runs.)")
	if err := s.show(line, etcd.Health(ctx, binDir), exitOK); err != nil {
		return err
	}

	victim := etcd.Members[0]
	s.say("%s loses its data, and comes back as a cluster of its own.", victim.Name)
	if err := victim.LoseData(ctx); err != nil {
		return err
	}

	s.say("All three still serve reads and writes. Comparing their lists shows two clusters.")
	return s.show(line, etcd.Health(ctx, binDir), exitFailed)
}
