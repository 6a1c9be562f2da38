package observe

import (
	"context"
	"fmt"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// ownExec is the state of the exec in a member's own pod. Starting etcdctl is costly, and slow on a busy node.
type ownExec struct {
	// listening is set once etcd has shaken hands and its kubelet has answered, so that neither is down.
	listening atomic.Bool
	failed    chan struct{}
}

// after delays a peer's route while the member's own is merely slow, since more processes would slow a busy
// control plane further.
func (own *ownExec) after(r route) route {
	return func(ctx context.Context) (memberResult, bool) {
		if own.listening.Load() {
			select {
			case <-own.failed:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return noResult(ctx.Err()), false
		}
		return r(ctx)
	}
}

// inOwnPod runs etcdctl in the member's pod. A concurrent TLS handshake with its port gives what etcdctl cannot:
// the certificate, and a result when there is no container to exec into or no time left.
func (ob *observation) inOwnPod(ep etcdEndpoint, pod *corev1.Pod, forward opener, own *ownExec) route {
	conns := ob.Conns.Host(ep.key())
	return func(ctx context.Context) (memberResult, bool) {
		handshake := make(chan error, 1)
		go func() {
			err := readEtcdCertificate(ctx, conns, forward)
			own.listening.Store(err == nil && forward != nil)
			handshake <- err
		}()
		seen, settled := noResult(errNoRoute), false
		if pod != nil {
			seen, settled = ob.byEtcdctl(pod, ep, true)(ctx)
		}
		port := probe.Classify(<-handshake)
		switch {
		case !settled && port.State == cluster.Refused:
			seen.Answer, settled = port, true
		case seen.Answer.State == cluster.Unknown && port.State == cluster.NoResponse:
			seen.Answer = port
		}
		if !settled {
			close(own.failed)
		}
		seen.Certificate = conns.EtcdCertificate.Load()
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

func (ob *observation) byEtcdctl(pod *corev1.Pod, ep etcdEndpoint, batched bool) route {
	return func(ctx context.Context) (memberResult, bool) {
		client := etcd.Etcdctl{
			URL:      ep.url,
			CAFile:   kube.Flag(pod, "trusted-ca-file"),
			CertFile: kube.Flag(pod, "cert-file"),
			KeyFile:  kube.Flag(pod, "key-file"),
			Run: func(ctx context.Context, readOnly bool, args ...string) ([]byte, error) {
				return ob.API.Exec(ctx, kube.Command{
					Namespace: pod.Namespace,
					Pod:       pod.Name,
					Container: pod.Spec.Containers[0].Name,
					Args:      args,
					ReadOnly:  readOnly,
				})
			},
		}
		if client.CertFile == "" {
			return noResult(fmt.Errorf("the arguments of pod %s name no certificates", pod.Name)), false
		}
		via := cluster.Route{Kind: cluster.RouteExec, Host: pod.Spec.NodeName, Pod: pod.Name}
		if !batched {
			return ob.ask(ctx, ep, client, via)
		}
		seen, settled := ob.ask(ctx, ep, ob.withStatusBatch(ctx, client), via)
		seen.client = client
		return seen, settled
	}
}
