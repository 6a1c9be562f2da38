// Package kubeadm joins hosts to a kubeadm control plane and takes them out of it.
package kubeadm

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	configMapName = "kubeadm-config"
	configMapKey  = "ClusterConfiguration"
	defaultPKI    = "/etc/kubernetes/pki"
)

// Config is the part of kubeadm's ClusterConfiguration that we use.
type Config struct {
	APIVersion           string `json:"apiVersion"`
	KubernetesVersion    string `json:"kubernetesVersion"`
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
	CertificatesDir      string `json:"certificatesDir"`
	APIServer            struct {
		CertSANs []string `json:"certSANs"`
	} `json:"apiServer"`
	Networking struct {
		DNSDomain     string `json:"dnsDomain"`
		ServiceSubnet string `json:"serviceSubnet"`
	} `json:"networking"`
	Etcd struct {
		Local *struct {
			DataDir string `json:"dataDir"`
		} `json:"local"`
		External *struct {
			Endpoints []string `json:"endpoints"`
			CAFile    string   `json:"caFile"`
			CertFile  string   `json:"certFile"`
			KeyFile   string   `json:"keyFile"`
		} `json:"external"`
	} `json:"etcd"`

	stored *corev1.ConfigMap
}

// ReadConfig fetches the configuration that kubeadm gives to every node that joins.
func ReadConfig(ctx context.Context, client kubernetes.Interface) (*Config, error) {
	stored, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, configMapName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the %s ConfigMap: %w", configMapName, err)
	}
	config := &Config{stored: stored}
	if err := yaml.Unmarshal([]byte(stored.Data[configMapKey]), config); err != nil {
		return nil, fmt.Errorf("read the %s ConfigMap: %w", configMapName, err)
	}
	return config, nil
}

// Text is the ClusterConfiguration as it is stored.
func (c *Config) Text() string { return c.stored.Data[configMapKey] }

// PKI is the directory of the cluster's certificates.
func (c *Config) PKI() string { return cmp.Or(c.CertificatesDir, defaultPKI) }

// DataDir is where a stacked etcd keeps its data, and empty for an external one.
func (c *Config) DataDir() string {
	switch {
	case c.Etcd.External != nil:
		return ""
	case c.Etcd.Local != nil && c.Etcd.Local.DataDir != "":
		return c.Etcd.Local.DataDir
	}
	return "/var/lib/etcd"
}

// SharedFiles are the files that are the same on every control-plane node. The cluster's CA comes first.
func (c *Config) SharedFiles() []string {
	var files []string
	for _, name := range []string{"ca.crt", "ca.key", "sa.pub", "sa.key", "front-proxy-ca.crt", "front-proxy-ca.key"} {
		files = append(files, path.Join(c.PKI(), name))
	}
	external := c.Etcd.External
	if external != nil {
		files = append(files, external.CAFile, external.CertFile, external.KeyFile)
		return slices.DeleteFunc(files, func(file string) bool { return file == "" })
	}
	return append(files, path.Join(c.PKI(), "etcd/ca.crt"), path.Join(c.PKI(), "etcd/ca.key"))
}

// SetEtcdEndpoints stores the members that apiservers are given when kubeadm joins or upgrades them.
func (c *Config) SetEtcdEndpoints(ctx context.Context, client kubernetes.Interface, urls []string) error {
	text, changed, err := withEtcdEndpoints(c.Text(), urls)
	if err != nil || !changed {
		return err
	}
	updated := c.stored.DeepCopy()
	updated.Data[configMapKey] = text
	options := metav1.UpdateOptions{FieldManager: kube.FieldManager}
	_, err = client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Update(ctx, updated, options)
	return err
}

// EtcdEndpoints is empty for a stacked etcd.
func (c *Config) EtcdEndpoints() []string {
	if c.Etcd.External == nil {
		return nil
	}
	return c.Etcd.External.Endpoints
}

// Endpoint is the control plane's host:port.
func (c *Config) Endpoint() string {
	if _, _, err := net.SplitHostPort(c.ControlPlaneEndpoint); err != nil {
		return net.JoinHostPort(strings.Trim(c.ControlPlaneEndpoint, "[]"), "6443")
	}
	return c.ControlPlaneEndpoint
}

// EndpointHost is the name or address in [Config.Endpoint].
func (c *Config) EndpointHost() string {
	name, _, _ := net.SplitHostPort(c.Endpoint())
	return name
}

// Cluster returns the settings that affect the template for a new node.
func (c *Config) Cluster() nodetemplate.Cluster {
	const service = "kubernetes.default.svc"
	servingNames := []string{
		"kubernetes",
		"kubernetes.default",
		service,
		service + "." + cmp.Or(c.Networking.DNSDomain, "cluster.local"),
		c.EndpointHost(),
	}
	return nodetemplate.Cluster{
		PKIDirs:        []string{c.PKI(), defaultPKI},
		SharedFiles:    c.SharedFiles(),
		EtcdDataDir:    c.DataDir(),
		ServingNames:   append(servingNames, c.APIServer.CertSANs...),
		ServiceSubnets: strings.Split(c.Networking.ServiceSubnet, ","),
	}
}
