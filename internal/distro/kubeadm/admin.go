package kubeadm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const adminKubeconfig = "/etc/kubernetes/admin.conf"

// AdminCredentials reads the certificates in a host's admin.conf. Nothing else in the file is used, so it cannot
// make this machine run a program or read a file.
func AdminCredentials(ctx context.Context, h *host.Host) (rest.TLSClientConfig, error) {
	text, err := h.ReadFile(ctx, adminKubeconfig)
	if err != nil {
		return rest.TLSClientConfig{}, err
	}
	config, err := clientcmd.Load(text)
	if err != nil { // The parser's message could quote the key.
		return rest.TLSClientConfig{}, fmt.Errorf("%s: %s is no kubeconfig", h.Name(), adminKubeconfig)
	}
	current := config.Contexts[config.CurrentContext]
	if current != nil {
		user, cluster := config.AuthInfos[current.AuthInfo], config.Clusters[current.Cluster]
		if user != nil && cluster != nil && len(user.ClientKeyData) > 0 && len(cluster.CertificateAuthorityData) > 0 {
			return rest.TLSClientConfig{
				CAData:   cluster.CertificateAuthorityData,
				CertData: user.ClientCertificateData,
				KeyData:  user.ClientKeyData,
			}, nil
		}
	}
	return rest.TLSClientConfig{}, errors.New(h.Name() + ": " + adminKubeconfig + " holds no certificate and key")
}

// LocalAPI reaches the apiserver of one host through SSH, whatever state the cluster's endpoint is in.
func LocalAPI(h *host.Host, apiServer *corev1.Pod, credentials rest.TLSClientConfig) (*kube.API, error) {
	address := cmp.Or(kube.Flag(apiServer, "advertise-address"), "127.0.0.1")
	port := cmp.Or(kube.Flag(apiServer, "secure-port"), "6443")
	credentials.ServerName = "kubernetes"
	return kube.New(&rest.Config{
		Host:            "https://" + net.JoinHostPort(address, port),
		TLSClientConfig: credentials,
		Dial:            h.DialContext,
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
	})
}
