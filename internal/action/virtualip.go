package action

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/vip"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// vipReadyLimit allows for a proxy that first tries an apiserver that is down.
	vipReadyLimit = 30 * time.Second
	// proxyStartLimit allows for a kubelet that has to pull the proxy's image.
	proxyStartLimit = 4 * time.Minute
)

func (t task) vipManager() (vip.Manager, error) {
	h, err := t.inspector().VIPHost(t.target.Name)
	if err != nil {
		return vip.Manager{}, err
	}
	return vip.On(t.snapshot.VirtualIP, h), nil
}

func (t task) stopStandby(ctx context.Context) error {
	manager, err := t.vipManager()
	if err != nil {
		return err
	}
	return permanentIfItRan(manager.Release(ctx))
}

func (t task) moveVIP(ctx context.Context) error {
	manager, err := t.vipManager()
	if err != nil {
		return err
	}
	nominating, stopNominating := context.WithCancel(ctx)
	defer stopNominating()
	t.nominateSuccessor(nominating)
	progress.Report(ctx, "closing its connections between two requests, and waiting for a standby to take over")
	err = manager.Release(ctx)
	if err != nil {
		return permanentIfItRan(err)
	}
	t.Reconnect()
	// The former holder is in the network of the address, which we may not be.
	address := t.snapshot.VirtualIP.Address
	err = until(ctx, vipReadyLimit, "the API is ready at "+address, func(ctx context.Context) (bool, error) {
		answer := t.readyzOnVIPPort(ctx, address)
		return answer.OK(), causeOf(answer)
	})
	if err == nil && t.API != nil {
		// A read replaces our own connection if the move has cut it, which a write would not.
		_, _ = kube.Read(ctx, t.API, checkReady)
	}
	return err
}

func causeOf(answer cluster.ProbeResult) error {
	if answer.OK() {
		return nil
	}
	return errors.New(answer.Cause)
}

func checkReady(ctx context.Context, conn *kube.Conn) (*kube.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return conn, causeOf(conn.Readyz(ctx))
}

// readyzOnVIPPort asks an address for /readyz from the target's host, on the port of the virtual IP.
func (t task) readyzOnVIPPort(ctx context.Context, address string) cluster.ProbeResult {
	return t.readyzAt(ctx, net.JoinHostPort(address, strconv.Itoa(t.snapshot.VirtualIP.Port)))
}

// readyzAt asks a host:port for /readyz from the target's host.
func (t task) readyzAt(ctx context.Context, hostPort string) cluster.ProbeResult {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	dial := host.DialFrom(t.host().Host, hostPort)
	probe := kube.AnonymousProbe("https://localhost/readyz", dial)
	if t.API != nil {
		if authenticated, err := t.API.APIServerProbe(dial); err == nil {
			probe = authenticated
		}
	}
	defer probe.Close()
	answer, _ := probe.Ask(ctx)
	return answer
}

// nominateSuccessor hands the Lease of a DaemonSet's kube-vip to a standby as soon as the target gives it up, until
// ctx ends. If that fails and the target wins the Lease back, the plan repeats the move.
func (t task) nominateSuccessor(ctx context.Context) {
	v := t.snapshot.VirtualIP
	own := v.Candidate(t.target.Name)
	if own == nil || own.RunsAs != cluster.AsDaemonSet || t.API == nil {
		return
	}
	peers := t.inspector().VIPPeers(t.target.Name)
	at := slices.IndexFunc(peers, func(peer vip.Host) bool {
		return t.snapshot.StandbyProblem(*v.Candidate(peer.Name)) == ""
	})
	if at < 0 {
		return
	}
	successor := peers[at]
	address := net.JoinHostPort(successor.Address, strconv.Itoa(t.snapshot.Node(successor.Name).APIPort))
	dial := host.DialFrom(successor.SSH.Host, address)
	direct := kube.DirectEndpoint{Node: successor.Name, Address: address, Dial: dial}
	conn, err := kube.ReadWithFallback(ctx, t.API, []kube.DirectEndpoint{direct}, checkReady)
	if err == nil {
		go vip.Nominate(ctx, conn, successor.Facts)
	}
}

func (t task) resumeVIP(ctx context.Context) error {
	manager, err := t.vipManager()
	if err != nil {
		return err
	}
	lowered, err := manager.Resume(ctx, t.inspector().VIPPeers(t.target.Name))
	if err == nil && lowered > 0 {
		t.op.Status.Notef("keepalived on %s runs with the priority %d, so that the virtual IP stays where it is. "+
			"Its file is unchanged, so it takes the address back when it is next reloaded or restarted.",
			t.target.Name, lowered)
	}
	return permanentIfItRan(err)
}

// installVIP starts keepalived last. It then has a proxy that serves, and peers whose advertisements reach it.
func (t task) installVIP(ctx context.Context) error {
	in := t.inspector()
	joiner, err := in.VIPHost(t.target.Name)
	if err != nil {
		return err
	}
	setup, err := in.VIPSetup(ctx, *t.target)
	if err != nil {
		return err
	}
	if len(setup.Obstacles) > 0 {
		return retry.Permanentf("%s. %s", setup.Obstacles[0].Fact, setup.Obstacles[0].Hint)
	}
	err = setup.InstallProxy(ctx, t.backupDir())
	if err != nil {
		return permanentIfItRan(err)
	}
	err = t.awaitProxy(ctx)
	if err != nil {
		return retry.Permanent(err)
	}
	for _, peer := range in.VIPPeers(t.target.Name) {
		err = vip.On(t.snapshot.VirtualIP, peer).AddPeer(ctx, joiner)
		if err != nil {
			return err
		}
	}
	progress.Report(ctx, "starting keepalived, and checking that it hears the holder")
	return permanentIfItRan(setup.InstallKeepalived(ctx, t.backupDir()))
}

func (t task) awaitProxy(ctx context.Context) error {
	v := t.snapshot.VirtualIP
	if !v.Proxied {
		return nil
	}
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	return until(ctx, proxyStartLimit, "its proxy serves the API", func(ctx context.Context) (bool, error) {
		answer := t.readyzOnVIPPort(ctx, t.target.Address)
		if answer.State != cluster.Refused {
			return answer.OK(), causeOf(answer)
		}
		// A proxy that listens on the virtual IP alone cannot be asked before its host has that address.
		return vip.ListensOnAddress(ctx, t.host().Host, v)
	})
}

func (t task) removeVIP(ctx context.Context) error {
	manager, err := t.vipManager()
	if err != nil {
		return err
	}
	proxy, _ := vip.ProxyOf(t.snapshot, t.Facts(t.target.Name))
	return permanentIfItRan(manager.Remove(ctx, proxy.ConfigFile))
}

func (t task) removeVIPPeer(ctx context.Context) error {
	addresses := []string{t.target.Address}
	node, facts := t.snapshot.Node(t.target.Name), t.Facts(t.target.Name)
	if node != nil {
		addresses = append(addresses, node.Addresses...)
	}
	if facts != nil {
		addresses = append(addresses, facts.Addresses...)
	}
	for _, peer := range t.inspector().VIPPeers(t.target.Name) {
		err := vip.On(t.snapshot.VirtualIP, peer).RemovePeer(ctx, addresses)
		if err != nil {
			return err
		}
	}
	return nil
}
