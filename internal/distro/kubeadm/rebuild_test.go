package kubeadm

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// lostHost is called k8s, which is also part of every image's name.
func lostHost(endpoint string) Rebuild {
	texts := map[string]string{
		manifestDir + "kube-apiserver.yaml": `spec: {containers: [{image: registry.k8s.io/kube-apiserver, command: [
			kube-apiserver, --advertise-address=10.0.0.2, --oidc-issuer-url=https://10.0.0.21]}]}`,
		manifestDir + "etcd.yaml": `spec: {containers: [{command: [etcd, --name=k8s, --force-new-cluster,
			"--initial-advertise-peer-urls=https://10.0.0.2:2380", "--initial-cluster=k8s=https://10.0.0.2:2380"]}]}`,
		kubeletFlagsFile:                      `KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.2 --hostname-override=k8s"`,
		hostsFile:                             "10.0.0.2 api.example.com\n10.0.0.3 api.example.com\n",
		"/etc/kubernetes/admin.conf":          "old",
		"/etc/kubernetes/ssl/apiserver.key":   "old",
		"/etc/kubernetes/encryption.yaml":     "10.0.0.2 is no address here",
		"/etc/keepalived/keepalived.conf":     "priority 101",
		"/etc/systemd/system/kubelet.service": "unit",
	}
	for _, name := range (&Config{CertificatesDir: "/etc/kubernetes/ssl"}).SharedFiles() {
		texts[name] = "shared"
	}
	files := map[string]nodetemplate.File{}
	for name, text := range texts {
		files[name] = nodetemplate.File{Content: []byte(strings.ReplaceAll(text, "\t", " "))}
	}
	return Rebuild{
		From:                 nodetemplate.Host{Name: "k8s", Address: "10.0.0.2"},
		To:                   nodetemplate.Host{Name: "fresh", Address: "10.0.0.9"},
		Files:                files,
		Links:                map[string]string{defaultPKI: "/etc/kubernetes/ssl"},
		CertificatesDir:      defaultPKI,
		ClusterConfiguration: "apiVersion: kubeadm.k8s.io/v1beta4\ncontrolPlaneEndpoint: " + endpoint,
		Gone:                 []string{"k8s", "10.0.0.2", "other", "10.0.0.3"},
	}
}

func TestARebuiltHostTakesOverAllButTheIdentity(t *testing.T) {
	got, err := lostHost("api.example.com:6443").derive()
	if err != nil {
		t.Fatal(err)
	}
	apiServer, etcd := got.template.StaticPods["kube-apiserver.yaml"], got.template.StaticPods["etcd.yaml"]
	files := got.template.Files
	for _, c := range [][2]string{
		{apiServer.Spec.Containers[0].Image, "registry.k8s.io/kube-apiserver"},
		{kube.Flag(apiServer, "oidc-issuer-url"), "https://10.0.0.21"},
		{strings.Join(etcd.Spec.Containers[0].Command, " "),
			"etcd --initial-advertise-peer-urls=https://10.0.0.9:2380 " +
				"--name=fresh --initial-cluster=fresh=https://10.0.0.9:2380 --initial-cluster-state=existing"},
		{string(files[kubeletFlagsFile].Content),
			`KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.9 --hostname-override=fresh"`},
		{string(files["/etc/kubernetes/encryption.yaml"].Content), "10.0.0.2 is no address here"},
		{string(files["/etc/kubernetes/ssl/sa.key"].Content), "shared"},
		{strings.Join(got.hosts.Addresses, " "), "10.0.0.9"},
		{strings.Join(slices.Collect(maps.Keys(got.template.FilesIfMissing)), " "),
			"/etc/systemd/system/kubelet.service"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
	for name, file := range files {
		if string(file.Content) == "old" || name == hostsFile || strings.Contains(name, "keepalived") {
			t.Errorf("%s is taken over", name)
		}
	}
}

func TestAnEndpointThatIsGoneBecomesTheRebuiltHost(t *testing.T) {
	got, err := lostHost("10.0.0.3:6443").derive()
	if err != nil || !strings.Contains(string(got.kubeadmInput), "controlPlaneEndpoint: 10.0.0.9:6443") {
		t.Errorf("got %+v: %v", got, err)
	}
}

func TestARebuildNeverLetsKubeadmMakeANewCA(t *testing.T) {
	for _, name := range (&Config{CertificatesDir: "/etc/kubernetes/ssl"}).SharedFiles() {
		rebuild := lostHost("api.example.com")
		delete(rebuild.Files, name)
		if err := rebuild.Check(); err == nil || !strings.Contains(err.Error(), "the backup lacks") {
			t.Errorf("without %s: %v", name, err)
		}
	}
}
