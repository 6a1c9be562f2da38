package scenario

import (
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const metricsAPI = "v1beta1.metrics.k8s.io"

// servingDetails are the lines about what a thorough observation sees. The first of them must be "thorough".
// HOSTS is a list with commas.
func servingDetails() map[string]func(lineContext) {
	return map[string]func(lineContext){
		// thorough: all is well, with the workers w1 to w3 and one aggregated API.
		"thorough": thorough,
		// webhook NAME [WRITE...], policy NAME [WRITE...]: it stops these at large, written as in create:pods.
		"webhook": func(v lineContext) { v.admit(false) },
		"policy":  func(v lineContext) { v.admit(true) },
		// only-from HOSTS: the last webhook fails only there.
		"only-from": func(v lineContext) { v.Serving.Admission[len(v.Serving.Admission)-1].Only = v.hosts(0) },
		// refuses HOSTS HOSTS: the first refuse the tokens of the second.
		"refuses": func(v lineContext) {
			v.eachDuties(func(d *cluster.APIServerDuties) { d.RefusesTokensOf = v.hosts(1) })
		},
		// reads HOSTS RESOURCE ok|silent|undecodable
		"reads": func(v lineContext) {
			v.eachDuties(func(d *cluster.APIServerDuties) { d.Reads[v.args[1]] = outcome(v.args[2]) })
		},
		// calls HOSTS NODES silent|refused|rejected: what those apiservers get from those kubelets.
		"calls": func(v lineContext) {
			v.eachDuties(func(d *cluster.APIServerDuties) {
				for _, kubelet := range v.hosts(1) {
					d.Kubelets[kubelet] = outcome(v.args[2])
				}
			})
		},
		// relay-rejected HOST: our probe of its kubelet went through an apiserver that it turns down.
		"relay-rejected": func(v lineContext) {
			v.node.Kubelet = outcome("rejected")
			v.node.Kubelet.State = cluster.Unknown
		},
		// aggregates HOSTS silent|refused
		"aggregates": func(v lineContext) {
			v.eachDuties(func(d *cluster.APIServerDuties) { d.Aggregated[metricsAPI] = outcome(v.args[1]) })
		},
		// candidate HOSTS COMPONENT unauthorized|refused|unelected
		"candidate": candidate,
		// endpoints IP...: those of the Service. identities SECONDS...: the ages of the apiservers' identity Leases.
		"endpoints": func(v lineContext) { v.Serving.Service.Addresses = v.args },
		"identities": func(v lineContext) {
			v.Serving.Service.Identities = nil
			for _, age := range v.args {
				v.Serving.Service.Identities = append(v.Serving.Service.Identities, secondsAgo(age))
			}
		},
		// endpoints-changed SECONDS, recovered SECONDS
		"endpoints-changed": func(v lineContext) { v.Serving.Service.Changed = secondsAgo(v.args[0]) },
		"recovered":         func(v lineContext) { v.Serving.Recovered = secondsAgo(v.args[0]) },
		// advertises HOST IP: nothing answers there. other-port HOST
		"advertises": func(v lineContext) {
			v.node.Addresses = append(v.node.Addresses, v.args[1])
			v.Serving.Service.Unreachable = v.args[1:]
		},
		"other-port": func(v lineContext) { v.node.APIPort, v.Serving.Service.OtherPort = 6444, v.args },
		// silent-workers NAME...
		"silent-workers": func(v lineContext) { v.Serving.Heartbeats.Silent = v.args },
		// lease-for SECONDS: the duration of the scheduler's Lease.
		"lease-for": func(v lineContext) { v.Leases[0].Duration = time.Duration(number(v.args[0])) * time.Second },
		// no-exec: no etcdctl can be run.
		"no-exec": func(v lineContext) {
			closed := cluster.ProbeResult{Reason: cluster.ReasonDisabled, Cause: "Debug endpoints are disabled."}
			for i, e := range v.Etcd.Endpoints {
				v.Etcd.Endpoints[i] = cluster.Endpoint{Host: e.Host, URL: e.URL, Answer: closed}
			}
		},
	}
}

func thorough(v lineContext) {
	service := &cluster.KubernetesService{Port: 6443, Changed: Now().Add(-time.Hour)}
	service.Etcdctl = []string{"etcd-cp1", "--cacert=/etc/kubernetes/ssl/etcd/ca.crt"}
	v.Serving = &cluster.Serving{
		Aggregated: []cluster.AggregatedAPI{{Name: metricsAPI, Namespace: "kube-system", Service: "metrics-server"}},
		Service:    service,
		Heartbeats: &cluster.Heartbeats{Workers: 3},
	}
	for _, node := range v.Nodes {
		if !node.APIServer.Probe.OK() {
			continue
		}
		service.Addresses = append(service.Addresses, node.Addresses[0])
		service.Identities = append(service.Identities, Now())
		v.Serving.APIServers = append(v.Serving.APIServers, cluster.APIServerDuties{
			Node:       node.Name,
			Reads:      map[string]cluster.ProbeResult{"secrets": ok()},
			Kubelets:   map[string]cluster.ProbeResult{"w1": ok(), "w2": ok(), "cp1": ok()},
			Aggregated: map[string]cluster.ProbeResult{metricsAPI: ok()},
		})
	}
}

func (v lineContext) hosts(argument int) []string { return strings.Split(v.args[argument], ",") }

func (v lineContext) eachDuties(edit func(*cluster.APIServerDuties)) {
	for i := range v.Serving.APIServers {
		if slices.Contains(v.hosts(0), v.Serving.APIServers[i].Node) {
			edit(&v.Serving.APIServers[i])
		}
	}
}

func (v lineContext) admit(policy bool) {
	fault := cluster.AdmissionFault{
		Kind:      "ValidatingWebhookConfiguration",
		Object:    "engine",
		Name:      v.args[0],
		Namespace: "policy",
		Service:   "engine",
		Cause:     "its Service policy/engine has no ready endpoint",
		Scope:     "pods in shop",
	}
	if policy {
		fault = cluster.AdmissionFault{
			Kind:   "ValidatingAdmissionPolicyBinding",
			Object: "limits",
			Name:   v.args[0],
			Policy: true,
			Denies: true,
			Cause:  "failed to configure binding: no params found",
			Scope:  "pods in shop",
		}
	}
	for _, write := range v.args[1:] {
		fault.Stops = append(fault.Stops, strings.Replace(write, ":", " ", 1))
	}
	v.Serving.Admission = append(v.Serving.Admission, fault)
}

func candidate(v lineContext) {
	for _, node := range v.hosts(0) {
		c := cluster.Candidate{Node: node, Component: "kube-" + v.args[1], API: ok(), NoElection: true}
		if v.args[2] != "unelected" {
			c.API, c.NoElection = outcome(v.args[2]), false
		}
		v.Serving.Candidates = append(v.Serving.Candidates, c)
	}
}

func outcome(word string) cluster.ProbeResult {
	result, known := map[string]cluster.ProbeResult{
		"undecodable":  {Reason: cluster.ReasonUndecodable, Cause: "unable to transform key"},
		"rejected":     {Reason: cluster.ReasonKubeletRejected, Cause: "HTTP 403: Forbidden"},
		"unauthorized": {Reason: cluster.ReasonUnauthenticated, Cause: "the API rejects its credentials"},
		"silent":       {Reason: cluster.ReasonTimeout, Cause: "no answer in time"},
	}[word]
	switch {
	case !known:
		return cluster.ProbeResult{State: cluster.State(word), Cause: "connection " + word}
	case word == "silent":
		result.State = cluster.NoResponse
	default:
		result.State = cluster.Failed
	}
	return result
}

func secondsAgo(word string) time.Time { return Now().Add(-time.Duration(number(word)) * time.Second) }
