package nodetemplate

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// addKubelet gives the joiner its predecessor's kubelet settings, or else those that most peers have.
// Peers may differ here without harm to the cluster, as they do when their hardware differs.
func (t *Template) addKubelet(in Input) error {
	if in.KeepsKubelet {
		t.KubeletArgs = map[string]string{}
		return nil
	}
	sources := in.Models
	if in.Predecessor != nil {
		sources = []Peer{*in.Predecessor}
	}
	var allArgs []map[string]string
	var allConfigs []map[string]any
	for _, peer := range sources {
		args := map[string]string{}
		for name, value := range peer.KubeletArgs {
			if !isOwnKubeletSetting(name) {
				args[name] = peer.MapAddresses(value, in.Joiner)
			}
		}
		var config map[string]any
		if err := yaml.Unmarshal([]byte(peer.KubeletConfig), &config); err != nil {
			return fmt.Errorf("read the kubelet's configuration on %s: %w", peer.Name, err)
		}
		maps.DeleteFunc(config, func(name string, _ any) bool { return isOwnKubeletSetting(name) })
		mapStrings(config, func(value string) string { return peer.MapAddresses(value, in.Joiner) })
		allArgs = append(allArgs, args)
		allConfigs = append(allConfigs, config)
	}
	var splitArgs, splitConfig []string
	t.KubeletArgs, splitArgs = majority(allArgs)
	t.KubeletConfig, splitConfig = majority(allConfigs)
	split := slices.Concat(splitArgs, splitConfig)
	if len(split) > 0 {
		t.note("The kubelet on %s gets kubeadm's default for %s, since most of its peers do not agree on another.",
			in.Joiner.Name, strings.Join(split, ", "))
	}
	return nil
}

// isOwnKubeletSetting reports whether a flag or a field describes the host. Labels and taints are
// among them because they are carried over from the Node, where they have taken effect.
func isOwnKubeletSetting(name string) bool {
	return slices.Contains([]string{
		"node-ip", "hostname-override", "provider-id", "providerID",
		"container-runtime-endpoint", "containerRuntimeEndpoint", "pod-infra-container-image",
		"resolv-conf", "resolvConf",
		"node-labels", "register-with-taints", "registerWithTaints",
		"apiVersion", "kind",
	}, name)
}

// majority returns the values that more than half of the maps have, and the keys that have no such value.
func majority[V any](all []map[string]V) (agreed map[string]V, split []string) {
	agreed = map[string]V{}
	for _, one := range all {
		for key, value := range one {
			votes := 0
			for _, other := range all {
				otherValue, ok := other[key]
				if ok && reflect.DeepEqual(value, otherValue) {
					votes++
				}
			}
			if 2*votes > len(all) {
				agreed[key] = value
			}
			split = append(split, key)
		}
	}
	split = slices.DeleteFunc(split, func(key string) bool {
		_, ok := agreed[key]
		return ok
	})
	slices.Sort(split)
	return agreed, slices.Compact(split)
}
