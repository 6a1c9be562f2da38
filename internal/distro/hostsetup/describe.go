package hostsetup

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Sources are all that is known of one host. Any of them but Host and Salt may be missing.
type Sources struct {
	Host nodetemplate.Host
	// Salt goes into the digests that stand for secret values.
	Salt string
	// MirrorPods holds the components' pods in the API.
	MirrorPods map[string]*corev1.Pod
	Facts      *hostfacts.Facts
	Files      *Files
	Kubeadm    *kubeadm.ManifestConfig
	// Authorities are the CAs of all hosts.
	Authorities []*x509.Certificate
}

// Describe returns the host's setup. It does no I/O.
func (s Sources) Describe() cluster.HostSetup {
	setup := cluster.HostSetup{Name: s.Host.Name}
	for _, name := range components() {
		if component := s.component(name); len(component.Settings) > 0 {
			setup.Components = append(setup.Components, component)
		}
	}
	if s.Facts != nil {
		setup.StrayManifests = strayManifests(s.Facts.Manifests)
	}
	f := s.Files
	if f == nil {
		return setup
	}
	setup.FilesRead = true
	setup.Disks, setup.Clock = f.disks(), f.clock
	setup.TrustStores, setup.Credentials = f.trustStores(), f.credentials(s.Authorities)
	setup.TokenKeys, setup.Encryption = f.tokenKeys(), f.encryption()
	return setup
}

// KubeletAllowsAll reports whether the kubelet lets any client do anything once it has been authenticated.
func (f *Files) KubeletAllowsAll() bool { return f.has("kubelet-allows-all") }

// comparedFiles are the flags, by component, whose files should have the same content on every node.
func comparedFiles() map[string][]string {
	return map[string][]string{
		kube.APIServer: {
			"admission-control-config-file", "audit-policy-file", "authentication-config", "authorization-config",
			"oidc-ca-file", "token-auth-file",
		},
		kube.Scheduler: {"config"},
	}
}

// comparedEtcdFlags are the settings of an etcd service that are not about its own host.
func comparedEtcdFlags() []string {
	return []string{
		"auto-compaction-mode", "auto-compaction-retention", "cipher-suites", "client-cert-auth", "election-timeout",
		"force-new-cluster", "heartbeat-interval", "max-request-bytes", "max-txn-ops", "peer-client-cert-auth",
		"quota-backend-bytes", "snapshot-count",
	}
}

// component describes what runs, which is not always what the manifest says.
func (s Sources) component(name string) cluster.ComponentSetup {
	setup := cluster.ComponentSetup{Name: name, Generic: map[string]string{}}
	f := cmp.Or(s.Files, &Files{})
	pod := cmp.Or(s.MirrorPods[name], f.manifests[name])
	if pod != nil && len(pod.Spec.Containers) == 0 {
		return setup
	}
	pod = f.running(name, pod)
	for _, setting := range slices.Concat(nodetemplate.Settings(pod), f.furtherSettings(name)) {
		generic := s.Host.Generic(setting.Value())
		if generic != setting.Value() {
			setup.Generic[setting.Label()] = s.conceal(setting, generic)[0]
		}
		setting.Secret = isSecret(setting)
		setting.Values = s.conceal(setting, setting.Values...)
		setup.Settings = append(setup.Settings, setting)
	}
	if s.Kubeadm != nil {
		for _, drift := range s.Kubeadm.Drift(name, pod) {
			drift.Secret = isSecret(drift.Setting)
			drift.Kubeadm = s.conceal(drift.Setting, drift.Kubeadm...)
			drift.Values = s.conceal(drift.Setting, drift.Values...)
			setup.Drift = append(setup.Drift, drift)
		}
	}
	setup.Unapplied, setup.Outdated = f.unapplied(name), f.outdated(name)
	manifest := f.manifests[name]
	if manifest != nil && manifest.Spec.Containers[0].Image != pod.Spec.Containers[0].Image {
		setup.Unapplied = append(setup.Unapplied, "the image")
	}
	return setup
}

// furtherSettings are those that no pod shows.
func (f *Files) furtherSettings(component string) []cluster.Setting {
	var settings []cluster.Setting
	for _, flag := range comparedFiles()[component] {
		if digest := f.line("content:" + f.file(component, flag)); digest != "" {
			setting := cluster.Setting{Kind: cluster.SettingFile, Name: flag, Values: []string{digest}, Secret: true}
			settings = append(settings, setting)
		}
	}
	if component != kube.Etcd || f.etcd == nil {
		return settings
	}
	for _, flag := range comparedEtcdFlags() {
		if value := f.etcd.Env.Get(etcdVariable(flag)); value != "" {
			settings = append(settings, cluster.Setting{Kind: cluster.SettingFlag, Name: flag, Values: []string{value}})
		}
	}
	return settings
}

var switchOrDuration = regexp.MustCompile(`^(true|false|(\d{1,5}[hms])+)$`)

// isSecret is false for such a flag as --service-account-extend-token-expiration, whose name only sounds like one.
func isSecret(setting cluster.Setting) bool {
	return setting.Secret && !switchOrDuration.MatchString(setting.Value())
}

func (s Sources) conceal(setting cluster.Setting, values ...string) []string {
	if !isSecret(setting) {
		return values
	}
	var digests []string
	for _, value := range values {
		sum := sha256.Sum256([]byte(s.Salt + value))
		digests = append(digests, hex.EncodeToString(sum[:16]))
	}
	return digests
}

// strayManifests returns the files that repeat another's pod. The kubelet reads every file whose name does not begin
// with a dot, whatever it ends in.
func strayManifests(manifests map[string]string) []cluster.StrayManifest {
	filesOf := map[string][]string{}
	for _, file := range slices.Sorted(maps.Keys(manifests)) {
		var pod metav1.PartialObjectMetadata
		if yaml.Unmarshal([]byte(manifests[file]), &pod) == nil && pod.Kind == "Pod" && pod.Name != "" {
			key := pod.Namespace + "/" + pod.Name
			filesOf[key] = append(filesOf[key], file)
		}
	}
	var strays []cluster.StrayManifest
	for _, key := range slices.Sorted(maps.Keys(filesOf)) {
		// A copy's name is the original's with something added.
		files := filesOf[key]
		original := slices.MinFunc(files, func(a, b string) int { return len(a) - len(b) })
		if proper := path.Base(key) + ".yaml"; slices.Contains(files, proper) {
			original = proper
		}
		for _, file := range files {
			if file != original && !strings.HasPrefix(file, ".") {
				stray := cluster.StrayManifest{File: path.Join(hostfacts.ManifestDir, file), Pod: path.Base(key)}
				strays = append(strays, stray)
			}
		}
	}
	return strays
}
