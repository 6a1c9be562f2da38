package hostfiles

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// kubeletPatterns are the places of the kubelet's settings, whichever installer wrote them.
func kubeletPatterns() []string {
	return []string{
		"/var/lib/kubelet/config.yaml", "/var/lib/kubelet/instance-config.yaml", "/var/lib/kubelet/kubeadm-flags.env",
		"/etc/default/kubelet", "/etc/sysconfig/kubelet",
		"/etc/systemd/system/kubelet.service", "/etc/systemd/system/kubelet.service.d/",
	}
}

// Collection is what has been read of one host.
type Collection struct {
	backup.Host
	// Pods holds its static pods by the name of their file, without the extension.
	Pods map[string]*corev1.Pod
	// Missing are the files without which the cluster's data is of no use. Any makes ControlPlane false.
	Missing []string
	// Gaps say what else a rebuild would lack.
	Gaps []string

	source Source
	asked  map[string]bool
}

// New returns an empty collection.
func New(name string, source Source) *Collection {
	return &Collection{
		Host:   backup.Host{Name: name, Links: map[string]string{}},
		Pods:   map[string]*corev1.Pod{},
		source: source,
		asked:  map[string]bool{},
	}
}

func (c *Collection) gap(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(c.Gaps, text) {
		c.Gaps = append(c.Gaps, text)
	}
}

// add reads the patterns that have not been read before.
func (c *Collection) add(ctx context.Context, patterns ...string) error {
	var fresh []string
	for _, pattern := range patterns {
		if !c.asked[pattern] && c.File(pattern) == nil && path.IsAbs(pattern) {
			fresh = append(fresh, pattern)
		}
		c.asked[pattern] = true
	}
	if len(fresh) == 0 {
		return nil
	}
	listing, err := c.source.Read(ctx, fresh)
	for link, target := range listing.Links {
		if backup.ValidPath(link) && backup.ValidPath(target) {
			c.Links[link] = target
		}
	}
	for _, name := range listing.Oversized {
		c.gap("%s is left out, since it is too large to be configuration", name)
	}
	for _, file := range listing.Files {
		file.Path = path.Clean(file.Path)
		switch {
		case !backup.ValidPath(file.Path):
			c.gap("%q is left out, since its name is not plain text", file.Path)
		case !slices.ContainsFunc(c.Files, func(f backup.File) bool { return f.Path == file.Path }):
			c.Files = append(c.Files, file)
		}
	}
	slices.SortFunc(c.Files, func(a, b backup.File) int { return cmp.Compare(a.Path, b.Path) })
	return err
}

// Content returns that of a file, or nil.
func (c *Collection) Content(name string) []byte {
	if file := c.File(name); file != nil {
		return file.Content
	}
	return nil
}

// AddControlPlane reads the static pods, all that they read, and the kubelet's settings.
func (c *Collection) AddControlPlane(ctx context.Context) error {
	err := c.add(ctx, append(kubeletPatterns(), hostfacts.ManifestDir+"/*", "/etc/kubernetes/*",
		"/etc/kubernetes/patches/", "/etc/hosts", "/etc/keepalived/", "/etc/haproxy/*")...)
	if err != nil {
		return err
	}
	c.parsePods()
	apiServer := c.Pods[kube.APIServer]
	if apiServer == nil {
		c.Missing = []string{hostfacts.ManifestDir + "/" + kube.APIServer + ".yaml"}
		return nil
	}
	c.Address = kube.Flag(apiServer, "advertise-address")
	c.CertificatesDir = hostfacts.CertificatesDirOf(apiServer)
	c.EncryptionConfig = nodetemplate.FlagOnHost(apiServer, "encryption-provider-config")
	if err := c.add(ctx, append(c.kubeletInputs(), c.CertificatesDir+"/")...); err != nil {
		return err
	}
	var needs []nodetemplate.Need
	for _, name := range slices.Sorted(maps.Keys(c.Pods)) {
		needs = append(needs, nodetemplate.NeedsOf(c.Pods[name], c.CertificatesDir)...)
	}
	if err := c.addNeeds(ctx, needs); err != nil {
		return err
	}
	c.judge(needs)
	return nil
}

func (c *Collection) parsePods() {
	for _, file := range c.Files {
		name, pod := path.Base(file.Path), &corev1.Pod{}
		isManifest := path.Dir(file.Path) == hostfacts.ManifestDir && !strings.HasPrefix(name, ".")
		if !isManifest || yaml.Unmarshal(file.Content, pod) != nil || len(pod.Spec.Containers) == 0 {
			continue
		}
		// A copy such as kube-apiserver.bak must not pass for the manifest.
		c.Pods[strings.TrimSuffix(strings.TrimSuffix(name, ".yaml"), ".yml")] = pod
	}
}

// kubeletInputs returns the configuration that the kubelet's flags name, such as --config-dir and --cloud-config.
func (c *Collection) kubeletInputs() (patterns []string) {
	flag := regexp.MustCompile(`--(?:[a-z-]+-)?config(-dir)?[= ](/[\w./@+-]+)`)
	for _, file := range c.Files {
		if !strings.Contains(file.Path, "kubelet") {
			continue
		}
		for _, match := range flag.FindAllSubmatch(file.Content, -1) {
			pattern := path.Clean(string(match[2]))
			if len(match[1]) > 0 {
				pattern += "/"
			}
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

// addNeeds goes on to the files that those name, as an admission configuration names a webhook's kubeconfig.
func (c *Collection) addNeeds(ctx context.Context, needs []nodetemplate.Need) error {
	for followed := map[string]bool{}; len(needs) > 0; {
		var patterns []string
		for _, need := range needs {
			patterns = append(patterns, need.Path)
			if need.MayBeDir {
				patterns = append(patterns, need.Path+"/")
			}
		}
		if err := c.add(ctx, patterns...); err != nil {
			return err
		}
		var nested []nodetemplate.Need
		for _, need := range needs {
			if !followed[need.Path] {
				nested = append(nested, need.Nested(c.Content(need.Path))...)
			}
			followed[need.Path] = true
		}
		needs = nested
	}
	return nil
}

// judge finds what is absent.
func (c *Collection) judge(needs []nodetemplate.Need) {
	if c.CA() == "" {
		c.Missing = append(c.Missing, c.CertificatesDir+"/ca.crt")
	}
	essential := []string{"service-account-signing-key-file", "service-account-key-file", "encryption-provider-config"}
	for _, need := range needs {
		isFileFlag := slices.ContainsFunc([]string{"file", "config", "certificate", "key"}, func(suffix string) bool {
			return strings.HasSuffix(need.Flag, suffix)
		})
		switch {
		case len(c.Content(need.Path)) == 0 && slices.Contains(essential, need.Flag):
			c.Missing = append(c.Missing, need.Path)
		case c.File(need.Path) == nil && isFileFlag:
			c.gap("%s, which --%s names, was not found", need.Path, need.Flag)
		}
	}
	for _, ca := range []string{"ca", "front-proxy-ca", "etcd/ca"} {
		stem := c.CertificatesDir + "/" + ca
		isKubeadms := ca != "etcd/ca" || c.Pods["etcd"] != nil
		if isKubeadms && c.File(stem+".crt") != nil && c.File(stem+".key") == nil {
			c.gap("there is no %s.key, so new hosts need certificates from whoever holds that CA", stem)
		}
	}
	if backup.UsesKMS(c.Content(c.EncryptionConfig)) {
		c.gap("a KMS plugin encrypts some of the data, and its key is in no backup")
	}
	c.Missing = slices.Compact(slices.Sorted(slices.Values(c.Missing)))
	c.ControlPlane = len(c.Missing) == 0
}

// CA returns the fingerprint of the cluster's CA, or "".
func (c *Collection) CA() string {
	chain, err := certutil.ParseCertsPEM(c.Content(c.CertificatesDir + "/ca.crt"))
	if err != nil {
		return ""
	}
	return hostfacts.Fingerprint(chain[0])
}

// IsOwnCA reports whether a client that trusts this CA means the host's cluster.
func (c *Collection) IsOwnCA(ca *x509.Certificate) bool {
	// Pods get the second of these, which differs where another CA signs the serving certificate.
	files := []string{
		c.CertificatesDir + "/ca.crt",
		nodetemplate.FlagOnHost(c.Pods[kube.ControllerManager], "root-ca-file"),
	}
	return slices.ContainsFunc(files, func(file string) bool {
		own, _ := certutil.ParseCertsPEM(c.Content(file))
		return slices.ContainsFunc(own, func(one *x509.Certificate) bool {
			return hostfacts.Fingerprint(one) == hostfacts.Fingerprint(ca)
		})
	})
}

// EtcdClient returns the URLs and the PEM files with which the host's apiserver reaches etcd.
func (c *Collection) EtcdClient() (urls []string, ca, cert, key []byte) {
	apiServer := c.Pods[kube.APIServer]
	read := func(flag string) []byte { return c.Content(nodetemplate.FlagOnHost(apiServer, flag)) }
	return kube.ListFlag(apiServer, "etcd-servers"), read("etcd-cafile"), read("etcd-certfile"), read("etcd-keyfile")
}

// AddEtcdService reads the unit and the settings of an etcd that systemd runs, and the given keys and certificates.
func (c *Collection) AddEtcdService(ctx context.Context, service *etcdservice.Service, pki []string) error {
	patterns := slices.Concat(service.OwnFiles(), service.CAFiles(), pki, []string{
		"/etc/systemd/system/etcd.service", "/etc/systemd/system/etcd.service.d/",
		"/usr/lib/systemd/system/etcd.service", "/etc/hosts",
	})
	if err := c.add(ctx, patterns...); err != nil {
		return err
	}
	c.EtcdEnvFile = path.Clean(service.EnvFile)
	for _, peer := range service.PeerURLs() {
		if u, err := url.Parse(peer); err == nil {
			c.Address = cmp.Or(c.Address, u.Hostname())
		}
	}
	return nil
}
