package observe

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// A host's kernel accepts or refuses a TCP connection at once, however busy its processes are. So a peer that gets
// neither can tell a host that is off from one that is slow, sooner than a retry can.

// minControlHosts is how many other hosts the peer must reach. One of them may be the peer itself,
// which no firewall would stop.
const minControlHosts = 2

// connectFunc has a peer connect to a host, and reports whether the host accepted or refused. It uses
// the kubelet's health port, where nothing normally listens on the host's own address.
type connectFunc func(ctx context.Context, h *hostInfo) (replied bool)

// recordResult records that the host is up, if the result shows that.
func (h *hostInfo) recordResult(result cluster.ProbeResult) {
	if h != nil && result.Responded() {
		h.up.Store(true)
	}
}

// startPeerChecks has peers connect to the hosts that do not respond. Call the returned function when the probes
// have ended. It waits only for the checks that could still confirm a timeout.
func (ob *observation) startPeerChecks(ctx context.Context) (wait func()) {
	var all sync.WaitGroup
	cancels := map[string]context.CancelFunc{}
	for _, h := range ob.allHosts {
		ctx, cancel := context.WithCancel(ctx)
		cancels[h.name] = cancel
		all.Go(func() {
			defer cancel()
			ob.checkFromPeer(ctx, h)
		})
	}
	return func() {
		for q, result := range ob.probeResults() {
			if result.Reason == cluster.ReasonTimeout && ob.snapshot.Unreachable(q.host) {
				delete(cancels, q.host)
			}
		}
		for _, cancel := range cancels {
			cancel()
		}
		all.Wait()
	}
}

// checkFromPeer sets silentToPeer if nothing on a host answers and a peer cannot connect to it either.
func (ob *observation) checkFromPeer(ctx context.Context, h *hostInfo) {
	if h.notReady() {
		return
	}
	window := ob.timeoutFor(h.name)
	if !h.sshTimedOut() { // Most hosts respond before a peer needs to be asked.
		headStart := ob.routeDelay(h.name)
		window -= headStart
		if !clock.Sleep(ctx, headStart) {
			return
		}
	}
	if h.up.Load() {
		return
	}
	connect := ob.peerOf(h)
	if connect == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, window)
	defer cancel()
	pending := make(chan bool, 1)
	go func() {
		replied := connect(ctx, h)
		pending <- !replied && errors.Is(ctx.Err(), context.DeadlineExceeded)
	}()
	// The control connections start later, so their success shows that the peer has also tried this one.
	h.peerReachesOthers = clock.Sleep(ctx, window/2) && ob.reachesOthers(ctx, connect, h)
	h.silentToPeer = <-pending
}

// reachesOthers reports whether the peer reaches every other host in use that is up, and enough of them.
func (ob *observation) reachesOthers(ctx context.Context, connect connectFunc, suspect *hostInfo) bool {
	var (
		all            sync.WaitGroup
		asked, replied atomic.Int32
	)
	for _, h := range ob.allHosts {
		alike := (h.object != nil) == (suspect.object != nil)
		inUse := h.node != nil || h.runsEtcdService()
		if h == suspect || !h.up.Load() || !alike || !inUse {
			continue
		}
		asked.Add(1)
		all.Go(func() {
			if connect(ctx, h) {
				replied.Add(1)
			}
		})
	}
	all.Wait()
	return asked.Load() >= minControlHosts && replied.Load() == asked.Load()
}

// peerOf returns a function that has another host connect to h, or nil.
func (ob *observation) peerOf(h *hostInfo) connectFunc {
	if ob.conn != nil && h.object != nil {
		return func(ctx context.Context, h *hostInfo) bool {
			return ob.conn.ReachesPort(ctx, h.name, kubeletHealthPort)
		}
	}
	at := slices.IndexFunc(ob.allHosts, func(peer *hostInfo) bool { return peer != h && peer.ssh != nil })
	if at < 0 || len(h.addresses) == 0 {
		return nil
	}
	return func(ctx context.Context, h *hostInfo) bool {
		if len(h.addresses) == 0 {
			return false
		}
		err := connectFrom(ctx, ob.allHosts[at].ssh, h.addresses[0])
		return err == nil || probe.IsRefused(err)
	}
}

func connectFrom(ctx context.Context, from *host.Host, address string) error {
	conn, err := from.DialContext(ctx, "tcp", net.JoinHostPort(address, strconv.Itoa(kubeletHealthPort)))
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// sshdAnswers reports whether a host's sshd replies to a request that starts no process.
func sshdAnswers(ctx context.Context, target *host.Host, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := connectFrom(ctx, target, "127.0.0.1")
	return err == nil || ctx.Err() == nil && !errors.Is(err, host.ErrUnreachable)
}
