//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"
)

// cp-rollout with an inventory, as steps of TestKubeadm.

func renewsCertificates(r rig, hosts string) {
	soakOnly(r)
	const pki = "/etc/kubernetes/pki/"
	renew := "cp-rollout --expired --certs-within 30d --yes" + hosts
	r.kubectl(renew).exits(0, "none is due")
	r.shortenCertificate("cp1", pki+"apiserver.crt", 48*time.Hour)
	r.shortenCertificate("cp2", pki+"etcd/server.crt", 48*time.Hour)
	r.diagnoses(hosts, "Healthy certificate.expiry@cp1 certificate.expiry@cp2")
	scheduler := r.on("cp1", "pidof kube-scheduler")
	load := r.write(r.lab.Kubeconfig())
	r.start(renew).reaches("done    Drain cp1 in the load balancer").signal(syscall.SIGKILL).logged()
	r.despiteKills(renew).exits(0, "its renewal was interrupted").logged()
	load.settled().noneDropped(disruptions{apiServerStops: 3})
	r.diagnoses("", "Healthy") // By what is served alone.
	r.diagnoses(hosts, "Healthy")
	if r.on("cp1", "pidof kube-scheduler") == scheduler {
		r.Error("the scheduler has not been restarted")
	}
	r.equal("pool", r.pool(), "cp1 cp2 cp3")
	r.kubectl(renew).exits(0, "none is due")
	r.tidy()
}

func swapsTheOldest(r rig, hosts string) {
	soakOnly(r)
	oldest := byAge(r.diagnoses(hosts, "Healthy"))[0]
	load := r.write(r.lab.Kubeconfig())
	r.kubectl("cp-rollout --expired --max-age 1m --allow-short-max-age --max-replacements 1 --yes"+hosts+joinFlags).exits(0, "1 replaced", "--max-replacements 1 is reached").logged()
	load.settled().noneDropped(disruptions{leaderMoves: 1, apiServerStops: 1})
	if nodes := byAge(r.diagnoses(hosts, "Healthy")); len(nodes) != 3 || slices.Contains(nodes, oldest) {
		r.Fatalf("the nodes are %v", nodes)
	}
	r.tidy()
}

// renewsTheExpired has no API to keep a lock in.
func renewsTheExpired(r rig, hosts string) {
	soakOnly(r)
	for _, node := range strings.Fields(r.members(hosts)) {
		r.shortenCertificate(node, "/etc/kubernetes/pki/apiserver.crt", -time.Second)
	}
	r.says(time.Minute, "cp-health"+hosts, "expired")
	r.eventually(2*time.Minute, func() error {
		if r.kubectl("get nodes").code == 0 {
			return fmt.Errorf("the API still serves")
		}
		return nil
	})
	r.kubectl("cp-rollout --expired --certs-within 30d --yes"+hosts).exits(0, "without the lock", "3 renewed").logged()
	r.diagnoses(hosts, "Healthy")
	r.tidy()
}
