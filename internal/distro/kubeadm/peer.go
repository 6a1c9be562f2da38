package kubeadm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"strings"

	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/distro/systemd"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

const (
	kubeletFlagsFile    = "/var/lib/kubelet/kubeadm-flags.env"
	kubeletConfigFile   = "/var/lib/kubelet/config.yaml"
	kubeletInstanceFile = "/var/lib/kubelet/instance-config.yaml"
	debianKubeletFile   = "/etc/default/kubelet"
	redHatKubeletFile   = "/etc/sysconfig/kubelet"
	hostsFile           = "/etc/hosts"

	containerdSocket = "/var/run/containerd/containerd.sock"
)

// peerScript prints where the default directory of certificates links to, if anywhere, and then the timers.
const peerScript = `
if [ -L ` + defaultPKI + ` ]; then readlink -f ` + defaultPKI + `; else echo; fi
cluster_timers "$1"`

// Peer is an existing control-plane host that a new one is modelled on.
type Peer struct {
	nodetemplate.Peer
	// CRISocket is the path of the socket that its kubelet uses.
	CRISocket string
	// PKILink is the directory that /etc/kubernetes/pki links to, as under Kubespray, or empty.
	PKILink string
	// HostsFile is the content of its /etc/hosts.
	HostsFile string
}

// ReadPeer reads what a host's manifests do not say about it.
func ReadPeer(
	ctx context.Context, h *host.Host, config *Config, identity nodetemplate.Host, manifests map[string]string,
) (Peer, error) {
	servingCertificate := path.Join(config.PKI(), "apiserver.crt")
	files, err := ReadFiles(ctx, h, []string{
		kubeletFlagsFile, kubeletConfigFile, kubeletInstanceFile, debianKubeletFile, redHatKubeletFile,
		hostsFile, servingCertificate,
	})
	if err != nil {
		return Peer{}, err
	}
	out, err := h.Run(ctx, host.Command{
		Script: systemd.WithTimerFunctions(peerScript),
		Args:   []string{config.timerPattern()},
	})
	if err != nil {
		return Peer{}, err
	}
	link, timers, _ := strings.Cut(string(out), "\n")
	peer := Peer{PKILink: link, HostsFile: string(files[hostsFile].Content)}
	peer.Peer = nodetemplate.Peer{
		Host:          identity,
		Manifests:     manifests,
		KubeletArgs:   kubeletArgs(files),
		KubeletConfig: string(files[kubeletConfigFile].Content),
		Timers:        parseTimers(timers),
		ServingNames:  servingNames(files[servingCertificate].Content),
	}
	if peer.CRISocket, err = criSocket(peer.KubeletArgs, files); err != nil {
		return Peer{}, fmt.Errorf("%s: %w", h.Name(), err)
	}
	return peer, nil
}

// timerPattern matches the timers of a control-plane node. Those of an external etcd belong to its members.
func (c *Config) timerPattern() string {
	if c.Etcd.External != nil {
		return "kubeadm"
	}
	return "kubeadm|etcd"
}

func parseTimers(lines string) map[string][]string {
	timers := map[string][]string{}
	for line := range strings.Lines(lines) {
		timer, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		timers[timer] = append(timers[timer], file)
	}
	return timers
}

func kubeletArgs(files map[string]nodetemplate.File) map[string]string {
	flagsIn := func(file, variable string) map[string]string {
		value := etcdservice.ParseEnv(string(files[file].Content)).Get(variable)
		return nodetemplate.ParseFlags(strings.Fields(value))
	}
	args := flagsIn(kubeletFlagsFile, "KUBELET_KUBEADM_ARGS")
	maps.Copy(args, flagsIn(debianKubeletFile, "KUBELET_EXTRA_ARGS"))
	maps.Copy(args, flagsIn(redHatKubeletFile, "KUBELET_EXTRA_ARGS"))
	return args
}

func criSocket(args map[string]string, files map[string]nodetemplate.File) (string, error) {
	socket := args["container-runtime-endpoint"]
	for _, file := range []string{kubeletInstanceFile, kubeletConfigFile} {
		var config struct {
			Endpoint string `json:"containerRuntimeEndpoint"`
		}
		if err := yaml.Unmarshal(files[file].Content, &config); err != nil {
			return "", fmt.Errorf("read %s: %w", file, err)
		}
		socket = cmp.Or(socket, config.Endpoint)
	}
	return strings.TrimPrefix(cmp.Or(socket, containerdSocket), "unix://"), nil
}

// CRISockets returns the paths at which kubeadm looks for a container runtime.
func CRISockets() []string {
	return []string{containerdSocket, "/var/run/crio/crio.sock", "/var/run/cri-dockerd.sock"}
}

func servingNames(pem []byte) []string {
	chain, err := certutil.ParseCertsPEM(pem)
	if err != nil {
		return nil
	}
	names := chain[0].DNSNames
	for _, address := range chain[0].IPAddresses {
		names = append(names, address.String())
	}
	return names
}
