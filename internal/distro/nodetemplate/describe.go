package nodetemplate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// Describe lists what the template holds beyond a plain kubeadm node, one kind of thing to an entry.
func (t *Template) Describe(cluster Cluster) []string {
	var parts []string
	add := func(what string, items []string) {
		if len(items) > 0 {
			parts = append(parts, what+" "+strings.Join(items, ", "))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.Components)) {
		add(name+" with", customSettings(name, t.Components[name], cluster))
	}
	add("the static pods", slices.Sorted(maps.Keys(t.StaticPods)))
	isShared := func(file string) bool { return slices.Contains(cluster.SharedFiles, file) }
	add("the files", slices.DeleteFunc(slices.Sorted(maps.Keys(t.Files)), isShared))
	var kubeletArgs []string
	for _, name := range slices.Sorted(maps.Keys(t.KubeletArgs)) {
		kubeletArgs = append(kubeletArgs, describeFlag(argument{flag: name, value: t.KubeletArgs[name]}))
	}
	add("the kubelet with", kubeletArgs)
	add("the timers", t.Timers)
	add("a certificate that also names", t.ServingNames)
	return parts
}

func describeFlag(arg argument) string {
	if mayBeSecret(arg) {
		return "--" + arg.flag
	}
	return fmt.Sprintf("--%s=%s", arg.flag, arg.value)
}

func customSettings(component string, pod *corev1.Pod, cluster Cluster) []string {
	var settings []string
	container := &pod.Spec.Containers[0]
	for _, arg := range argumentsOf(container) {
		if arg.flag != "" && !isKubeadmFlag(component, arg) {
			settings = append(settings, describeFlag(arg))
		}
	}
	for _, env := range container.Env {
		settings = append(settings, "$"+env.Name)
	}
	for _, mount := range container.VolumeMounts {
		dir := hostPath(pod, container, mount.MountPath)
		isKubeadms := slices.Contains([]string{"k8s-certs", "kubeconfig", "flexvolume-dir"}, mount.Name) ||
			strings.HasPrefix(mount.Name, "etcd-certs") || isSystemCADir(dir) || dir == cluster.EtcdDataDir
		if dir != "" && !isKubeadms {
			settings = append(settings, "the mount "+dir)
		}
	}
	return settings
}

// isKubeadmFlag reports whether kubeadm sets a flag on every node. It only keeps the plan short:
// a flag is carried over whatever this says. An entry without a value stands for any value.
func isKubeadmFlag(component string, arg argument) bool {
	const (
		kubeconfigs = `
			authentication-kubeconfig authorization-kubeconfig kubeconfig bind-address=127.0.0.1 leader-elect=true`
		apiServer = `
			advertise-address allow-privileged=true authorization-mode=Node,RBAC client-ca-file
			enable-admission-plugins=NodeRestriction enable-bootstrap-token-auth=true etcd-cafile etcd-certfile
			etcd-keyfile etcd-servers kubelet-client-certificate kubelet-client-key
			kubelet-preferred-address-types proxy-client-cert-file proxy-client-key-file
			requestheader-allowed-names requestheader-client-ca-file requestheader-extra-headers-prefix
			requestheader-group-headers requestheader-username-headers secure-port service-account-issuer
			service-account-key-file service-account-signing-key-file service-cluster-ip-range tls-cert-file
			tls-private-key-file`
		controllerManager = `
			allocate-node-cidrs client-ca-file cluster-cidr cluster-name cluster-signing-cert-file
			cluster-signing-key-file controllers=*,bootstrapsigner,tokencleaner requestheader-client-ca-file
			root-ca-file service-account-private-key-file service-cluster-ip-range
			use-service-account-credentials=true`
		etcd = `
			advertise-client-urls cert-file client-cert-auth=true data-dir experimental-initial-corrupt-check
			experimental-watch-progress-notify-interval feature-gates=InitialCorruptCheck=true
			initial-advertise-peer-urls initial-cluster initial-cluster-state key-file listen-client-urls
			listen-metrics-urls=http://127.0.0.1:2381 listen-peer-urls name peer-cert-file
			peer-client-cert-auth=true peer-key-file peer-trusted-ca-file snapshot-count=10000 trusted-ca-file
			watch-progress-notify-interval=5s`
	)
	usual := strings.Fields(map[string]string{
		kube.APIServer:         apiServer,
		kube.ControllerManager: kubeconfigs + controllerManager,
		kube.Scheduler:         kubeconfigs,
		kube.Etcd:              etcd,
	}[component])
	return slices.Contains(usual, arg.flag) || slices.Contains(usual, arg.flag+"="+arg.value)
}
