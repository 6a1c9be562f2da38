package cli

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
)

// givenEtcd reads the etcd credentials and endpoints that the user gave.
func (x *connectionFlags) givenEtcd() (config *tls.Config, endpoints []string, err error) {
	if (x.etcdCert == "") != (x.etcdKey == "") {
		return nil, nil, usagef("--etcd-cert and --etcd-key go together")
	}
	var files [3][]byte
	for i, path := range []string{x.etcdCA, x.etcdCert, x.etcdKey} {
		if path == "" {
			continue
		}
		files[i], err = readSmallFile(path)
		if err != nil {
			return nil, nil, usagef("%s: %w", []string{"--etcd-cacert", "--etcd-cert", "--etcd-key"}[i], err)
		}
	}
	scheme := "http://"
	if x.etcdCA != "" || x.etcdCert != "" {
		scheme = "https://"
		config, err = etcd.TLS(files[0], files[1], files[2])
		if err != nil {
			return nil, nil, usagef("etcd's certificates: %w", err)
		}
	}
	for _, endpoint := range x.etcdEndpoints {
		endpoint = strings.TrimSpace(endpoint)
		if !strings.Contains(endpoint, "://") {
			endpoint = scheme + endpoint
		}
		u, err := url.Parse(endpoint)
		if err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
			return nil, nil, usagef("--etcd-endpoints takes URLs such as https://192.0.2.1:2379")
		}
		endpoints = append(endpoints, u.Scheme+"://"+u.Host)
	}
	return config, endpoints, nil
}

// readSmallFile reads a PEM file, without the byte order mark that some editors add.
func readSmallFile(path string) ([]byte, error) {
	const limit = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}
