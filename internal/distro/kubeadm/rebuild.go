package kubeadm

import (
	"bytes"
	"cmp"
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

//go:embed rebuild.sh
var rebuildScript string

const (
	// linkScript makes $2 another name for the directory $1, unless the host has something of its own there.
	linkScript = `mkdir -p "$1" "${2%/*}"
rmdir "$2" 2>/dev/null || true
[ -e "$2" ] || ln -s "$1" "$2"`

	// keepScript copies the files in its further arguments under $1, unless an earlier attempt has.
	keepScript = `kept=$1
shift
(umask 077 && mkdir -p "$kept")
for file; do
	[ -e "$kept$file" ] || { mkdir -p "$kept${file%/*}" && cp -p "$file" "$kept$file"; }
done`
)

// Rebuild makes a fresh host what a control-plane host was, from that one's files. It starts nothing: the manifests
// are left in [hostfacts.StoppedDir].
type Rebuild struct {
	From, To nodetemplate.Host
	// Files and Links are those of the host that is gone, by their paths.
	Files           map[string]nodetemplate.File
	Links           map[string]string
	CertificatesDir string
	// ClusterConfiguration is the text in kubeadm's ConfigMap.
	ClusterConfiguration string
	// Gone holds the names and addresses of all the hosts that are gone.
	Gone []string
}

// rebuilt is all that is written to the host.
type rebuilt struct {
	config   *Config
	template *nodetemplate.Template
	// kubeadmInput is the configuration from which kubeadm issues the certificates.
	kubeadmInput []byte
	hosts        HostsUpdate
}

// Check reports why the files do not suffice, and changes nothing.
func (r Rebuild) Check() error {
	_, err := r.derive()
	return err
}

func (r Rebuild) file(name string) (nodetemplate.File, bool) {
	for link, target := range r.Links {
		for from, to := range map[string]string{link: target, target: link} {
			rest, through := strings.CutPrefix(name, from+"/")
			if file, found := r.Files[path.Join(to, rest)]; through && found {
				return file, true
			}
		}
	}
	file, found := r.Files[name]
	return file, found
}

func (r Rebuild) derive() (*rebuilt, error) {
	if r.ClusterConfiguration == "" {
		return nil, errors.New("the backup lacks kubeadm's ClusterConfiguration")
	}
	config := &Config{}
	var document fields
	text := []byte(r.ClusterConfiguration)
	if err := errors.Join(yaml.Unmarshal(text, config), yaml.Unmarshal(text, &document)); err != nil {
		return nil, fmt.Errorf("kubeadm's ClusterConfiguration in the backup: %w", err)
	}
	own := *config
	own.CertificatesDir = cmp.Or(r.CertificatesDir, config.PKI())
	// kubeadm would make a new CA in the place of a missing one. The files for an external etcd that its
	// configuration names may be another host's.
	required := own.SharedFiles()
	if config.Etcd.External != nil {
		required = slices.DeleteFunc(required, config.isForExternalEtcd)
	}
	for _, name := range required {
		if _, found := r.file(name); !found {
			return nil, fmt.Errorf("the backup lacks %s, without which no certificate can be issued", name)
		}
	}
	cluster := nodetemplate.Cluster{PKIDirs: append(slices.Collect(maps.Values(r.Links)), own.PKI(), defaultPKI)}
	template, err := nodetemplate.Relocate(r.Files, r.From, r.To, cluster)
	if err != nil {
		return nil, err
	}
	apiServer := cmp.Or(template.StaticPods[kube.APIServer+".yaml"], template.StaticPods[kube.APIServer+".yml"])
	// kubeadm issues no client certificate for an external etcd, even one that has the name that it would give it.
	for _, flag := range []string{"etcd-certfile", "etcd-keyfile"} {
		name := nodetemplate.FlagOnHost(apiServer, flag)
		if file, found := r.file(name); found && config.Etcd.External != nil {
			template.Files[name] = file
		}
	}
	if kube.Flag(apiServer, "advertise-address") != r.To.Address {
		return nil, fmt.Errorf("the apiserver in the backup does not advertise %s, its host's address", r.From.Address)
	}
	port, _ := strconv.Atoi(cmp.Or(kube.Flag(apiServer, "secure-port"), "6443"))
	result := &rebuilt{config: config, template: template, hosts: r.hostsUpdate(config)}
	result.kubeadmInput, err = r.kubeadmInput(&own, document, port)
	return result, err
}

func (c *Config) isForExternalEtcd(file string) bool {
	external := c.Etcd.External
	return file == external.CAFile || file == external.CertFile || file == external.KeyFile
}

func (r Rebuild) kubeadmInput(config *Config, document fields, port int) ([]byte, error) {
	serving, _ := r.file(path.Join(config.PKI(), "apiserver.crt"))
	// The old names stay valid, so that a name or an address of a host that is gone can be pointed at this one.
	names := slices.Concat(config.APIServer.CertSANs, servingNames(serving.Content))
	document["apiServer"] = fields{"certSANs": slices.Compact(slices.Sorted(slices.Values(names)))}
	document["certificatesDir"] = config.PKI()
	if slices.Contains(r.Gone, config.EndpointHost()) {
		document["controlPlaneEndpoint"] = net.JoinHostPort(r.To.Address, strconv.Itoa(port))
	}
	socket, err := criSocket(kubeletArgs(r.Files), r.Files)
	if err != nil {
		return nil, err
	}
	node := &NewNode{Host: r.To, CRISocket: socket}
	nodeText, err := config.initConfiguration(node, fields{"advertiseAddress": r.To.Address, "bindPort": port})
	if err != nil {
		return nil, err
	}
	clusterText, err := yaml.Marshal(document)
	return slices.Concat(nodeText, clusterText), err
}

// hostsUpdate resolves the endpoint as the old host did, with this host in the place of any that is gone.
func (r Rebuild) hostsUpdate(config *Config) HostsUpdate {
	hosts := string(r.Files[hostsFile].Content)
	update := HostsUpdate{Name: config.EndpointHost(), KubeKeyBlock: strings.Contains(hosts, KubeKeyMarker)}
	if update.Name == "localhost" || slices.Contains(r.Gone, update.Name) {
		return HostsUpdate{}
	}
	for _, address := range HostsAddresses(hosts, update.Name) {
		if slices.Contains(r.Gone, address) {
			address = r.To.Address
		}
		if !slices.Contains(update.Addresses, address) {
			update.Addresses = append(update.Addresses, address)
		}
	}
	return update
}

// Install sets the host up. Files of its own that it replaces are kept under backupDir, and their paths returned.
func (r Rebuild) Install(ctx context.Context, h host.Verified, backupDir string) (replaced []string, err error) {
	derived, err := r.derive()
	if err != nil {
		return nil, err
	}
	if err := r.link(ctx, h, derived.config); err != nil {
		return nil, err
	}
	replaced, err = installFiles(ctx, h, derived.template, backupDir)
	if err == nil && len(derived.hosts.Addresses) > 0 {
		err = derived.hosts.Apply(ctx, h)
	}
	if err == nil {
		_, err = h.Change(ctx, host.Command{Script: rebuildScript, Stdin: bytes.NewReader(derived.kubeadmInput)})
	}
	if err != nil {
		return nil, err
	}
	for name, pod := range derived.template.StaticPods {
		manifest, err := yaml.Marshal(pod)
		if err == nil {
			err = h.WriteFile(ctx, path.Join(hostfacts.StoppedDir, name), manifest, 0o600)
		}
		if err != nil {
			return nil, err
		}
	}
	return replaced, nil
}

// link also gives the certificates the name under which kubeadm's ConfigMap has them, where later joins read them.
func (r Rebuild) link(ctx context.Context, h host.Verified, config *Config) error {
	links := maps.Clone(r.Links)
	isTarget := slices.Contains(slices.Collect(maps.Values(links)), config.PKI())
	if r.CertificatesDir != "" && r.CertificatesDir != config.PKI() && links[config.PKI()] == "" && !isTarget {
		links = map[string]string{config.PKI(): r.CertificatesDir}
		maps.Copy(links, r.Links)
	}
	for name, target := range links {
		if _, err := h.Change(ctx, host.Command{Script: linkScript, Args: []string{target, name}}); err != nil {
			return err
		}
	}
	return nil
}

func installFiles(
	ctx context.Context, h host.Verified, template *nodetemplate.Template, backupDir string,
) (replaced []string, err error) {
	files := maps.Clone(template.FilesIfMissing)
	maps.Copy(files, template.Files)
	present, err := ReadFiles(ctx, h.Host, slices.Sorted(maps.Keys(files)))
	if err != nil {
		return nil, err
	}
	for name, own := range present {
		_, required := template.Files[name]
		if !required || bytes.Equal(own.Content, files[name].Content) {
			delete(files, name)
		} else {
			replaced = append(replaced, name)
		}
	}
	slices.Sort(replaced)
	if len(replaced) > 0 {
		_, err = h.Change(ctx, host.Command{Script: keepScript, Args: append([]string{backupDir}, replaced...)})
	}
	for name, file := range files {
		if err == nil {
			err = h.WriteFile(ctx, name, file.Content, file.Mode)
		}
		if err == nil && (file.UID != 0 || file.GID != 0) {
			owner := fmt.Sprintf("%d:%d", file.UID, file.GID)
			_, err = h.Change(ctx, host.Command{Script: `chown "$1" "$2"`, Args: []string{owner, name}})
		}
	}
	paths := slices.Clone(template.EmptyFiles)
	for _, dir := range template.Directories {
		paths = append(paths, dir+"/")
	}
	if err == nil {
		_, err = h.Change(ctx, host.Command{Script: createPathsScript, Args: paths})
	}
	return replaced, err
}

// Retire is [MoveStaleFiles] for a host whose cluster cannot be asked. dataDir is empty unless it has a member's pod.
func Retire(ctx context.Context, h host.Verified, certificatesDir, dataDir, backupDir string) error {
	config := &Config{CertificatesDir: certificatesDir}
	_, err := reset(ctx, h, config, Removal{DataDir: dataDir}, "move_stale_files", backupDir)
	return err
}

// SetStoppedEtcdServers is [SetEtcdServers] for a manifest in [hostfacts.StoppedDir], if there is one.
func SetStoppedEtcdServers(ctx context.Context, h host.Verified, facts *hostfacts.Facts, urls []string) error {
	for _, name := range []string{kube.APIServer + ".yaml", kube.APIServer + ".yml"} {
		manifest, stopped := facts.StoppedManifests[name]
		if !stopped {
			continue
		}
		edited, err := withEtcdServers(manifest, "--etcd-servers="+strings.Join(urls, ","))
		if err != nil {
			return err
		}
		return h.WriteFile(ctx, path.Join(hostfacts.StoppedDir, name), []byte(edited), 0o600)
	}
	return nil
}
