package action

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

const (
	// shutdownPollEvery is long because each poll runs a script on the host.
	shutdownPollEvery = 500 * time.Millisecond
	// closePortLimit allows for a kubelet that is slow to notice a manifest, and for --shutdown-delay-duration.
	closePortLimit = 3 * time.Minute
	// quietTime leaves the host's processors to an apiserver while it tells its open connections to move.
	quietTime = time.Second
	// lastReplyTime lets the last replies leave the host before their connections are reset.
	lastReplyTime = time.Second
	// soleAPIServerGrace is a webhook's default timeout. While the only apiserver drains, nothing serves.
	soleAPIServerGrace = 10 * time.Second
)

// stopGracefully ends the target's apiserver without failing a request. stop is what tells it to end.
func (t task) stopGracefully(ctx context.Context, stop func() (kubeadm.APIServer, error)) error {
	err := t.prepareShutdown(ctx)
	if err != nil {
		return err
	}
	old, err := stop()
	if err != nil {
		return err
	}
	return t.awaitShutdown(ctx, old)
}

func (t task) apiServerServes() bool {
	node := t.snapshot.Node(t.target.Name)
	return node != nil && node.APIServer.Probe.OK()
}

// apiServerManifest is nil once the manifest has been moved away.
func (t task) apiServerManifest() *corev1.Pod {
	return t.Facts(t.target.Name).StaticPod(kube.APIServer)
}

// apiServerAddress is empty if the target is not a node.
func (t task) apiServerAddress() string {
	node := t.snapshot.Node(t.target.Name)
	if node == nil {
		return ""
	}
	return net.JoinHostPort(t.target.Address, strconv.Itoa(node.APIPort))
}

// prepareShutdown fails only if the run is asked to stop: the apiserver can be stopped without it.
func (t task) prepareShutdown(ctx context.Context) error {
	if t.API == nil || !t.apiServerServes() {
		return nil
	}
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	t.haveShutdownLogged(ctx)
	clock.Sleep(ctx, time.Until(t.hostsCachedUntil.Add(-proxySyncTime)))
	err := t.leaveService(ctx)
	clock.Sleep(ctx, time.Until(t.hostsCachedUntil))
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		t.op.Status.Notef("%s could not be taken out of the kubernetes Service before its apiserver stopped, "+
			"so pods may have been refused for a second: %v", t.target.Name, err)
	}
	return nil
}

// haveShutdownLogged raises the verbosity of an apiserver that audits, so that it says when it has flushed
// its last request's event. No other apiserver can be made to say that its requests have drained
// unless it was started with -v. Without either, the wait lasts for the whole grace period.
func (t task) haveShutdownLogged(ctx context.Context) {
	manifest := t.apiServerManifest()
	level, _ := strconv.Atoi(kube.Flag(manifest, "v"))
	if level >= 1 || kube.Flag(manifest, "audit-policy-file") == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	address := t.apiServerAddress()
	detour := kube.DirectEndpoint{Node: t.target.Name, Address: address, Dial: host.DialFrom(t.host().Host, address)}
	_ = t.API.SetLogVerbosity(ctx, detour, "1")
}

// awaitShutdown waits until an apiserver that has been told to stop has finished its requests and
// flushed its audit log. Open watches would keep it alive for up to a minute more, so it is then killed.
func (t task) awaitShutdown(ctx context.Context, old kubeadm.APIServer) error {
	began := time.Now()
	var closed time.Time
	for {
		state, err := old.State(ctx)
		if err != nil || !state.Running {
			return err
		}
		if state.Drained {
			clock.Sleep(ctx, lastReplyTime)
			return kill(ctx, old)
		}
		if closed.IsZero() && !t.portIsOpen(ctx) {
			closed = time.Now()
		}
		grace := shutdownGrace(t.apiServerManifest(), state.Logged, len(t.snapshot.Nodes) == 1)
		switch {
		case closed.IsZero() && time.Since(began) > closePortLimit:
			return retry.Permanentf("the apiserver still serves after %s; read journalctl -u kubelet on %s",
				closePortLimit, t.target.Name)
		case closed.IsZero():
			progress.Report(ctx, "the apiserver has yet to close its port")
		case time.Since(closed) > grace:
			return kill(ctx, old)
		default:
			progress.Report(ctx, fmt.Sprintf("the apiserver is finishing its requests, for up to %s", grace))
		}
		if !clock.Sleep(ctx, shutdownPollEvery) {
			return context.Cause(ctx)
		}
	}
}

// kill returns once the process has gone, so that it cannot be taken for its successor.
func kill(ctx context.Context, old kubeadm.APIServer) error {
	err := old.Kill(ctx)
	if err != nil {
		return err
	}
	return until(ctx, 30*time.Second, "the old apiserver has exited", func(ctx context.Context) (bool, error) {
		state, err := old.State(ctx)
		return !state.Running, err
	})
}

// portIsOpen reports whether the target's apiserver served before the step, and has not been seen to stop listening.
func (t task) portIsOpen(ctx context.Context) bool {
	if !t.apiServerServes() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	conn, err := t.host().DialContext(ctx, "tcp", t.apiServerAddress())
	if err != nil {
		return !probe.IsRefused(err)
	}
	_ = conn.Close()
	return true
}

// shutdownGrace is how long an apiserver may take once it has closed its port. If logged, it will say
// when it has drained, so any wait is for a request that still runs. The manifest may be nil.
func shutdownGrace(manifest *corev1.Pod, logged, sole bool) time.Duration {
	// flushTime is for the audit backend, which starts its last flush after the last request.
	const flushTime = 5 * time.Second
	if sole && !logged {
		return soleAPIServerGrace
	}
	grace := corev1.DefaultTerminationGracePeriodSeconds * time.Second
	if manifest != nil && manifest.Spec.TerminationGracePeriodSeconds != nil {
		grace = time.Duration(*manifest.Spec.TerminationGracePeriodSeconds) * time.Second
	}
	if logged {
		grace = max(grace, time.Minute+flushTime) // The default of --request-timeout.
	}
	for _, flag := range []string{"request-timeout", "shutdown-watch-termination-grace-period"} {
		value, err := time.ParseDuration(kube.Flag(manifest, flag))
		if err == nil && value > 0 {
			grace = max(grace, value+flushTime)
		}
	}
	return min(grace, 5*time.Minute) // The step has a deadline of its own.
}
