//go:build e2e

package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// newUser is someone with a home of their own, and none of our binaries on PATH.
type newUser struct {
	rig
	home string
}

// shell runs a script in their home, in the lab's network, and demands each of the phrases.
func (n newUser) shell(script string, phrases ...string) string {
	n.Helper()
	cmd := n.lab.Command(context.Background(), "sh", "-ec", script)
	path := []string{n.home + "/bin", n.home + "/.krew/bin", pluginDir + "/tools", n.lab.BinDir(), "/usr/bin", "/bin"}
	cmd.Dir = n.home
	cmd.Env = append(cmd.Env,
		"HOME="+n.home,
		"PATH="+strings.Join(path, ":"),
		"DIST="+filepath.Join(pluginDir, "dist"),
		"KREW_NO_UPGRADE_CHECK=1",
		"CLUSTERCTL_DISABLE_VERSIONCHECK=true")
	out, err := cmd.CombinedOutput()
	for _, phrase := range append(phrases, "") {
		if err != nil || !strings.Contains(string(out), phrase) {
			n.Fatalf("%s: %v, and the output must hold %q:\n%s", script, err, phrase, out)
		}
	}
	return string(out)
}

// TestInstall installs in each way that the README gives, outside the checkout, and does the main job with the result.
func TestInstall(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.CAPI)
	dist := filepath.Join(pluginDir, "dist")
	build := func(module, binary, source string) {
		r.onMachine("go", "-C", "../../tools/"+module, "build", "-o", pluginDir+"/tools/"+binary, source)
	}
	build("krew", "kubectl-krew", "sigs.k8s.io/krew/cmd/krew")
	build("capi", "clusterctl", "sigs.k8s.io/cluster-api/cmd/clusterctl")
	listener, err := r.lab.Listen()
	r.must(err)
	downloads := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.FileServer(http.Dir(dist))}}
	downloads.Start()
	r.Cleanup(downloads.Close)
	step := func(name string, test func(newUser)) {
		r.step(name, func(r rig) { test(newUser{r, r.TempDir()}) })
	}

	step("equal sources give equal archives", func(n newUser) {
		n.release("dist", "BASE_URL="+downloads.URL)
		first := n.shell("cd $DIST; sha256sum -c checksums.txt; cat checksums.txt; rm *.tar.gz")
		n.release("dist", "BASE_URL="+downloads.URL)
		n.equal("checksums", n.shell("cd $DIST; sha256sum -c checksums.txt; cat checksums.txt"), first)
	})
	step("krew, from an archive and from the index", func(n newUser) {
		n.shell("cp -r $DIST/krew-index index; cd index; git init -q; git add .; " +
			"git -c user.name=lab -c user.email=lab@lab.invalid commit -qm index")
		n.shell("kubectl krew index add cp $PWD/index")
		n.shell("kubectl krew install --manifest index/plugins/cp-health.yaml --archive $DIST/*.tar.gz")
		n.shell("kubectl cp-health wl", "Healthy")
		n.shell("kubectl krew install cp/cp-scale cp/cp-rollout cp/cp-drain cp/cp-etcd cp/cp-lb cp/cp-upgrade")
		n.shell("kubectl plugin list; kubectl cp-etcd members --capi-cluster wl", "kubectl-cp_lb", "leader")
		n.shell("kubectl krew uninstall cp-health cp-scale cp-rollout cp-drain cp-etcd cp-lb cp-upgrade")
		n.shell("! kubectl cp-health --help")
	})
	step("an archive, through clusterctl", func(n newUser) {
		n.shell("tar -xzf $DIST/*.tar.gz; ./clusterctl-cp install --dir bin; rm clusterctl-cp")
		n.shell("kubectl plugin list", "kubectl-cp_health")
		n.shell("ls $DIST | grep -F $(clusterctl cp --version | awk '{print $NF}')")
		n.shell("clusterctl cp health wl --kubeconfig-context $(kubectl config current-context)", "Healthy")
		n.shell("clusterctl cp scale wl --replicas 3 --yes", "Done")
		node := n.machines("default")[0]
		for words, choice := range map[string]string{
			"cp-health ''": "wl", "cp-scale wl --remove ''": node, "cp-rollout --node ''": node, "cp-drain ''": "mgmt",
			"cp-etcd move-leader --capi-cluster wl ''": node, "cp-lb drain --capi-cluster wl ''": node,
		} {
			n.shell("kubectl __complete "+words, choice+"\n")
		}
		n.shell("clusterctl cp install --undo; rmdir bin")
	})
	step("a clone", func(n newUser) {
		repository, err := filepath.Abs("../..")
		n.must(err)
		clone := filepath.Join(n.home, "clone")
		n.onMachine("git", "clone", "--quiet", "file://"+repository, clone)
		n.onMachine("make", "-C", clone, "install", "PREFIX="+n.home)
		n.must(os.Rename(clone, clone+".away"))
		n.shell("kubectl plugin list; kubectl cp-scale --replicas 1 --yes; kubectl cp-health wl", "Done", "Healthy")
		n.onMachine("make", "-C", clone+".away", "uninstall", "PREFIX="+n.home)
		n.shell("rmdir bin")
	})
}
