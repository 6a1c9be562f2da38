package kubeadm

import (
	"bytes"
	"context"
	_ "embed" // For the script.
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

//go:embed render.sh
var renderScript string

const endpointAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"

// Manifests holds the static pods of a host's control plane, by component.
type Manifests map[string]*corev1.Pod

// Components returns the static pods that kubeadm makes, in the order in which it upgrades them.
func Components() []string {
	return []string{kube.Etcd, kube.APIServer, kube.ControllerManager, kube.Scheduler}
}

// Tag returns the tag of a component's image, and is empty if there is no such component.
func (m Manifests) Tag(component string) string {
	if m[component] == nil {
		return ""
	}
	_, tag := nodetemplate.SplitImage(nodetemplate.MainContainer(m[component]).Image)
	return tag
}

// Renderer asks a real kubeadm what it would write on one control-plane node.
type Renderer struct {
	Host   *host.Host
	Config *Config
	// Node is the name of the host's Node, and Current what runs there.
	Node    string
	Current Manifests
}

// Base returns what the kubeadm at that path makes for the versions that run. If the components differ in their
// versions, it is for the oldest. exact is false if that kubeadm is of another minor release.
func (r Renderer) Base(ctx context.Context, kubeadm string) (base Manifests, exact bool, err error) {
	var oldest *version.Version
	for _, component := range Components()[1:] {
		own, err := version.ParseSemantic(strings.Replace(r.Current.Tag(component), "_", "+", 1))
		if err != nil {
			return nil, false, fmt.Errorf("the tag of the image of %s is not a version: %w", component, err)
		}
		if oldest == nil || own.LessThan(oldest) {
			oldest = own
		}
	}
	base, own, err := r.render(ctx, kubeadm, "v"+oldest.String(), r.Current.Tag(kube.Etcd))
	if err != nil {
		return nil, false, err
	}
	return base, own.Minor() == oldest.Minor(), nil
}

// render also returns kubeadm's own version. With no etcdTag, kubeadm chooses one.
func (r Renderer) render(ctx context.Context, kubeadm, release, etcdTag string) (Manifests, *version.Version, error) {
	// No runtime is asked anything, but with no socket named kubeadm would refuse a host that has two.
	text, err := r.configuration(release, etcdTag, containerdSocket)
	if err != nil {
		return nil, nil, err
	}
	args := []string{kubeadm, ""}
	if r.Current[kube.Etcd] != nil {
		args[1] = kube.Etcd
	}
	out, err := r.Host.Run(ctx, host.Command{Script: renderScript, Args: args, Stdin: bytes.NewReader(text)})
	if err != nil {
		return nil, nil, fmt.Errorf("have kubeadm write the manifests of %s: %w", release, err)
	}
	documents := strings.Split(string(out), "\n---\n")
	manifests := Manifests{}
	for _, document := range documents[1:] {
		pod, err := ParsePod(document)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: read what kubeadm has written: %w", r.Host.Name(), err)
		}
		manifests[pod.Name] = pod
	}
	for component := range r.Current {
		if manifests[component] == nil {
			return nil, nil, fmt.Errorf("%s: kubeadm has written no manifest for %s", r.Host.Name(), component)
		}
	}
	own, err := version.ParseGeneric(documents[0])
	return manifests, own, err
}

// configuration is kubeadm-config with other versions, and with what kubeadm upgrade would find out about the node.
func (r Renderer) configuration(release, etcdTag, criSocket string) ([]byte, error) {
	node := &NewNode{Host: nodetemplate.Host{Name: r.Node}, CRISocket: criSocket}
	nodeText, err := r.Config.initConfiguration(node, localEndpoint(r.Current[kube.APIServer]))
	if err != nil {
		return nil, err
	}
	var settings map[string]any
	if err := yaml.Unmarshal([]byte(r.Config.Text()), &settings); err != nil || settings == nil {
		return nil, fmt.Errorf("the %s ConfigMap holds no %s", configMapName, configMapKey)
	}
	settings["kubernetesVersion"] = release
	if etcdTag != "" && r.Config.Etcd.External == nil {
		if err := unstructured.SetNestedField(settings, etcdTag, "etcd", "local", "imageTag"); err != nil {
			return nil, fmt.Errorf("the %s ConfigMap: %w", configMapName, err)
		}
	}
	clusterText, err := yaml.Marshal(settings)
	return append(nodeText, clusterText...), err
}

// localEndpoint goes by the annotation, as kubeadm does. A worker has no apiserver, and needs no endpoint.
func localEndpoint(apiServer *corev1.Pod) fields {
	if apiServer == nil {
		return fields{}
	}
	address, port, err := net.SplitHostPort(apiServer.Annotations[endpointAnnotation])
	if err != nil {
		address, port = kube.Flag(apiServer, "advertise-address"), kube.Flag(apiServer, "secure-port")
	}
	number, _ := strconv.Atoi(port) // Zero is kubeadm's default.
	return fields{"advertiseAddress": address, "bindPort": number}
}

// UpgradeSettings is what kubeadm-config says about the images and add-ons that an upgrade changes.
type UpgradeSettings struct {
	Etcd struct {
		Local struct {
			// ImageTag pins a stacked etcd.
			ImageTag string `json:"imageTag"`
		} `json:"local"`
	} `json:"etcd"`
	DNS struct {
		Disabled bool `json:"disabled"`
	} `json:"dns"`
	Proxy struct {
		Disabled bool `json:"disabled"`
	} `json:"proxy"`
}

// UpgradeSettings reads those settings.
func (c *Config) UpgradeSettings() (UpgradeSettings, error) {
	var settings UpgradeSettings
	err := yaml.Unmarshal([]byte(c.Text()), &settings)
	return settings, err
}
