package lab

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
)

const (
	adminKubeconfig = "/etc/kubernetes/admin.conf"
	patchesDir      = "/etc/kubeadm-patches"
	manifestDir     = "/etc/kubernetes/manifests/"
)

// InitOptions describes a new kubeadm cluster. The zero value is one with stacked etcd, reached at its first host.
type InitOptions struct {
	// Endpoint is the control plane's host:port.
	Endpoint string
	// Etcd lists the members of an external etcd, which LayOutEtcd made in EtcdLayout.
	Etcd       []*Host
	EtcdLayout EtcdLayout

	livedIn         bool
	certificatesDir string
	certSANs        []string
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
		"Version":          l.KubernetesVersion(),
		"Endpoint":         cmp.Or(options.Endpoint, h.apiEndpoint()),
		"Members":          options.Etcd,
		"Client":           client,
		"LivedIn":          options.livedIn,
		"CertificatesDir":  options.certificatesDir,
		"CertSANs":         options.certSANs,
		"EncryptionConfig": EncryptionConfig,
		"LogsShutdown":     l.Profile() == KubesprayCluster || l.Profile() == KubeKey,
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
	path := l.kubeconfigOf(h)
	return path, writeFile(path, kubeconfig, 0o600)
}

// kubeconfigOf returns the path of the copy of h's admin.conf that Init makes.
func (l *Lab) kubeconfigOf(h *Host) string { return l.path(h.Name + ".kubeconfig") }

// kubectl runs on a control-plane host, as the cluster's administrator.
func (h *Host) kubectl(ctx context.Context, args ...string) (string, error) {
	return h.Exec(ctx, append([]string{"kubectl", "--kubeconfig", adminKubeconfig}, args...)...)
}

// create makes the objects in one of the lab's files, through the control-plane host h.
func (h *Host) create(ctx context.Context, template string, data any) error {
	manifests, err := render(template, data)
	if err != nil {
		return err
	}
	cmd := h.Command(ctx, "kubectl", "--kubeconfig", adminKubeconfig, "create", "--validate=false", "--filename", "-")
	cmd.Stdin = bytes.NewReader(manifests)
	_, err = output(cmd, h.Name+": create the objects in "+template)
	return err
}

// Role is what a host joins a cluster as.
type Role int

// The roles.
const (
	ControlPlane Role = iota
	Worker
)

// Join runs `kubeadm join` on h, for the cluster of the control-plane host via.
// In a lived-in profile, h becomes like its peers. The Node and its pods may not be ready yet; see WaitReady.
func (l *Lab) Join(ctx context.Context, via, h *Host, role Role) error {
	if l.Profile().LivedIn() {
		return l.joinLivedIn(ctx, via, h, role, via.Address)
	}
	return l.join(ctx, via, h, role)
}

func (l *Lab) join(ctx context.Context, via, h *Host, role Role) error {
	material, err := newJoinMaterial(ctx, via, role)
	if err != nil {
		return err
	}
	return h.joinWith(ctx, material)
}

// joinAll joins the hosts at once. With stacked etcd, there can be only one control-plane host among them.
func (l *Lab) joinAll(ctx context.Context, via *Host, controlPlane, workers []*Host) error {
	// They share the material, since a second upload of the certificates would replace the first.
	material, err := newJoinMaterial(ctx, via, ControlPlane)
	if err != nil {
		return err
	}
	return each(slices.Concat(controlPlane, workers), func(h *Host) error {
		own := material
		if slices.Contains(workers, h) {
			own.CertificateKey = ""
		}
		return h.joinWith(ctx, own)
	})
}

func (h *Host) joinWith(ctx context.Context, material joinMaterial) error {
	logf(h.lab.log, "kubeadm join on %s", h.Name)
	const path = "/run/lab-join.yaml"
	data := object{"Material": material, "LivedIn": h.lab.Profile().LivedIn()}
	if err := h.install(path, 0o600, "join.yaml.tmpl", data); err != nil {
		return err
	}
	_, err := h.Shell(ctx, "kubeadm join --config "+path+"; rm "+path)
	return err
}

// joinMaterial lets hosts join. Only that for a control-plane node has a CertificateKey.
type joinMaterial struct{ Endpoint, Token, CAHash, CertificateKey string }

func newJoinMaterial(ctx context.Context, via *Host, role Role) (joinMaterial, error) {
	var m joinMaterial
	command, err := via.Exec(ctx, "kubeadm", "token", "create", "--print-join-command")
	if err != nil {
		return m, err
	}
	const form = "kubeadm join %s --token %s --discovery-token-ca-cert-hash %s"
	if _, err := fmt.Sscanf(command, form, &m.Endpoint, &m.Token, &m.CAHash); err != nil {
		return m, fmt.Errorf("read kubeadm's join command: %w", err)
	}
	if role == ControlPlane {
		m.CertificateKey, err = uploadCertificates(ctx, via)
	}
	return m, err
}

// JoinCommand makes fresh join material on the control-plane host via, and
// returns a plain `kubeadm join`, without the quicker probes that Join adds.
func (l *Lab) JoinCommand(ctx context.Context, via *Host, role Role) ([]string, error) {
	m, err := newJoinMaterial(ctx, via, role)
	if err != nil {
		return nil, err
	}
	argv := []string{
		"kubeadm", "join", m.Endpoint, "--token", m.Token, "--discovery-token-ca-cert-hash", m.CAHash,
		"--ignore-preflight-errors=SystemVerification",
	}
	if role == ControlPlane {
		argv = append(argv, "--control-plane", "--certificate-key", m.CertificateKey)
	}
	return argv, nil
}

// uploadCertificates returns the key that it encrypted them with.
func uploadCertificates(ctx context.Context, via *Host) (string, error) {
	// Without the cluster's configuration, kubeadm would leave out an external etcd's certificates.
	cluster, err := via.kubectl(ctx, "--namespace", "kube-system",
		"get", "configmap", "kubeadm-config", "--output", "jsonpath={.data.ClusterConfiguration}")
	if err != nil {
		return "", err
	}
	var secret [32]byte
	_, _ = rand.Read(secret[:]) // It never fails.
	key := fmt.Sprintf("%x", secret)
	const path = "/run/lab-upload-certs.yaml"
	const header = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n"
	config := fmt.Appendf(nil, header+"certificateKey: %q\n---\n%s", key, cluster)
	if err := via.WriteFile(path, config, 0o600); err != nil {
		return "", err
	}
	_, err = via.Shell(ctx, "kubeadm init phase upload-certs --upload-certs --config "+path+"; rm "+path)
	return key, err
}
