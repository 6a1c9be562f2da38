//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestRestore takes one lived-in control plane through ever worse disasters.
func TestRestore(t *testing.T) {
	r := up(t, lab.Kubeadm)
	hosts := r.hosts("cp1 cp2 cp3 cp4 cp5", "w1 w2", "")
	step := func(name string, test func(rig, string)) { r.step(name, func(r rig) { test(r, hosts) }) }

	step("refuses bad backups before anything stops", refusesBadBackups)
	step("brings a deleted namespace back under a watcher", bringsANamespaceBack)
	step("undoes that", undoesARestore)
	step("aborts a restore that was killed", abortsARestore)
	step("recovers from the loss of two hosts", recoversFromTwoLostHosts)
	step("names and retires an old member", retiresAnOldMember)
	step("grows back to three", growsBackToThree)
	step("rebuilds on a spare when all are lost", rebuildsOnASpare)
}

// backUp saves a backup that the lab's SSH key opens, and returns the arguments that restore it.
func (r rig) backUp(hosts string) (dir, source string) {
	dir = r.TempDir()
	r.kubectl("cp-etcd backup --to " + dir + " --encrypt-to " + r.lab.SSHKey() + ".pub" + hosts).exits(0)
	return dir, dir + " --decrypt-with " + r.lab.SSHKey()
}

func (r rig) processes(hosts ...string) (ids []string) {
	for _, host := range hosts {
		ids = append(ids, strings.Fields(r.on(host, "pidof etcd kube-apiserver"))...)
	}
	return ids
}

func refusesBadBackups(r rig, hosts string) {
	before := r.processes("cp1", "cp2", "cp3")
	dir, _ := r.backUp(hosts)
	files, _ := filepath.Glob(dir + "/*.age")
	good, err := os.ReadFile(files[0])
	r.must(err)
	altered := slices.Clone(good)
	altered[len(altered)/2] ^= 1
	otherKey := filepath.Join(r.TempDir(), "key")
	r.must(r.command(r.Context(), "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", otherKey).Run())
	for _, c := range []struct {
		content     []byte
		key, phrase string
	}{
		{good[:len(good)*2/3], r.lab.SSHKey(), "damaged"},
		{altered, r.lab.SSHKey(), "damaged"},
		{good, otherKey, "key"},
	} {
		file := filepath.Join(r.TempDir(), "backup")
		r.must(os.WriteFile(file, c.content, 0o600))
		refused := r.kubectl("cp-etcd restore --yes -o json "+file+" --decrypt-with "+c.key+hosts).exits(1, `"Refused"`)
		refused.says(1, c.phrase).logged()
	}
	r.kubectl("cp-etcd recover --yes"+hosts).says(0, "has a quorum")
	r.equal("processes", r.processes("cp1", "cp2", "cp3"), before)
}

// watchNamespaces runs an informer, as every controller does, and returns what demands a state of its cache.
func (r rig) watchNamespaces() (sees func(present, absent string)) {
	config, err := r.lab.RESTConfig(r.lab.Kubeconfig())
	r.must(err)
	client, err := kubernetes.NewForConfig(config)
	r.must(err)
	factory := informers.NewSharedInformerFactory(client, 0)
	cache := factory.Core().V1().Namespaces().Lister()
	factory.Start(r.Context().Done())
	return func(present, absent string) {
		r.Helper()
		// An informer backs off for up to a minute while the API is down.
		r.eventually(2*time.Minute, func() error {
			_, lacks := cache.Get(present)
			if _, gone := cache.Get(absent); gone == nil {
				return errors.New("the watcher still has " + absent)
			}
			return lacks
		})
	}
}

func bringsANamespaceBack(r rig, hosts string) {
	r.get("create namespace precious")
	r.get("create secret generic ledger -n precious --from-literal balance=42")
	_, source := r.backUp(hosts)
	sees := r.watchNamespaces()
	r.get("delete namespace precious")
	r.get("create namespace afterwards")
	sees("afterwards", "precious")

	r.despiteKills("cp-etcd restore --yes "+source+hosts).says(0,
		"will be lost: namespaces 1 (afterwards)", "will come back: namespaces 1 (precious)", "--undo").logged()
	sees("precious", "afterwards")
	r.equal("the Secret", r.get("get secret ledger -n precious -o jsonpath={.data.balance}"), "NDI=")
	r.usersAreWell()
	r.succeedsWithin(2*time.Minute, "cp-health"+hosts)
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		r.holds(host, "ls /var/lib/etcd/member.before-*/snap/db; test ! -e /var/lib/kubectl-cp/restore.json")
	}
	copies, _ := filepath.Glob(pluginDir + "/state/kubectl-cp/kubectl-cp-scratch/*")
	r.equal("copies on this machine", copies, "[]")
}

func undoesARestore(r rig, _ string) {
	soakOnly(r)
	sees := r.watchNamespaces()
	sees("precious", "afterwards")
	r.kubectl("cp-etcd restore --undo --yes --ssh --ssh-user root --ssh-key "+r.lab.SSHKey()).
		says(0, "will come back: namespaces 1 (afterwards)").logged()
	sees("afterwards", "precious")
	r.usersAreWell()
}

func abortsARestore(r rig, hosts string) {
	soakOnly(r)
	_, source := r.backUp(hosts)
	r.get("create namespace not-in-the-backup")
	r.start("cp-etcd restore --yes " + source + hosts).reaches("start   Switch cp2").signal(os.Kill)
	r.kubectl("cp-health"+hosts).says(1, "has stopped the API", "--abort").logged()
	r.kubectl("cp-etcd recover --yes"+hosts).says(1, "is unfinished")
	r.kubectl("cp-etcd restore --abort --yes"+hosts).says(0, "Leave cp1 with the data that it had").logged()
	r.succeedsWithin(2*time.Minute, "get namespace not-in-the-backup")
	r.succeedsWithin(2*time.Minute, "cp-health"+hosts)
}

// acknowledgedWrites creates ConfigMaps through one apiserver until stop is called, which returns those it accepted.
func (r rig) acknowledgedWrites(host string) (stop func() []string) {
	configMaps := r.clientOf(r.lab.Host(host).Address).CoreV1().ConfigMaps("default")
	ctx, cancel := context.WithCancel(r.Context())
	var names []string
	var writer sync.WaitGroup
	writer.Go(func() {
		for ctx.Err() == nil {
			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "until-the-end-"}}
			if created, err := configMaps.Create(ctx, object, metav1.CreateOptions{}); err == nil {
				names = append(names, created.Name)
			}
		}
	})
	return func() []string {
		cancel()
		writer.Wait()
		return names
	}
}

func recoversFromTwoLostHosts(r rig, hosts string) {
	stop := r.acknowledgedWrites("cp2")
	r.awaitOutput(time.Minute, "get configmaps", "until-the-end-")
	r.must(errors.Join(r.lab.Host("cp1").Stop(), r.lab.Host("cp3").Stop()))
	written := stop()
	health, unfenced := r.start("cp-health"+hosts), r.start("cp-etcd recover --yes"+hosts)
	health.says(1, "cp-etcd recover", "cp-etcd restore").logged()
	unfenced.says(1, "cannot reach and stop cp1", "--fenced cp1,cp3").logged()

	line := "cp-etcd recover --yes --fenced cp1,cp3" + hosts
	r.despiteKills(line).says(0,
		"cp2 is the only survivor", "Grow the control plane back: kubectl cp-scale", "--replicas 3").logged()
	present := r.get("get configmaps -o name")
	for _, name := range written {
		if !strings.Contains(present, name) {
			r.Errorf("%s, one of %d acknowledged writes, is lost", name, len(written))
		}
	}
	r.equal("nodes", r.nodes(), "cp2")
	r.holds("lb", "! grep -E 'server cp[13] ' /etc/haproxy/haproxy.cfg")
	r.holds("cp2", "! grep -r force-new-cluster /etc/kubernetes && ls /var/lib/etcd/member.before-*/snap/db")
	r.workersAndSecretsAreWell() // w1 knew only cp1.
}

// workersAndSecretsAreWell leaves out the workloads, some of which can run only on hosts that are gone.
func (r rig) workersAndSecretsAreWell() {
	r.Helper()
	began := time.Now()
	r.eventually(2*time.Minute, func() error { return errors.Join(r.checkWorkers(began), r.checkSecrets()) })
}

func retiresAnOldMember(r rig, hosts string) {
	soakOnly(r)
	r.must(r.lab.Host("cp1").Start())
	r.eventually(time.Minute, func() error {
		report, p := r.report(hosts)
		if !strings.Contains(summary(report), "etcd.old-member@cp1") {
			return fmt.Errorf("cp1 is not named:\n%s", p)
		}
		return nil
	})
	r.kubectl("cp-health" + hosts).logged()
	before := r.processes("cp2")
	r.kubectl("cp-etcd recover --yes --fenced cp1"+hosts).says(0, "Reset cp1").logged()
	r.holds("cp1", "! pidof etcd kube-apiserver && ls /var/lib/kubectl-cp/aside-*/etcd/member/snap/db")
	r.equal("processes on cp2", r.processes("cp2"), before)
}

func growsBackToThree(r rig, _ string) {
	soakOnly(r)
	hosts := r.hosts("cp2 cp1 cp4", "w1 w2", "")
	r.kubectl("cp-scale --yes --replicas 3" + hosts + joinFlags).exits(0).logged()
	r.equal("members", r.members(hosts), "cp1 cp2 cp4")
	r.usersAreWell()
}

func rebuildsOnASpare(r rig, hosts string) {
	soakOnly(r)
	lost := strings.Fields(r.nodes())
	_, source := r.backUp(hosts)
	for _, name := range lost {
		r.must(r.lab.Host(name).Stop())
	}
	hosts = r.hosts("cp5", "w1 w2", "")
	line := "cp-etcd restore --yes " + source + " --onto cp5" + hosts
	r.kubectl(line).says(1, "--fenced "+strings.Join(lost, ","))
	r.despiteKills(line+" --fenced "+strings.Join(lost, ",")).says(0, "cp5 had its own "+lab.EncryptionConfig).logged()
	r.equal("nodes", r.nodes(), "cp5")
	r.workersAndSecretsAreWell()
	r.holds("cp5", "test -s "+lab.AuditLog)
	r.kubectl("cp-health" + hosts).exits(0).logged()
}

// TestRestoreOfExternalEtcd restores an etcd that systemd runs, and then rebuilds it on another host.
func TestRestoreOfExternalEtcd(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.ExternalEtcd)
	hosts := r.hosts("cp1 cp2", "w1 w2", "e1")
	r.get("create namespace precious")
	_, source := r.backUp(hosts)
	r.step("in place", func(r rig) {
		r.get("delete namespace precious")
		r.kubectl("cp-etcd restore --yes " + source + hosts).exits(0).logged()
		r.get("get namespace precious")
		r.workersAndSecretsAreWell()
	})
	r.step("onto a fresh host", func(r rig) {
		r.must(r.lab.Host("e1").Stop())
		_, etcdDir, err := lab.Binaries(r.Context(), r.Output())
		r.must(err)
		binary := " --etcd-binary " + filepath.Join(etcdDir, "etcd")
		r.kubectl("cp-etcd restore --yes " + source + " --etcd-onto e2 --fenced e1" + binary + hosts).exits(0).logged()
		r.listsEverywhere("cp1 cp2", "e2")
		r.workersAndSecretsAreWell()
	})
}

func TestRestoreUnderClusterAPI(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.CAPI)
	bucket := r.startBucket()
	login := " --capi-cluster wl --ssh --ssh-user root --accept-new-host-keys --ssh-key " + r.lab.SSHKey()
	r.step("a CronJob backs up to a bucket", func(r rig) { backsUpFromTheManagementCluster(r, bucket) })
	r.step("restores from there", func(r rig) {
		workload := " --kubeconfig " + r.lab.WorkloadKubeconfig("default", "wl")
		r.get("create namespace afterwards" + workload)
		r.kubectl("cp-etcd restore --yes "+bucket.url+" --decrypt-with "+bucket.keyFile+login).
			says(0, "Pause the Cluster", "Resume the Cluster").logged()
		r.awaitOutput(time.Minute, "get namespace afterwards --ignore-not-found default"+workload, "default")
		r.kubectl("get namespace afterwards"+workload).exits(1, "not found")
	})
	r.step("recovers from the loss of two Machines", func(r rig) { recoversUnderClusterAPI(r, login) })
}

// recoversUnderClusterAPI leaves the controller two Machines to replace.
func recoversUnderClusterAPI(r rig, login string) {
	r.get("cp-health wl --wait 2m")
	r.kubectl("cp-scale wl --replicas 3 --yes").exits(0)
	report, _ := r.report("wl")
	lost := nodeNames(report)[1:]
	for _, name := range lost {
		r.must(r.lab.Host(name).Stop())
	}
	r.kubectl("cp-etcd recover --yes --fenced "+strings.Join(lost, ",")+login).
		says(0, "Pause the Cluster", "Resume the Cluster").logged()
	r.equal("paused", r.get("get cluster wl -o jsonpath={.spec.paused}"), "")
	r.eventually(6*time.Minute, func() error {
		report, p := r.report("wl")
		if len(report.Etcd.Members) != 3 || slices.ContainsFunc(lost, func(name string) bool {
			return slices.Contains(nodeNames(report), name)
		}) {
			return fmt.Errorf("the lost Machines have not been replaced:\n%s", p)
		}
		return p.failure()
	})
}
