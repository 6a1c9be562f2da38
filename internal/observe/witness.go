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

// A host's kernel accepts or refuses a TCP connection at once, however busy its programs are. So a
// peer that gets neither can tell a host that is off from one that is slow, sooner than a second try.

// leastControls is how many other hosts the peer must reach. One of them may be the peer itself,
// which no firewall would stop.
const leastControls = 2

// connectFunc has a peer connect to a host, and reports whether the host accepted or refused. It uses
// the kubelet's health port, where nothing normally listens on the host's own address.
type connectFunc func(ctx context.Context, s *site) (replied bool)

// heard notes an answer that shows a host to be up.
func (s *site) heard(answer cluster.ProbeResult) {
	if s != nil && answer.State != cluster.Unknown && answer.State != cluster.NoResponse {
		s.up.Store(true)
	}
}

// startWitnesses has peers try the hosts that stay silent. The function that it returns is to be called
// when the probes have ended, and waits only for the tries that could still confirm a silence.
func (p *pass) startWitnesses(ctx context.Context) (wait func()) {
	var all sync.WaitGroup
	callOff := map[string]context.CancelFunc{}
	for _, s := range p.sites {
		ctx, cancel := context.WithCancel(ctx)
		callOff[s.name] = cancel
		all.Go(func() {
			defer cancel()
			p.askPeersAbout(ctx, s)
		})
	}
	return func() {
		for q, answer := range answers(p.snapshot) {
			if answer.Reason == cluster.ReasonTimeout && p.snapshot.Unreachable(q.host) {
				delete(callOff, q.host)
			}
		}
		for _, cancel := range callOff {
			cancel()
		}
		all.Wait()
	}
}

// askPeersAbout sets lostToPeers if nothing on a host answers and a peer cannot connect to it either.
func (p *pass) askPeersAbout(ctx context.Context, s *site) {
	if s.notReady() {
		return
	}
	window := p.timeoutFor(s.name)
	if !s.silentOverSSH() { // Most hosts answer before a peer need be troubled.
		headStart := p.routeDelay(s.name)
		window -= headStart
		if !clock.Sleep(ctx, headStart) {
			return
		}
	}
	if s.up.Load() {
		return
	}
	connect := p.peerOf(s)
	if connect == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, window)
	defer cancel()
	pending := make(chan bool, 1)
	go func() {
		replied := connect(ctx, s)
		pending <- !replied && errors.Is(ctx.Err(), context.DeadlineExceeded)
	}()
	// The controls go later than the question, so their replies show that the peer has got round to it.
	controlled := clock.Sleep(ctx, window/2) && p.reachesOthers(ctx, connect, s)
	s.lostToPeers = <-pending && controlled
}

// reachesOthers reports whether the peer reaches every other host in use that is up, and enough of them.
func (p *pass) reachesOthers(ctx context.Context, connect connectFunc, suspect *site) bool {
	var (
		all            sync.WaitGroup
		asked, replied atomic.Int32
	)
	for _, s := range p.sites {
		alike := (s.object != nil) == (suspect.object != nil)
		inUse := s.node != nil || s.facts != nil && s.facts.Etcd != nil && s.facts.Etcd.Active
		if s == suspect || !s.up.Load() || !alike || !inUse {
			continue
		}
		asked.Add(1)
		all.Go(func() {
			if connect(ctx, s) {
				replied.Add(1)
			}
		})
	}
	all.Wait()
	return asked.Load() >= leastControls && replied.Load() == asked.Load()
}

// peerOf returns a way to have another host connect to s, or nil.
func (p *pass) peerOf(s *site) connectFunc {
	if p.conn != nil && s.object != nil {
		return func(ctx context.Context, s *site) bool { return p.conn.ReachesPort(ctx, s.name, kubeletHealthPort) }
	}
	at := slices.IndexFunc(p.sites, func(peer *site) bool { return peer != s && peer.ssh != nil })
	if at < 0 || len(s.addresses) == 0 {
		return nil
	}
	return func(ctx context.Context, s *site) bool {
		if len(s.addresses) == 0 {
			return false
		}
		err := connectFrom(ctx, p.sites[at].ssh, s.addresses[0])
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

// sshdAnswers reports whether a host's sshd replies to a request that starts no program.
func sshdAnswers(ctx context.Context, h *host.Host, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := connectFrom(ctx, h, "127.0.0.1")
	return err == nil || ctx.Err() == nil && !errors.Is(err, host.ErrUnreachable)
}
