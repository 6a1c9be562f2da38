package observe

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// This file has the routes to components that are set up in unusual ways: bound to one address, closed to anonymous
// requests, or under a kubelet that forwards no port.

const kubeletPort = 10250

// boundAddress returns the one address on which a component listens, or "" if that includes 127.0.0.1.
func boundAddress(pod *corev1.Pod) string {
	address := kube.Flag(pod, "bind-address")
	if slices.Contains([]string{"0.0.0.0", "::", "127.0.0.1"}, address) {
		return ""
	}
	return address
}

// tunnelsTo returns the tunnels that end where a component listens. A port-forward ends only on loopback.
func (ob *observation) tunnelsTo(ctx context.Context, h *hostInfo, pod *corev1.Pod) []tunnel {
	address := boundAddress(pod)
	if _, err := netip.ParseAddr(address); err != nil { // There is none, or it is a variable such as $(POD_IP).
		return ob.tunnels(ctx, h)
	}
	if h.ssh == nil {
		return nil
	}
	return []tunnel{{cluster.RouteSSH, func(_ context.Context, port int) (probe.DialFunc, error) {
		return host.DialFrom(h.ssh, hostPort(address, port)), nil
	}}}
}

// refusalCounts reports whether the tunnels to a component are known to end where it listens.
func refusalCounts(pod *corev1.Pod) bool { return !strings.Contains(boundAddress(pod), "$") }

// byNodeProxy has our apiserver ask a port at the node's own address, without credentials.
func (ob *observation) byNodeProxy(h *hostInfo, pod *corev1.Pod, port int, path string) hedge.Attempt[reply] {
	caller := ob.conn.Caller().NodePort(h.name, port)
	bound := boundAddress(pod)
	listens := bound == "" || len(h.addresses) > 0 && bound == h.addresses[0]
	return func(ctx context.Context) (reply, bool) {
		late := ob.startsLate(ctx, h.name)
		result := caller.Health(ctx, path)
		if late {
			result = ignoreTimeout(result)
		}
		switch {
		case !listens && result.Unhealthy() && !kube.Replied(result):
			result = cluster.ProbeResult{Reason: cluster.ReasonDisabled, Cause: "it listens only on " + bound}
		case result.Reason == cluster.ReasonUnauthenticated, strings.Contains(result.Cause, "system:anonymous"):
			result = cluster.ProbeResult{Cause: "it takes no anonymous requests"}
		}
		return reply{result: result, anonymous: caller}, result.Responded()
	}
}

// dialAPIServer connects from this machine. Nothing promises a route to the nodes, so only a reply means anything.
// The credentials are sent only to a server whose certificate the kubeconfig's CA has signed.
func (ob *observation) dialAPIServer(h *hostInfo) hedge.Attempt[reply] {
	conns := ob.Conns.Host(h.name)
	address := boundAddress(h.spec(kube.APIServer))
	if _, err := netip.ParseAddr(address); err != nil && len(h.addresses) > 0 {
		address = h.addresses[0]
	}
	port := h.node.APIPort
	return func(ctx context.Context) (reply, bool) {
		none := reply{result: probe.Unknown(errNoRoute)}
		if ob.API == nil || !ob.API.VerifiesServers() || ob.observer.NoDirectDial || address == "" {
			return none, false
		}
		client, err := clients.Cached(conns, kube.APIServer+" directly", func() (*kube.Probe, error) {
			return ob.apiServerProbe(probe.Direct(hostPort(address, port)))
		})
		if err != nil {
			return none, false
		}
		result, served := client.Ask(ctx)
		// A 401 comes only after the certificate has been verified, and so from an apiserver of this cluster.
		if kube.Replied(result) || result.Reason == cluster.ReasonUnauthenticated {
			h.noteHandshake(kube.APIServer, client)
		}
		if !kube.Replied(result) {
			return none, false
		}
		return reply{result: result, served: served, caller: client.Caller()}, true
	}
}

// apiServerProbe prepares for the concurrent requests of a thorough observation.
func (ob *observation) apiServerProbe(dial probe.DialFunc) (*kube.Probe, error) {
	client, err := ob.API.APIServerProbe(dial)
	if err == nil && ob.options.Thorough {
		client.Multiplex()
	}
	return client, err
}

// askKubeletAbout is for a component that no route leads to. Its kubelet probes it, and tells the present result,
// which the pod's status in the API may not be.
func (ob *observation) askKubeletAbout(ctx context.Context, h *hostInfo, component string) bool {
	mirror := h.pods[component]
	if ob.conn == nil || mirror == nil || len(mirror.Spec.Containers) == 0 {
		return false
	}
	if mirror.Spec.Containers[0].LivenessProbe == nil { // Then its kubelet knows only that the process exists.
		return false
	}
	h.readLivePods.Do(func() {
		var list corev1.PodList
		if ob.conn.Caller().Node(h.name).Call(ctx, kube.Request{Path: "/pods"}, &list) == nil {
			h.livePods = list.Items
		}
	})
	for i := range h.livePods {
		if pod := &h.livePods[i]; pod.Namespace == mirror.Namespace && pod.Name == mirror.Name {
			described := describePod(pod)
			return described != nil && described.Ready
		}
	}
	return false
}

// kubeletListens is for a kubelet without a health port. Its main port turns an anonymous request down.
func (ob *observation) kubeletListens(ctx context.Context, h *hostInfo) bool {
	for _, address := range slices.Concat([]string{"127.0.0.1"}, firstOf(h.addresses)) {
		client := kube.AnonymousProbe("https://localhost/healthz", host.DialFrom(h.ssh, hostPort(address, kubeletPort)))
		err := client.Caller().Call(ctx, kube.Request{Path: "/healthz"}, nil)
		client.Close()
		if _, replied := errors.AsType[*kube.ReplyError](err); err == nil || replied {
			return true
		}
	}
	return false
}

// holdsOverrides reports whether a pod is a second etcd, for the resources in an apiserver's
// --etcd-servers-overrides. It is often a copy of the first, with the same labels.
func holdsOverrides(pod *corev1.Pod, all []corev1.Pod) bool {
	urls := slices.Concat(kube.ListFlag(pod, "listen-client-urls"), kube.ListFlag(pod, "advertise-client-urls"))
	var main, separate bool
	for i := 0; i < len(all) && len(urls) > 0; i++ {
		listed := func(url string) bool { return slices.Contains(urls, url) }
		main = main || slices.ContainsFunc(kube.ListFlag(&all[i], "etcd-servers"), listed)
		separate = separate || slices.ContainsFunc(etcdOverrides(&all[i]), listed)
	}
	return separate && !main
}
