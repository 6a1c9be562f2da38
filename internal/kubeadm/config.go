// Package kubeadm joins hosts to a kubeadm control plane and takes them out of it.
package kubeadm

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"
)

const (
	configMapName = "kubeadm-config"
	configMapKey  = "ClusterConfiguration"
)

// Config is the part of kubeadm's ClusterConfiguration that we use.
type Config struct {
	APIVersion           string `json:"apiVersion"`
	KubernetesVersion    string `json:"kubernetesVersion"`
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
	Etcd                 struct {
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

// EtcdEndpoints is empty for a stacked etcd.
func (c *Config) EtcdEndpoints() []string {
	if c.Etcd.External == nil {
		return nil
	}
	return c.Etcd.External.Endpoints
}
