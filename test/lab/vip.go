package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// VIP is the address that keepalived moves between the nodes of the Keepalived profile.
	VIP = "10.77.0.200"
	// VIPEndpoint is that profile's controlPlaneEndpoint. HAProxy cannot have port 6443, which the apiserver has.
	VIPEndpoint = VIP + ":8443"
	// KubeVIP is the address that the pods of StartKubeVIP hold.
	KubeVIP = "10.77.0.201"
)

func (l *Lab) bootKeepalived(ctx context.Context) error {
	controlPlane := []string{"cp1", "cp2", "cp3", "cp4"}
	if err := l.bootHosts(ctx, nil, slices.Concat(controlPlane, WorkerNames())...); err != nil {
		return err
	}
	nodes := l.named(controlPlane[:3])
	workers := l.named(WorkerNames())
	first := nodes[0]
	password := rand.Text()[:8] // VRRP allows no more.
	// The spare gets the image too, since the lab has no registry to pull it from.
	if err := l.importHAProxy(ctx, l.named(controlPlane)); err != nil {
		return err
	}
	if err := each(nodes, func(h *Host) error { return h.installHAProxyPod(nodes) }); err != nil {
		return err
	}
	if err := first.startKeepalived(ctx, password, true); err != nil {
		return err
	}
	if err := l.formCluster(ctx, InitOptions{Endpoint: VIPEndpoint}, first.Name); err != nil {
		return err
	}
	if err := l.configureKubeProxy(ctx, first, VIPEndpoint); err != nil {
		return err
	}
	// Stacked etcd takes one new member at a time.
	if err := l.joinAll(ctx, first, nodes[1:2], workers); err != nil {
		return err
	}
	if err := l.Join(ctx, first, nodes[2], ControlPlane); err != nil {
		return err
	}
	// The first node's check has passed by now, so it has its full priority and keeps the VIP.
	if err := errors.Join(
		each(nodes[1:], func(h *Host) error { return h.startKeepalived(ctx, password, false) }),
		each(workers, func(h *Host) error { return h.StartKubeProxy(ctx, l.Kubeconfig()) }),
	); err != nil {
		return err
	}
	if err := l.WaitReady(ctx, l.Kubeconfig()); err != nil {
		return err
	}
	return poll(ctx, "the VIP to be on "+first.Name, time.Minute, func(ctx context.Context) error {
		holders, err := l.Holders(ctx, VIP)
		if err == nil && !slices.Equal(holders, []string{first.Name}) {
			return fmt.Errorf("it is on %v", holders)
		}
		return err
	})
}

func (h *Host) installHAProxyPod(apiServers []*Host) error {
	return errors.Join(
		h.install("/etc/haproxy/haproxy.cfg", 0o644, "keepalived/haproxy.cfg.tmpl", apiServers),
		h.install(manifestDir+"haproxy.yaml", 0o600, "keepalived/haproxy.yaml.tmpl", haproxyImage))
}

func (h *Host) startKeepalived(ctx context.Context, password string, master bool) error {
	settings := object{"Name": h.Name, "Master": master, "Password": password, "VIP": VIP}
	if err := errors.Join(
		h.install("/etc/keepalived/check_apiserver.sh", 0o755, "keepalived/check_apiserver.sh", nil),
		h.install("/etc/keepalived/keepalived.conf", 0o644, "keepalived/keepalived.conf.tmpl", settings),
	); err != nil {
		return err
	}
	return h.enable(ctx, "keepalived")
}

// Holders names the running hosts that have an address on their interface.
func (l *Lab) Holders(ctx context.Context, address string) ([]string, error) {
	var holders []string
	for _, h := range l.Hosts() {
		if !h.Running() {
			continue
		}
		list := networkCommand(ctx, h.namespace(), "ip", "-brief", "address", "show", "dev", "eth0")
		addresses, err := output(list, "list the addresses of "+h.Name)
		if err != nil {
			return nil, err
		}
		if strings.Contains(addresses, " "+address+"/") {
			holders = append(holders, h.Name)
		}
	}
	return holders, nil
}

// StartKubeVIP gives control-plane nodes the static pod kube-vip.yaml, with the lab's stand-in for kube-vip.
// It does not wait for the pods. Other hosts get only the image.
func (l *Lab) StartKubeVIP(ctx context.Context, nodes ...string) error {
	repository, err := repositoryRoot()
	if err != nil {
		return err
	}
	path := l.path("kube-vip")
	if err := buildStatic(ctx, filepath.Join(repository, "test"), "./lab/cmd/kubevip", path); err != nil {
		return err
	}
	binary, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	config := imageConfig{Entrypoint: []string{"/kube-vip"}}
	archive, err := l.debianImage(ctx, kubeVIPImage, config, []tarEntry{{"kube-vip", binary}}, "/bin/ip")
	if err != nil {
		return err
	}
	return each(l.Hosts(), func(h *Host) error {
		err := h.importArchive(ctx, archive)
		if err != nil || !slices.Contains(nodes, h.Name) {
			return err
		}
		pod := object{"Image": kubeVIPImage, "Address": KubeVIP}
		return h.install(manifestDir+"kube-vip.yaml", 0o600, "kube-vip.yaml.tmpl", pod)
	})
}
