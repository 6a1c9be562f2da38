package nodetemplate

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// FlagOnHost returns where on the host the path is that one of a pod's flags names, or "".
func FlagOnHost(pod *corev1.Pod, flag string) string {
	file := kube.Flag(pod, flag)
	if file == "" {
		return ""
	}
	return hostPath(pod, &pod.Spec.Containers[0], file)
}

// Relocate returns the template of a host that takes the place of one that is gone, from that one's files alone.
// Its StaticPods are all of the pods, by the names of their files.
func Relocate(files map[string]File, from, to Host, cluster Cluster) (*Template, error) {
	t := &Template{StaticPods: map[string]*corev1.Pod{}, Files: map[string]File{}, FilesIfMissing: map[string]File{}}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		switch {
		case path.Dir(name) == "/etc/kubernetes/manifests":
			err := t.relocatePod(path.Base(name), from.MapAddresses(string(file.Content), to), to)
			if err != nil {
				return nil, fmt.Errorf("%s in the backup: %w", name, err)
			}
		// keepalived has a priority and peers for each host, and would take the address before the API is up.
		case isHostSpecific(name, cluster), isWithin(name, "/etc/keepalived"), isWithin(name, "/var/lib/kubelet/pki"):
		case strings.Contains(name, "/systemd/"): // The host's own packages know best how to run its kubelet.
			t.FilesIfMissing[name] = file
		case isWithin(name, "/var/lib/kubelet"), path.Base(name) == "kubelet":
			file.Content = []byte(relocateKubelet(from.MapAddresses(string(file.Content), to), to))
			t.Files[name] = file
		default:
			t.Files[name] = file
		}
	}
	t.addVolumes()
	return t, nil
}

func (t *Template) relocatePod(name, manifest string, to Host) error {
	// The kubelet ignores a dot-file, and reports whatever else is no pod.
	pod := &corev1.Pod{}
	err := yaml.Unmarshal([]byte(manifest), pod)
	component := strings.TrimSuffix(name, path.Ext(name))
	if err != nil || len(pod.Spec.Containers) == 0 {
		if component == kube.APIServer || component == kube.Etcd {
			return fmt.Errorf("it is no pod: %w", err)
		}
		return nil
	}
	if component == kube.Etcd {
		container := &pod.Spec.Containers[0]
		peerURLs := kube.ListFlag(pod, "initial-advertise-peer-urls")
		removeFlags(container, "force-new-cluster", "initial-cluster-token")
		container.Env = slices.DeleteFunc(container.Env, func(env corev1.EnvVar) bool {
			return env.Name == "ETCD_FORCE_NEW_CLUSTER"
		})
		setFlag(container, "name", to.Name)
		setFlag(container, "initial-cluster", to.Name+"="+strings.Join(peerURLs, ","+to.Name+"="))
		// If it ever loses its data, it must not begin an empty cluster.
		setFlag(container, "initial-cluster-state", "existing")
	}
	t.StaticPods[name] = pod
	return nil
}

var (
	hostnameOverride = regexp.MustCompile(`--hostname-override=[^\s"']*`)
	providerID       = regexp.MustCompile(`--provider-id=[^\s"']*|(?m:^providerID:.*$)`)
)

func relocateKubelet(text string, to Host) string {
	text = hostnameOverride.ReplaceAllLiteralString(text, "--hostname-override="+to.Name)
	return providerID.ReplaceAllLiteralString(text, "")
}
