//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

func TestIncident(t *testing.T) {
	r := shared(t, lab.Kubeadm)
	r.step("a bundle has none of the secrets that were planted", bundlesWithoutSecrets)
	r.step("nodes that are marked as RKE2's are probed, and not changed", probesNodesMarkedAsRKE2)
	r.step("a bundle is made while no apiserver answers", bundlesWithoutAPIServers)
}

// The leaders lose their Leases meanwhile, and take too long to come back for make test.
func bundlesWithoutAPIServers(r rig) {
	soakOnly(r)
	nodes := []string{"cp1", "cp2", "cp3"}
	for _, node := range nodes {
		r.must(r.lab.Host(node).Cut(6443))
	}
	archive := filepath.Join(r.TempDir(), "incident.tar.gz")
	p := r.kubectl("cp-health --ssh=10.77.0.11,10.77.0.12,10.77.0.13 --ssh-user root --ssh-key " + r.lab.SSHKey() +
		" --bundle " + archive)
	for _, node := range nodes {
		r.must(r.lab.Host(node).Reconnect())
	}
	r.Logf("in %s:\n%s", p.took, p.exits(1, "Not collected: the API's objects"))
	r.findsAll(r.unpack(archive), map[string]string{
		"etcd.json":                               "https://10.77.0.13:2380",
		"nodes/cp2/etcd-metrics.txt":              "etcd_server_has_leader 1",
		"nodes/cp2/manifests/kube-apiserver.yaml": "--etcd-servers=",
		"nodes/cp2/logs/kube-apiserver.log":       "stderr",
	})
	r.eventually(3*time.Minute, func() error { return r.kubectl("cp-health --wait 10s").failure() })
}

// plantSecrets puts the cluster's real secrets, and some of its own, where a bundle reads on cp3.
func (r rig) plantSecrets() (secrets []string) {
	secrets = []string{"inventoryword", "flagword", "Envword4x", "proxyword"}
	var logged []string
	for _, script := range []string{
		"kubeadm token generate",
		"kubeadm certs certificate-key",
		"cat /etc/kubernetes/pki/ca.key",
		"cat /etc/kubernetes/pki/sa.key",
		"grep client-key-data /etc/kubernetes/admin.conf",
		`sed -n 's/.*secret: "\(.*\)"/\1/p' /etc/kubernetes/encryption/config.yaml`,
	} {
		logged = append(logged, r.on("cp3", script))
	}
	logged = append(logged, r.get("create token default"))
	for _, text := range logged {
		found := regexp.MustCompile(`[\w+/=-]{16,}`).FindAllString(text, -1)
		if len(found) == 0 {
			r.Fatalf("%q has no secret to plant", text)
		}
		secrets = append(secrets, found...)
	}
	log := "planted: " + strings.Join(secrets[:3], " ") + "\n" + strings.Join(logged, "\n") + "\nthe end of the plant\n"

	// Neither file starts a pod: the kubelet does not read the first directory, and the second has no such pod.
	const stopped, podLogs = "/etc/kubernetes/kubectl-cp-stopped", "/var/log/pods/kube-system_kube-vip-planted_0"
	const pod = `{"kind": "Pod", "spec": {"containers": [{"args": ["--oidc-client-secret=flagword"], "env": [
		{"name": "ANY", "value": "Envword4x"}, {"name": "HTTPS_PROXY", "value": "http://ana:proxyword@proxy"}]}]}}`
	r.Cleanup(func() {
		r.on("cp3", "rm -rf "+podLogs+" "+stopped+"/planted.yaml; rmdir "+stopped+" 2>/dev/null || true")
	})
	r.on("cp3", fmt.Sprintf(`mkdir -p %s %s/kube-vip; echo '%s' >%[1]s/planted.yaml
		echo %[4]s | base64 -d >%[2]s/kube-vip/0.log
		systemd-run --quiet --wait --collect --unit k3s --property StandardInputData=%[4]s /bin/cat`,
		stopped, podLogs, pod, base64.StdEncoding.EncodeToString([]byte(log))))
	return secrets
}

// unpack opens a bundle with tar, and returns its files.
func (r rig) unpack(archive string) map[string]string {
	if info, err := os.Stat(archive); err != nil || info.Mode() != 0o600 {
		r.Fatalf("the bundle is %v, %v", info, err)
	}
	dir, files := r.TempDir(), map[string]string{}
	r.onMachine("tar", "-xzf", archive, "-C", dir, "--strip-components=1")
	r.must(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}

func bundlesWithoutSecrets(r rig) {
	secrets := r.plantSecrets()
	inventory, err := os.ReadFile(r.lab.Inventory())
	r.must(err)
	user := regexp.MustCompile(`(?m)^( +)user: root$`)
	withPassword := user.ReplaceAll(inventory, []byte("$0\n${1}password: inventoryword"))
	hosts := " -i " + r.file("%s", withPassword)
	everywhere := map[string]string{
		"report.txt":                      "cp2",
		"etcd.json":                       "https://10.77.0.13:2380",
		"versions.json":                   `"etcd": "3.`,
		"nodes/cp2/etcd-metrics.txt":      "etcd_server_has_leader 1",
		"nodes/cp2/apiserver-metrics.txt": "apiserver_request_total{",
		"nodes/cp2/logs/etcd.log":         `"level"`,
	}
	overSSH := map[string]string{
		"nodes/cp3/manifests/kube-apiserver.yaml":  "=/etc/kubernetes/encryption/config.yaml",
		"nodes/cp3/manifests/stopped-planted.yaml": "@proxy",
		"nodes/cp3/logs/journal-k3s.log":           "the end of the plant",
		"nodes/cp3/logs/journal-kubelet.log":       "kubelet",
		"nodes/cp3/versions.txt":                   "Kubernetes v1.",
	}
	byAPI := map[string]string{
		"api/kubeadm-config.yaml":      "controlPlaneEndpoint",
		"nodes/cp1/pods/etcd-cp1.yaml": "etcd",
	}
	// Nothing listens on this port of the lab's own loopback.
	endpointDown := hosts + " --server https://127.0.0.1:1"
	for args, wanted := range map[string][]map[string]string{
		"":           {everywhere, byAPI},
		endpointDown: {everywhere, overSSH},
	} {
		archive := filepath.Join(r.TempDir(), "incident.tar.gz")
		report, p := r.report("--bundle " + archive + args)
		r.Logf("%s in %s\n%s", summary(report), p.took, p.stderr.String())
		files := r.unpack(archive)
		r.findsNone(files, secrets)
		for _, contents := range wanted {
			r.findsAll(files, contents)
		}
	}
}

func (r rig) findsNone(files map[string]string, secrets []string) {
	for name, content := range files {
		for _, secret := range secrets {
			if at := strings.Index(content, secret); at >= 0 {
				r.Errorf("%s holds a secret after %q", name, content[max(at-200, 0):at])
			}
		}
		if strings.HasSuffix(name, ".json") && !json.Valid([]byte(content)) {
			r.Errorf("%s is not JSON", name)
		}
	}
}

func (r rig) findsAll(files, phrases map[string]string) {
	for name, phrase := range phrases {
		if !strings.Contains(files[name], phrase) {
			r.Errorf("%s lacks %q; the index is\n%s", name, phrase, files["index.json"])
		}
	}
}

// RKE2 runs its static pods as kubeadm does, so these stand in for its own, with real kubelets.
func probesNodesMarkedAsRKE2(r rig) {
	r.Cleanup(func() { r.get("annotate nodes cp1 cp2 cp3 rke2.io/node-args-") })
	r.get(`annotate nodes cp1 cp2 cp3 rke2.io/node-args=["server"]`)
	var report health.Report
	r.eventually(time.Minute, func() error {
		var p *process
		report, p = r.report("")
		if report.Distribution == nil || len(report.Nodes) != 3 || len(report.Findings) > 0 {
			return fmt.Errorf("got %s", p)
		}
		return nil
	})
	r.Log(r.kubectl("cp-health"))
	for _, node := range report.Nodes {
		r.equal(node.Name, []health.Result{node.APIServer, node.Scheduler, node.Kubelet}, []string{"ok", "ok", "ok"})
	}
	r.kubectl("cp-rollout --restart --yes --ssh").exits(1, "this is RKE2")
}
