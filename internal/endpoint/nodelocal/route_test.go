package nodelocal

import (
	"fmt"
	"testing"
)

func TestRoutes(t *testing.T) {
	const proxy = "upstream kube_apiserver { server 10.0.0.1:6443; server 10.0.0.2:6443 down; server 10.0.0.9:6443; }"
	change := Change{
		Serving: Servers{
			{Name: "cp1", Address: "10.0.0.1", Port: 6443},
			{Name: "cp2", Address: "10.0.0.2", Port: 6443},
		},
		KubeProxyHost: "api.local",
	}
	for name, test := range map[string]struct {
		role  Role
		files map[string]string
		want  string
	}{
		"an address": {
			Worker, map[string]string{kubeletKubeconfig: kubeconfig("10.0.0.1")}, "the kubelet [10.0.0.1]; ",
		},
		"kube-proxy has an old copy of /etc/hosts": {Worker, map[string]string{
			kubeletKubeconfig: kubeconfig("api.local"),
			hostsFile:         "10.0.0.1 api.local\n10.0.0.2 api.local\n",
			kubeProxyHosts:    "10.0.0.1 api.local\n",
		}, "the kubelet [10.0.0.1 10.0.0.2]; kube-proxy [10.0.0.1]; "},
		"a proxy": {
			Worker, map[string]string{kubeletKubeconfig: kubeconfig("localhost"), nginxConfig: proxy},
			"the kubelet [10.0.0.9 cp1]; ",
		},
		"its own apiserver": {
			ControlPlane, map[string]string{kubeletKubeconfig: kubeconfig("localhost"), nginxConfig: proxy}, "",
		},
	} {
		if test.files[hostsFile] == "" {
			test.files[hostsFile] = "10.0.0.100 api.local\n"
		}
		routes, err := nodeWith(t, "n", test.role, test.files).Routes(t.Context(), change)
		must(t, err)
		got := ""
		for _, route := range routes {
			got += fmt.Sprint(route.Name, " ", route.Addresses, "; ")
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
