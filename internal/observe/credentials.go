package observe

import (
	"context"
	"crypto/tls"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// credentials are etcd's client credentials. They live in memory only.
type credentials struct {
	tls    *tls.Config
	source string
	// missing is why a source that should have had credentials did not.
	missing error
}

// findCredentials takes the first source that has any: the operator, Cluster API, the hosts.
// With none, etcdctl runs in the etcd pods.
func (ob *observation) findCredentials(ctx context.Context) {
	ob.credentialsFromSecrets(ctx)
	for _, h := range ob.allHosts {
		ob.credentialsFromHost(ctx, h)
	}
	ob.snapshot.Etcd.Access = ob.credentials.source
	switch {
	case ob.credentials.tls != nil:
	case len(ob.EtcdEndpoints) > 0:
		ob.snapshot.Etcd.Access = "no credentials"
	case !ob.snapshot.Etcd.External:
		ob.snapshot.Etcd.Access = "etcdctl in the etcd pods"
	}
}

func (ob *observation) credentialsFromSecrets(ctx context.Context) {
	switch {
	case ob.credentials.tls != nil:
	case ob.EtcdTLS != nil:
		*ob.credentials = credentials{tls: ob.EtcdTLS, source: "the given certificates"}
	case ob.Cluster != nil && ob.credentials.missing == nil:
		config, err := ob.Cluster.EtcdTLS(ctx)
		*ob.credentials = credentials{tls: config, source: "Cluster API's Secrets", missing: err}
	}
}

func (ob *observation) credentialsFromHost(ctx context.Context, h *hostInfo) {
	if ob.credentials.tls != nil || h.ssh == nil {
		return
	}
	paths := h.etcdClientFiles()
	if paths[0] == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	var (
		files [3][]byte
		reads errgroup.Group
	)
	for i, path := range paths {
		reads.Go(func() (err error) {
			files[i], err = h.ssh.ReadFile(ctx, path)
			return err
		})
	}
	if ob.credentials.missing = reads.Wait(); ob.credentials.missing != nil {
		return
	}
	config, err := etcd.TLS(files[0], files[1], files[2])
	*ob.credentials = credentials{tls: config, source: "certificates read from " + h.name + " over SSH", missing: err}
}

// etcdClientFiles returns the paths of a CA, a client certificate and its key, or empty strings.
func (h *hostInfo) etcdClientFiles() [3]string {
	pod := h.facts.StaticPod(kube.APIServer)
	switch {
	case pod != nil && h.node != nil:
		return [3]string{kube.Flag(pod, "etcd-cafile"), kube.Flag(pod, "etcd-certfile"), kube.Flag(pod, "etcd-keyfile")}
	case h.runsEtcdService():
		ca, cert, key := h.facts.Etcd.ClientFiles()
		return [3]string{ca, cert, key}
	}
	return [3]string{}
}
