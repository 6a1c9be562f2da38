//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// etcdAccess holds the flags for each means of reaching a kubeadm cluster's etcd.
type etcdAccess struct{ certificates, inventory, endpoints string }

func (r rig) etcdAccess() etcdAccess {
	var w etcdAccess
	dir := r.TempDir()
	files := map[string]string{"cacert": "ca.crt", "cert": "healthcheck-client.crt", "key": "healthcheck-client.key"}
	for flag, file := range files {
		data, err := r.lab.Host("cp1").ReadFile("/etc/kubernetes/pki/etcd/" + file)
		r.must(err)
		r.must(os.WriteFile(filepath.Join(dir, file), data, 0o600))
		w.certificates += " --etcd-" + flag + "=" + filepath.Join(dir, file)
	}
	w.inventory = r.inventory()
	w.endpoints = w.certificates + " --kubeconfig /dev/null --etcd-endpoints " + r.lab.Host("cp1").Address + ":2379"
	return w
}

// each lists the flags with which the whole control plane is visible. The last relies on the kubeconfig alone.
func (w etcdAccess) each() []string { return []string{w.certificates, w.inventory, ""} }

func (r rig) inventory() string {
	return " -i " + r.lab.Inventory() + " --known-hosts " + r.lab.KnownHosts()
}

// etcdctl asks the member on cp1.
func (r rig) etcdctl(w etcdAccess, args ...string) string {
	r.Helper()
	flags := strings.ReplaceAll(w.certificates, "--etcd-", "--") + " --endpoints " + r.lab.Host("cp1").Address + ":2379"
	args = append(strings.Fields(flags), args...)
	var out []byte
	r.eventually(time.Minute, func() (err error) {
		out, err = r.lab.Command(context.Background(), "etcdctl", args...).CombinedOutput()
		if err == nil {
			return nil
		}
		err = fmt.Errorf("etcdctl %v: %w: %s", args, err, out)
		// etcd takes no new member until every voter has been connected for 5 s, however healthy they are.
		if !strings.Contains(string(out), "etcdserver: unhealthy cluster") {
			r.Fatal(err)
		}
		return err
	})
	return string(out)
}

const manifests = "/etc/kubernetes/manifests/"

func (r rig) stopPod(host, component string) {
	r.on(host, "mv "+manifests+component+".yaml /root/")
}

// killPod does not wait out an apiserver's graceful half minute.
func (r rig) killPod(host, component string) {
	r.stopPod(host, component)
	r.on(host, fmt.Sprintf("while pid=$(pidof %s); do kill -9 $pid; sleep 0.2; done", component))
}

func (r rig) startPod(host, component string) {
	r.on(host, "mv /root/"+component+".yaml "+manifests)
}

// TestFaults injects each fault for real, and demands the one finding that names it, with every kind of access.
// Independent faults share a step, since most of the time is spent on recovering.
func TestFaults(t *testing.T) {
	r := shared(t, lab.Kubeadm)
	w := r.etcdAccess()
	cp2, cp3 := r.lab.Host("cp2"), r.lab.Host("cp3")

	r.step("healthy, by each route", func(r rig) { healthyByEachRoute(r, w) })
	r.step("shortcuts", func(r rig) { shortcuts(r, w) })
	r.step("a user other than root", bySudo)
	r.step("no false alarm under write load", func(r rig) { noFalseAlarm(r, w) })
	r.step("a worker that has lost the API", func(r rig) {
		soakOnly(r) // It tests the tests, which seldom change.
		aCutOffWorkerIsSeen(r)
	})
	r.step("too few rights", tooFewRights)
	r.step("an expired login", func(r rig) {
		kubeconfig := filepath.Join(r.TempDir(), "kubeconfig")
		admin, err := os.ReadFile(r.lab.Kubeconfig())
		r.must(err)
		withToken := regexp.MustCompile(`client-key-data: .*`).ReplaceAllString(string(admin), "token: expired")
		withToken = regexp.MustCompile(`.*client-certificate-data: .*\n`).ReplaceAllString(withToken, "")
		r.must(os.WriteFile(kubeconfig, []byte(withToken), 0o600))
		expired := " --kubeconfig " + kubeconfig
		r.allDiagnose([]string{expired, expired + w.inventory}, "Unknown access.login@api")
		r.kubectl("cp-scale --replicas 5 --yes"+expired+w.inventory).exits(3, "Log in again").logged()
	})
	r.step("components that miss one deadline", func(r rig) {
		const components = "$(pidof kubelet kube-scheduler kube-controller-manager)"
		r.on("cp3", "kill -STOP "+components)
		checks := r.startReports(w.each()...)
		time.Sleep(4 * time.Second) // This is the fault: longer than --probe-timeout, and shorter than a second try.
		r.on("cp3", "kill -CONT "+components)
		for _, p := range checks {
			report := p.report()
			if report.Status == health.Unhealthy {
				r.Errorf("%s: %+v", p.line, report.Findings)
			}
		}
		r.diagnoses("", "Healthy")
	})
	r.step("a stopped kubelet, watched", func(r rig) {
		screen := r.terminal("cp-health --watch" + w.certificates)
		lines := r.start("cp-health --watch" + w.inventory)
		screen.shows("Watching: Healthy")
		lines.reaches(`"status":"Healthy"`)
		r.on("cp2", "systemctl stop kubelet")
		w.allSay(r, "Unhealthy kubelet.down@cp2")
		// The member can be reached only from a peer's pod, and a busy peer may be too slow.
		r.eventually(time.Minute, func() error {
			report, p := r.report("")
			if report.FaultTolerance != 1 {
				return fmt.Errorf("the member on cp2 is not counted:\n%s", p)
			}
			return nil
		})
		screen.shows("cp2: the kubelet does not answer", "Now Unhealthy")
		lines.reaches("kubelet.down")
		r.on("cp2", "systemctl start kubelet")
		screen.shows("kubelet.down has cleared", "Now Healthy")
		screen.press("q")
		screen.shows("[exit ")
		for line := range strings.Lines(lines.signal(syscall.SIGINT).stdout.String()) {
			r.must(json.Unmarshal([]byte(line), &health.Report{}))
		}
		r.diagnoses("", "Healthy")
	})
	r.step("a certificate about to expire", func(r rig) {
		r.on("cp1", "cp /etc/kubernetes/pki/apiserver.crt /root/")
		r.shortenCertificate("cp1", "/etc/kubernetes/pki/apiserver.crt", 48*time.Hour)
		w.allSay(r, "Healthy certificate.expiry@cp1")
		r.on("cp1", "cp /root/apiserver.crt /etc/kubernetes/pki/")
		r.diagnoses("", "Healthy")
	})
	r.step("a stopped scheduler, a stopped controller manager, and a frozen scheduler whose pod is Ready", func(r rig) {
		r.stopPod("cp1", "kube-scheduler")
		r.stopPod("cp2", "kube-controller-manager")
		r.on("cp3", "kill -STOP $(pidof kube-scheduler)")
		w.allSay(r, "Unhealthy component.down@cp3 component.missing@cp1 component.missing@cp2")
		r.startPod("cp1", "kube-scheduler")
		r.startPod("cp2", "kube-controller-manager")
		r.on("cp3", "kill -CONT $(pidof kube-scheduler)")
		r.diagnoses("", "Healthy")
	})
	r.step("a stopped apiserver, and a stopped etcd", func(r rig) {
		r.killPod("cp2", "kube-apiserver") // Its kubelet cannot tell the API, so the pod stays listed as Running.
		r.killPod("cp3", "etcd")
		w.allSay(r, "Unhealthy component.down@cp2 etcd.unreachable@cp3")
		r.kubectl("cp-health").exits(1).logged()
		r.startPod("cp2", "kube-apiserver")
		r.killPod("cp3", "kube-apiserver") // The kubelet would wait minutes for it before it starts etcd.
		r.startPod("cp3", "etcd")
		r.startPod("cp3", "kube-apiserver")
		r.diagnoses("", "Healthy")
	})
	r.step("a member cut from its peers", func(r rig) {
		r.must(cp2.Cut(2380))
		w.allSay(r, "Unhealthy etcd.isolated@cp2")
		r.kubectl("cp-health").exits(1).logged()
		r.must(cp2.Reconnect())
		r.diagnoses("", "Healthy")
	})
	r.step("a host that drops all packets, and then is off", func(r rig) {
		r.must(cp3.Cut())
		w.allSay(r, "Unhealthy node.down@cp3")
		r.must(cp3.Stop())
		w.allSay(r, "Unhealthy node.down@cp3")
		r.must(cp3.Start())
		r.recovers("cp3")
		r.usersAreWell()
	})
	r.step("an unstarted learner", func(r rig) {
		peerURL := "https://" + r.lab.Host("cp5").Address + ":2380"
		r.etcdctl(w, "member", "add", "cp5", "--learner", "--peer-urls", peerURL)
		members := r.diagnoses(w.inventory, "Unhealthy etcd.unstarted@cp5").Etcd.Members
		id := members[slices.IndexFunc(members, func(m health.MemberReport) bool { return m.Learner })].ID.String()
		r.diagnoses("", "Unhealthy etcd.unstarted@"+id)
		r.kubectl("cp-etcd remove cp2 --yes").exits(1, "cp-scale")
		r.kubectl("cp-etcd remove --yes "+id).exits(0, "Done").logged()
		r.diagnoses("", "Healthy")
	})
}

// TestFaultsOfMembership leaves the cluster without a quorum. In make test, test/embedded has the two etcd clusters,
// and TestRestore the lost quorum.
func TestFaultsOfMembership(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.Kubeadm)
	w := r.etcdAccess()
	r.step("an orphan", func(r rig) {
		cp4 := r.lab.Host("cp4")
		r.must(r.lab.Join(context.Background(), r.lab.Host("cp1"), cp4, lab.ControlPlane))
		r.must(cp4.Stop())
		r.succeedsWithin(time.Minute, "delete node cp4 --request-timeout=3s")
		w.allSay(r, "Unhealthy etcd.even-count@etcd etcd.orphan@cp4")
		r.kubectl("cp-etcd remove cp4 --yes"+w.certificates).exits(0, "Done").logged()
		r.diagnoses("", "Healthy")
	})
	r.step("two etcd clusters", func(r rig) {
		r.killPod("cp1", "kube-apiserver")
		r.killPod("cp1", "etcd")
		r.on("cp1", "mv /var/lib/etcd/member /root/member")
		r.must(r.lab.Host("cp1").Cut(2380)) // Sooner or later the old leader's heartbeat would crash the new cluster.
		r.startPod("cp1", "etcd")
		r.startPod("cp1", "kube-apiserver")
		r.eventually(2*time.Minute, func() error { // Only then does the balancer lead to both.
			_, err := r.lab.Host("cp1").Shell(context.Background(), "curl -fsk https://localhost:6443/readyz")
			return err
		})
		views := w.allSay(r, "Unhealthy etcd.member-list@etcd").Etcd.Views
		r.equal("groups", fmt.Sprint(views[0].Holders, views[1].Holders), "[cp2 cp3] [cp1]")
		r.equal("cluster ID", views[0].ClusterID, views[1].ClusterID)
		r.kubectl("cp-health").exits(1).logged()
		r.kubectl("cp-scale --replicas 1 --yes"+w.inventory).exits(1, "different member lists")
		r.killPod("cp1", "kube-apiserver")
		r.killPod("cp1", "etcd")
		r.on("cp1", "rm -r /var/lib/etcd/member && mv /root/member /var/lib/etcd/")
		r.must(r.lab.Host("cp1").Reconnect())
		r.startPod("cp1", "etcd")
		r.startPod("cp1", "kube-apiserver")
		r.diagnoses("", "Healthy")
	})
	r.step("lost quorum", func(r rig) { lostQuorum(r, w) })
}

// allSay demands one verdict with every kind of access, and returns the report that the kubeconfig alone gave.
func (w etcdAccess) allSay(r rig, want string) health.Report {
	r.Helper()
	if soaking() { // make test covers port-forwards with one fault, and with every change.
		r.diagnoses(w.certificates+" --no-shortcuts", want)
	}
	return r.allDiagnose(w.each(), want)[2]
}

func lostQuorum(r rig, w etcdAccess) {
	r.get("create configmap before-the-loss")
	r.must(r.lab.Host("cp2").Stop())
	r.must(r.lab.Host("cp3").Stop())
	r.diagnoses(w.inventory, "Unhealthy etcd.quorum@etcd node.down@cp2 node.down@cp3")
	removal := r.start("cp-etcd remove cp2 --yes" + w.inventory) // It waits out its deadlines meanwhile.
	r.diagnoses(w.endpoints, "Unhealthy etcd.quorum@etcd etcd.unreachable@cp2 etcd.unreachable@cp3")
	r.diagnoses("", "Unhealthy api.endpoint@api")
	removal.exits(1, "cannot confirm that etcd has quorum", "docs/lost-quorum.md").logged()
}

func healthyByEachRoute(r rig, w etcdAccess) {
	for flags, via := range map[string]string{
		"":                                 "etcdctl in etcd-cp1",
		w.certificates + " --no-shortcuts": "port-forward",
		w.inventory:                        "ssh to cp1",
		w.endpoints:                        "direct",
	} {
		report := r.diagnoses(flags, "Healthy")
		r.equal("route", report.Etcd.Members[0].Via, via)
		r.equal("fault tolerance", report.FaultTolerance, 1)
	}
	r.kubectl("cp-health -o wide").exits(0, "etcd access: etcdctl in the etcd pods").logged()
	r.kubectl("cp-health -o prometheus").
		exits(0, `kubectl_cp_fault_tolerance{cluster="kubernetes-admin@kubernetes",namespace=""} 1`)
}

func noFalseAlarm(r rig, w etcdAccess) {
	soakOnly(r)
	const runs = 100
	load := r.writeEverywhere()
	for i := range runs {
		flags := []string{w.certificates, w.inventory, w.certificates, w.inventory, ""}[i%5]
		if i%3 == 0 {
			flags += " --deep"
		}
		report, p := r.report(flags)
		if summary(report) != "Healthy" {
			r.Errorf("run %d, %s, after %s: %+v", i, p.line, p.took, report.Findings)
		}
	}
	load.stop().noneFailed()
}

// recovers waits until a host that has booted is stable. Its components answer some seconds before its
// kubelet has updated their pods, and until then a port-forward to them can fail.
func (r rig) recovers(host string) {
	r.Helper()
	r.diagnoses("", "Healthy")
	r.must(r.lab.WaitReady(context.Background(), r.lab.Kubeconfig()))
	r.kubectl("cp-health --wait 2m").exits(0, host)
}

// bySudo logs in as users who reach root with and without a password.
func bySudo(r rig) {
	for _, host := range r.lab.Hosts() {
		r.on(host.Name, `for user in trusted asked; do
				useradd -m -p '*' $user; cp -r /root/.ssh /home/$user/; chown -R $user /home/$user
			done
			echo 'asked:open sesame' | chpasswd
			printf 'trusted ALL=(ALL) NOPASSWD: ALL\nasked ALL=(ALL) ALL\n' >/etc/sudoers.d/operators`)
	}
	asRoot, err := os.ReadFile(r.lab.Inventory())
	r.must(err)
	as := func(login string) string {
		path := filepath.Join(r.TempDir(), "inventory.yaml")
		r.must(os.WriteFile(path, []byte(strings.ReplaceAll(string(asRoot), "user: root", login)), 0o600))
		return " -i " + path + " --known-hosts " + r.lab.KnownHosts()
	}
	logins := []string{as("user: trusted"), as("user: asked\n        password: open sesame")}
	for _, report := range r.allDiagnose(logins, "Healthy") {
		r.equal("route", report.Etcd.Members[0].Via, "ssh to cp1")
	}
	r.kubectl("cp-health"+as("user: asked")).exits(3, "a password is required").logged()
}

func tooFewRights(r rig) {
	r.get("create serviceaccount viewer")
	r.get("create clusterrole viewer --verb=get,list --resource=nodes,pods,leases.coordination.k8s.io,nodes/proxy")
	r.get("create clusterrolebinding viewer --clusterrole=viewer --serviceaccount=default:viewer")
	const as = "--as system:serviceaccount:default:viewer"
	report := r.diagnoses(as, "Unknown access.denied@api")
	first := report.Nodes[0]
	r.equal("what could be seen", fmt.Sprint(len(report.Nodes), first.Kubelet, " ", first.APIServer), "3ok ok")
	r.kubectl("cp-health "+as).
		exits(3, "create pods/exec in kube-system", "create pods/portforward in kube-system").logged()
	r.kubectl("cp-health --as nobody").exits(3, "list nodes", "list pods in kube-system")
}

// shortenCertificate signs a host's certificate again, so that it expires after life.
func (r rig) shortenCertificate(name, path string, life time.Duration) {
	host := r.lab.Host(name)
	read := func(path string) []byte {
		data, err := host.ReadFile(path)
		r.must(err)
		return data
	}
	ca, err := tls.X509KeyPair(read(filepath.Dir(path)+"/ca.crt"), read(filepath.Dir(path)+"/ca.key"))
	r.must(err)
	block, _ := pem.Decode(read(path))
	leaf, err := x509.ParseCertificate(block.Bytes)
	r.must(err)
	leaf.NotAfter = time.Now().Add(life)
	block.Bytes, err = x509.CreateCertificate(rand.Reader, leaf, ca.Leaf, leaf.PublicKey, ca.PrivateKey)
	r.must(err)
	r.must(host.WriteFile(path, pem.EncodeToMemory(block), 0o644))
}
