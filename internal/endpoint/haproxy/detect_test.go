package haproxy

import (
	"fmt"
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestDetect(t *testing.T) {
	const (
		api     = "backend api\n server cp1 192.0.2.1:6443\n"
		ingress = "backend web\n server cp1 192.0.2.1:30443\n"
	)
	apiServers := []cluster.Backend{{Address: "192.0.2.1", Port: 6443}, {Address: "cp1", Port: 6443}}
	for text, want := range map[string]string{
		ingress + api:                          "/cfg api true",
		"listen k8s\r\n server a CP1:6443\r\n": "/cfg k8s true",
		ingress:                                "  false",
		"backend other\n server a 192.0.2.11:6443\n": "  false",
		api + "backend twin\n server a cp1:6443\n":   "  false",
	} {
		options, found := Detect(map[string]string{"/cfg": text}, apiServers)
		expect(t, text, fmt.Sprintf("%s %s %t", options.ConfigFile, options.Backend, found), want)
	}
}

func TestListedServers(t *testing.T) {
	for lines, want := range map[string]string{
		" server a 192.0.2.1:6443 check":                     "true",
		" server a 192.0.2.1:6443 weight 0":                  "false",
		" default-server disabled\n server a 192.0.2.1:6443": "false",
		" server a 192.0.2.1":                                "error: literal ADDRESS:PORT",
		` server a "${CP1}:6443"`:                            "error: literal ADDRESS:PORT",
		" server-template s 3 api.example:6443":              "error: uses server-template",
	} {
		pool, err := apiBackend(t, "backend api\n"+lines).listedServers()
		expect(t, lines, outcome(fmt.Sprint(len(pool) == 1 && pool[0].Enabled), err), want)
	}
}
