//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// cp-rollout with an inventory, as steps of TestKubeadm.

const (
	// pki is the certificatesDir of the lived-in lab.
	pki           = "/etc/kubernetes/ssl/"
	renewalBackup = "/var/lib/kubectl-cp/renewal-backup"
)

// renewsCertificates renews cp1, to which a worker is pinned, and cp3. It leaves cp2 alone.
func renewsCertificates(r rig, hosts string) {
	renew := "cp-rollout --expired --certs-within 30d --yes" + hosts
	r.on("cp2", "cp "+pki+"apiserver.crt "+pki+"apiserver-old.crt")
	r.shortenCertificate("cp2", pki+"apiserver-old.crt", -time.Hour)
	r.kubectl(renew).exits(0, "none is due")
	r.shortenCertificate("cp1", pki+"apiserver.crt", 48*time.Hour)
	r.shortenCertificate("cp3", pki+"etcd/server.crt", 48*time.Hour)
	r.diagnoses(hosts, "Healthy certificate.expiry@cp1 certificate.expiry@cp3")
	oldCertificate := r.on("cp1", "cat "+pki+"apiserver.crt")
	const processes = "pidof kube-apiserver kube-scheduler"
	before := map[string]string{}
	for _, node := range []string{"cp1", "cp2", "cp3"} {
		before[node] = r.on(node, processes)
	}

	r.kubectl("cp-rollout --expired --certs-within 400d --yes"+hosts).exits(1, "for 365d")
	r.on("cp1", "mv "+pki+"ca.key /root/")
	r.on("cp3", "mv "+pki+"etcd/ca.key /root/")
	r.kubectl(renew).exits(1, "apiserver.crt on cp1", "the key of its CA is not on the host")
	r.on("cp1", "mv /root/ca.key "+pki)
	r.on("cp3", "mv /root/ca.key "+pki+"etcd/")
	for node, pids := range before {
		r.equal("processes on "+node+" after the refusals", r.on(node, processes), pids)
	}

	load := r.writeEverywhere()
	preempted := r.start(renew).reaches("start   Renew the certificates on cp1")
	r.get("patch lease kubectl-cp -n kube-system --type merge", "-p", `{"spec":{"holderIdentity":"another run"}}`)
	preempted.exits(1, "another run has taken the lock").logged()
	r.equal("pool after a lost lock", r.pool(), "cp1 cp2 cp3")
	r.freeLocks(renew)
	// A second SIGTERM, from the next run, would cut the requests that are still being served.
	stopping := regexp.MustCompile("finishing its requests|until the kubelet has started")
	killed := r.start(renew)
	killed.killWhen(func(p *process) bool { return stopping.MatchString(p.stderr.String()) })
	killed.logged()
	r.freeLocks(renew)
	finish := r.kubectl
	if soaking() {
		finish = func(line string, _ ...string) *process { return r.despiteKills(line) }
	}
	finish(renew).exits(0, "its renewal was interrupted").logged()
	load.settled().noneDropped(apiServerStop)

	r.diagnoses("", "Healthy") // With no inventory, only the certificates that are served count.
	r.diagnoses(hosts, "Healthy")
	for node, pids := range before {
		survivors := slices.DeleteFunc(strings.Fields(r.on(node, processes)), func(pid string) bool {
			return !slices.Contains(strings.Fields(pids), pid)
		})
		r.equal("processes on "+node+" that were not restarted", len(survivors), map[string]int{"cp2": 2}[node])
	}
	r.equal("the backup", r.on("cp1", "cat "+renewalBackup+"/pki/apiserver.crt"), oldCertificate)
	copies := r.on("cp1", "find /var/lib/kubectl-cp -name apiserver.key -o -name '*ca.key' -o -name sa.key")
	r.equal("copies of keys", strings.TrimSpace(copies), renewalBackup+"/pki/apiserver.key")
	r.holds("w1", "! grep kubectl-cp /etc/hosts")
	r.equal("pool", r.pool(), "cp1 cp2 cp3")
	r.kubectl(renew).exits(0, "none is due")
	r.on("cp2", "rm "+pki+"apiserver-old.crt")
	r.leavesNothingBehind()
}

// endsARestartThatCannotSucceed must come last, since the crashes stay in the pod's status for some minutes.
func endsARestartThatCannotSucceed(r rig, hosts string) {
	renew := "cp-rollout --expired --certs-within 30d --yes" + hosts
	node := strings.Fields(r.members(hosts))[0]
	pool := r.pool()
	r.shortenCertificate(node, pki+"apiserver.crt", 48*time.Hour)
	r.on(node, "mv "+pki+"sa.pub /root/")
	r.kubectl(renew).exits(1, "exits whenever it starts", "sa.pub").logged()
	r.on(node, "mv /root/sa.pub "+pki)
	r.kubectl(renew).exits(0, "its renewal was interrupted").logged()
	r.equal("pool", r.pool(), pool)
	r.leavesNothingBehind()
}

func swapsTheOldest(r rig, hosts string) {
	oldest := byAge(r.diagnoses(hosts, "Healthy"))[0]
	load := r.write(r.lab.Kubeconfig())
	const replaceOne = "cp-rollout --expired --max-age 1m --allow-short-max-age --max-replacements 1 --yes"
	r.kubectl(replaceOne+hosts+joinFlags).exits(0, "1 replaced", "--max-replacements 1 is reached").logged()
	load.settled().noneDropped(leaderMove, apiServerStop)
	nodes := byAge(r.diagnoses(hosts, "Healthy"))
	if len(nodes) != 3 || slices.Contains(nodes, oldest) {
		r.Fatalf("the nodes are %v", nodes)
	}
	r.leavesNothingBehind()
}

// renewsTheExpired renews certificates while the API is down, so there is nowhere to keep a lock.
func renewsTheExpired(r rig, hosts string) {
	for _, node := range strings.Fields(r.members(hosts)) {
		r.shortenCertificate(node, pki+"apiserver.crt", -time.Second)
	}
	r.awaitOutput(time.Minute, "cp-health"+hosts, "expired")
	r.eventually(2*time.Minute, func() error {
		if r.kubectl("get nodes").code == 0 {
			return fmt.Errorf("the API still serves")
		}
		return nil
	})
	r.kubectl("cp-rollout --expired --certs-within 30d --yes"+hosts).exits(0, "without the lock", "3 renewed").logged()
	r.diagnoses(hosts, "Healthy")
	r.leavesNothingBehind()
}
