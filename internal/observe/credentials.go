package observe

import (
	"context"
	"crypto/tls"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// credentials are etcd's client credentials. They live in memory only.
type credentials struct {
	tls    *tls.Config
	source string
	// missing is why a source that should have had them did not.
	missing error
}

// findCredentials takes the first source that has any: the operator, Cluster API, the hosts.
// With none, etcdctl runs in the etcd pods.
func (p *pass) findCredentials(ctx context.Context) {
	p.credentialsFromSecrets(ctx)
	for _, s := range p.sites {
		p.credentialsFromHost(ctx, s)
	}
	switch p.snapshot.Etcd.Access = p.observer.credentials.source; {
	case p.observer.credentials.tls != nil:
	case len(p.EtcdEndpoints) > 0:
		p.snapshot.Etcd.Access = "no credentials"
	case !p.snapshot.Etcd.External:
		p.snapshot.Etcd.Access = "etcdctl in the etcd pods"
	}
}

func (p *pass) credentialsFromSecrets(ctx context.Context) {
	switch {
	case p.observer.credentials.tls != nil:
	case p.EtcdTLS != nil:
		p.observer.credentials = credentials{tls: p.EtcdTLS, source: "the given certificates"}
	case p.Cluster != nil && p.observer.credentials.missing == nil:
		config, err := p.Cluster.EtcdTLS(ctx)
		p.observer.credentials = credentials{tls: config, source: "Cluster API's Secrets", missing: err}
	}
}

func (p *pass) credentialsFromHost(ctx context.Context, s *site) {
	if p.observer.credentials.tls != nil || s.ssh == nil {
		return
	}
	var paths [3]string
	if pod := s.facts.StaticPod(kube.APIServer); pod != nil && s.node != nil {
		paths = [3]string{kube.Flag(pod, "etcd-cafile"), kube.Flag(pod, "etcd-certfile"), kube.Flag(pod, "etcd-keyfile")}
	} else if service := s.facts.Etcd; service != nil && service.Active {
		paths[0], paths[1], paths[2] = service.ClientFiles()
	}
	if paths[0] == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, p.deadline)
	defer cancel()
	var files [3][]byte
	for i, path := range paths {
		if files[i], p.observer.credentials.missing = s.ssh.ReadFile(ctx, path); p.observer.credentials.missing != nil {
			return
		}
	}
	config, err := etcd.TLS(files[0], files[1], files[2])
	p.observer.credentials = credentials{tls: config, source: "certificates read from " + s.name + " over SSH", missing: err}
}
