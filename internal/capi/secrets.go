package capi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

func (c *Cluster) secret(ctx context.Context, suffix string) (*corev1.Secret, error) {
	return read(ctx, c.API, func(ctx context.Context, conn *kube.Conn) (*corev1.Secret, error) {
		return conn.CoreV1().Secrets(c.Namespace).Get(ctx, c.Name+"-"+suffix, metav1.GetOptions{})
	})
}

// Kubeconfig returns the admin access to the workload cluster.
func (c *Cluster) Kubeconfig(ctx context.Context) (*rest.Config, error) {
	secret, err := c.secret(ctx, "kubeconfig")
	if err != nil {
		return nil, err
	}
	config, err := selfContainedKubeconfig(secret.Data["value"])
	if err != nil {
		return nil, fmt.Errorf("secret %s: %w", secret.Name, err)
	}
	return config, nil
}

// selfContainedKubeconfig refuses a kubeconfig that would run a process or read a file on this machine:
// whoever can write a Secret in one namespace must not gain that over whoever checks all of them.
func selfContainedKubeconfig(data []byte) (*rest.Config, error) {
	config, err := clientcmd.Load(data)
	if err != nil {
		return nil, errors.New("it holds no valid kubeconfig") // The parser's message could quote a key.
	}
	for _, user := range config.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil {
			return nil, errors.New("its kubeconfig runs a command to log in; save it, read it, " +
				"and pass it with --kubeconfig")
		}
	}
	for _, path := range clientcmd.GetConfigFileReferences(config) {
		if *path != "" {
			return nil, errors.New("its kubeconfig refers to files on this machine; save it, read it, " +
				"and pass it with --kubeconfig")
		}
	}
	return clientcmd.NewDefaultClientConfig(*config, nil).ClientConfig()
}

// EtcdTLS returns a client configuration for the cluster's etcd: a certificate signed on the spot
// where Cluster API holds the CA's key, and otherwise the apiserver's own.
func (c *Cluster) EtcdTLS(ctx context.Context) (*tls.Config, error) {
	ca, err := c.secret(ctx, "etcd")
	if err != nil {
		return nil, err
	}
	var config *tls.Config
	key := ca.Data[corev1.TLSPrivateKeyKey]
	if len(key) > 0 {
		config, err = etcd.SignedTLS(ca.Data[corev1.TLSCertKey], key, c.API.Now)
	} else {
		var client *corev1.Secret
		if client, err = c.secret(ctx, "apiserver-etcd-client"); err != nil {
			return nil, err
		}
		config, err = etcd.TLS(ca.Data[corev1.TLSCertKey], client.Data[corev1.TLSCertKey],
			client.Data[corev1.TLSPrivateKeyKey])
	}
	if err != nil {
		return nil, fmt.Errorf("secret %s: %w", ca.Name, err)
	}
	return config, nil
}
