package observe

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// The routes to a member that need only a kubeconfig.

// ownExec is how etcdctl fares in a member's own pod. Starting it is costly, and on a busy node slow.
type ownExec struct {
	// listening is set once etcd has shaken hands and its kubelet has answered, so that neither is down.
	listening atomic.Bool
	failed    chan struct{}
}

// after holds a peer's route back while the member's own is merely slow: more programs to start
// would only slow a busy control plane further.
func (own *ownExec) after(r route) route {
	return func(ctx context.Context) (sighting, bool) {
		if own.listening.Load() {
			select {
			case <-own.failed:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return sighting{Endpoint: cluster.Endpoint{Answer: probe.Unknown(ctx.Err())}}, false
		}
		return r(ctx)
	}
}

// inOwnPod runs etcdctl in the member's pod. A look at its port, beside that, gives what etcdctl
// cannot: the certificate, and an answer when there is no container to exec into, or no time left.
func (p *pass) inOwnPod(pl place, pod *corev1.Pod, forward func(context.Context) (probe.DialFunc, error), own *ownExec) route {
	link := p.Conns.Host(pl.key())
	return func(ctx context.Context) (sighting, bool) {
		peeked := make(chan error, 1)
		go func() {
			err := readEtcdCertificate(ctx, link, forward)
			own.listening.Store(err == nil && forward != nil)
			peeked <- err
		}()
		seen, settled := sighting{Endpoint: cluster.Endpoint{Answer: probe.Unknown(errNoRoute)}}, false
		if pod != nil {
			seen, settled = p.byEtcdctl(pod, pl, true)(ctx)
		}
		switch port := probe.Classify(<-peeked); {
		case !settled && port.State == cluster.Refused:
			seen.Answer, settled = port, true
		case seen.Answer.State == cluster.Unknown && port.State == cluster.NoResponse:
			seen.Answer = port
		}
		if !settled {
			close(own.failed)
		}
		seen.Certificate = link.EtcdCertificate.Load()
		return seen, settled
	}
}

// readEtcdCertificate reads it once per set of connections, since etcd logs each handshake that is aborted.
func readEtcdCertificate(ctx context.Context, conns *clients.HostConns, forward opener) error {
	if forward == nil || conns.EtcdCertificate.Load() != nil {
		return nil
	}
	dial, err := forward(ctx)
	if err != nil {
		return err
	}
	served, err := probe.ServedCertificate(ctx, dial)
	if served != nil {
		conns.EtcdCertificate.Store(&cluster.Certificate{Name: kube.Etcd, NotAfter: served.NotAfter, Served: true})
	}
	return err
}

func (p *pass) byEtcdctl(pod *corev1.Pod, pl place, inRollCall bool) route {
	return func(ctx context.Context) (sighting, bool) {
		client := etcd.Etcdctl{
			URL:      pl.url,
			CAFile:   kube.Flag(pod, "trusted-ca-file"),
			CertFile: kube.Flag(pod, "cert-file"),
			KeyFile:  kube.Flag(pod, "key-file"),
			Run: func(ctx context.Context, readOnly bool, args ...string) ([]byte, error) {
				return p.API.Exec(ctx, kube.Command{Namespace: pod.Namespace, Pod: pod.Name, Container: pod.Spec.Containers[0].Name, Args: args, ReadOnly: readOnly})
			},
		}
		if client.CertFile == "" {
			return sighting{Endpoint: cluster.Endpoint{Answer: cluster.ProbeResult{Cause: "the arguments of pod " + pod.Name + " name no certificates"}}}, false
		}
		via := cluster.Route{Kind: cluster.RouteExec, Host: pod.Spec.NodeName, Pod: pod.Name}
		if !inRollCall {
			return p.ask(ctx, pl, client, via)
		}
		seen, settled := p.ask(ctx, pl, p.withRollCall(ctx, client), via)
		seen.client = client
		return seen, settled
	}
}
