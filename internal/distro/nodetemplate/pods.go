package nodetemplate

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// isComponent reports whether a pod's name is that of one that kubeadm writes.
func isComponent(name string) bool {
	return slices.Contains([]string{kube.Etcd, kube.APIServer, kube.ControllerManager, kube.Scheduler}, name)
}

// IsKubeVIP reports whether a manifest's file name is kube-vip's.
func IsKubeVIP(file string) bool { return strings.Contains(file, "kube-vip") }

// IsLocalProxy reports whether a manifest's file name is that of a proxy or a VRRP daemon in front of
// the apiservers. Their configuration lists the hosts and ranks them, so a copy would be wrong.
func IsLocalProxy(file string) bool {
	return strings.Contains(file, "haproxy") || strings.Contains(file, "nginx") || strings.Contains(file, "keepalived")
}

func (t *Template) addPods(in Input) error {
	for _, file := range slices.Sorted(maps.Keys(in.Models[0].Manifests)) {
		name := strings.TrimSuffix(file, ".yaml")
		switch {
		case name == kube.Etcd && in.Cluster.EtcdDataDir == "":
		case isComponent(name):
			pod, err := t.agreedPod(in, file)
			if err != nil {
				return err
			}
			t.Components[name] = pod
		case IsLocalProxy(file), !isExtraStaticPod(file, in.Models[0].Manifests[file]):
		case slices.ContainsFunc(in.Models, func(p Peer) bool { return p.Manifests[file] == "" }):
			t.note("%s does not get the static pod %s, which not all of its peers run.", in.Joiner.Name, file)
		default:
			pod, err := t.agreedPod(in, file)
			if err != nil {
				return err
			}
			t.StaticPods[file] = pod
		}
	}
	return nil
}

// isExtraStaticPod is false for the backups and notes that collect among the manifests.
func isExtraStaticPod(file, text string) bool {
	var pod corev1.Pod
	if err := yaml.Unmarshal([]byte(text), &pod); err != nil {
		return false
	}
	isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(file))
	return isManifest && len(pod.Spec.Containers) > 0 && !isComponent(pod.Name)
}

// agreedPod returns the first model's pod as the joiner is to run it, and records where others differ.
func (t *Template) agreedPod(in Input, file string) (*corev1.Pod, error) {
	pods := make([]*corev1.Pod, len(in.Models))
	for i, model := range in.Models {
		pod, err := podForJoiner(in, model, file)
		if err != nil {
			return nil, fmt.Errorf("read %s on %s: %w", file, model.Name, err)
		}
		pods[i] = pod
	}
	if file == kube.Etcd+".yaml" {
		makeNewMembers(pods, in)
	}
	for i, pod := range pods[1:] {
		for _, difference := range differences(pods[0], pod, in.Models[0].Name, in.Models[i+1].Name) {
			t.conflict("%s: %s", file, difference)
		}
	}
	return pods[0], nil
}

func podForJoiner(in Input, model Peer, file string) (*corev1.Pod, error) {
	var document map[string]any
	if err := yaml.Unmarshal([]byte(model.Manifests[file]), &document); err != nil {
		return nil, err
	}
	mapStrings(document, ownValueMapper(in, model, file))
	pod := &corev1.Pod{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(document, pod); err != nil {
		return nil, err
	}
	if len(pod.Spec.Containers) == 0 {
		return nil, errors.New("it is missing, or has no container")
	}
	for i, env := range pod.Spec.Containers[0].Env {
		// Two hosts that share this name would both win kube-vip's election.
		if env.Name == "vip_nodename" && env.Value != "" {
			pod.Spec.Containers[0].Env[i].Value = in.Joiner.Name
		}
	}
	return pod, nil
}

// ownValueMapper returns a function that puts the joiner's name and addresses in place of the model's.
// A value that another peer has too is the cluster's, and is kept even where it names the model:
// a list of etcd's members is one, and so is the virtual address that the model holds at the moment.
func ownValueMapper(in Input, model Peer, file string) func(string) string {
	shared := map[string]bool{}
	alone := true
	for _, peer := range slices.Concat(in.Models, in.Others) {
		var document any
		err := yaml.Unmarshal([]byte(peer.Manifests[file]), &document)
		if peer.Name == model.Name || err != nil || document == nil {
			continue
		}
		alone = false
		mapStrings(document, func(value string) string {
			shared[value] = true
			return value
		})
	}
	return func(value string) string {
		switch {
		// Only the node that ran kubeadm init has super-admin.conf.
		case value == "/etc/kubernetes/super-admin.conf":
			return "/etc/kubernetes/admin.conf"
		case shared[value]:
			return value
		case !alone:
			return model.mapIdentity(value, in.Joiner)
		case value == model.Name:
			return in.Joiner.Name
		case isClusterWideFlag(value, in.Cluster):
			return value
		}
		// With no peer to compare with, a name inside a longer value may be a coincidence.
		return model.MapAddresses(value, in.Joiner)
	}
}

func isClusterWideFlag(argument string, cluster Cluster) bool {
	name, _, _ := strings.Cut(argument, "=")
	switch name {
	case "--service-account-issuer", "--api-audiences", "--oidc-issuer-url", "--etcd-servers-overrides":
		return true
	case "--etcd-servers":
		return cluster.EtcdDataDir == ""
	}
	return false
}

// VirtualAddresses returns the addresses that a host's kube-vip is told to hold.
func VirtualAddresses(manifests map[string]string) []string {
	var addresses []string
	for file, text := range manifests {
		var pod corev1.Pod
		if !IsKubeVIP(file) || yaml.Unmarshal([]byte(text), &pod) != nil || len(pod.Spec.Containers) == 0 {
			continue
		}
		for _, env := range pod.Spec.Containers[0].Env {
			if env.Name == "address" || env.Name == "vip_address" {
				addresses = append(addresses, strings.Split(env.Value, ",")...)
			}
		}
	}
	return addresses
}
