package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
)

const (
	// LocalProxyEndpoint is the host:port at which a worker of the KubesprayCluster profile reaches its nginx.
	LocalProxyEndpoint = "localhost:6443"
	// NginxConfig lists the apiservers on each of those workers.
	NginxConfig = "/etc/nginx/nginx.conf"
	// Kubespray gives kube-proxy the address, and the kubelet the name.
	kubeProxyEndpoint = "127.0.0.1:6443"
)

func (l *Lab) bootKubespray(ctx context.Context) error {
	controlPlane := []string{"cp1", "cp2", "cp3", "cp4"}
	if err := l.bootHosts(ctx, nil, slices.Concat(controlPlane, WorkerNames(), []string{bastionHost})...); err != nil {
		return err
	}
	nodes := l.named(controlPlane[:3])
	workers := l.named(WorkerNames())
	first := nodes[0]
	if err := together(ctx,
		func(ctx context.Context) error { return l.importNginx(ctx, workers) },
		func(ctx context.Context) error {
			return each(l.Hosts(), func(h *Host) error { return h.restrictSSH(ctx) })
		},
		func(ctx context.Context) error { return l.initKubespray(ctx, nodes) },
	); err != nil {
		return err
	}
	if err := l.joinAll(ctx, first, nodes[1:], workers); err != nil {
		return err
	}
	if err := each(workers, func(h *Host) error { return h.useLocalProxy(ctx, nodes) }); err != nil {
		return err
	}
	if err := errors.Join(
		l.shareEtcdCertificates(nodes),
		l.WriteAnsibleInventory(l.Inventory(), controlPlane, WorkerNames()),
	); err != nil {
		return err
	}
	return l.WaitReady(ctx, l.Kubeconfig())
}

// initKubespray starts etcd on all the nodes, and Kubernetes on the first. With no balancer to name, Kubespray makes
// that node the controlPlaneEndpoint.
func (l *Lab) initKubespray(ctx context.Context, nodes []*Host) error {
	if err := l.LayOutEtcd(ctx, Kubespray, nodes...); err != nil {
		return err
	}
	joining := slices.Concat(nodes, l.named(WorkerNames()))
	if err := each(joining, func(h *Host) error { return h.linkCertificates(ctx) }); err != nil {
		return err
	}
	options := InitOptions{
		Etcd:            nodes,
		EtcdLayout:      Kubespray,
		certificatesDir: kubesprayCertificates,
		certSANs:        []string{"localhost", "127.0.0.1"},
	}
	for _, node := range nodes {
		options.certSANs = append(options.certSANs, node.Name, node.Address)
	}
	if err := l.formCluster(ctx, options, nodes[0].Name); err != nil {
		return err
	}
	return l.configureKubeProxy(ctx, nodes[0], kubeProxyEndpoint)
}

// useLocalProxy starts nginx on a worker that has joined, and points its kubelet and kube-proxy at that.
func (h *Host) useLocalProxy(ctx context.Context, apiServers []*Host) error {
	config, err := render("kubespray/nginx.conf.tmpl", apiServers)
	if err != nil {
		return err
	}
	if err := h.WriteFile(NginxConfig, config, 0o755); err != nil {
		return err
	}
	pod := object{"Image": nginxImage, "Checksum": fmt.Sprintf("%x", sha256.Sum256(config))}
	if err := h.install(manifestDir+"nginx-proxy.yml", 0o640, "kubespray/nginx-proxy.yaml.tmpl", pod); err != nil {
		return err
	}
	if err := h.waitForRoute(ctx, LocalProxyEndpoint); err != nil {
		return err
	}
	const repoint = "chmod 700 /etc/nginx; " +
		"sed -i 's#server: .*#server: https://" + LocalProxyEndpoint + "#' /etc/kubernetes/kubelet.conf; " +
		"systemctl restart kubelet"
	if _, err := h.Shell(ctx, repoint); err != nil {
		return err
	}
	kubeconfig := h.path("kube-proxy.kubeconfig")
	if err := copyKubeconfig(h.lab.Kubeconfig(), kubeconfig, kubeProxyEndpoint); err != nil {
		return err
	}
	return h.StartKubeProxy(ctx, kubeconfig)
}

// shareEtcdCertificates gives each node that is also a member the pairs of all the others, as Kubespray does.
func (l *Lab) shareEtcdCertificates(nodes []*Host) error {
	var errs []error
	for _, node := range nodes {
		errs = append(errs, l.shareClientCertificates(node, nodes))
		for _, owner := range nodes {
			errs = append(errs, owner.copyPairs(node, Kubespray.on(owner).Server, Kubespray.on(owner).Admin))
		}
	}
	return errors.Join(errs...)
}

// WriteAnsibleInventory writes Kubespray's INI inventory to path, and group_vars beside it.
// The control-plane hosts are the group etcd too.
func (l *Lab) WriteAnsibleInventory(path string, controlPlane, workers []string) error {
	if err := each(l.named(slices.Concat(controlPlane, workers)), (*Host).requireExists); err != nil {
		return err
	}
	settings := object{
		"ControlPlane": l.named(controlPlane),
		"Workers":      l.named(workers),
		"Bastion":      l.Host(bastionHost),
		"User":         SudoUser,
		"Key":          l.SSHKey(),
	}
	variables := filepath.Join(filepath.Dir(path), "group_vars")
	return errors.Join(
		renderTo(path, "kubespray/inventory.ini.tmpl", settings),
		renderTo(variables+"/all/all.yml", "kubespray/all.yml.tmpl", settings),
		renderTo(variables+"/k8s_cluster/k8s-cluster.yml", "kubespray/k8s-cluster.yml.tmpl", nil))
}
