//go:build e2e

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
)

func etcdCommands(r rig, hosts string) {
	r.kubectl("cp-etcd members").exits(0, "leader", "cp3").logged()
	file := filepath.Join(r.TempDir(), "backup.db")
	r.kubectl("cp-etcd snapshot "+file+hosts).exits(0, "verified")
	info, err := os.Stat(file)
	r.must(err)
	r.equal("mode", info.Mode(), "-rw-------")
	r.must(r.lab.Command(context.Background(), "etcdutl", "snapshot", "restore", file, "--data-dir", file+".restored").Run())
	r.kubectl("cp-etcd snapshot "+file+hosts).exits(1, "will be replaced", "--yes")

	out := r.kubectl("cp-etcd snapshot backup.db --yes").exits(0).logged().stdout.String()
	place := regexp.MustCompile(`on the node (\w+) in (\S+)`).FindStringSubmatch(out)
	r.equal("mode on the node", r.on(place[1], "stat --printf %a "+place[2]+"; rm "+place[2]), "600")

	r.kubectl("cp-etcd move-leader cp2 --yes").exits(0, "Done")
	report, _ := r.report("")
	r.equal("leader", leaderOf(report), "cp2")
	r.kubectl("cp-etcd defrag --yes").exits(0, " 3. Defragment cp2, the leader").logged()
	r.kubectl("cp-etcd disarm --yes").exits(0, "no alarm")
	r.kubectl("cp-etcd remove cp2 --yes").exits(1, "is running", "cp-scale")
	r.tidy()
}
