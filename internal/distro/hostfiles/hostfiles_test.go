package hostfiles_test

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfiles"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

const apiServer = "/etc/kubernetes/manifests/kube-apiserver.yaml"

func collect(t *testing.T, files map[string]string) *hostfiles.Collection {
	t.Helper()
	c := hostfiles.New("cp1", hostfiles.Root(backuptest.Root(t, files)))
	if err := c.AddControlPlane(t.Context()); err != nil {
		t.Fatal(err)
	}
	return c
}

func addFlag(files map[string]string, flag string) {
	const last = "        - --etcd-servers"
	files[apiServer] = strings.Replace(files[apiServer], last, "        - "+flag+"\n"+last, 1)
}

func paths(files []backup.File) (names []string) {
	for _, file := range files {
		names = append(names, file.Path)
	}
	return slices.Sorted(slices.Values(names))
}

func TestItTakesWhatTheControlPlaneReadsAndNothingElse(t *testing.T) {
	wanted := backuptest.Node(t, "https://127.0.0.1:2379")
	addFlag(wanted, "--admission-control-config-file=/config/admission.yaml")
	maps.Copy(wanted, map[string]string{
		"/srv/kubernetes/admission.yaml":   "plugins: [{configuration: {kubeConfigFile: /config/hook/config}}]",
		"/srv/kubernetes/hook/config":      "users: [{user: {client-key: client.key}}]",
		"/srv/kubernetes/hook/client.key":  "key",
		"/etc/kubernetes/admin.conf":       "",
		"/etc/kubernetes/pki/etcd/ca.crt":  "etcd's",
		"/etc/kubernetes/pki/etcd/ca.key":  "etcd's",
		"/etc/default/kubelet":             `KUBELET_EXTRA_ARGS="--config-dir=/etc/kubelet.d --root-dir=/data"`,
		"/etc/kubelet.d/10-reserved.conf":  "",
		"/etc/nginx/conf.d/upstreams.conf": "",
		"/etc/kubernetes/manifests/proxy.yml": "\ufeffspec:\r\n  containers: [{volumeMounts: " +
			"[{name: c, mountPath: /c, readOnly: true}]}]\r\n  volumes: [{name: c, hostPath: {path: /etc/nginx}}]\r\n",
	})
	all := maps.Clone(wanted)
	for _, unwanted := range []string{
		"/etc/shadow", "/etc/kubernetes/tmp/kubeadm-backup-etcd/db", "/etc/nginx/error.log", "/srv/kubernetes/audit",
		"/var/lib/kubelet/pki/kubelet.key", "/data/pods/secret",
	} {
		all[unwanted] = "x"
	}
	c := collect(t, all)
	if diff := cmp.Diff(slices.Sorted(maps.Keys(wanted)), paths(c.Files)); diff != "" {
		t.Error(diff)
	}
	if !c.ControlPlane || c.Gaps != nil || c.EncryptionConfig != "/srv/kubernetes/encryption.yaml" {
		t.Errorf("missing %v, gaps %v, and the encryption's file %q", c.Missing, c.Gaps, c.EncryptionConfig)
	}
}

func TestWhatIsAbsentIsNamed(t *testing.T) {
	type files = map[string]string
	without := func(name string) func(files) { return func(f files) { delete(f, name) } }
	for want, change := range map[string]func(files){
		"false [/etc/kubernetes/pki/sa.key] []":       without("/etc/kubernetes/pki/sa.key"),
		"false [/etc/kubernetes/pki/ca.crt]":          without("/etc/kubernetes/pki/ca.crt"),
		"false [/srv/kubernetes/encryption.yaml] []":  func(f files) { f["/srv/kubernetes/encryption.yaml"] = "" },
		"false [" + apiServer + "] []":                without(apiServer),
		"true [] [there is no /etc/kubernetes/pki/ca": without("/etc/kubernetes/pki/ca.key"),
		"true [] [/srv/kubernetes/policy, which --audit-policy-file names, was not found]": func(f files) {
			addFlag(f, "--audit-policy-file=/config/policy")
		},
		"true [] [a KMS plugin": func(f files) {
			f["/srv/kubernetes/encryption.yaml"] = "resources: [{providers: [{kms: {name: vault, timeout: 3s}}]}]"
		},
		"true [] [/etc/kubernetes/snapshot.db is left out": func(f files) {
			f["/etc/kubernetes/snapshot.db"] = strings.Repeat("x", backup.MaxFileSize+1)
		},
		`true [] ["/etc/kubernetes/a\nb" is left out`: func(f files) { f["/etc/kubernetes/a\nb"] = "" },
	} {
		node := backuptest.Node(t, "")
		change(node)
		c := collect(t, node)
		if got := fmt.Sprint(c.ControlPlane, c.Missing, c.Gaps); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// Kubespray links pki to ssl by an absolute path, which in a pod would lead into the image.
func TestALinkIsFollowedWithinTheRoot(t *testing.T) {
	files := map[string]string{"/etc/kubernetes/pki": "-> /etc/kubernetes/ssl"}
	for name, content := range backuptest.Node(t, "") {
		files[strings.Replace(name, "/pki/", "/ssl/", 1)] = content
	}
	outside := backuptest.Root(t, map[string]string{"file": "outside"})
	files["/etc/kubernetes/up"] = "-> " + strings.Repeat("../", 12) + outside + "/file"
	c := collect(t, files)
	escaped := c.File("/etc/kubernetes/up") != nil
	if !c.ControlPlane || c.Links["/etc/kubernetes/pki"] != "/etc/kubernetes/ssl" || escaped {
		t.Errorf("missing %v, links %v, files %v", c.Missing, c.Links, paths(c.Files))
	}
}

func TestAnEtcdService(t *testing.T) {
	const env = "ETCD_NAME=e1\nETCD_INITIAL_ADVERTISE_PEER_URLS=https://192.0.2.9:2380\nETCD_CERT_FILE=/ssl/e1.pem\n" +
		"ETCD_KEY_FILE=/ssl/e1-key.pem\nETCD_TRUSTED_CA_FILE=/ssl/ca.pem\n"
	files := map[string]string{"/etc/etcd.env": env}
	for name := range strings.FieldsSeq("/ssl/e1.pem /ssl/e1-key.pem /ssl/ca.pem /ssl/ca-key.pem " +
		"/etc/systemd/system/etcd.service /etc/systemd/system/etcd.service.d/10.conf") {
		files[name] = "x"
	}
	c := hostfiles.New("e1", hostfiles.Root(backuptest.Root(t, files)))
	service := &etcdservice.Service{EnvFile: "/etc/etcd.env", Env: etcdservice.ParseEnv(env)}
	err := c.AddEtcdService(t.Context(), service, []string{"/ssl/ca-key.pem"})
	if err != nil || c.Address != "192.0.2.9" || !slices.Equal(paths(c.Files), slices.Sorted(maps.Keys(files))) {
		t.Errorf("got %v at %s, %v", paths(c.Files), c.Address, err)
	}
}

func TestTheScriptFindsWhatTheRootDoes(t *testing.T) {
	files := map[string]string{
		"/top/empty": "", "/top/it's a $(name)\n": "\x00\xff", "/top/.hidden": "x", "/top/x.log": "x",
		"/top/deep/file": "x", "/top/dir-link": "-> deep", "/top/file-link": "-> empty", "/top/dead": "-> nowhere",
		"/top/loop": "-> loop", "/top/large": strings.Repeat("x", backup.MaxFileSize+1),
		"/tree/a/b/file": strings.Repeat("x", 5000), "/one": "1",
	}
	for i := range 513 {
		files[fmt.Sprint("/many/", i)] = ""
	}
	root := backuptest.Root(t, files)
	var patterns []string
	for pattern := range strings.FieldsSeq("/top/* /tree/ /tree /many/ /one /one/ /none /none/ /none/*") {
		patterns = append(patterns, root+pattern)
	}
	var cut int
	shell := hostfiles.Shell(func(ctx context.Context, script string, args ...string) ([]byte, error) {
		out, err := exec.CommandContext(ctx, "sh", append([]string{"-c", script, "sh"}, args...)...).Output()
		return out[:len(out)-cut], err
	})
	var listings []hostfiles.Listing
	for _, source := range []hostfiles.Source{shell, hostfiles.Root("/")} {
		listing, err := source.Read(t.Context(), patterns)
		if err != nil || len(listing.Files) != 6 || len(listing.Oversized) != 2 || len(listing.Links) != 1 {
			t.Fatalf("%T found %q, left out %v, has the links %v, and says %v",
				source, paths(listing.Files), listing.Oversized, listing.Links, err)
		}
		slices.SortFunc(listing.Files, func(a, b backup.File) int { return strings.Compare(a.Path, b.Path) })
		listings = append(listings, listing)
	}
	if diff := cmp.Diff(listings[0], listings[1]); diff != "" {
		t.Error(diff)
	}
	cut = len("end")
	if _, err := shell.Read(t.Context(), []string{root + "/one"}); err == nil {
		t.Error("a listing that was cut short was accepted")
	}
}
