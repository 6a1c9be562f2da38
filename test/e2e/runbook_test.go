//go:build e2e

package e2e

func lostQuorum(r rig, w ways) {
	r.must(r.lab.Host("cp2").Stop())
	r.must(r.lab.Host("cp3").Stop())
	r.diagnoses(w.inventory, "Unhealthy etcd.quorum@etcd node.down@cp2 node.down@cp3")
	r.diagnoses(w.endpoints, "Unhealthy etcd.quorum@etcd etcd.unreachable@cp2 etcd.unreachable@cp3")
	r.diagnoses("", "Unhealthy api.endpoint@api")
	r.kubectl("cp-health" + w.inventory).logged()
}
