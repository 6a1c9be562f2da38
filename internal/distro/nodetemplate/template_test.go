package nodetemplate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// In these manifests NAME and ADDRESS stand for the host's own.
const (
	apiServer = `
metadata: {name: kube-apiserver, annotations: {endpoint: "ADDRESS:6443"}}
spec:
  containers:
  - name: kube-apiserver
    image: api:v1
    command:
    - kube-apiserver
    - --advertise-address=ADDRESS
    - --tls-private-key-file=/etc/kubernetes/pki/apiserver.key
    - --encryption-provider-config=/etc/kubernetes/pki/enc.yml
    - --audit-policy-file=/audit/policy.yaml
    - --audit-log-path=/etc/logs/audit.log
    - --event-ttl=2h
    env: [{name: HTTPS_PROXY, value: "http://user:hunter2@proxy"}]
    volumeMounts:
    - {name: k8s-certs, mountPath: /etc/kubernetes/pki, readOnly: true}
    - {name: audit, mountPath: /audit, readOnly: true}
    - {name: logs, mountPath: /etc/logs}
    - {name: kms, mountPath: /run/kms}
  volumes:
  - {name: k8s-certs, hostPath: {path: /etc/kubernetes/pki}}
  - {name: audit, hostPath: {path: /etc/kubernetes/audit}}
  - {name: logs, hostPath: {path: /etc/logs, type: Directory}}
  - {name: kms, hostPath: {path: /run/kms}}`
	etcd = `
metadata: {name: etcd}
spec:
  containers:
  - name: etcd
    command: [etcd, --name=NAME, "--initial-cluster=NAME=https://ADDRESS:2380", --quota-backend-bytes=8589934592,
      "--listen-client-urls=https://127.0.0.1:2379,https://ADDRESS:2379", --data-dir=/var/lib/etcd]
    volumeMounts: [{name: etcd-data, mountPath: /var/lib/etcd}]
  volumes: [{name: etcd-data, hostPath: {path: /var/lib/etcd}}]`
	kubeVIP = `
metadata: {name: kube-vip}
spec:
  containers:
  - image: vip:v1
    env:
    - {name: vip_nodename, value: NAME}
    - {name: bgp_routerid, value: ADDRESS}
    - {name: vip_interface, value: bond0}
    volumeMounts: [{name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}]
  volumes: [{name: kubeconfig, hostPath: {path: /etc/kubernetes/admin.conf, type: File}}]`
	encryption = "/etc/kubernetes/pki/enc.yml"
)

// fixture is a control plane of cp1 to cpN, at addresses of which the first is a prefix of the others.
type fixture struct {
	Input
	files map[string]map[string]string
}

func newFixture(peers int) *fixture {
	f := &fixture{files: map[string]map[string]string{}}
	f.Cluster = Cluster{
		PKIDirs:     []string{"/etc/kubernetes/pki"},
		SharedFiles: []string{"/etc/kubernetes/pki/ca.key"},
		EtcdDataDir: "/var/lib/etcd",
	}
	f.Joiner = Host{Name: "cp9", Address: "10.0.0.9", Addresses: []string{"10.0.0.9"}}
	f.InitialCluster = []string{"cp1=https://10.0.0.2:2380"}
	for i, address := range []string{"10.0.0.2", "10.0.0.21", "10.0.0.22"}[:peers] {
		name := fmt.Sprint("cp", i+1)
		own := strings.NewReplacer("NAME", name, "ADDRESS", address).Replace
		f.Models = append(f.Models, Peer{
			Host: Host{Name: name, Address: address, Addresses: []string{address}},
			Manifests: map[string]string{
				"kube-apiserver.yaml": own(apiServer),
				"etcd.yaml":           own(etcd),
				"kube-vip.yml":        own(kubeVIP),
			},
		})
		f.files[name] = map[string]string{
			"/etc/kubernetes/pki/ca.key":        "the CA's key",
			"/etc/kubernetes/pki/apiserver.key": "the key of " + name,
			encryption:                          "secret: one\n",
			"/etc/kubernetes/audit/policy.yaml": "rules: []",
			"/etc/kubernetes/audit/extra.txt":   "beside the policy",
			"/etc/logs/audit.log":               "the log of " + name,
		}
	}
	f.ReadFiles = func(peer string, paths []string) (map[string]File, error) {
		found := map[string]File{}
		for name, content := range f.files[peer] {
			wanted := func(path string) bool {
				return path == name || strings.HasSuffix(path, "/") && strings.HasPrefix(name, path)
			}
			if slices.ContainsFunc(paths, wanted) {
				found[name] = File{Content: []byte(content)}
			}
		}
		return found, nil
	}
	return f
}

func (f *fixture) edit(peer int, file, old, replacement string) {
	manifests := f.Models[peer].Manifests
	if !strings.Contains(manifests[file], old) {
		panic(file + " lacks " + old)
	}
	manifests[file] = strings.ReplaceAll(manifests[file], old, replacement)
}

func (f *fixture) build(t *testing.T) *Template {
	t.Helper()
	template, err := Build(f.Input)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func equal(t *testing.T, what string, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("%s:\n got %v\nwant %s", what, got, want)
	}
}

func TestANewNodeGetsWhatItsPeersRunUnderItsOwnName(t *testing.T) {
	for peers := 1; peers <= 3; peers++ {
		f := newFixture(peers)
		f.edit(0, "kube-vip.yml", "path: /etc/kubernetes/admin.conf", "path: /etc/kubernetes/super-admin.conf")
		f.edit(0, "etcd.yaml", "[etcd,", "[etcd, --force-new-cluster,")
		f.Models[0].Manifests["kube-apiserver.old.yaml"] = f.Models[0].Manifests["kube-apiserver.yaml"]
		template := f.build(t)

		equal(t, "conflicts and notes", slices.Concat(template.Conflicts, template.Notes), "[]")
		equal(t, "etcd", template.Components[kube.Etcd].Spec.Containers[0].Command,
			"[etcd --quota-backend-bytes=8589934592 "+
				"--listen-client-urls=https://127.0.0.1:2379,https://10.0.0.9:2379 "+
				"--data-dir=/var/lib/etcd --name=cp9 "+
				"--initial-advertise-peer-urls=https://10.0.0.9:2380 "+
				"--initial-cluster=cp1=https://10.0.0.2:2380,cp9=https://10.0.0.9:2380 "+
				"--initial-cluster-state=existing]")
		equal(t, "annotations", template.Components[kube.APIServer].Annotations, "map[endpoint:10.0.0.9:6443]")
		equal(t, "static pods", slices.Collect(maps.Keys(template.StaticPods)), "[kube-vip.yml]")
		vip := template.StaticPods["kube-vip.yml"].Spec
		env := vip.Containers[0].Env
		equal(t, "kube-vip", []string{env[0].Value, env[1].Value, vip.Volumes[0].HostPath.Path},
			"[cp9 10.0.0.9 /etc/kubernetes/admin.conf]")
		equal(t, "files", slices.Sorted(maps.Keys(template.Files)),
			"[/etc/kubernetes/audit/extra.txt /etc/kubernetes/audit/policy.yaml "+
				"/etc/kubernetes/pki/ca.key "+encryption+"]")
		equal(t, "other paths", [][]string{template.Directories, template.EmptyFiles, template.Required},
			"[[/etc/logs] [] [/sys/class/net/bond0]]")

		plan := strings.Join(template.Describe(f.Cluster), "; ")
		for _, want := range []string{
			"--quota-backend-bytes=8589934592", "--event-ttl=2h", "$HTTPS_PROXY", "the mount /etc/logs", encryption,
		} {
			if !strings.Contains(plan, want) || strings.Contains(plan, "hunter2") ||
				strings.Contains(plan, "advertise") {
				t.Errorf("the plan lacks %s, or says too much: %s", want, plan)
			}
		}
	}
}

func TestPeersThatDisagree(t *testing.T) {
	const manifest = "kube-apiserver.yaml"
	for want, change := range map[string]func(*fixture){
		"[kube-apiserver.yaml: --event-ttl is 2h on cp1, and 1h on cp2]": func(f *fixture) {
			f.edit(1, manifest, "=2h", "=1h")
		},
		"[kube-apiserver.yaml: cp1 has --event-ttl, and cp3 does not]": func(f *fixture) {
			f.edit(2, manifest, "- --event-ttl=2h", "")
		},
		"[kube-apiserver.yaml: the variable HTTPS_PROXY differs between cp1 and cp2]": func(f *fixture) {
			f.edit(1, manifest, "hunter2", "other")
		},
		"[" + encryption + " differs between cp1 and cp3]": func(f *fixture) {
			f.files["cp3"][encryption] = "secret: two"
		},
		"[" + encryption + " differs between cp1 and cp2]": func(f *fixture) {
			delete(f.files["cp2"], encryption)
		},
		"[]": func(f *fixture) {
			f.edit(1, manifest, "- --event-ttl=2h", "- --event-ttl # as the auditor asked\n    - '2h'")
			f.edit(1, manifest, "\n", "\r\n")
			f.Models[1].Manifests[manifest] = "\ufeff" + f.Models[1].Manifests[manifest]
			f.files["cp2"][encryption] = "# Rotated in May.\r\nsecret: \"one\"\r\n"
			f.edit(0, "etcd.yaml", "path: /var/lib/etcd", "path: /var/lib/etcd-from-backup")
		},
	} {
		f := newFixture(3)
		change(f)
		template := f.build(t)
		equal(t, "conflicts", template.Conflicts, want)
		equal(t, "data directory", EtcdDataDir(template.Components[kube.Etcd]), "/var/lib/etcd")
	}
}

func TestAValueThatAllPeersShareIsKeptEvenWhereItNamesOne(t *testing.T) {
	const servers = "https://10.0.0.2:2379,https://10.0.0.21:2379"
	for peers := 1; peers <= 2; peers++ {
		f := newFixture(peers)
		f.Cluster.EtcdDataDir = ""
		for peer := range peers {
			f.edit(peer, "kube-apiserver.yaml", "--event-ttl=2h", "--etcd-servers="+servers)
		}
		equal(t, "--etcd-servers", kube.Flag(f.build(t).Components[kube.APIServer], "etcd-servers"), servers)
	}
}

func TestWhatAConfigurationFileNamesIsCopiedOrRequired(t *testing.T) {
	f := newFixture(2)
	for i, name := range []string{"cp1", "cp2"} {
		f.files[name][encryption] = "kms:\n  endpoint: unix:///run/kms/socket\n  caFile: kms-ca.pem\n"
		f.files[name]["/etc/kubernetes/pki/kms-ca.pem"] = "the CA of the KMS"
		f.files[name]["/etc/kubernetes/pki/sni.crt"] = "-----BEGIN CERTIFICATE-----" + name
		f.files[name]["/etc/kubernetes/pki/sni.key"] = "-----BEGIN PRIVATE KEY-----" + name
		f.files[name]["/etc/kubernetes/pki/"+name+".pem"] = "its own"
		f.edit(i, "kube-apiserver.yaml", "- --event-ttl=2h",
			"- --tls-sni-cert-key=/etc/kubernetes/pki/sni.crt,/etc/kubernetes/pki/sni.key:api\n"+
				"    - --x=/etc/kubernetes/pki/"+name+".pem")
	}
	template := f.build(t)
	equal(t, "the nested file", string(template.Files["/etc/kubernetes/pki/kms-ca.pem"].Content), "the CA of the KMS")
	equal(t, "conflicts", template.Conflicts, "[]")
	equal(t, "required", template.Required,
		"[/etc/kubernetes/pki/sni.crt /etc/kubernetes/pki/sni.key /run/kms/socket "+
			"/sys/class/net/bond0 /etc/kubernetes/pki/cp9.pem]")
}

func TestTheOperatorsPatchesApplyOnceOnTopOfThePeers(t *testing.T) {
	f := newFixture(2)
	f.Patches = map[string][]byte{
		"README.md": []byte("not a patch"),
		"kube-apiserver0+json.yaml": []byte(`
- {op: add, path: /spec/containers/0/command/-, value: --event-ttl=2h}
- {op: add, path: /spec/containers/0/command/-, value: --profiling=false}
- {op: add, path: /spec/volumes/-, value: {name: audit, hostPath: {path: /etc/kubernetes/audit}}}
- {op: remove, path: /spec/containers/0/livenessProbe}`),
		"kube-apiserver1.yaml": []byte("---\n# Quicker.\n---\n" +
			"spec: {containers: [{name: kube-apiserver, image: 'api:v2'}]}"),
		"kubeletconfiguration.yaml": []byte("maxPods: 7"),
	}
	template := f.build(t)
	pod := template.Components[kube.APIServer]
	equal(t, "flags", pod.Spec.Containers[0].Command[6:], "[--event-ttl=2h --profiling=false]")
	equal(t, "volumes and image", []any{len(pod.Spec.Volumes), pod.Spec.Containers[0].Image}, "[4 api:v2]")
	files, err := template.KubeadmPatches()
	equal(t, "kubeadm's patches", []any{slices.Sorted(maps.Keys(files)), err},
		"[[etcd+json.json kube-apiserver+json.json kubeletconfiguration.yaml] <nil>]")

	const byPosition = `[{"op": "remove", "path": "/spec/containers/0/command/3"}]`
	f.Patches = map[string][]byte{"etcd+json.json": []byte(byPosition)}
	_, err = Build(f.Input)
	if err == nil || !strings.Contains(err.Error(), "etcd+json.json") {
		t.Errorf("a patch that removes by position: %v", err)
	}
}

func TestTheKubeletTimersAndNames(t *testing.T) {
	f := newFixture(3)
	f.Cluster.ServingNames, f.Cluster.ServiceSubnets = []string{"kubernetes"}, []string{"10.96.0.0/12"}
	for i := range f.Models {
		peer := &f.Models[i]
		peer.KubeletArgs = map[string]string{
			"cloud-provider": "external", "node-ip": peer.Address, "reserved-cpus": peer.Name,
		}
		peer.KubeletConfig = "kind: KubeletConfiguration\nproviderID: own\naddress: " + peer.Address
		peer.ServingNames = []string{"kubernetes", "10.96.0.1", "api.example.com", peer.Name, peer.Address}
		peer.Timers = map[string][]string{"renew.timer": {"/renew.sh"}}
		f.files[peer.Name]["/renew.sh"] = "renew " + peer.Name + " at " + peer.Address + ", not 10.0.0.200"
	}
	f.Models[2].Timers["backup.timer"] = []string{"/backup.sh"}
	template := f.build(t)
	equal(t, "kubelet", []any{template.KubeletArgs, template.KubeletConfig},
		"[map[cloud-provider:external] map[address:10.0.0.9]]")
	equal(t, "a note on the flag that differs", strings.Contains(fmt.Sprint(template.Notes), "reserved-cpus"), "true")
	equal(t, "timers", []any{template.Timers, string(template.Files["/renew.sh"].Content)},
		"[[renew.timer] renew cp9 at 10.0.0.9, not 10.0.0.200]")
	equal(t, "names", template.ServingNames, "[api.example.com]")

	f.Predecessor, f.Models = &f.Models[2], f.Models[:2]
	template = f.build(t)
	equal(t, "as a successor", []any{template.KubeletArgs["reserved-cpus"], template.Timers},
		"[cp3 [backup.timer renew.timer]]")
}

func TestLabelsAndTaints(t *testing.T) {
	var nodes []corev1.Node
	if err := yaml.UnmarshalStrict([]byte(`
- metadata: {name: cp1, labels: {kubernetes.io/hostname: cp1, zone: a, pool: system, id: cp1, csi/zone: x}}
  spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}]}
- metadata: {name: cp2, labels: {kubernetes.io/hostname: cp2, zone: b, pool: system, id: cp2}}
  spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}`), &nodes); err != nil {
		t.Fatal(err)
	}
	const role = "node-role.kubernetes.io/control-plane"
	for want, in := range map[string]NodeInput{
		"map[id:cp9 " + role + ": pool:system zone:a] []": {
			Models: nodes[:1], TopologyKeys: []string{"csi/zone"},
		},
		"map[id:cp9 " + role + ": pool:system] [" + role + ":NoSchedule]":          {Models: nodes},
		"map[id:cp9 " + role + ": node-role.kubernetes.io/worker: pool:system] []": {Models: nodes, Worker: true},
	} {
		in.Name = "cp9"
		var taints []string
		for _, taint := range Taints(in) {
			taints = append(taints, taint.ToString())
		}
		equal(t, "labels and taints", fmt.Sprint(Labels(in), taints), want)
	}
}

func TestKubespraysClientPairForEtcdIsCopiedUnderTheNewName(t *testing.T) {
	f := newFixture(2)
	for i, name := range []string{"cp1", "cp2"} {
		file := "/etc/kubernetes/pki/node-" + name + ".pem"
		f.files[name][file] = "the certificate of " + name
		f.edit(i, "kube-apiserver.yaml", "--event-ttl=2h", "--etcd-certfile="+file)
	}
	template := f.build(t)
	copied := template.FilesIfMissing["/etc/kubernetes/pki/node-cp9.pem"]
	equal(t, "the copy", string(copied.Content), "the certificate of cp1")
	equal(t, "required", template.Required, "[/sys/class/net/bond0]")
}
