package kubeadm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// ManifestConfig is the part of a ClusterConfiguration, of v1beta3 or v1beta4, from which kubeadm writes manifests.
type ManifestConfig struct {
	KubernetesVersion string `json:"kubernetesVersion"`
	ImageRepository   string `json:"imageRepository"`
	CertificatesDir   string `json:"certificatesDir"`
	ClusterName       string `json:"clusterName"`
	Networking        struct {
		DNSDomain     string `json:"dnsDomain"`
		PodSubnet     string `json:"podSubnet"`
		ServiceSubnet string `json:"serviceSubnet"`
	} `json:"networking"`
	APIServer         componentExtras `json:"apiServer"`
	ControllerManager componentExtras `json:"controllerManager"`
	Scheduler         componentExtras `json:"scheduler"`
	Etcd              struct {
		Local struct {
			componentExtras
			DataDir         string `json:"dataDir"`
			ImageRepository string `json:"imageRepository"`
			ImageTag        string `json:"imageTag"`
		} `json:"local"`
		External *struct {
			Endpoints []string `json:"endpoints"`
			CAFile    string   `json:"caFile"`
			CertFile  string   `json:"certFile"`
			KeyFile   string   `json:"keyFile"`
		} `json:"external"`
	} `json:"etcd"`
}

type componentExtras struct {
	ExtraArgs    namedValues     `json:"extraArgs"`
	ExtraEnvs    []corev1.EnvVar `json:"extraEnvs"`
	ExtraVolumes []struct {
		Name      string `json:"name"`
		HostPath  string `json:"hostPath"`
		MountPath string `json:"mountPath"`
	} `json:"extraVolumes"`
}

// namedValues holds the values of each flag. v1beta3 has a map of them, and v1beta4 a list in which one may repeat.
type namedValues map[string][]string

func (v *namedValues) UnmarshalJSON(data []byte) error {
	*v = namedValues{}
	var byName map[string]string
	if json.Unmarshal(data, &byName) == nil {
		for name, value := range byName {
			(*v)[name] = []string{value}
		}
		return nil
	}
	var listed []struct{ Name, Value string }
	err := json.Unmarshal(data, &listed)
	for _, arg := range listed {
		(*v)[arg.Name] = append((*v)[arg.Name], arg.Value)
	}
	return err
}

// ParseManifestConfig reads a ClusterConfiguration, such as [Config.Text].
func ParseManifestConfig(text string) (*ManifestConfig, error) {
	c := &ManifestConfig{}
	if err := yaml.Unmarshal([]byte(text), c); err != nil {
		return nil, fmt.Errorf("read the %s ConfigMap: %w", configMapName, err)
	}
	c.ImageRepository = cmp.Or(c.ImageRepository, "registry.k8s.io")
	c.CertificatesDir = cmp.Or(c.CertificatesDir, defaultPKI)
	c.ClusterName = cmp.Or(c.ClusterName, "kubernetes")
	c.Networking.DNSDomain = cmp.Or(c.Networking.DNSDomain, "cluster.local")
	c.Networking.ServiceSubnet = cmp.Or(c.Networking.ServiceSubnet, "10.96.0.0/12")
	c.Etcd.Local.DataDir = cmp.Or(c.Etcd.Local.DataDir, "/var/lib/etcd")
	return c, nil
}

// pod returns the settings that kubeadm would write on the host that now has the pod actual.
func (c *ManifestConfig) pod(component string, actual *corev1.Pod) *corev1.Pod {
	var (
		flags  map[string]string
		extras componentExtras
		// mounts holds the paths by the names of their volumes, since an extra volume replaces one of its name.
		mounts = map[string]string{"k8s-certs": c.CertificatesDir}
	)
	switch component {
	case kube.APIServer:
		flags, extras = c.apiServerFlags(actual), c.APIServer
	case kube.ControllerManager:
		flags, extras = c.controllerManagerFlags(actual), c.ControllerManager
		mounts["kubeconfig"] = flags["kubeconfig"]
	case kube.Scheduler:
		flags, extras = clientFlags("scheduler"), c.Scheduler
		mounts = map[string]string{"kubeconfig": flags["kubeconfig"]}
	case kube.Etcd:
		flags, extras = c.etcdFlags(actual), c.Etcd.Local.componentExtras
		mounts = map[string]string{"etcd-data": c.Etcd.Local.DataDir, "etcd-certs": c.pki("etcd")}
	}
	container := corev1.Container{
		Image:   c.image(component, actual),
		Command: []string{component},
		Env:     extras.ExtraEnvs,
	}
	for name, value := range flags {
		if extras.ExtraArgs[name] == nil {
			container.Command = append(container.Command, "--"+name+"="+value)
		}
	}
	for name, values := range extras.ExtraArgs {
		for _, value := range values {
			container.Command = append(container.Command, "--"+name+"="+value)
		}
	}
	pod := &corev1.Pod{}
	mount := func(name, onHost, inContainer string) {
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: onHost}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: inContainer})
	}
	for _, volume := range extras.ExtraVolumes {
		delete(mounts, volume.Name)
		mount(volume.Name, volume.HostPath, volume.MountPath)
	}
	for name, dir := range mounts {
		mount(name, dir, dir)
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod
}

func (c *ManifestConfig) image(component string, actual *corev1.Pod) string {
	if component != kube.Etcd {
		return c.ImageRepository + "/" + component + ":" + strings.ReplaceAll(c.KubernetesVersion, "+", "_")
	}
	// Unless the configuration names a tag, it is one that is built into kubeadm.
	running := actual.Spec.Containers[0].Image
	tag := cmp.Or(c.Etcd.Local.ImageTag, running[strings.LastIndexByte(running, ':')+1:])
	return cmp.Or(c.Etcd.Local.ImageRepository, c.ImageRepository) + "/etcd:" + tag
}

func (c *ManifestConfig) pki(file string) string { return path.Join(c.CertificatesDir, file) }

// keepOwn copies the flags whose values kubeadm takes from the host.
func keepOwn(flags map[string]string, actual *corev1.Pod, names ...string) {
	for _, name := range names {
		value := kube.Flag(actual, name)
		if value != "" {
			flags[name] = value
		}
	}
}

func loopbackLike(address string) string {
	if strings.Contains(address, ":") {
		return "::1"
	}
	return "127.0.0.1"
}

func (c *ManifestConfig) apiServerFlags(actual *corev1.Pod) map[string]string {
	flags := map[string]string{
		"allow-privileged":                   "true",
		"authorization-mode":                 "Node,RBAC",
		"client-ca-file":                     c.pki("ca.crt"),
		"enable-admission-plugins":           "NodeRestriction",
		"enable-bootstrap-token-auth":        "true",
		"kubelet-client-certificate":         c.pki("apiserver-kubelet-client.crt"),
		"kubelet-client-key":                 c.pki("apiserver-kubelet-client.key"),
		"kubelet-preferred-address-types":    "InternalIP,ExternalIP,Hostname",
		"proxy-client-cert-file":             c.pki("front-proxy-client.crt"),
		"proxy-client-key-file":              c.pki("front-proxy-client.key"),
		"requestheader-allowed-names":        "front-proxy-client",
		"requestheader-client-ca-file":       c.pki("front-proxy-ca.crt"),
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-username-headers":     "X-Remote-User",
		"service-account-issuer":             "https://kubernetes.default.svc." + c.Networking.DNSDomain,
		"service-account-key-file":           c.pki("sa.pub"),
		"service-account-signing-key-file":   c.pki("sa.key"),
		"service-cluster-ip-range":           c.Networking.ServiceSubnet,
		"tls-cert-file":                      c.pki("apiserver.crt"),
		"tls-private-key-file":               c.pki("apiserver.key"),
	}
	keepOwn(flags, actual, "advertise-address", "secure-port")
	if c.APIServer.ExtraArgs["authorization-config"] != nil {
		delete(flags, "authorization-mode")
	}
	external := c.Etcd.External
	if external == nil {
		own := "https://" + net.JoinHostPort(loopbackLike(flags["advertise-address"]), "2379")
		flags["etcd-servers"] = cmp.Or(strings.Join(c.Etcd.Local.ExtraArgs["advertise-client-urls"], ","), own)
		flags["etcd-cafile"] = c.pki("etcd/ca.crt")
		flags["etcd-certfile"] = c.pki("apiserver-etcd-client.crt")
		flags["etcd-keyfile"] = c.pki("apiserver-etcd-client.key")
		return flags
	}
	flags["etcd-servers"] = strings.Join(external.Endpoints, ",")
	if external.CAFile != "" {
		flags["etcd-cafile"] = external.CAFile
	}
	if external.CertFile != "" && external.KeyFile != "" {
		flags["etcd-certfile"], flags["etcd-keyfile"] = external.CertFile, external.KeyFile
	}
	return flags
}

// clientFlags are those that the controller manager and the scheduler have in common.
func clientFlags(name string) map[string]string {
	kubeconfig := "/etc/kubernetes/" + name + ".conf"
	return map[string]string{
		"authentication-kubeconfig": kubeconfig,
		"authorization-kubeconfig":  kubeconfig,
		"bind-address":              "127.0.0.1",
		"kubeconfig":                kubeconfig,
		"leader-elect":              "true",
	}
}

func (c *ManifestConfig) controllerManagerFlags(actual *corev1.Pod) map[string]string {
	flags := clientFlags("controller-manager")
	flags["client-ca-file"] = c.pki("ca.crt")
	flags["cluster-name"] = c.ClusterName
	flags["cluster-signing-cert-file"] = c.pki("ca.crt")
	flags["cluster-signing-key-file"] = c.pki("ca.key")
	flags["controllers"] = "*,bootstrapsigner,tokencleaner"
	flags["requestheader-client-ca-file"] = c.pki("front-proxy-ca.crt")
	flags["root-ca-file"] = c.pki("ca.crt")
	flags["service-account-private-key-file"] = c.pki("sa.key")
	flags["use-service-account-credentials"] = "true"
	// kubeadm leaves both empty on a host that lacks the CA's key.
	if slices.Contains(actual.Spec.Containers[0].Command, "--cluster-signing-key-file=") {
		flags["cluster-signing-cert-file"], flags["cluster-signing-key-file"] = "", ""
	}
	if c.Networking.PodSubnet != "" {
		flags["allocate-node-cidrs"] = "true"
		flags["cluster-cidr"] = c.Networking.PodSubnet
		flags["service-cluster-ip-range"] = c.Networking.ServiceSubnet
	}
	return flags
}

func (c *ManifestConfig) etcdFlags(actual *corev1.Pod) map[string]string {
	var address string
	if advertised, err := url.Parse(kube.Flag(actual, "initial-advertise-peer-urls")); err == nil {
		address = advertised.Hostname()
	}
	loopback := loopbackLike(address)
	clientURL := "https://" + net.JoinHostPort(address, "2379")
	flags := map[string]string{
		"advertise-client-urls": clientURL,
		"cert-file":             c.pki("etcd/server.crt"),
		"client-cert-auth":      "true",
		"data-dir":              c.Etcd.Local.DataDir,
		"key-file":              c.pki("etcd/server.key"),
		"listen-client-urls":    "https://" + net.JoinHostPort(loopback, "2379") + "," + clientURL,
		"listen-metrics-urls":   "http://" + net.JoinHostPort(loopback, "2381"),
		"listen-peer-urls":      "https://" + net.JoinHostPort(address, "2380"),
		"peer-cert-file":        c.pki("etcd/peer.crt"),
		"peer-client-cert-auth": "true",
		"peer-key-file":         c.pki("etcd/peer.key"),
		"peer-trusted-ca-file":  c.pki("etcd/ca.crt"),
		"snapshot-count":        "10000",
		"trusted-ca-file":       c.pki("etcd/ca.crt"),
	}
	keepOwn(flags, actual, "name", "initial-advertise-peer-urls", "initial-cluster", "initial-cluster-state")
	return flags
}
