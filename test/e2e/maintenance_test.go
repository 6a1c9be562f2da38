//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const (
	allProcesses    = "pidof etcd kube-apiserver kube-controller-manager kube-scheduler"
	bootID          = "cat /proc/sys/kernel/random/boot_id"
	schedulerConfig = "/etc/kubernetes/scheduler-config.yaml"
)

func controlPlaneNodes() []string { return []string{"cp1", "cp2", "cp3"} }

// maintenance runs cp-rollout on a lab's hosts.
type maintenance struct {
	rig
	hosts string
}

// TestMaintenance restarts, reboots and reconfigures the lived-in control plane, under writers on every route.
func TestMaintenance(t *testing.T) {
	r := shared(t, lab.Kubeadm)
	step := maintenanceSteps(r, " --ssh --lb-host "+lab.BalancerAddress())
	step("refuses what is not safe", maintenance.refusesWhatIsNotSafe)
	step("keeps a key that stored Secrets need", maintenance.keepsAKeyThatIsNeeded)
	step("moves the leader under writes", maintenance.movesTheLeaderUnderWrites)
	step("moves the leader past a locked host", maintenance.movesTheLeaderPastALockedHost)
	step("restarts the leader, to which a worker is pinned", maintenance.restartsThePinnedLeader)
	step("reboots a node once, although killed", maintenance.rebootsOnceAlthoughKilled)
	step("sets a flag with its file, repairs drift, and unsets it", maintenance.setsAndUnsetsAFlag)
	step("puts a refused canary back", maintenance.putsARefusedCanaryBack)

	step("full passes", maintenance.makesFullPasses)
	step("a failing command, and a host that stays down", maintenance.stopsAtAFailingHost)
	step("starts an apiserver that was left stopped", maintenance.startsWhatWasLeftStopped)
	step("runs on a host that it reboots", maintenance.rebootsItsOwnHost)
	step("killed at every step", maintenance.isKilledAtEveryStep)
}

func maintenanceSteps(r rig, hosts string) func(string, func(maintenance)) {
	return func(name string, test func(maintenance)) {
		r.step(name, func(r rig) { test(maintenance{r, hosts}) })
	}
}

func (m maintenance) line(flags string) string { return "cp-rollout --yes " + flags + m.hosts }

func (m maintenance) rollout(flags string, args ...string) *process {
	m.Helper()
	return m.kubectl(m.line(flags), args...)
}

// onEach returns what a script prints on each host.
func (r rig) onEach(script string, hosts ...string) map[string]string {
	r.Helper()
	outputs := map[string]string{}
	for _, host := range hosts {
		outputs[host] = strings.TrimSpace(r.on(host, script))
	}
	return outputs
}

// awaitOnHost repeats a script until it succeeds.
func (r rig) awaitOnHost(host, script string) {
	r.Helper()
	r.eventually(3*time.Minute, func() error {
		_, err := r.lab.Host(host).Shell(r.Context(), script)
		return err
	})
}

// changedOn names the hosts on which every word that the script prints is new. It fails if only some are.
func (r rig) changedOn(script string, before map[string]string) string {
	r.Helper()
	var changed []string
	for host, old := range before {
		words := strings.Fields(r.on(host, script))
		fresh := slices.DeleteFunc(slices.Clone(words), func(word string) bool {
			return slices.Contains(strings.Fields(old), word)
		})
		if len(words) != len(strings.Fields(old)) || len(fresh) > 0 && len(fresh) < len(words) {
			r.Fatalf("%s on %s gave %q, and now gives %q", script, host, old, words)
		}
		if len(fresh) > 0 {
			changed = append(changed, host)
		}
	}
	slices.Sort(changed)
	return strings.Join(changed, " ")
}

// allowReboots has the lab start these hosts again when they have shut down, until the test ends.
func (r rig) allowReboots(hosts ...string) {
	r.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	wait, err := r.lab.RestartAfterShutdown(ctx, hosts...)
	r.Cleanup(func() {
		cancel()
		if err == nil {
			r.must(wait())
		}
	})
	r.must(err)
}

func (r rig) kubeadmConfig() string {
	return r.get("get configmap kubeadm-config -n kube-system -o jsonpath={.data.ClusterConfiguration}")
}

func (r rig) localFile(content string) string {
	file := filepath.Join(r.lab.StateDir(), "file-"+rand.String(5))
	r.must(os.WriteFile(file, []byte(content), 0o600))
	return file
}

// isBackInService demands that no trace of a turn is left on the lived-in cluster.
func (m maintenance) isBackInService() {
	m.Helper()
	if strings.Contains(m.pool(), "(") {
		m.Errorf("the pool is %s", m.pool())
	}
	m.holds("w1", "! grep kubectl-cp /etc/hosts")
	for _, node := range controlPlaneNodes() {
		m.holds(node, "! ls -d /etc/kubernetes/kubectl-cp-stopped /var/lib/kubectl-cp/trial.v1 "+
			"/etc/systemd/system/kubectl-cp* 2>/dev/null | grep .")
	}
	m.leavesNothingBehind()
}

func (m maintenance) refusesWhatIsNotSafe() {
	before := m.onEach(allProcesses, controlPlaneNodes()...)
	m.rollout("--set etcd.data-dir=/srv/etcd").says(1, "would start without its data")
	m.rollout("--set apiserver.service-cluster-ip-range=10.100.0.0/16").says(1, "different ranges")
	m.rollout("--unset apiserver.encryption-provider-config").says(1, "which the new encryption file lacks")
	const newKey = "- {name: next, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}\n"
	head, rest, _ := strings.Cut(m.on("cp1", "cat "+lab.EncryptionConfig), "keys:\n")
	indent, _, _ := strings.Cut(rest, "-")
	rotated := m.localFile(head + "keys:\n" + indent + newKey + rest)
	m.rollout("--file "+rotated+":"+lab.EncryptionConfig).says(1, "the aescbc key next", "cannot read yet")
	m.rollout("--reboot --if-required --workers").says(0, "no host needs a reboot")
	m.on("w2", "mkdir -p /boot; touch -d 2020-01-01 /boot/vmlinuz-new") // A package keeps the time of its build.
	m.rollout("--reboot --if-required --workers --dry-run").says(0, "Reboot w2")
	m.on("w2", "rm /boot/vmlinuz-new")
	m.equal("nodes with new processes", m.changedOn(allProcesses, before), "")
}

// keepsAKeyThatIsNeeded stores more plain Secrets than are read in one page.
func (m maintenance) keepsAKeyThatIsNeeded() {
	const (
		prefix = "/registry/secrets/default/plain-"
		secret = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"plain-%d","namespace":"default"}}`
	)
	onlyTheKey, _, _ := strings.Cut(m.on("cp1", "cat "+lab.EncryptionConfig), "- identity")
	dropIdentity := "--dry-run --file " + m.localFile(onlyTheKey) + ":" + lab.EncryptionConfig
	kv := pb.NewKVClient(m.filler("cp1").conn)
	for i := range 150 {
		plain := &pb.PutRequest{Key: fmt.Append([]byte(prefix), i), Value: fmt.Appendf(nil, secret, i)}
		_, err := kv.Put(m.Context(), plain)
		m.must(err)
	}
	m.rollout(dropIdentity).says(1, "no key (identity): secrets/default/plain-0", " more").logged()
	_, err := kv.DeleteRange(m.Context(), &pb.DeleteRangeRequest{Key: []byte(prefix), RangeEnd: []byte(prefix + "~")})
	m.must(err)
	m.rollout(dropIdentity).says(0, lab.EncryptionConfig)
}

func (m maintenance) restartsThePinnedLeader() {
	m.get("cp-etcd move-leader --yes cp1" + m.hosts)
	before, entries := m.onEach(allProcesses, controlPlaneNodes()...), m.on("w1", "cat /etc/hosts")
	load := m.writeEverywhere()
	m.rollout("--restart --node cp1").says(0, "leadership away from cp1", "Point the nodes that name cp1").logged()
	load.settled().noneDropped(apiServerStop, leaderMove)
	m.equal("nodes with new processes", m.changedOn(allProcesses, before), "cp1")
	m.get("cp-etcd move-leader --yes cp1" + m.hosts)
	m.equal("/etc/hosts on w1", m.on("w1", "cat /etc/hosts"), entries)
	m.isBackInService()
}

func (m maintenance) rebootsOnceAlthoughKilled() {
	m.allowReboots("cp2")
	before := m.onEach(bootID, controlPlaneNodes()...)
	const command = `echo "it's $((1 + 1))" >>/root/runs; touch /run/reboot-required`
	line := m.line("--reboot --if-required --node cp2")
	load := m.writeEverywhere()
	m.start(line, "--run", command).reaches("it has been told to reboot").signal(syscall.SIGKILL).logged()
	m.freeLocks(line)
	m.kubectl(line, "--run", command).says(0, "did not finish", "Uncordon cp2").logged()
	load.settled().noneDropped(apiServerStop, leaderMove)
	m.equal("hosts with a new boot ID", m.changedOn(bootID, before), "cp2")
	m.equal("the boot ID of the Node", m.get("get node cp2 -o jsonpath={.status.nodeInfo.bootID}"),
		m.onEach(bootID, "cp2")["cp2"])
	m.equal("the runs of the command", m.on("cp2", "cat /root/runs; rm /root/runs"), "it's 2\n")
	m.usersAreWell()
	m.isBackInService()
}

func (m maintenance) setsAndUnsetsAFlag() {
	const manifest = "cat /etc/kubernetes/manifests/kube-scheduler.yaml"
	manifests, config := m.onEach(manifest, controlPlaneNodes()...), m.kubeadmConfig()
	file := m.localFile("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n" +
		"clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}\n")
	set := "--set scheduler.config=" + schedulerConfig + " --file " + file + ":" + schedulerConfig

	m.rollout(set+" --node cp3").says(0, "(was not set), the new file", "kubeadm-config is left as it is").logged()
	before := m.onEach("pidof kube-scheduler", controlPlaneNodes()...)
	m.rollout(set).says(0, "kubernetes.scheduler.extra_args").logged()
	m.equal("nodes with a new scheduler", m.changedOn("pidof kube-scheduler", before), "cp1 cp2")
	m.rollout(set).says(0, "Unchanged")
	// The real kubeadm must make the flag and the mount from what was stored.
	m.must(m.lab.Host("cp1").WriteFile("/tmp/kubeadm.yaml", []byte(m.kubeadmConfig()), 0o600))
	made := m.on("cp1", "mkdir /tmp/made; KUBEADM_INIT_DRYRUN_DIR=/tmp/made "+
		"kubeadm init phase control-plane scheduler --dry-run --config /tmp/kubeadm.yaml >&2;"+
		"find /tmp/made -name kube-scheduler.yaml -exec cat {} +; rm -r /tmp/made /tmp/kubeadm.yaml")
	if strings.Count(made, schedulerConfig) != 3 {
		m.Errorf("kubeadm makes no flag, volume and mount for the file:\n%s", made)
	}

	m.rollout("--unset scheduler.config").says(0, "no --config (was "+schedulerConfig+")")
	m.equal("the manifests", m.onEach(manifest, controlPlaneNodes()...), manifests)
	m.equal("kubeadm-config", m.kubeadmConfig(), config)
	m.onEach("rm "+schedulerConfig, controlPlaneNodes()...)
	m.isBackInService()
}

func (m maintenance) putsARefusedCanaryBack() {
	const manifest = "cat /etc/kubernetes/manifests/kube-apiserver.yaml"
	manifests, config := m.onEach(manifest, controlPlaneNodes()...), m.kubeadmConfig()
	before := m.onEach("pidof kube-apiserver", controlPlaneNodes()...)
	load := m.writeEverywhere()
	m.rollout("--set apiserver.event-ttl=forever").
		says(1, `invalid argument "forever" for "--event-ttl"`, "Nothing is left in flight").logged()
	load.settled().noneDropped(apiServerStop)
	m.equal("nodes with a new apiserver", len(strings.Fields(m.changedOn("pidof kube-apiserver", before))), 1)
	m.equal("the manifests", m.onEach(manifest, controlPlaneNodes()...), manifests)
	m.equal("kubeadm-config", m.kubeadmConfig(), config)
	m.get("cp-health --wait 2m" + m.hosts)
	m.isBackInService()
}
