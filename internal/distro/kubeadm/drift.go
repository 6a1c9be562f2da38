package kubeadm

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Drift returns the image, flags, variables and mounts in which a component's pod differs from the one that kubeadm
// would write, ordered by label. The next kubeadm upgrade undoes them, and a kubeadm join does not repeat them,
// unless they come from --patches, of which the cluster keeps no record.
//
// What kubeadm takes from the host is never drift: its name, address and port, and the variables for a proxy.
func (c *ManifestConfig) Drift(component string, pod *corev1.Pod) []cluster.Drift {
	if pod == nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	expected := map[string]cluster.Setting{}
	for _, setting := range nodetemplate.Settings(c.pod(component, pod)) {
		expected[setting.Label()] = setting
	}
	var drift []cluster.Drift
	for _, setting := range nodetemplate.Settings(pod) {
		kubeadms, known := expected[setting.Label()]
		delete(expected, setting.Label())
		if slices.Equal(setting.Values, kubeadms.Values) || !known && c.mayWrite(component, setting) {
			continue
		}
		setting.Secret = setting.Secret || kubeadms.Secret
		drift = append(drift, cluster.Drift{Setting: setting, Kubeadm: kubeadms.Values})
	}
	for _, setting := range expected {
		missing := cluster.Drift{Setting: setting, Kubeadm: setting.Values}
		missing.Values = nil
		drift = append(drift, missing)
	}
	slices.SortFunc(drift, func(a, b cluster.Drift) int { return strings.Compare(a.Label(), b.Label()) })
	return drift
}

// mayWrite reports whether kubeadm writes a setting on some hosts, or in some of its versions.
func (c *ManifestConfig) mayWrite(component string, setting cluster.Setting) bool {
	switch setting.Kind {
	case cluster.SettingVariable:
		return component != kube.Etcd && strings.HasSuffix(strings.ToLower(setting.Name), "_proxy")
	case cluster.SettingMount:
		return setting.Name == flexVolumeDir || component == kube.APIServer && c.holdsEtcdFile(setting.Name)
	case cluster.SettingFlag:
		return component == kube.Etcd && slices.Contains([]string{
			"experimental-initial-corrupt-check=true",
			"experimental-watch-progress-notify-interval=5s",
			"feature-gates=InitialCorruptCheck=true",
			"watch-progress-notify-interval=5s",
		}, setting.Name+"="+setting.Value())
	}
	return false
}

const flexVolumeDir = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"

func (c *ManifestConfig) holdsEtcdFile(dir string) bool {
	external := c.Etcd.External
	if external == nil {
		return false
	}
	return slices.ContainsFunc([]string{external.CAFile, external.CertFile, external.KeyFile}, func(file string) bool {
		return strings.HasPrefix(file, dir+"/")
	})
}
