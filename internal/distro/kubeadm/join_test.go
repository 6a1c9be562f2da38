package kubeadm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
)

func TestTheJoinConfiguration(t *testing.T) {
	node := &NewNode{
		Host:         nodetemplate.Host{Name: "cp4", Address: "10.0.0.14"},
		Template:     &nodetemplate.Template{KubeletArgs: map[string]string{"max-pods": "150"}},
		CRISocket:    "/run/cri-dockerd.sock",
		DatabaseSize: 3000 << 20,
	}
	for version, wanted := range map[string][]string{
		"v1beta3": {`max-pods: "150"`},
		"v1beta4": {"name: max-pods", "etcdAPICall: 7m0s"},
	} {
		config := &Config{APIVersion: "kubeadm.k8s.io/" + version, ControlPlaneEndpoint: "api.local"}
		inputs, err := Join{Config: config, Node: node}.inputs("abcdef.0123456789abcdef")
		if err != nil {
			t.Fatal(err)
		}
		text := string(inputs["join.yaml"]) + string(inputs["discovery.conf"])
		wanted = append(wanted, "taints: []", "criSocket: unix:///run/cri-dockerd.sock", "https://api.local:6443")
		for _, want := range wanted {
			if !strings.Contains(text, want) {
				t.Errorf("%s lacks %q:\n%s", version, want, text)
			}
		}
		if strings.Contains(text, " bootstrapToken:") {
			t.Errorf("%s discovers by token, which needs anonymous access", version)
		}
	}
}

func TestAJoinFailsAtACrashLoop(t *testing.T) {
	exit := func(run, seconds int) string {
		const format = "kubeadm\t[etcd] Waiting\nexit\tkube-apiserver\t/%d.log\t2026-01-01T00:00:00.5Z\t" +
			"2026-01-01T00:00:%02d.5Z stderr F E0101 00:00:01.1 1 run.go:72] unknown flag\n"
		return fmt.Sprintf(format, run, seconds)
	}
	kubelet := func(restarts int) string {
		return fmt.Sprintf("kubeadm\t[kubelet-start]\nkubelet\t%d\tbad flag\n", restarts)
	}
	const exited = "[etcd] Waiting; kube-apiserver exited: unknown flag"
	for _, c := range []struct {
		name, want string
		reports    []string
	}{
		{
			"three short runs", "kube-apiserver exits whenever it starts: unknown flag",
			[]string{exit(0, 1), exit(1, 1), exit(2, 1)},
		},
		{"one run, seen three times", exited, []string{exit(0, 1), exit(0, 1), exit(0, 1)}},
		{"waiting for etcd", exited, []string{exit(0, 20), exit(1, 20), exit(2, 20)}},
		{
			"a crashing kubelet", "the kubelet exits whenever it starts: bad flag",
			[]string{kubelet(90), kubelet(0), kubelet(3)},
		},
		{"its crashes before the join", "[kubelet-start]", []string{kubelet(90), kubelet(90)}},
		{"a long phase", "[kubelet-start]; the kubelet's last error: bad flag", slices.Repeat([]string{kubelet(0)}, 9)},
	} {
		var progress joinProgress
		var got string
		for _, report := range c.reports {
			status, failure := progress.update(report)
			got = status
			if failure != nil {
				got = failure.Error()
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q", c.name, got)
		}
	}
}

func TestOnlyTheEndpointsEntryChangesInHostsFiles(t *testing.T) {
	dir := t.TempDir()
	const before = "127.0.0.1\tlocalhost # kept\n# 10.0.0.9 api.local\n" +
		"10.0.0.1 registry API.local\r\n10.0.0.2 api.local.other\n" +
		KubeKeyMarker + " BEGIN\n10.0.0.11 api.local\n" + KubeKeyMarker + " END"
	const after = "127.0.0.1\tlocalhost # kept\n# 10.0.0.9 api.local\n" +
		"10.0.0.1 registry\n127.0.0.1 api.local\n10.0.0.2 api.local.other\n"
	files := map[string][2]string{
		"hosts":                {before, after},
		"pods/host/etc-hosts":  {before, after},
		"pods/other/etc-hosts": {"10.244.0.7 pod\n", "10.244.0.7 pod\n"},
	}
	for name, content := range files {
		file := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(file), 0o755) != nil || os.WriteFile(file, []byte(content[0]), 0o644) != nil {
			t.Fatal("cannot write", file)
		}
	}
	for range 2 {
		args := []string{"-c", hostsScript, "sh", "api.local", KubeKeyMarker, "127.0.0.1 api.local"}
		args = append(args, dir+"/hosts", dir+"/pods")
		if out, err := exec.Command("sh", args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		for name, content := range files {
			got, _ := os.ReadFile(filepath.Join(dir, name))
			if string(got) != content[1] {
				t.Errorf("%s:\n%s", name, got)
			}
		}
	}
}
