package action

import (
	"cmp"
	"context"
	"errors"
	"path"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
)

const (
	// An apiserver writes its endpoint lease every 10 s. One that is no older than freshLease leaves
	// time for kube-proxy to act, and for the apiserver to be told to stop, before the next write.
	freshLease = 2 * time.Second
	// proxySyncTime allows for kube-proxy's minSyncPeriod of a second, and for the sync itself.
	proxySyncTime = 2500 * time.Millisecond
	// servicePollTime is short beside both.
	servicePollTime = 200 * time.Millisecond
	// leaveServiceLimit allows for a second attempt.
	leaveServiceLimit = 25 * time.Second
)

// leaveService takes the target's apiserver out of the kubernetes Service while it still serves.
//
// Left to itself, an apiserver leaves the Service and closes its port in the same instant, and pods
// that reconnect before kube-proxy has caught up are refused. The Service lists the addresses that
// have a lease under masterleases in etcd, so that key is deleted. If the apiserver is not stopped
// after all, it writes the key again within 10 s: there is nothing to undo.
func (t task) leaveService(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaveServiceLimit)
	defer cancel()
	manifest := t.apiServerManifest()
	address := cmp.Or(kube.Flag(manifest, "advertise-address"), t.target.Address)
	addresses := []string{address}
	listed, err := t.inService(ctx, addresses)
	if err != nil || !listed {
		return err
	}
	keys := clients.HealthyVoter[etcd.LeasedKeys](t.Set, t.snapshot)
	if keys == nil {
		return errors.New("no etcd member can be reached")
	}
	progress.Report(ctx, "taking it out of the kubernetes Service, so that pods connect elsewhere")
	key := path.Join("/", cmp.Or(kube.Flag(manifest, "etcd-prefix"), "registry"), "masterleases", address)
	for {
		err := deleteWhenFresh(ctx, keys, key)
		if err != nil {
			return err
		}
		err = t.API.Conn().RemoveFromService(ctx, addresses)
		if err != nil {
			return err
		}
		listed, err := listedWithin(ctx, proxySyncTime, func() (bool, error) {
			return t.API.Conn().InService(ctx, addresses)
		})
		if err != nil || !listed {
			return err
		}
	}
}

// listedWithin returns as soon as the address is back, which happens if an apiserver has read the leases just before
// the deletion. One look at the end would miss a return that a third has undone too late for kube-proxy, and a second
// attempt that began only then could last until the next write of the lease.
func listedWithin(ctx context.Context, period time.Duration, isListed func() (bool, error)) (bool, error) {
	for end := time.Now().Add(period); time.Now().Before(end); {
		if !clock.Sleep(ctx, servicePollTime) {
			return false, context.Cause(ctx)
		}
		listed, err := isListed()
		if err != nil || listed {
			return listed, err
		}
	}
	return false, nil
}

func (t task) inService(ctx context.Context, addresses []string) (bool, error) {
	return kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (bool, error) {
		return conn.InService(ctx, addresses)
	})
}

// deleteWhenFresh deletes a key soon after its owner has written it, which keeps it away the longest.
func deleteWhenFresh(ctx context.Context, keys etcd.LeasedKeys, key string) error {
	for {
		age, found, err := keys.KeyAge(ctx, key)
		if err != nil || !found {
			return err
		}
		if age <= freshLease {
			return keys.DeleteKey(ctx, key)
		}
		if !clock.Sleep(ctx, servicePollTime) {
			return context.Cause(ctx)
		}
	}
}

// awaitOutOfService waits until pods are no longer sent to the target. A healthy apiserver is out
// by the time that it has stopped; any other stays until its lease expires.
func (t task) awaitOutOfService(ctx context.Context) error {
	addresses := []string{t.target.Address}
	node := t.snapshot.Node(t.target.Name)
	if node != nil {
		addresses = node.Addresses
	}
	return until(ctx, time.Minute, "it leaves the kubernetes Service", func(ctx context.Context) (bool, error) {
		listed, err := t.inService(ctx, addresses)
		return !listed, err
	})
}
