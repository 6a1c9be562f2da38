//go:build linux

package bundle

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
	"k8s.io/client-go/rest"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// unpacked is a bundle as tar leaves it.
type unpacked struct {
	index Index
	files map[string]string
}

func unpack(t *testing.T, b *Bundle) unpacked {
	t.Helper()
	dir := t.TempDir()
	file := sshtest.Must(os.Create(filepath.Join(t.TempDir(), "bundle.tar.gz")))
	sshtest.Must(b.Write(file))
	out, err := exec.CommandContext(t.Context(), "tar", "-xzf", file.Name(), "-C", dir, "--strip-components=1").
		CombinedOutput()
	if err != nil || len(out) > 0 || file.Close() != nil {
		t.Fatalf("tar: %v\n%s", err, out)
	}
	u := unpacked{files: map[string]string{}}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			u.files[name] = string(sshtest.Must(os.ReadFile(filepath.Join(dir, name))))
		}
		return err
	})
	if err != nil || json.Unmarshal([]byte(u.files["index.json"]), &u.index) != nil {
		t.Fatalf("%v\n%s", err, u.files["index.json"])
	}
	if len(u.index.Files)+1 != len(u.files) || u.index.Version != 1 {
		t.Errorf("the archive has %d files, and its index is %+v", len(u.files), u.index)
	}
	return u
}

func (u unpacked) has(t *testing.T, name string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(u.files[name], phrase) {
			t.Errorf("%s lacks %q:\n%.2000s", name, phrase, u.files[name])
		}
	}
}

func (u unpacked) misses(t *testing.T, what, why string) {
	t.Helper()
	if !slices.ContainsFunc(u.index.Missing, func(g Gap) bool {
		return strings.Contains(g.What, what) && strings.Contains(g.Why, why)
	}) {
		t.Errorf("%s (%s) is not among the missing: %+v", what, why, u.index.Missing)
	}
}

func sourcesOf(set *clients.Set, lines ...string) Sources {
	snapshot := scenario.Build(lines...).Snapshot()
	report := health.Evaluate(snapshot, health.Options{})
	return Sources{Clients: set, Snapshot: snapshot, Report: &report, ReportText: "the report\n", Tool: "v1"}
}

func apiOf(t *testing.T, token string, handler http.HandlerFunc) *kube.API {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	api := sshtest.Must(kube.New(&rest.Config{Host: server.URL, BearerToken: token}))
	t.Cleanup(api.Close)
	return api
}

// plant lays out testdata/secrets.txtar, and returns the secrets that it has between « and ».
func plant(t *testing.T, root string) (secrets []string) {
	key := sshtest.PEM(sshtest.NewKey())
	archive := sshtest.Must(txtar.ParseFile("testdata/secrets.txtar"))
	for _, file := range archive.Files {
		text := strings.NewReplacer("$KEY64", base64.StdEncoding.EncodeToString([]byte(key)), "$KEY", key).
			Replace(string(file.Data))
		for _, match := range regexp.MustCompile(`«(.*?)»`).FindAllStringSubmatch(text, -1) {
			secrets = append(secrets, match[1])
		}
		path := filepath.Join(root, file.Name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		sshtest.Write(t, path, strings.NewReplacer("«", "", "»", "").Replace(text))
	}
	lines := strings.Split(strings.TrimSpace(key), "\n")
	return append(secrets, lines[1:len(lines)-1]...)
}

// The host is a directory behind a real sshd. The API serves files, since the real one is the lab's to show.
func TestNoPlantedSecretIsInTheBundle(t *testing.T) {
	root := t.TempDir()
	secrets := plant(t, root)
	sshd := sshtest.Start(t)
	sshtest.Write(t, sshd.Home+"/nopasswd", "")
	pool := host.NewPool(host.Options{Home: t.TempDir(), AcceptNewHostKeys: true})
	t.Cleanup(func() { _ = pool.Close() })
	api := apiOf(t, "kubeconfigword", func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "secrets") {
			t.Errorf("%s was read", r.URL)
		}
		w.Header().Set("Content-Type", "application/json")
		http.ServeFile(w, r, filepath.Join(root, "api", filepath.Base(r.URL.Path)))
	})
	listed := inventory.Host{Name: "w1", SSH: host.Target{
		Password:     host.NewSecret("inventoryword"),
		SudoPassword: host.NewSecret("sudoword"),
		Jump:         &host.Target{Password: host.NewSecret("bastionword")},
	}}
	hosts := &inventory.Connections{Pool: pool, Inventory: &inventory.Inventory{
		Hosts: []inventory.Host{listed},
		Vars:  inventory.Vars{"image_registry.auth.password": host.NewSecret("registryword")},
	}}
	sources := sourcesOf(&clients.Set{API: api, Hosts: hosts, Timeout: 10 * time.Second}, "stacked 3")
	sources.Env = []string{"OS_PASSWORD=cloudword"}
	sources.Report.Target.Server = "https://ana:urlword@lb:6443"
	sources.ReportText = "could not log in with inventoryword\n"

	b := Collect(t.Context(), sources)
	target := host.Target{Address: "127.0.0.1", Port: sshd.Port, User: sshd.User, PrivateKeyPath: sshd.KeyFile}
	b.collectHost(t.Context(), "cp1", pool.Host(target), root)
	b.tasks.Wait()
	u := unpack(t, b)

	for name, content := range u.files {
		for _, secret := range append(secrets, "urlword") {
			if strings.Contains(content, secret) {
				t.Errorf("%s has %q:\n%s", name, secret, content)
			}
		}
	}
	u.has(t, "nodes/cp1/manifests/kube-apiserver.yaml", "--etcd-keyfile=/etc/kubernetes/pki/etcd.key", "name: GOGC",
		`value: "50"`, "proxy:3128", "--oidc-client-secret=[redacted")
	u.has(t, "nodes/cp1/manifests/etcd.yaml", "\t- --data-dir=/var/lib/etcd", "name: WHATEVER")
	u.has(t, "nodes/cp1/config/kubeadm-flags.env", "--max-pods=150")
	u.has(t, "nodes/cp1/config/kubelet.yaml", "maxPods: 110")
	u.has(t, "nodes/cp1/logs/kube-apiserver.log", "the first line", "the last line")
	u.has(t, "nodes/cp2/logs/kube-scheduler.log", "through the API")
	u.has(t, "nodes/cp2/logs/kube-scheduler.previous.log", "through the API")
	u.has(t, "nodes/cp2/pods/kube-scheduler-cp2.yaml", "--leader-elect=true")
	u.has(t, "api/kubeadm-config.yaml", "audit-log-maxage", `"30"`)
	u.has(t, "api/validating-webhooks.yaml", "hooks.example.com")
	u.has(t, "api/metrics.txt", `apiserver_request_total{resource="secrets"} 7`)
	u.has(t, "etcd.json", `"peerURLs"`)
	u.has(t, "versions.json", `"kubelet": "v1.34.3"`)
	u.misses(t, "admin.conf", "not a pod's manifest")
	u.misses(t, "api/leases.yaml", "404")
}

func TestWhatHangsOrFloodsIsBounded(t *testing.T) {
	api := apiOf(t, "", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	sources := sourcesOf(&clients.Set{API: api, Timeout: 50 * time.Millisecond}, "stacked 3", "off cp3")
	const line = "a_metric 1\n"
	flood := func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(strings.Repeat(line, 2*fileLimit/len(line)))), nil
	}
	sources.Pages = []observe.Page{
		{Host: "../../cp1", Name: "metrics.txt", Open: flood},
		{Host: "cp2", Name: "metrics.txt", Open: flood},
	}
	b := Collect(t.Context(), sources)
	var log []byte
	for i := range 200 {
		log = fmt.Appendf(log, "line %d %s\n", i, strings.Repeat(". ", 4096))
	}
	b.addLog("long.log", log, nil)
	b.totalLimit = fileLimit + 2*logLimit
	u := unpack(t, b)

	u.misses(t, "api/metrics.txt", "no answer in time")
	u.misses(t, "metrics.txt", "limit of 9 MiB")
	u.misses(t, "the member list of cp3", "no answer in time")
	u.misses(t, "the hosts' files", "--ssh")
	u.has(t, "report.json", `"node.down"`)
	u.has(t, "long.log", "line 199 ")
	for _, file := range u.index.Files {
		content := u.files[file.Name]
		isLog, isPage := file.Name == "long.log", strings.HasSuffix(file.Name, "/metrics.txt")
		switch {
		case file.Cut != (isLog || isPage), file.Size != len(content):
			t.Errorf("%+v has %d bytes", file, len(content))
		case isLog && (file.Size > logLimit || !strings.HasPrefix(content, "line ")):
			t.Errorf("the log has %d bytes, and begins with %.20q", file.Size, content)
		case isPage && (file.Size > fileLimit || !strings.HasSuffix(content, line)):
			t.Errorf("%s has %d bytes", file.Name, file.Size)
		}
	}
}

func TestAnAPIThatIsDownIsNotAskedAgain(t *testing.T) {
	api := apiOf(t, "", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was asked for", r.URL) })
	sources := sourcesOf(&clients.Set{API: api, Timeout: time.Second}, "stacked 3", "api "+string(cluster.Refused))
	unpack(t, Collect(t.Context(), sources)).misses(t, "the API's objects", "connection refused")
}

func TestNamesFromTheClusterStayInTheArchive(t *testing.T) {
	if got := fileName("nodes", "..", "/etc/passwd", "a\nb", ""); got != "nodes/_./_etc_passwd/a_b/_" {
		t.Errorf("got %q", got)
	}
}
