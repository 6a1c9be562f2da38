package lab

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// What operators and installers have done to the nodes of the lived-in profiles.
const (
	// PoolLabel has the value "system" on every control-plane node.
	PoolLabel = "example.com/pool"
	// EncryptionConfig is named in kubeadm-config. Each spare host has a key of its own there.
	EncryptionConfig = "/etc/kubernetes/encryption/config.yaml"
	// AuditPolicy is named only in the apiservers' manifests. Spare hosts lack it.
	AuditPolicy = "/etc/kubernetes/audit/policy.yaml"
	// AuditLog records the requests for Secrets.
	AuditLog = "/var/log/kubernetes/audit/audit.log"
	// EtcdQuota is set only in the members' manifests or environment files. It is twice etcd's default.
	EtcdQuota int64 = 4 << 30
)

const kubesprayCertificates = "/etc/kubernetes/ssl"

// WorkerNames returns the workers of the profiles that have two.
func WorkerNames() []string { return []string{"w1", "w2"} }

// formLivedInCluster joins the control-plane hosts and the workers, and starts the workloads.
func (l *Lab) formLivedInCluster(ctx context.Context, options InitOptions, joined, spare []string) error {
	if err := l.provisionHosts(ctx, joined, spare); err != nil {
		return err
	}
	first := l.Host(joined[0])
	if err := l.initLivedIn(ctx, first, options); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		// etcd takes one new member at a time.
		for _, name := range joined[1:] {
			if err := l.Join(ctx, first, l.Host(name), ControlPlane); err != nil {
				return err
			}
		}
		return nil
	})
	// KubeKey pins workers to the first node, unless it is given a balancer's address.
	for name, apiServer := range map[string]string{"w1": first.Address, "w2": BalancerAddress()} {
		group.Go(func() error {
			worker := l.Host(name)
			if err := l.joinLivedIn(ctx, first, worker, Worker, apiServer); err != nil {
				return err
			}
			return worker.StartKubeProxy(ctx, l.kubeconfigOf(first))
		})
	}
	group.Go(func() error { return l.startWebhook(ctx, first) })
	return group.Wait()
}

// provisionHosts leaves on the hosts what they have before any of them joins.
func (l *Lab) provisionHosts(ctx context.Context, joined, spare []string) error {
	controlPlane := append(l.named(joined), l.named(spare)...)
	if err := each(controlPlane, (*Host).generateEncryptionKey); err != nil {
		return err
	}
	if _, err := l.Host(volumeHost).Exec(ctx, "mkdir", "-p", volumePath); err != nil {
		return err
	}
	if l.Profile() != Kubeadm {
		return nil
	}
	return each(append(controlPlane, l.named(WorkerNames())...), func(h *Host) error {
		return h.listenAsSecondRuntime(ctx)
	})
}

func (h *Host) generateEncryptionKey() error {
	var key [32]byte
	_, _ = rand.Read(key[:]) // It never fails.
	encoded := base64.StdEncoding.EncodeToString(key[:])
	return h.install(EncryptionConfig, 0o600, "lived-in/encryption.yaml.tmpl", encoded)
}

// listenAsSecondRuntime keeps kubeadm from guessing the runtime, since it counts every known socket that answers.
func (h *Host) listenAsSecondRuntime(ctx context.Context) error {
	if err := errors.Join(
		h.install(unitDir+"second-cri.socket", 0o644, "lived-in/second-cri.socket", nil),
		h.install(unitDir+"second-cri@.service", 0o644, "lived-in/second-cri.service", nil),
	); err != nil {
		return err
	}
	return h.enable(ctx, "second-cri.socket")
}

func (l *Lab) initLivedIn(ctx context.Context, h *Host, options InitOptions) error {
	options.Endpoint = fmt.Sprintf("%s:%d", EndpointName, apiPort)
	options.livedIn = true
	options.certSANs = []string{BalancerAddress()}
	if l.Profile() == Kubeadm {
		options.certificatesDir = kubesprayCertificates
	}
	if err := errors.Join(h.resolveEndpointLocally(), h.linkCertificates(ctx)); err != nil {
		return err
	}
	if err := h.withManualEdits(ctx, func() error {
		_, err := l.Init(ctx, h, options)
		return err
	}); err != nil {
		return err
	}
	if err := l.configureKubeProxy(ctx, h, options.Endpoint); err != nil {
		return err
	}
	// The lab's kubeconfig names the balancer by its address, since only the nodes can resolve the endpoint.
	if err := copyKubeconfig(l.kubeconfigOf(h), l.Kubeconfig(), Endpoint(apiPort)); err != nil {
		return err
	}
	if err := h.labelNode(ctx, h, ControlPlane); err != nil {
		return err
	}
	// While this is the only node, all that can run on it starts on it.
	return l.createWorkloads(ctx, h)
}

// configureKubeProxy leaves kubeadm's ConfigMap, which names the endpoint, and not its DaemonSet.
// The hosts have no image for that, and run kube-proxy under systemd.
func (l *Lab) configureKubeProxy(ctx context.Context, h *Host, endpoint string) error {
	if _, err := h.Exec(ctx, "kubeadm", "init", "phase", "addon", "kube-proxy",
		"--control-plane-endpoint", endpoint, "--kubernetes-version", l.KubernetesVersion()); err != nil {
		return err
	}
	_, err := h.kubectl(ctx, "delete", "daemonset", "kube-proxy", "--namespace", "kube-system")
	return err
}

// joinLivedIn makes h like its peers. It joins through the address apiServer, and a worker goes on using that.
func (l *Lab) joinLivedIn(ctx context.Context, via, h *Host, role Role, apiServer string) error {
	if err := errors.Join(h.resolveEndpointTo(apiServer), h.linkCertificates(ctx)); err != nil {
		return err
	}
	join := func() error { return l.join(ctx, via, h, role) }
	if role == Worker {
		if err := join(); err != nil {
			return err
		}
		return via.labelNode(ctx, h, role)
	}
	encryption, err := via.ReadFile(EncryptionConfig)
	if err != nil {
		return err
	}
	if err := h.WriteFile(EncryptionConfig, encryption, 0o600); err != nil {
		return err
	}
	if err := h.withManualEdits(ctx, join); err != nil {
		return err
	}
	return errors.Join(h.resolveEndpointLocally(), via.labelNode(ctx, h, role))
}

// linkCertificates lays the certificates' directory out as Kubespray does, in the profiles that have that layout.
func (h *Host) linkCertificates(ctx context.Context) error {
	if h.lab.Profile() != Kubeadm && h.lab.Profile() != KubesprayCluster {
		return nil
	}
	_, err := h.Shell(ctx, fmt.Sprintf("mkdir -p %[1]s; ln -sfT %[1]s /etc/kubernetes/pki", kubesprayCertificates))
	return err
}

// withManualEdits has kubeadm write the manifests as an operator would have edited them, which saves a restart.
// The patches are gone afterwards, so the manifests are the only trace of the edits.
func (h *Host) withManualEdits(ctx context.Context, kubeadm func() error) error {
	const (
		apiServerPatch = patchesDir + "/kube-apiserver1+json.yaml"
		etcdPatch      = patchesDir + "/etcd1+json.yaml"
	)
	audit := object{"Policy": AuditPolicy, "Log": AuditLog}
	if err := errors.Join(
		h.install(AuditPolicy, 0o600, "lived-in/audit-policy.yaml", nil),
		h.install(apiServerPatch, 0o644, "lived-in/kube-apiserver-edits.yaml.tmpl", audit),
		h.install(etcdPatch, 0o644, "lived-in/etcd-edits.yaml.tmpl", EtcdQuota),
	); err != nil {
		return err
	}
	if err := kubeadm(); err != nil {
		return err
	}
	_, err := h.Exec(ctx, "rm", apiServerPatch, etcdPatch)
	return err
}

// labelNode uses the kubeconfig of the control-plane host h.
func (h *Host) labelNode(ctx context.Context, node *Host, role Role) error {
	args := []string{"label", "--overwrite", "node", node.Name, "node-role.kubernetes.io/worker="}
	if role == ControlPlane {
		zone := "zone-" + strings.TrimPrefix(node.Name, "cp")
		args = append(args, PoolLabel+"=system", "topology.kubernetes.io/zone="+zone)
	}
	// A worker's kubelet may register its Node only after kubeadm has returned.
	return poll(ctx, "the Node "+node.Name, time.Minute, func(ctx context.Context) error {
		_, err := h.kubectl(ctx, args...)
		return err
	})
}
