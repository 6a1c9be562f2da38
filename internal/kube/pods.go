package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ControlPlaneRole is the label of a control-plane Node.
const ControlPlaneRole = "node-role.kubernetes.io/control-plane"

// The control-plane components, as their pods' component label names them.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// Flag returns the last value of a flag on the command line of a pod's first container.
// The pod may be nil.
func Flag(pod *corev1.Pod, name string) string {
	if pod == nil || len(pod.Spec.Containers) == 0 {
		return ""
	}
	value := ""
	args := slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = rest
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

// ListFlag is [Flag] for a comma-separated value.
func ListFlag(pod *corev1.Pod, name string) []string {
	return strings.FieldsFunc(Flag(pod, name), func(r rune) bool { return r == ',' })
}
