package nodelocal

import (
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
)

func server(name, address string) Server { return Server{Name: name, Address: address, Port: 6443} }

// swap replaces cp1 with cp4, and keeps cp2, whose address begins with that of cp1.
func swap() Change {
	return Change{
		Serving:       Servers{server("cp4", "10.0.0.4"), server("cp2", "10.0.0.12")},
		Removed:       Servers{server("cp1", "10.0.0.1")},
		Endpoint:      "api.local:6443",
		KubeProxyHost: "api.local",
	}
}

func configOf(program proxy.Program, text string) proxyConfig {
	resolve := func(host string) []string { return map[string][]string{"one.example": {"10.0.0.1"}}[host] }
	return proxyConfig{program: program, text: text, resolve: resolve}
}

func TestOnlyTheListOfAPIServersChanges(t *testing.T) {
	for name, c := range map[string]struct {
		program proxy.Program
		// In text, {{OLD|NEW}} marks each difference.
		text string
	}{
		"Kubespray's nginx": {proxy.Nginx, `stream {
  upstream kube_apiserver {
    least_conn;
{{    server 10.0.0.1:6443;
|}}    server 10.0.0.12:6443;
{{|    server 10.0.0.4:6443;
}}    }
  server {
    listen 127.0.0.1:6443;
  }
}`},
		"one line": {proxy.Nginx, "upstream api{ {{server 10.0.0.1:6443|server 10.0.0.12:6443}}; " +
			"server {{10.0.0.12|10.0.0.4}}:6443;}"},
		"comments and CRLF": {proxy.Nginx, "\ufeffupstream a { # }\r\n# server 10.0.0.4:6443;\r\n" +
			"\tserver cp2:6443 max_fails=2 backup; # two\r\n" +
			"{{\tserver \"one.example:6443\"; # one|\tserver 10.0.0.4:6443 max_fails=2;}}\r\n}\r\n"},
		"another service on the same hosts": {proxy.Nginx, "upstream web {\n server 10.0.0.1:443;\n}\n"},
		"a list of nodes that are long gone": {proxy.Nginx, "upstream kube_apiserver {\n server 10.0.0.9:6443;\n" +
			"{{| server 10.0.0.4:6443;\n server 10.0.0.12:6443;\n}}}\n"},
		"KubeKey's HAProxy": {proxy.HAProxy, `backend kube_api_backend
  default-server inter 15s
{{  server cp1 10.0.0.1:6443 check id 1 verifyhost cp1 verify none
|}}  server cp2 10.0.0.12:6443 check # server cp9 10.0.0.1:6443
{{|  server cp4 10.0.0.4:6443 check verifyhost cp4 verify none
}}backend ingress
  server cp1 10.0.0.1:443
`},
		"a name in use, and no last newline": {proxy.HAProxy,
			"listen api\n server cp4 10.0.0.12:6443{{|\n server cp4_ 10.0.0.4:6443\n}}"},
	} {
		before, want := sides(c.text)
		for range 2 {
			got, _, err := configOf(c.program, before).edit(swap())
			if got != want || err != nil {
				t.Errorf("%s: %v:\n%s\nwant:\n%s", name, err, got, want)
			}
			before = want
		}
	}
}

func sides(text string) (before, after string) {
	for {
		same, rest, found := strings.Cut(text, "{{")
		if !found {
			return before + same, after + same
		}
		difference, rest, _ := strings.Cut(rest, "}}")
		old, replacement, _ := strings.Cut(difference, "|")
		before += same + old
		after += same + replacement
		text = rest
	}
}

func TestIPv6Servers(t *testing.T) {
	c := Change{Serving: Servers{server("cp2", "fd00::2")}, Removed: Servers{server("cp1", "fd00:0::1")}}
	got, _, err := configOf(proxy.HAProxy, "backend b\n server cp1 fd00::1:6443 check\n").edit(c)
	if got != "backend b\n server cp2 [fd00::2]:6443 check\n" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEditsThatAreRefused(t *testing.T) {
	config := configOf(proxy.Nginx, "upstream a { server 10.0.0.1:6443; server 10.0.0.12:6443 down; }")
	for want, serving := range map[string]Server{
		"is disabled":           server("cp2", "10.0.0.12"),
		"is not a valid server": server("cp4", "x; include /etc/passwd"),
	} {
		c := Change{Serving: Servers{serving}, Removed: swap().Removed}
		_, _, err := config.edit(c)
		if err == nil || !strings.Contains(err.Error(), want) || config.dependsOn(c) == nil {
			t.Errorf("got %v, want %q and a dependency", err, want)
		}
	}
}
