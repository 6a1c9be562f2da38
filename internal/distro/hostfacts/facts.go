// Package hostfacts reads what is on an inventory's hosts, over SSH.
package hostfacts

import (
	"cmp"
	"context"
	_ "embed" // For the script.
	"path"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

//go:embed facts.sh
var factsScript string

// ManifestDir is where the kubelet finds static pods.
const ManifestDir = "/etc/kubernetes/manifests"

// RecordFile holds the record of an operation that is unfinished on the host, and that cannot rely on the API.
const RecordFile = "/var/lib/kubectl-cp/operation.json"

// Facts are what a host says about itself.
type Facts struct {
	Hostname, MachineID string
	Addresses           []string
	// CA is the fingerprint of its Kubernetes CA.
	CA string
	// CertificatesDir is kubeadm's certificatesDir, as the apiserver's flags show it. It may be a symbolic link.
	CertificatesDir string
	// KubeletServer is the API URL that its kubelet uses, and empty if it has joined no cluster.
	KubeletServer string
	// Manifests holds the static pods' files by base name.
	Manifests map[string]string
	// Certificates are those that the control plane uses. Other files in the same directory are left out.
	Certificates []cluster.Certificate
	Etcd         *etcdservice.Service
	// HAProxyConfigs outlines, by path, the files of an HAProxy that is a static pod or an enabled or running
	// service. An outline has only the names of sections, and the names and addresses of servers.
	HAProxyConfigs map[string]string
	VIP            VIPFacts
	// Record is the content of [RecordFile], if the host has one.
	Record string
	// RestoreRecord is that of [RestoreRecordFile], and LostMembers the lines of [LostMembersFile].
	RestoreRecord string
	LostMembers   []string
	// StoppedManifests holds the files in [StoppedDir] by base name.
	StoppedManifests map[string]string
	// RenewalNote is the word that older versions left in place of a record.
	RenewalNote string
	// Service is the unit of a distribution other than kubeadm, if the host is one of its servers.
	Service *cluster.Service
	// APIServerStopped is true while kubectl-cp has moved the apiserver's manifest out of [ManifestDir].
	APIServerStopped bool
}

// HasRecord reports whether an operation is unfinished on the host.
func (f *Facts) HasRecord() bool { return f.Record != "" || f.RenewalNote != "" }

// Gather reads the facts in one round trip.
func Gather(ctx context.Context, h *host.Host) (*Facts, error) {
	out, err := h.Run(ctx, host.Command{Script: "(\n" + vipScript + ")\n" + factsScript})
	if err != nil {
		return nil, err
	}
	return parseFacts(string(out)), nil
}

func parseFacts(output string) *Facts {
	values := map[string]string{}
	for line := range strings.Lines(output) {
		if name, value, ok := strings.Cut(line, "\x00"); ok {
			values[name] += value
		}
	}
	trimmed := func(name string) string { return strings.TrimSpace(values[name]) }
	f := &Facts{
		Hostname:       trimmed("hostname"),
		MachineID:      trimmed("/etc/machine-id"),
		Addresses:      strings.Fields(values["address"]),
		Manifests:      map[string]string{},
		HAProxyConfigs: map[string]string{},
	}
	for name, content := range values {
		if path.Dir(name) == ManifestDir {
			f.Manifests[path.Base(name)] = content
		}
		if file, ok := strings.CutPrefix(name, "haproxy:"); ok {
			f.HAProxyConfigs[file] = content
		}
	}
	f.readCertificates(values)
	f.VIP = parseVIPFacts(values)
	if unit, state, found := strings.Cut(trimmed("service"), " "); found {
		f.Service = &cluster.Service{Unit: unit, State: state}
	}
	f.Record = trimmed(RecordFile)
	f.readRestore(values)
	f.RenewalNote = trimmed("/var/lib/kubectl-cp/renewal")
	f.APIServerStopped = trimmed("apiserver-stopped") != ""
	f.KubeletServer = yamlValue(values["/etc/kubernetes/kubelet.conf"], "server")
	etcdActive := trimmed("etcd-state") == "active" || trimmed("etcd-state") == "activating"
	for file := range strings.Lines(values["etcd-env"]) {
		file = strings.TrimSpace(file)
		env := etcdservice.ParseEnv(values[file])
		if env.Get("ETCD_NAME") != "" {
			f.Etcd = &etcdservice.Service{EnvFile: file, Env: env, Active: etcdActive}
		}
	}
	created, _ := strconv.ParseInt(trimmed("etcd-created"), 10, 64)
	if created > 0 && f.Etcd != nil {
		f.Etcd.CreatedAt = time.Unix(created, 0)
	}
	return f
}

func yamlValue(lines, key string) string {
	for line := range strings.Lines(lines) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), key+":"); ok {
			return strings.Trim(value, ` "'`)
		}
	}
	return ""
}

// StaticPod returns a component's manifest, or nil if the host has none.
func (f *Facts) StaticPod(component string) *corev1.Pod {
	if f == nil {
		return nil
	}
	pod := &corev1.Pod{}
	manifest := cmp.Or(f.Manifests[component+".yaml"], f.Manifests[component+".yml"])
	if yaml.Unmarshal([]byte(manifest), pod) != nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	return pod
}
