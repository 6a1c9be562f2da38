package kubeadm

import (
	"bytes"
	"context"
	_ "embed" // For the scripts.
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

var (
	//go:embed upgrade.sh
	upgradeScript string
	//go:embed pullmissing.sh
	pullMissingScript string
)

// ListImages returns the images that the new kubeadm names, by the last part of their repository, such as coredns.
func (u Upgrade) ListImages(ctx context.Context, config *Config) (map[string]string, error) {
	text, _, err := u.imageConfiguration(ctx, config)
	if err != nil {
		return nil, err
	}
	const script = `config=$(mktemp); trap 'rm -f "$config"' EXIT; cat >"$config"
"$1" config images list --config "$config"`
	command := host.Command{Script: script, Args: []string{u.kubeadm()}, Stdin: bytes.NewReader(text)}
	out, err := u.Host.Run(ctx, command)
	images := map[string]string{}
	for image := range strings.FieldsSeq(string(out)) {
		repository, _ := nodetemplate.SplitImage(image)
		images[path.Base(repository)] = image
	}
	return images, err
}

// Pull fetches those of the images that the host lacks.
func (u Upgrade) Pull(ctx context.Context, config *Config, images []string) error {
	text, socket, err := u.imageConfiguration(ctx, config)
	if err != nil {
		return err
	}
	kubeadm := u.kubeadm()
	if u.Version == "" {
		kubeadm = "kubeadm"
	}
	args := append([]string{kubeadm, socket}, images...)
	_, err = u.Host.Change(ctx, host.Command{Script: pullMissingScript, Args: args, Stdin: bytes.NewReader(text)})
	return err
}

func (u Upgrade) imageConfiguration(ctx context.Context, config *Config) (text []byte, socket string, err error) {
	kubelet, err := ReadKubelet(ctx, u.Host.Host)
	if err != nil {
		return nil, "", err
	}
	current, _, err := ReadManifests(ctx, u.Host.Host)
	if err != nil {
		return nil, "", err
	}
	release := u.Version
	if release == "" {
		release = config.KubernetesVersion
	}
	text, err = Renderer{Config: config, Node: u.Node, Current: current}.configuration(release, u.EtcdTag,
		kubelet.CRISocket)
	return text, kubelet.CRISocket, err
}

// Preflight runs the checks of kubeadm upgrade: those of the whole cluster if it is to be the first node.
func (u Upgrade) Preflight(ctx context.Context, first bool) error {
	// kubeadm refuses "all" beside any other name.
	if u.IgnoreCoreDNS && !slices.Contains(u.IgnorePreflightErrors, "all") {
		u.IgnorePreflightErrors = append([]string{"CoreDNSUnsupportedPlugins", "CoreDNSMigration"},
			u.IgnorePreflightErrors...)
	}
	if first {
		return u.run(ctx, nil, "upgrade", "apply", "phase", "preflight", "--yes")
	}
	return u.run(ctx, nil, "upgrade", "node", "phase", "preflight")
}

// Apply runs kubeadm upgrade on a node whose control plane, if it has one, runs the new manifests. On the first node
// that also updates the cluster's ConfigMaps and roles. The edits of the kubelet's configuration are kept.
func (u Upgrade) Apply(ctx context.Context, client kubernetes.Interface, first bool) error {
	kubelet, err := ReadKubelet(ctx, u.Host.Host)
	if err != nil {
		return err
	}
	edits, err := kubelet.Edits(ctx, client)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(edits)
	if err != nil {
		return err
	}
	// kubeadm applies patches in the order of their names, and "!" sorts before any suffix of the operator's.
	if err := u.Host.WriteFile(ctx, u.Dir+"/patches/kubeletconfiguration!+merge.json", patch, 0o600); err != nil {
		return err
	}
	keep := host.Command{Script: keepKubeletScript, Args: []string{u.previousKubelet()}}
	if _, err := u.Host.Change(ctx, keep); err != nil {
		return err
	}
	skipped := []string{"preflight", "control-plane", "addon"}
	if first {
		return u.run(ctx, skipped, "upgrade", "apply", "--yes")
	}
	return u.run(ctx, skipped, "upgrade", "node")
}

// UpgradeCoreDNS has kubeadm migrate the Corefile, and write the Deployment anew.
func (u Upgrade) UpgradeCoreDNS(ctx context.Context) error {
	return u.run(ctx, nil, "upgrade", "apply", "phase", "addon", CoreDNS)
}

// run ends only with kubeadm, even if this process is killed. The next run then waits for the host's lock, and repeats
// the command, which is harmless.
func (u Upgrade) run(ctx context.Context, skipPhases []string, args ...string) error {
	node := fields{
		"skipPhases":            skipPhases,
		"ignorePreflightErrors": u.IgnorePreflightErrors,
		"patches":               fields{"directory": u.Dir + "/patches"},
		// [Upgrade.Pull] has fetched the images that the manifests name, which need not be kubeadm's own.
		"imagePullPolicy": "Never",
	}
	apply := fields{"kubernetesVersion": u.Version, "allowRCUpgrades": true, "allowExperimentalUpgrades": true}
	maps.Copy(apply, node)
	text, err := yaml.Marshal(fields{
		"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "UpgradeConfiguration", "apply": apply, "node": node,
	})
	if err != nil {
		return err
	}
	args = append([]string{u.Dir, u.Patches}, args...)
	_, err = u.Host.Change(ctx, host.Command{Script: upgradeScript, Args: args, Stdin: bytes.NewReader(text)})
	return err
}
