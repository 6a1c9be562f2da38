//go:build e2e

package e2e

import (
	"fmt"
	"time"
)

// fenced runs do with no route from the client to the nodes' apiservers and members.
func (r rig) fenced(do func()) {
	for _, name := range []string{"cp1", "cp2", "cp3"} {
		r.must(r.lab.Host(name).Fence())
		defer func() { r.must(r.lab.Host(name).Reconnect()) }()
	}
	do()
}

// healthyBy allows for a machine so busy that a fallback route sometimes answers first.
func (r rig) healthyBy(args, via string) {
	r.Helper()
	r.eventually(time.Minute, func() error {
		report, p := r.report(args)
		for _, member := range report.Etcd.Members {
			if member.Via != via || member.Certificate == nil {
				return fmt.Errorf("%s was not seen in full by way of %s:\n%s", member.Name, via, p)
			}
		}
		return p.failure()
	})
}

// shortcuts checks that cp-health needs port-forwards, and no route from the client to the nodes.
func shortcuts(r rig, w etcdAccess) {
	r.healthyBy(w.certificates, "port-forward")

	r.get("create clusterrole monitor --verb=get,list --resource=nodes,pods,leases.coordination.k8s.io,nodes/proxy")
	r.get("create clusterrolebinding monitor --clusterrole=monitor --user=monitor")
	r.diagnoses(w.certificates+" --as monitor", "Unknown access.denied@api")
	r.diagnoses(w.certificates+" --as monitor --no-shortcuts", "Unknown access.denied@api")

	r.fenced(func() {
		r.healthyBy(w.certificates, "port-forward")
		r.on("cp3", "kill -STOP $(pidof kube-controller-manager)")
		r.allDiagnose([]string{w.certificates, ""}, "Unhealthy component.down@cp3")
		r.on("cp3", "kill -CONT $(pidof kube-controller-manager)")
	})
	r.diagnoses("", "Healthy")
}
