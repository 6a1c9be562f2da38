package kubeadm

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"
)

// joinDir holds the inputs of a join while it runs. It is in memory, since they include the token.
const joinDir = "/run/kubectl-cp-join"

type fields = map[string]any

// inputs returns the files that kubeadm join reads, by their path under [joinDir].
func (j Join) inputs(token string) (map[string][]byte, error) {
	patches, err := j.Node.Template.KubeadmPatches()
	if err != nil {
		return nil, err
	}
	inputs := map[string][]byte{}
	for name, patch := range patches {
		inputs["patches/"+name] = patch
	}
	if inputs["join.yaml"], err = yaml.Marshal(j.joinConfiguration(token)); err != nil {
		return nil, err
	}
	if inputs["discovery.conf"], err = clientcmd.Write(j.discoveryKubeconfig(token)); err != nil {
		return nil, err
	}
	if j.Node.Worker {
		inputs["kubelet-runs"] = nil // This tells joinstatus.sh.
	}
	if len(j.Node.Template.ServingNames) > 0 {
		inputs["certificate.yaml"], err = j.certificateConfiguration()
	}
	return inputs, err
}

// discoveryKubeconfig tells kubeadm where the cluster is. Discovery by token would read cluster-info
// anonymously, which hardened clusters forbid, and would then use whichever server that names.
func (j Join) discoveryKubeconfig(token string) clientcmdapi.Config {
	const name = "kubernetes"
	ca := j.Node.Template.Files[path.Join(j.Config.PKI(), "ca.crt")].Content
	return clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: "https://" + j.Config.Endpoint(), CertificateAuthorityData: ca},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

func (j Join) joinConfiguration(token string) fields {
	config := fields{
		"apiVersion":       j.Config.APIVersion,
		"kind":             "JoinConfiguration",
		"caCertPath":       path.Join(j.Config.PKI(), "ca.crt"),
		"nodeRegistration": j.nodeRegistration(),
		"discovery": fields{
			"file":              fields{"kubeConfigPath": joinDir + "/discovery.conf"},
			"tlsBootstrapToken": token,
		},
		"controlPlane": fields{"localAPIEndpoint": j.localAPIEndpoint()},
		"patches":      fields{"directory": joinDir + "/patches"},
	}
	if j.Node.Worker {
		config["skipPhases"] = []string{"kubelet-start"}
	}
	if !j.Config.isV1beta3() {
		// kubeadm's own two minutes are too short for a learner to fetch a large database.
		const slowestBytesPerSecond = 10 << 20
		transfer := time.Duration(j.Node.DatabaseSize/slowestBytesPerSecond) * time.Second
		config["timeouts"] = fields{"etcdAPICall": (2*time.Minute + transfer).String()}
	}
	return config
}

func (c *Config) isV1beta3() bool { return strings.HasSuffix(c.APIVersion, "/v1beta3") }

func (j Join) localAPIEndpoint() fields {
	return fields{"advertiseAddress": j.Node.Address, "bindPort": j.Node.APIPort}
}

func (j Join) nodeRegistration() fields {
	args := maps.Clone(j.Node.Template.KubeletArgs)
	if j.Node.NodeIP != "" {
		args["node-ip"] = j.Node.NodeIP
	}
	registration := fields{
		"name":      j.Node.Name,
		"criSocket": "unix://" + j.Node.CRISocket,
		// kubeadm takes a missing list, unlike an empty one, as a request for its default taint.
		"taints": append([]corev1.Taint{}, j.Node.Taints...),
		// Preflight has refused a host with the manifests of a control plane. Any others are meant to be there.
		"ignorePreflightErrors": j.ignoredPreflightErrors(),
		"kubeletExtraArgs":      args,
	}
	if !j.Config.isV1beta3() {
		list := []fields{}
		for _, name := range slices.Sorted(maps.Keys(args)) {
			list = append(list, fields{"name": name, "value": args[name]})
		}
		registration["kubeletExtraArgs"] = list
	}
	return registration
}

func (j Join) ignoredPreflightErrors() []string {
	// kubeadm refuses "all" beside any other name.
	if slices.Contains(j.IgnorePreflightErrors, "all") {
		return j.IgnorePreflightErrors
	}
	ignored := append(slices.Clone(j.IgnorePreflightErrors), "DirAvailable--etc-kubernetes-manifests")
	if j.Node.Worker {
		ignored = append(ignored, "Port-10250",
			"FileAvailable--etc-kubernetes-kubelet.conf", "FileAvailable--etc-kubernetes-bootstrap-kubelet.conf")
	}
	return ignored
}

// certificateConfiguration is the cluster's configuration plus the extra names in the peers' certificates.
func (j Join) certificateConfiguration() ([]byte, error) {
	var cluster fields
	if err := yaml.Unmarshal([]byte(j.Config.Text()), &cluster); err != nil {
		return nil, err
	}
	cluster["apiServer"] = fields{"certSANs": slices.Concat(j.Config.APIServer.CertSANs, j.Node.Template.ServingNames)}
	clusterText, err := yaml.Marshal(cluster)
	if err != nil {
		return nil, err
	}
	nodeText, err := j.Config.initConfiguration(j.Node, j.localAPIEndpoint())
	return slices.Concat(nodeText, clusterText), err
}

// initConfiguration is the document that tells kubeadm's other commands which host they are on.
func (c *Config) initConfiguration(node *NewNode, endpoint fields) ([]byte, error) {
	text, err := yaml.Marshal(fields{
		"apiVersion":       c.APIVersion,
		"kind":             "InitConfiguration",
		"localAPIEndpoint": endpoint,
		"nodeRegistration": fields{"name": node.Name, "criSocket": "unix://" + node.CRISocket},
	})
	return append(text, "---\n"...), err
}
