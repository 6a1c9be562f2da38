package hostfacts

import (
	_ "embed" // For the script.
	"strings"
)

//go:embed vip.sh
var vipScript string

// VIPFacts are what a host shows of keepalived and kube-vip.
type VIPFacts struct {
	// Manifests holds their static pods by path, including any that kubectl-cp has moved away.
	Manifests map[string]string
	// KeepalivedConfig is the path of the main file of a keepalived that is a static pod, or an enabled or running
	// service. KeepalivedFiles holds that file and those that it includes, without their passwords.
	KeepalivedConfig  string
	KeepalivedFiles   map[string]string
	KeepalivedRunning bool
	// KubeVIPEnv holds some variables of a running kube-vip that serves the control plane.
	KubeVIPEnv map[string]string
	// Released is true while kubectl-cp keeps keepalived or kube-vip stopped.
	Released bool
	// Endpoint is the URL of the cluster's API in admin.conf, and EndpointAddresses are what its name resolves to.
	Endpoint          string
	EndpointAddresses []string
	// ListeningPorts is read only on a host that has keepalived or kube-vip.
	ListeningPorts []string
}

func parseVIPFacts(values map[string]string) VIPFacts {
	withPrefix := func(prefix string) map[string]string {
		matching := map[string]string{}
		for name, value := range values {
			if rest, ok := strings.CutPrefix(name, prefix); ok {
				matching[rest] = value
			}
		}
		return matching
	}
	f := VIPFacts{
		Manifests:         withPrefix("vip-manifest:"),
		KeepalivedConfig:  strings.TrimSpace(values["keepalived-config"]),
		KeepalivedFiles:   withPrefix("keepalived:"),
		KeepalivedRunning: values["keepalived-running"] != "",
		KubeVIPEnv:        map[string]string{},
		Released:          values["vip-released"] != "",
		Endpoint:          yamlValue(values["/etc/kubernetes/admin.conf"], "server"),
		EndpointAddresses: strings.Fields(values["endpoint-address"]),
		ListeningPorts:    strings.Fields(values["listening"]),
	}
	for line := range strings.Lines(values["kube-vip-env"]) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		f.KubeVIPEnv[name] = value
	}
	return f
}
