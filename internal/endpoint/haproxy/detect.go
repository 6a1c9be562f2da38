package haproxy

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Detect returns the options, without hosts, for a host's HAProxy that fronts the given apiservers. configs holds
// that host's HAProxy files by path, as its facts have them. An apiserver may be given once for each of its names
// and addresses. A backend counts only if it lists one of them, so an HAProxy that serves something else is not
// mistaken for the API's. If several backends do, none is chosen and found is false.
func Detect(configs map[string]string, apiServers []cluster.Backend) (options Options, found bool) {
	isAPIServer := func(l line) bool {
		address, port := l.endpoint()
		return slices.ContainsFunc(apiServers, func(apiServer cluster.Backend) bool {
			return balancer.SameEndpoint(apiServer, cluster.Backend{Address: address, Port: port})
		})
	}
	var candidates []Options
	for file, text := range configs {
		c := parseConfig(text)
		for i, l := range c {
			isBackend := l.at(0) == "backend" || l.at(0) == "listen"
			if isBackend && slices.ContainsFunc(c.section(i).all("server"), isAPIServer) {
				candidates = append(candidates, Options{ConfigFile: file, Backend: l.at(1)})
			}
		}
	}
	if len(candidates) != 1 {
		return Options{}, false
	}
	return candidates[0], true
}
