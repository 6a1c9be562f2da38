package vip

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
)

// copier turns a model's files into a joiner's.
type copier struct {
	model, joiner Host
	// peer and own are what the two said about themselves.
	peer, own inspection
}

func (c *copier) inspect(ctx context.Context) error {
	var peerErr, ownErr error
	c.peer, peerErr = inspect(ctx, c.model)
	c.own, ownErr = inspect(ctx, c.joiner)
	return cmp.Or(peerErr, ownErr)
}

func (c copier) address(text string) string {
	return c.model.identity().MapAddresses(text, c.joiner.identity())
}

// link returns the joiner's interface in the network of one of the model's.
func (c copier) link(name string) string {
	for _, ofModel := range c.peer.links() {
		if ofModel.name != name || !slices.Contains(c.model.identity().Addresses, ofModel.prefix.Addr().String()) {
			continue
		}
		address := c.address(ofModel.prefix.Addr().String())
		for _, own := range c.own.links() {
			if own.prefix.Addr().String() == address {
				return own.name
			}
		}
	}
	return name
}

func (c copier) keepalivedConfig(ofModel config, limits priorities) config {
	name := func(id string) string {
		if strings.EqualFold(id, c.model.Name) || id == c.model.Facts.Hostname {
			return c.joiner.Name
		}
		return id
	}
	return ofModel.forHost(hostMapping{name: name, address: c.address, link: c.link}).
		asStandby(limits).
		withPeer(c.model.identity().Counterpart).
		withoutPeers(c.joiner.identity().Addresses)
}

// namedFile matches the paths at which an operator may keep a check script, a certificate or an error page.
var namedFile = regexp.MustCompile(`[\s"'](/(?:etc|opt|root|usr/local|usr/libexec)/[\w./+-]*\w)`)

// copy reads a program's files from the model: its configuration, what that names, and what its pod mounts.
func (c copier) copy(ctx context.Context, configs map[string]string, manifestPath, manifest string) (program, error) {
	var others []string
	for _, text := range configs {
		for _, match := range namedFile.FindAllStringSubmatch(text, -1) {
			others = append(others, match[1])
		}
	}
	for _, mounted := range hostPaths(podRunning(manifest, "")) {
		if strings.HasPrefix(mounted, "/etc/") {
			others = append(others, mounted, mounted+"/")
		}
	}
	others = slices.DeleteFunc(others, belongsToHost)
	found, err := kubeadm.ReadFiles(ctx, c.model.SSH.Host, slices.AppendSeq(others, maps.Keys(configs)))
	for name, file := range found {
		if bytes.HasPrefix(file.Content, []byte("#!")) && configs[name] == "" {
			file.Content = []byte(c.address(string(file.Content)))
			found[name] = file
		}
	}
	p := program{files: found}
	if manifest != "" {
		p.manifestName = path.Base(manifestPath)
		p.manifest = c.address(manifest)
	}
	return p, err
}

// belongsToHost is true for the files that the system or kubeadm gives each host.
func belongsToHost(file string) bool {
	for _, own := range []string{
		"/etc/kubernetes/pki", "/etc/kubernetes/ssl", "/etc/kubernetes/manifests", "/etc/ssl/certs", "/etc/pki",
		"/etc/ca-certificates", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/localtime", "/etc/machine-id",
	} {
		if file == own || strings.HasPrefix(file, own+"/") {
			return true
		}
	}
	isKubeconfig := path.Dir(file) == "/etc/kubernetes" && path.Ext(file) == ".conf"
	return isKubeconfig || path.Clean(file) == "/etc/kubernetes" || strings.HasPrefix(file, "/root/.")
}

// hostPaths returns what a pod, which may be nil, mounts from its host.
func hostPaths(pod *corev1.Pod) []string {
	if pod == nil {
		return nil
	}
	var paths []string
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil {
			paths = append(paths, path.Clean(volume.HostPath.Path))
		}
	}
	return paths
}

const inspectScript = `ip -o addr show scope global | awk '{ print "link", $2, $4 }'
ss -Hltn | awk '{ sub(/.*:/, "", $4); print "port", $4 }'
for unit in keepalived haproxy; do
	if systemctl cat "$unit.service" >/dev/null 2>&1; then echo "unit $unit"; fi
done
echo "nonlocal-bind $(cat /proc/sys/net/ipv4/ip_nonlocal_bind)"`
