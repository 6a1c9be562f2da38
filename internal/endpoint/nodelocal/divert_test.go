package nodelocal

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
)

func TestADiversionIsUndoneExactly(t *testing.T) {
	const name, pinned = "lb.example", "10.0.0.1"
	for text, want := range map[string][]string{
		"127.0.0.1 localhost\n10.0.0.1 lb.example\n":           {"10.0.0.2", "10.0.0.3"},
		"10.0.0.1\tcp1  LB.example # The first node.\r\n":      {"10.0.0.2", "10.0.0.3"},
		"10.0.0.11 lb.example\n# 10.0.0.1 lb.example\n":        {"10.0.0.11"},
		"10.0.0.1 lb.example.org\n127.0.0.1 lb.example\n\n#\n": {"127.0.0.1"},
	} {
		run := divertOn(t, name, text)
		run(pinned, func(content string) bool {
			keepsOthers := slices.Equal(kubeadm.HostsAddresses(content, "cp1"), kubeadm.HostsAddresses(text, "cp1"))
			return keepsOthers && slices.Equal(kubeadm.HostsAddresses(content, name), want)
		})
		run("", func(content string) bool { return content == text })
	}
}

// divertOn returns a function that runs the script twice on a host with that /etc/hosts, and checks each result.
func divertOn(t *testing.T, name, text string) func(addresses string, check func(content string) bool) {
	root := t.TempDir()
	files := []string{root + "/etc/hosts", root + "/var/lib/kubelet/pods/1/etc-hosts"}
	for _, file := range files {
		if os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, []byte(text), 0o600) != nil {
			t.Fatal("cannot write", file)
		}
	}
	return func(addresses string, check func(content string) bool) {
		for range 2 {
			out, err := exec.CommandContext(t.Context(), "sh", "-ec", divertScript, "sh", root, name, addresses,
				"10.0.0.2 10.0.0.3").CombinedOutput()
			for _, file := range files {
				content, _ := os.ReadFile(file)
				if err != nil || !check(string(content)) {
					t.Errorf("%q became %q: %v, %s", text, content, err, out)
				}
			}
		}
	}
}
