package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
)

const adminKubeconfig = "/etc/kubernetes/admin.conf"

// InitOptions describes a new kubeadm cluster. The zero value is one with stacked etcd, reached at its first host.
type InitOptions struct {
	// Endpoint is the control plane's host:port.
	Endpoint string
	// Etcd lists the members of an external etcd, which LayOutEtcd made in EtcdLayout.
	Etcd       []*Host
	EtcdLayout EtcdLayout
}

// Init runs `kubeadm init` on h, and returns the path of the new cluster's admin kubeconfig.
func (l *Lab) Init(ctx context.Context, h *Host, options InitOptions) (string, error) {
	logf(l.log, "kubeadm init on %s", h.Name)
	var client tlsFiles
	if len(options.Etcd) > 0 {
		client = options.EtcdLayout.on(h).Client
		if err := l.installCertificate(options.EtcdLayout, h, client); err != nil {
			return "", err
		}
	}
	config, err := render("kubeadm.yaml.tmpl", object{
		"Version":  l.KubernetesVersion(),
		"Endpoint": cmp.Or(options.Endpoint, fmt.Sprintf("%s:%d", h.Address, apiPort)),
		"Members":  options.Etcd,
		"Client":   client,
	})
	if err != nil {
		return "", err
	}
	const configPath = "/etc/kubernetes/kubeadm-config.yaml" // Where KubeKey keeps it.
	if err := h.WriteFile(configPath, config, 0o644); err != nil {
		return "", err
	}
	if _, err := h.Exec(ctx, "kubeadm", "init", "--config", configPath); err != nil {
		return "", err
	}
	kubeconfig, err := h.ReadFile(adminKubeconfig)
	if err != nil {
		return "", err
	}
	path := l.path(h.Name + ".kubeconfig")
	return path, writeFile(path, kubeconfig, 0o600)
}

// Role is what a host joins a cluster as.
type Role int

// The roles.
const (
	ControlPlane Role = iota
	Worker
)

// Join runs `kubeadm join` on h, for the cluster of the control-plane host via.
// The Node and its pods may not be ready yet; see WaitReady.
func (l *Lab) Join(ctx context.Context, via, h *Host, role Role) error {
	logf(l.log, "kubeadm join on %s", h.Name)
	argv, err := l.JoinCommand(ctx, via, role)
	if err != nil {
		return err
	}
	_, err = output(h.Command(ctx, append(argv, "--patches=/etc/kubeadm-patches")...), h.Name+": kubeadm join")
	return err
}

// JoinCommand makes fresh join material on the control-plane host via, and
// returns a plain `kubeadm join`, without the quicker probes that Join adds.
func (l *Lab) JoinCommand(ctx context.Context, via *Host, role Role) ([]string, error) {
	command, err := via.Exec(ctx, "kubeadm", "token", "create", "--print-join-command")
	if err != nil {
		return nil, err
	}
	argv := append(strings.Fields(command), "--ignore-preflight-errors=SystemVerification")
	if role == Worker {
		return argv, nil
	}
	key, err := uploadCertificates(ctx, via)
	if err != nil {
		return nil, err
	}
	return append(argv, "--control-plane", "--certificate-key", key), nil
}

// uploadCertificates returns the key that it encrypted them with.
func uploadCertificates(ctx context.Context, via *Host) (string, error) {
	// Without the cluster's configuration, kubeadm would leave out an external etcd's certificates.
	cluster, err := via.Exec(ctx, "kubectl", "--kubeconfig", adminKubeconfig, "--namespace", "kube-system",
		"get", "configmap", "kubeadm-config", "--output", "jsonpath={.data.ClusterConfiguration}")
	if err != nil {
		return "", err
	}
	var secret [32]byte
	_, _ = rand.Read(secret[:]) // It never fails.
	key := fmt.Sprintf("%x", secret)
	const path = "/run/lab-upload-certs.yaml"
	config := fmt.Appendf(nil, "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ncertificateKey: %q\n---\n%s", key, cluster)
	if err := via.WriteFile(path, config, 0o600); err != nil {
		return "", err
	}
	_, err = via.Shell(ctx, "kubeadm init phase upload-certs --upload-certs --config "+path+"; rm "+path)
	return key, err
}
