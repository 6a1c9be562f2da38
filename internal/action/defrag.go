package action

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

const (
	// kubeletPauseAfter is half of what kubeadm's liveness probe allows a frozen etcd.
	kubeletPauseAfter = 40 * time.Second

	// pauseKubeletScript leaves the node's containers running. The timer outlasts the step's own
	// limit, and starts the kubelet again if we never do.
	pauseKubeletScript = `systemctl --quiet is-active kubelet || exit 0
systemctl stop kubectl-cp-start-kubelet.timer 2>/dev/null || true
systemd-run --quiet --collect --unit kubectl-cp-start-kubelet --on-active 31m systemctl start kubelet
systemctl stop kubelet`
	resumeKubeletScript = `systemctl --quiet is-active kubectl-cp-start-kubelet.timer || exit 0
systemctl start kubelet
systemctl stop kubectl-cp-start-kubelet.timer`
)

// defragment is never tried twice: a member whose reply was lost may still be at work, and a second
// request would freeze it again.
func (t task) defragment(ctx context.Context) error {
	member := t.target.MemberIn(t.snapshot.Membership())
	if member == nil {
		return retry.Permanentf("it is no longer a member")
	}
	_, err := t.inspector().RoomToDefragment(ctx, member)
	if err != nil {
		return retry.Permanent(err)
	}

	client := t.Member(member.ID)
	resumeKubelet := t.keepKubeletFromKillingEtcd(ctx)
	began := time.Now()
	err = client.Defragment(ctx)
	took := time.Since(began)
	err = errors.Join(err, resumeKubelet())
	if err != nil {
		return retry.Permanent(err)
	}
	status, err := client.Status(ctx)
	if err == nil {
		t.op.Status.Notef("%s: from %s to %s, in %s.",
			t.target.Name, size(member.Endpoint.DBSize), size(status.DbSize), took.Round(100*time.Millisecond))
	}
	return nil
}

// keepKubeletFromKillingEtcd stops the node's kubelet if the member stays frozen for long, since its
// liveness probe would restart etcd in the middle of the work. The result undoes that.
func (t task) keepKubeletFromKillingEtcd(ctx context.Context) (resume func() error) {
	if t.target.Host == "" || t.snapshot.Etcd.External {
		return func() error { return nil }
	}
	memberHost := t.host()
	change := func(script string) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, err := memberHost.Change(ctx, host.Command{Script: script})
		return err
	}
	frozen, thawed := context.WithCancel(ctx)
	paused := make(chan bool)
	go func() {
		clock.Sleep(frozen, kubeletPauseAfter)
		if frozen.Err() != nil {
			paused <- false
			return
		}
		err := change(pauseKubeletScript)
		if err != nil {
			progress.Report(ctx, "the kubelet could not be stopped, and may restart etcd: "+err.Error())
		} else {
			progress.Report(ctx, "the kubelet is stopped until this is done, so that it does not restart etcd")
		}
		paused <- true
	}()
	return func() error {
		thawed()
		if !<-paused {
			return nil
		}
		err := change(resumeKubeletScript)
		if err != nil {
			return fmt.Errorf("the kubelet may still be stopped; run systemctl start kubelet there: %w", err)
		}
		return nil
	}
}
