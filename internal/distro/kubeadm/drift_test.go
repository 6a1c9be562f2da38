package kubeadm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const plainScheduler = `
spec:
  containers:
  - image: registry.k8s.io/kube-scheduler:v1.34.3
    command:
    - kube-scheduler
    - --authentication-kubeconfig=/etc/kubernetes/scheduler.conf
    - --authorization-kubeconfig=/etc/kubernetes/scheduler.conf
    - --bind-address=127.0.0.1
    - --kubeconfig=/etc/kubernetes/scheduler.conf
    - --leader-elect=true
    env: []
    volumeMounts: [{name: kubeconfig, mountPath: /etc/kubernetes/scheduler.conf}]
  volumes: [{name: kubeconfig, hostPath: {path: /etc/kubernetes/scheduler.conf}}, {name: x, hostPath: {path: /srv}}]
`

// The end-to-end tests hold all four components against the manifests that the real kubeadm writes.
func TestDrift(t *testing.T) {
	const elect = "- --leader-elect=true"
	for name, test := range map[string]struct {
		config, old, edited string
		want                []string
	}{
		"as kubeadm wrote it": {},
		"a flag added":        {old: elect, edited: elect + "\n    - --v=2", want: []string{"--v [2] []"}},
		"a flag removed":      {old: elect, want: []string{"--leader-elect [] [true]"}},
		"another spelling":    {old: elect, edited: "- --leader-elect"},
		"a flag changed": {
			old: "127.0.0.1", edited: "0.0.0.0", want: []string{"--bind-address [0.0.0.0] [127.0.0.1]"},
		},
		"v1beta3 has it": {
			config: "scheduler: {extraArgs: {bind-address: 0.0.0.0}}", old: "127.0.0.1", edited: "0.0.0.0",
		},
		"v1beta4 has it twice": {
			config: "scheduler: {extraArgs: [{name: a, value: b}, {name: a, value: c}]}",
			old:    elect, edited: elect + "\n    - --a=b\n    - --a=c",
		},
		"only the configuration has it": {
			config: "scheduler: {extraArgs: [{name: v, value: '2'}]}", want: []string{"--v [] [2]"},
		},
		"a variable": {
			old: "env: []", edited: "env: [{name: GOGC, value: '50'}, {name: NO_PROXY, value: a}]",
			want: []string{"$GOGC [50] []"},
		},
		"a mount": {
			old: "volumeMounts: [", edited: "volumeMounts: [{name: x, mountPath: /x}, ",
			want: []string{"the mount /x [/srv] []"},
		},
		"an extra volume": {
			config: "scheduler: {extraVolumes: [{name: x, hostPath: /srv, mountPath: /x}]}",
			old:    "volumeMounts: [", edited: "volumeMounts: [{name: x, mountPath: /x}, ",
		},
		"an image": {
			old: "registry.k8s.io", edited: "mirror",
			want: []string{"the image [mirror/kube-scheduler:v1.34.3] [registry.k8s.io/kube-scheduler:v1.34.3]"},
		},
	} {
		config, err := ParseManifestConfig("kubernetesVersion: v1.34.3\n" + test.config)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		pod := &corev1.Pod{}
		if err := yaml.Unmarshal([]byte(strings.Replace(plainScheduler, test.old, test.edited, 1)), pod); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		var got []string
		for _, drift := range config.Drift(kube.Scheduler, pod) {
			got = append(got, fmt.Sprint(drift.Label(), " ", drift.Values, drift.Kubeadm))
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
