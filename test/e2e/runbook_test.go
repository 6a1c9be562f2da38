//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func lostQuorum(r rig, w etcdAccess) {
	r.get("create configmap before-the-loss")
	r.must(r.lab.Host("cp2").Stop())
	r.must(r.lab.Host("cp3").Stop())
	r.diagnoses(w.inventory, "Unhealthy etcd.quorum@etcd node.down@cp2 node.down@cp3")
	r.diagnoses(w.endpoints, "Unhealthy etcd.quorum@etcd etcd.unreachable@cp2 etcd.unreachable@cp3")
	r.diagnoses("", "Unhealthy api.endpoint@api")
	r.kubectl("cp-etcd remove cp2 --yes"+w.inventory).exits(1, "cannot confirm that etcd has quorum",
		"docs/lost-quorum.md").logged()
}

// followRunbook follows docs/lost-quorum.md, and runs its commands for the host as they stand there.
func followRunbook(r rig, w etcdAccess) {
	soakOnly(r)
	rescue := filepath.Join(r.TempDir(), "rescue.db")
	r.kubectl("cp-etcd snapshot "+rescue+w.inventory).exits(0, "verified", "in no quorum").logged()
	cp1 := r.lab.Host("cp1")
	for from, to := range map[string]string{
		rescue:                                   "/root/rescue.db",
		filepath.Join(r.lab.BinDir(), "etcdutl"): "/usr/local/bin/etcdutl",
	} {
		data, err := os.ReadFile(from)
		r.must(err)
		r.must(cp1.WriteFile(to, data, 0o700))
	}
	runbook, err := os.ReadFile("../../docs/lost-quorum.md")
	r.must(err)
	blocks := strings.Split(string(runbook), "```")
	restores := func(block string) bool { return strings.Contains(block, "etcdutl snapshot restore") }
	restore := blocks[slices.IndexFunc(blocks, restores)]
	r.on("cp1", "kill -9 $(pidof kube-apiserver) || true") // Only to spare the test its half minute of grace.
	r.on("cp1", strings.Replace(strings.TrimPrefix(restore, "sh"), "192.0.2.1", cp1.Address, 1))

	r.diagnoses(w.inventory, "Unhealthy node.down@cp2 node.down@cp3")
	r.kubectl("cp-scale --replicas 1 --remove cp2,cp3 --yes"+w.inventory).exits(0, "If it returns").logged()
	r.get("get configmap before-the-loss")
	r.diagnoses("", "Healthy")
}
