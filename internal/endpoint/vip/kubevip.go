package vip

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/lease"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	defaultLease = "plndr-cp-lock"
	// staleLease is the age at which a Lease is taken for one that a former kube-vip has left behind.
	staleLease = time.Minute
	// nominationSeconds outlasts the 4.4 s between two tries of a standby with kube-vip's slowest default timings.
	nominationSeconds = 6
)

// kubeVIPSettings are the environment variables of a kube-vip that holds the API's address by ARP.
type kubeVIPSettings map[string]string

// arpSettings returns nil for any other kube-vip. With BGP every node has the address, and nothing moves.
func arpSettings(env map[string]string) kubeVIPSettings {
	controlPlane, _ := strconv.ParseBool(env["cp_enable"])
	arp, _ := strconv.ParseBool(env["vip_arp"])
	if !controlPlane || !arp {
		return nil
	}
	return env
}

func settingsOf(pod *corev1.Pod) kubeVIPSettings {
	env := map[string]string{}
	for _, container := range pod.Spec.Containers {
		for _, variable := range container.Env {
			env[variable.Name] = variable.Value
		}
	}
	return arpSettings(env)
}

// kubeVIPOf returns the settings of a host's kube-vip, or nil. One that runs without a manifest is a DaemonSet's.
func kubeVIPOf(f *hostfacts.Facts) (kubeVIPSettings, cluster.RunsAs) {
	_, pod := manifestOf(f, cluster.KubeVIP)
	if pod != nil {
		return settingsOf(pod), cluster.AsStaticPod
	}
	return arpSettings(f.VIP.KubeVIPEnv), cluster.AsDaemonSet
}

// virtualIP prefers the address that is the endpoint. resolved stands in for an address that is given as a DNS name.
func (s kubeVIPSettings) virtualIP(isEndpoint func(string) bool, resolved []string, apiPort int) *cluster.VirtualIP {
	addresses := strings.Split(cmp.Or(s["address"], s["vip_address"]), ",")
	address := addresses[max(slices.IndexFunc(addresses, isEndpoint), 0)]
	if address == "" {
		return nil
	}
	if parsed, err := netip.ParseAddr(address); err == nil {
		address = parsed.String()
	} else if len(resolved) > 0 {
		address = resolved[0]
	}
	port, _ := strconv.Atoi(s["port"])
	return &cluster.VirtualIP{Manager: cluster.KubeVIP, Address: address, Port: cmp.Or(port, apiPort)}
}

// FromLease finds kube-vip's address and its holder through the API alone. It returns nil if there is no such Lease,
// or if that or the holder's pod cannot be read.
func FromLease(ctx context.Context, client kubernetes.Interface, now time.Time) *cluster.VirtualIP {
	stored, err := client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, defaultLease, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	holder, renewed := lease.Holder(stored), stored.Spec.RenewTime
	if holder == "" || renewed == nil || now.Sub(renewed.Time) > staleLease {
		return nil
	}
	onHolder := metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector("spec.nodeName", holder).String(),
		ResourceVersion: "0",
	}
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, onHolder)
	if err != nil {
		return nil
	}
	for i := range pods.Items {
		v := settingsOf(&pods.Items[i]).virtualIP(func(string) bool { return false }, nil, 6443)
		if v != nil {
			v.Holders = []string{holder}
			return v
		}
	}
	return nil
}

// Nominate waits until kube-vip's Lease is free, and writes a successor into it. The kubelet restarts a DaemonSet's
// kube-vip at once, which could otherwise win the Lease back. client must not depend on the virtual IP.
// It returns when it has written the Lease, or when ctx ends.
func Nominate(ctx context.Context, client kubernetes.Interface, successor *hostfacts.Facts) {
	settings := successor.VIP.KubeVIPEnv
	leases := client.CoordinationV1().Leases(cmp.Or(settings["cp_namespace"], metav1.NamespaceSystem))
	for clock.Sleep(ctx, 100*time.Millisecond) {
		stored, err := leases.Get(ctx, cmp.Or(settings["vip_leasename"], defaultLease), metav1.GetOptions{})
		if err != nil || lease.Holder(stored) != "" {
			continue
		}
		stored.Spec.HolderIdentity = new(cmp.Or(settings["vip_nodename"], successor.Hostname))
		stored.Spec.LeaseDurationSeconds = new(int32(nominationSeconds))
		stored.Spec.RenewTime = new(metav1.NowMicro())
		_, err = leases.Update(ctx, stored, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		if err == nil {
			return
		}
	}
}
