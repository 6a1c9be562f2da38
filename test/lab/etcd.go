package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"
)

// EtcdLayout is how an installer arranges an external etcd member on its host.
type EtcdLayout int

const (
	// KubeKeyV4 keeps the CA's key only in StateDir()/kubekey/pki/root.key.
	KubeKeyV4 EtcdLayout = iota
	// KubeKeyV3 keeps the CA's key on the hosts, and in StateDir()/kubekey/pki/etcd/ca-key.pem.
	KubeKeyV3
	// Kubespray keeps the CA's key and every host's pair on the members, and has no work directory.
	Kubespray
)

const etcdSSL = "/etc/ssl/etcd/ssl/"

// tlsFiles are paths on a host.
type tlsFiles struct{ CA, Cert, Key string }

// etcdHost is what a layout means for one host.
type etcdHost struct {
	Name, Address, Loopback string
	Server, Admin, Client   tlsFiles
	InitialCluster          string
	// Joins is true for a member of a cluster that already runs.
	Joins bool
	// Quota is zero for etcd's default.
	Quota int64
}

func (layout EtcdLayout) on(h *Host) etcdHost {
	if layout != KubeKeyV4 {
		pair := func(use string) tlsFiles {
			base := etcdSSL + use + "-" + h.Name
			return tlsFiles{etcdSSL + "ca.pem", base + ".pem", base + "-key.pem"}
		}
		member := etcdHost{
			Name: "etcd-" + h.Name, Address: h.Address, Loopback: "127.0.0.1",
			Server: pair("member"), Admin: pair("admin"), Client: pair("node"),
		}
		if layout == Kubespray {
			// Kubespray numbers its members, whatever their hosts are called.
			member.Name = "etcd" + strings.TrimLeftFunc(h.Name, unicode.IsLetter)
		}
		return member
	}
	const pki = "/etc/kubernetes/pki/etcd/"
	server := tlsFiles{etcdSSL + "ca.crt", etcdSSL + "server.crt", etcdSSL + "server.key"}
	return etcdHost{
		Name: h.Name, Address: h.Address, Loopback: "localhost",
		Server: server, Admin: server, Client: tlsFiles{pki + "ca.crt", pki + "client.crt", pki + "client.key"},
	}
}

// LayOutEtcd installs etcd on the hosts under systemd, and starts them as a new cluster.
func (l *Lab) LayOutEtcd(ctx context.Context, layout EtcdLayout, hosts ...*Host) error {
	// They must start together, since systemd waits until a member is part of a quorum.
	return each(hosts, func(h *Host) error { return l.startMember(ctx, layout, h, hosts, false) })
}

// JoinEtcd installs and starts a member that has been added to those on the other hosts.
func (l *Lab) JoinEtcd(ctx context.Context, layout EtcdLayout, h *Host, others ...*Host) error {
	return l.startMember(ctx, layout, h, append([]*Host{h}, others...), true)
}

func (l *Lab) startMember(ctx context.Context, layout EtcdLayout, h *Host, members []*Host, joins bool) error {
	if err := h.requireRunning(); err != nil {
		return err
	}
	logf(l.log, "starting etcd on %s", h.Name)
	member := layout.on(h)
	var peers []string
	for _, peer := range members {
		peers = append(peers, fmt.Sprintf("%s=https://%s:2380", layout.on(peer).Name, peer.Address))
	}
	member.InitialCluster, member.Joins = strings.Join(peers, ","), joins
	if l.Profile().LivedIn() {
		member.Quota = EtcdQuota
	}
	if err := l.installCertificate(layout, h, member.Server); err != nil {
		return err
	}
	if member.Admin != member.Server {
		if err := l.installCertificate(layout, h, member.Admin); err != nil {
			return err
		}
	}
	for _, program := range []string{"etcd", "etcdctl"} {
		target := h.path("rootfs", "usr/local/bin", program)
		if err := copyFile(filepath.Join(l.record.installed().Etcd, program), target, 0o755); err != nil {
			return err
		}
	}
	if err := errors.Join(
		h.install("/etc/etcd.env", 0o644, "etcd.env.tmpl", member),
		h.install(unitDir+"etcd.service", 0o644, "etcd.service", nil),
	); err != nil {
		return err
	}
	return h.enable(ctx, "etcd")
}

// shareClientCertificates gives the member a copy of each control-plane node's pair, as Kubespray does.
func (l *Lab) shareClientCertificates(member *Host, nodes []*Host) error {
	return each(nodes, func(node *Host) error {
		client := Kubespray.on(node).Client
		if !exists(node.path("rootfs", client.Cert)) {
			if err := l.installCertificate(Kubespray, node, client); err != nil {
				return err
			}
		}
		return node.copyPairs(member, client)
	})
}

// copyPairs copies certificates and their keys to the same paths on another host.
func (h *Host) copyPairs(to *Host, pairs ...tlsFiles) error {
	var errs []error
	for _, pair := range pairs {
		errs = append(errs,
			copyFile(h.path("rootfs", pair.Cert), to.path("rootfs", pair.Cert), 0o644),
			copyFile(h.path("rootfs", pair.Key), to.path("rootfs", pair.Key), 0o600))
	}
	return errors.Join(errs...)
}

// scheduleBackups gives a member the timer, service and script that KubeKey would.
func (h *Host) scheduleBackups(ctx context.Context, layout EtcdLayout) error {
	const script = "/usr/local/bin/kube-scripts/backup_etcd.sh"
	if err := errors.Join(
		h.install(script, 0o755, "lived-in/backup-etcd.sh.tmpl", layout.on(h)),
		h.install(unitDir+"backup-etcd.service", 0o644, "lived-in/backup-etcd.service.tmpl", script),
		h.install(unitDir+"backup-etcd.timer", 0o644, "lived-in/backup-etcd.timer", nil),
	); err != nil {
		return err
	}
	return h.enable(ctx, "backup-etcd.timer")
}

// installCertificate gives h a new pair from the layout's CA.
func (l *Lab) installCertificate(layout EtcdLayout, h *Host, paths tlsFiles) error {
	if err := h.requireRunning(); err != nil {
		return err
	}
	ca, err := l.etcdCA(layout)
	if err != nil {
		return err
	}
	pair, err := ca.sign("etcd", h.Name, h.Address)
	if err != nil {
		return err
	}
	isMember := paths == layout.on(h).Server
	if layout == KubeKeyV3 || layout == Kubespray && isMember {
		if err := h.WriteFile(etcdSSL+"ca-key.pem", ca.key, 0o600); err != nil {
			return err
		}
	}
	return errors.Join(
		h.WriteFile(paths.CA, ca.cert, 0o644),
		h.WriteFile(paths.Cert, pair.cert, 0o644),
		h.WriteFile(paths.Key, pair.key, 0o600))
}

// etcdCA returns the layout's CA, and makes it on first use.
func (l *Lab) etcdCA(layout EtcdLayout) (keyPair, error) {
	held, err := lock(context.Background(), l.path("pki.lock"), io.Discard)
	if err != nil {
		return keyPair{}, err
	}
	defer func() { _ = held.Close() }()
	certPath, keyPath := l.path("kubekey/pki/root.crt"), l.path("kubekey/pki/root.key")
	switch layout {
	case KubeKeyV3:
		certPath, keyPath = l.path("kubekey/pki/etcd/ca.pem"), l.path("kubekey/pki/etcd/ca-key.pem")
	case Kubespray:
		// The lab keeps this copy for itself, where the plugin does not look.
		certPath, keyPath = l.path("etcd-ca/ca.pem"), l.path("etcd-ca/ca-key.pem")
	}
	if exists(certPath) {
		cert, certErr := os.ReadFile(certPath)
		key, keyErr := os.ReadFile(keyPath)
		return keyPair{cert, key}, errors.Join(certErr, keyErr)
	}
	ca, err := newCA("etcd-ca")
	if err != nil {
		return keyPair{}, err
	}
	return ca, errors.Join(writeFile(keyPath, ca.key, 0o600), writeFile(certPath, ca.cert, 0o644))
}
