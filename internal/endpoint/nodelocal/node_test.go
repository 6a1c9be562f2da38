//go:build linux

package nodelocal

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

const (
	adminKubeconfig = "/etc/kubernetes/admin.conf"
	kubeProxyHosts  = "/var/lib/kubelet/pods/1/etc-hosts"
	nginxConfig     = "/etc/nginx/nginx.conf"
)

func kubeconfig(host string) string {
	return "clusters:\n- cluster:\n    server: https://" + host + ":6443\n"
}

func kubeKeyBlock(entries string) string {
	return kubeadm.KubeKeyMarker + " BEGIN\n" + entries + kubeadm.KubeKeyMarker + " END\n10.0.0.1 cp1\n"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// nodeWith is a node whose files are in a directory, and whose scripts run on this machine.
func nodeWith(t *testing.T, name string, role Role, files map[string]string) Node {
	root := t.TempDir()
	must(t, os.MkdirAll(root+"/var/lib/kubelet/pods/1/containers/kube-proxy", 0o755))
	for file, text := range files {
		must(t, os.MkdirAll(filepath.Dir(root+file), 0o755))
		content, _ := sides(text)
		must(t, os.WriteFile(root+file, []byte(content), 0o600))
	}
	local := host.NewPool(host.Options{LockFile: root + "/lock"}).Host(host.Target{Name: name, Local: true})
	return Node{Name: name, Role: role, Ready: true, Host: host.Verified{Host: local}, Root: root}
}

func TestWhatChangesOnANode(t *testing.T) {
	const all = "10.0.0.4 api.local\n10.0.0.12 api.local\n"
	pinned := kubeKeyBlock("{{10.0.0.1 api.local\n|" + all + "}}")
	for name, c := range map[string]struct {
		node  string
		role  Role
		files map[string]string
	}{
		"KubeKey's worker": {"w1", Worker, map[string]string{hostsFile: pinned, kubeProxyHosts: pinned}},
		"KubeKey's worker on a node that stays": {"w1", Worker, map[string]string{
			hostsFile: kubeKeyBlock("10.0.0.12 api.local\n{{|10.0.0.4 api.local\n}}"),
		}},
		"a balancer":         {"w1", Worker, map[string]string{hostsFile: kubeKeyBlock("10.0.0.100 api.local\n")}},
		"a user's own entry": {"w1", Worker, map[string]string{hostsFile: "10.0.0.12 api.local\n"}},
		"a kubelet with a leaver's address": {"w1", Worker, map[string]string{
			hostsFile:         "10.0.0.100 api.local\n",
			kubeletKubeconfig: kubeconfig("{{10.0.0.1|api.local}}"),
		}},
		"a kubelet with a leaver's name": {"w1", Worker, map[string]string{
			hostsFile:         "10.0.0.1 cp1\n127.0.0.1 api.local\n",
			kubeletKubeconfig: kubeconfig("{{cp1|10.0.0.4}}"),
		}},
		"a control-plane node": {"cp2", ControlPlane, map[string]string{
			hostsFile:                kubeKeyBlock("127.0.0.1 api.local\n"),
			adminKubeconfig:          kubeconfig("{{10.0.0.1|10.0.0.12}}"),
			"/home/ops/.kube/config": kubeconfig("10.0.0.100") + kubeconfig("{{10.0.0.1|10.0.0.12}}"),
			nginxConfig:              "upstream kube_apiserver { server 10.0.0.1:6443; }",
		}},
		"a node that becomes a worker": {"cp1", Demoted, map[string]string{
			hostsFile:         kubeKeyBlock("{{127.0.0.1 api.local\n::1 api.local\n|" + all + "}}"),
			kubeletKubeconfig: kubeconfig("{{10.0.0.1|api.local}}"),
			adminKubeconfig:   kubeconfig("10.0.0.1"),
		}},
		"a node that leaves": {"cp1", Leaving, map[string]string{
			hostsFile:         kubeKeyBlock("10.0.0.1 api.local\n"),
			kubeletKubeconfig: kubeconfig("10.0.0.1"),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.files[kubeletKubeconfig] == "" {
				c.files[kubeletKubeconfig] = kubeconfig("api.local")
			}
			checkEdits(t, nodeWith(t, c.node, c.role, c.files), c.files)
		})
	}
}

func checkEdits(t *testing.T, n Node, files map[string]string) {
	found, err := n.Inspect(t.Context(), swap())
	if err != nil || len(found.Problems) > 0 {
		t.Fatal(err, found.Problems)
	}
	for i := range found.Edits {
		found.Edits[i].added = nil // These addresses must not be dialled.
	}
	must(t, n.Apply(t.Context(), swap(), found.Edits))
	for file, text := range files {
		got, _ := os.ReadFile(n.Root + file)
		_, want := sides(text)
		info, _ := os.Stat(n.Root + file)
		if string(got) != want || info.Mode() != 0o600 {
			t.Errorf("%s has mode %v, and holds:\n%s\nwant:\n%s", file, info.Mode(), got, want)
		}
	}
}

func TestWhatCannotBeChanged(t *testing.T) {
	const balancer, loopback = "10.0.0.100 api.local\n", "127.0.0.1 api.local\n"
	for want, files := range map[string]map[string]string{
		"kube-proxy's server api.local leads only to cp1.* cp1": {
			hostsFile: balancer, kubeProxyHosts: "10.0.0.1 api.local",
		},
		"lists no apiserver that stays, and cannot be updated: no running nginx.* cp1": {
			hostsFile: loopback, nginxConfig: "upstream a { server cp1:6443; }",
		},
		") cannot be updated: no running nginx.* ": {
			hostsFile: loopback + "10.0.0.12 two", nginxConfig: "upstream a { server 10.0.0.1:6443; server two:6443; }",
		},
	} {
		files[hostsFile] += "\n10.0.0.1 cp1\n"
		files[kubeletKubeconfig] = kubeconfig("api.local")
		found, err := nodeWith(t, "w1", Worker, files).Inspect(t.Context(), swap())
		must(t, err)
		fact, dependsOn, _ := strings.Cut(want, ".* ")
		if len(found.Problems) != 1 || !strings.Contains(found.Problems[0].Fact, fact) ||
			found.Problems[0].DependsOn != dependsOn {
			t.Errorf("got %v, want %s", found.Problems, want)
		}
	}
}

func TestANameThatOnlyDNSKnowsIsADependency(t *testing.T) {
	s := parseSettings(kubeletKubeconfig+"\x00 server: https://api.local:6443\n", "")
	for addresses, want := range map[string]int{"10.0.0.1": 1, "10.0.0.1 10.0.0.12": 0} {
		s.addresses["api.local"] = strings.Fields(addresses)
		in := &inspector{settings: s, change: swap()}
		in.inspectResolution()
		if len(in.result.Problems) != want {
			t.Errorf("%s: %v", addresses, in.result.Problems)
		}
	}
}

func TestNoFileIsChangedOnAnotherMachine(t *testing.T) {
	files := map[string]string{hostsFile: "10.0.0.100 api.local\n", kubeletKubeconfig: kubeconfig("10.0.0.1")}
	n := nodeWith(t, "w1", Worker, files)
	n.Host.MachineID = "another"
	found, err := n.Inspect(t.Context(), swap())
	must(t, err)
	err = n.Apply(t.Context(), swap(), found.Edits)
	if !strings.Contains(fmt.Sprint(err), "not the machine") {
		t.Errorf("got %v", err)
	}
}
