// Package etcdservice installs and uninstalls etcd members that run under systemd. A new member is
// modelled on one that already runs. Nothing here depends on the installer: KubeKey's and Kubespray's
// layouts both come down to a unit and an environment file.
package etcdservice

import (
	"cmp"
	"time"
)

// Service is one host's etcd.service.
type Service struct {
	Active bool
	// EnvFile is the path of the environment file that names the member, and Env its content.
	EnvFile string
	Env     Env
	// CreatedAt is when the data directory was made, if the file system records that.
	CreatedAt time.Time
}

// Name is the member's name.
func (s *Service) Name() string { return s.Env.Get("ETCD_NAME") }

// DataDir is the directory that holds the member's data.
func (s *Service) DataDir() string { return cmp.Or(s.Env.Get("ETCD_DATA_DIR"), "/var/lib/etcd") }

// ClientURLs are where the member tells clients to reach it.
func (s *Service) ClientURLs() []string { return s.Env.List("ETCD_ADVERTISE_CLIENT_URLS") }

// PeerURLs are where other members reach it.
func (s *Service) PeerURLs() []string { return s.Env.List("ETCD_INITIAL_ADVERTISE_PEER_URLS") }

// ClientFiles are the paths of credentials that the member accepts from a client.
func (s *Service) ClientFiles() (ca, cert, key string) {
	get := s.Env.Get
	ca = cmp.Or(get("ETCDCTL_CACERT"), get("ETCDCTL_CA_FILE"), get("ETCD_TRUSTED_CA_FILE"))
	for _, pair := range [][2]string{{"ETCDCTL_CERT", "ETCDCTL_KEY"}, {"ETCDCTL_CERT_FILE", "ETCDCTL_KEY_FILE"}} {
		if get(pair[0]) != "" {
			return ca, get(pair[0]), get(pair[1])
		}
	}
	return ca, get("ETCD_CERT_FILE"), get("ETCD_KEY_FILE")
}
