//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// upgradeRig is a lab on the previous release, and what it can be upgraded to.
type upgradeRig struct {
	rig
	to lab.Release
}

func upgradeHosts() string { return " --ssh --lb-host root@" + lab.BalancerAddress() }

func newUpgradeRig(r rig) upgradeRig {
	to, err := r.lab.CurrentRelease(context.Background())
	r.must(err)
	return upgradeRig{r, to}
}

func (u upgradeRig) step(name string, test func(upgradeRig)) {
	u.Helper()
	u.rig.step(name, func(r rig) { test(upgradeRig{r, u.to}) })
}

// fromPackages overrules SystemVerification, since the lab's hosts may not show kubeadm their kernel's configuration.
func (u upgradeRig) fromPackages() string {
	return "cp-upgrade --to " + u.to.Version + upgradeHosts() + " --ignore-preflight-errors SystemVerification"
}

func (u upgradeRig) fromDir() string { return u.fromPackages() + " --from-dir " + u.to.Kubernetes }

func (u upgradeRig) onAll(hosts string, do func(*lab.Host) error) {
	u.Helper()
	var all sync.WaitGroup
	for name := range strings.FieldsSeq(hosts) {
		all.Go(func() {
			if err := do(u.lab.Host(name)); err != nil {
				u.Error(err)
			}
		})
	}
	all.Wait()
	if u.Failed() {
		u.FailNow()
	}
}

// versions describes each host as "cp1:APISERVER/ETCD/KUBELET", by minor release.
func (u upgradeRig) versions(args string) string {
	u.Helper()
	var overview upgrade.Overview
	u.must(json.Unmarshal([]byte(u.get("cp-upgrade -o json"+args)), &overview))
	minor := func(version string) string {
		return strings.TrimPrefix(version[:max(strings.LastIndexByte(version, '.'), 0)], "v")
	}
	var hosts []string
	for _, h := range overview.Hosts {
		hosts = append(hosts, fmt.Sprintf("%s:%s/%s/%s", h.Name, minor(h.APIServer), minor(h.Etcd), minor(h.Kubelet)))
	}
	return strings.Join(hosts, " ")
}

// TestUpgrade takes a lived-in cluster from Kubernetes 1.33 and etcd 3.5 to 1.34 and 3.6. It is then as good as
// [lab.Kubeadm], and is handed on as that.
func TestUpgrade(t *testing.T) {
	soakOnly(t)
	u := newUpgradeRig(shared(t, lab.PreviousKubeadm))
	u.step("has add-ons, and kubelets that were set up by hand", addWhatAnUpgradeMustCarry)
	u.step("shows the versions, and the readiness report", reportsReadiness)
	u.step("stops at a broken image, and puts the node back", stopsAtABrokenImage)
	u.step("upgrades the control plane, although killed inside kubeadm, and drops no write", upgradesTheControlPlane)
	u.step("finishes the workers from apt", upgradesTheWorkersFromApt)
	u.step("has kept what was set by hand", keptTheEdits)
	u.step("is handed on", func(u upgradeRig) {
		removeWhatWasAdded(u)
		u.must(u.lab.MarkUpgraded(context.Background()))
		u.usersAreWell()
		u.leavesNothingBehind()
		u.kubectl("cp-health --ssh --wait 1m").exits(0).logged()
	})
}

// TestUpgradeOfOneNode has no API while its only apiserver and its only member are replaced.
func TestUpgradeOfOneNode(t *testing.T) {
	u := newUpgradeRig(up(t, lab.PreviousWorkers))
	u.on("cp1", "cd /var/lib/kubelet; echo 'podsPerCore: 90' >>config.yaml")
	hosts := u.sshFlags()
	command := "cp-upgrade --yes --to " + u.to.Version + " --from-dir " + u.to.Kubernetes + hosts +
		" --max-unavailable 3 --ignore-preflight-errors SystemVerification"
	u.start(command).reaches("start   Run kubeadm upgrade apply").signal(syscall.SIGKILL).logged()
	u.freeLocks(command)
	u.kubectl(command).says(0, "did not finish", "so the API is down for some seconds").logged()
	u.equal("versions", u.versions(hosts), "cp1:1.34/3.6/1.34 w1://1.34 w2://1.34 w3://1.34")
	u.holds("cp1", "grep -q 'podsPerCore: 90' /var/lib/kubelet/config.yaml")
	u.leavesNothingBehind()
}

func TestUpgradeKilledAtEveryStep(t *testing.T) {
	soakOnly(t)
	u := newUpgradeRig(up(t, lab.PreviousKubeadm))
	load := u.writeEverywhere()
	u.despiteKills(u.fromDir() + " --yes").exits(0)
	load.settled().noneDropped(apiServerStop, leaderMove)
	u.equal("versions", u.versions(upgradeHosts()), upgradedPlane+" w1://1.34 w2://1.34")
	u.usersAreWell()
	u.leavesNothingBehind()
	u.must(u.lab.MarkUpgraded(context.Background()))
}

const (
	upgradedPlane = "cp1:1.34/3.6/1.34 cp2:1.34/3.6/1.34 cp3:1.34/3.6/1.34"
	newCoreDNS    = "registry.k8s.io/coredns/coredns:v1.12.1"
	// Both add-ons are real objects, but the lab has neither program: kube-proxy's pods pause, and CoreDNS has none.
	proxyStandIn = `{"apiVersion": "apps/v1", "kind": "DaemonSet",
"metadata": {"name": "kube-proxy", "namespace": "kube-system"},
"spec": {"selector": {"matchLabels": {"k8s-app": "stand-in"}},
  "updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%%"}},
  "template": {"metadata": {"labels": {"k8s-app": "stand-in"}},
    "spec": {"hostNetwork": true, "containers": [{"name": "kube-proxy", "image": "localhost/kube-proxy:%s"}]}}}}`
	onFirstNode = "export KUBECONFIG=/etc/kubernetes/admin.conf\n"
)

func addWhatAnUpgradeMustCarry(u upgradeRig) {
	pause := u.pauseImage("cp1")
	u.onAll("cp1 cp2 cp3 w1 w2", func(h *lab.Host) error {
		_, err := h.Exec(context.Background(), "ctr", "-n", "k8s.io", "images", "tag", "--force", pause, newCoreDNS,
			"localhost/kube-proxy:"+u.lab.KubernetesVersion(), "localhost/kube-proxy:"+u.to.Version)
		return err
	})
	u.on("cp1", onFirstNode+`kubeadm init phase addon coredns --kubernetes-version `+u.lab.KubernetesVersion()+
		` --print-manifest | sed 's/replicas: 2/replicas: 0/' | kubectl apply -f -
		kubectl -n kube-system get configmap kubeadm-config -o yaml | sed 's/disabled: true/disabled: false/' |
			kubectl replace -f -
		echo '`+fmt.Sprintf(proxyStandIn, u.lab.KubernetesVersion())+`' | kubectl apply -f -`)
	for _, host := range []string{"cp2", "w1"} {
		u.on(host, "cd /var/lib/kubelet; grep -q podsPerCore config.yaml || echo 'podsPerCore: 90' >>config.yaml")
	}
}

func removeWhatWasAdded(u upgradeRig) {
	for _, host := range []string{"cp2", "w1"} {
		u.on(host, "sed -i /podsPerCore/d /var/lib/kubelet/config.yaml; systemctl restart kubelet")
	}
	u.get("delete -n kube-system daemonset/kube-proxy deployment/coredns configmap/coredns service/kube-dns")
	u.on("cp1", onFirstNode+`kubectl -n kube-system get configmap kubeadm-config -o yaml |
		sed -E 's/^( *)(dns|proxy): \{\}/\1\2: {disabled: true}/' | kubectl replace -f -`)
	config := u.get("get configmap kubeadm-config -n kube-system -o jsonpath={.data.ClusterConfiguration}")
	u.equal("disabled add-ons", strings.Count(config, "disabled: true"), 2)
}

func reportsReadiness(u upgradeRig) {
	u.kubectl("cp-upgrade").says(0,
		"3.5.", "kube-proxy: v1.33", "1.34, which brings etcd 3.6", "--to v1.34.PATCH").logged()

	u.get("create poddisruptionbudget database -n " + lab.WorkloadNamespace +
		" --selector app=database --min-available 1")
	u.kubectl("cp-upgrade --yes --to v1.35.77 --from-dir "+u.to.Kubernetes+upgradeHosts()).says(1,
		"would skip a minor release", "kubeadm is not of version v1.35.77", "shop/database allows no eviction").logged()
	u.get("delete poddisruptionbudget database -n " + lab.WorkloadNamespace)

	u.kubectl(u.fromDir()+" --dry-run").says(0,
		"may go to 3.6", "none of the 3 apiservers was asked",
		"kube-apiserver keeps what kubeadm would drop:", "--audit-policy-file", "the variable GOGC",
		"etcd keeps what kubeadm would drop: --quota-backend-bytes",
		"cp2, w1: kubelet keeps what kubeadm would drop: podsPerCore").logged()
	u.holds("cp1", "test ! -e /var/lib/kubectl-cp/upgrade")
}

func stopsAtABrokenImage(u upgradeRig) {
	var mends []func() error
	for _, name := range []string{"cp1", "cp2", "cp3"} {
		mend, err := u.lab.Host(name).BreakImage(context.Background(), "registry.k8s.io/kube-apiserver:"+u.to.Version)
		u.must(err)
		mends = append(mends, mend)
	}
	load := u.writeEverywhere()
	u.kubectl(u.fromDir()+" --yes --control-plane-only").says(1,
		"this image is broken", "Put the previous manifests back", "the API is served by cp1, cp2, cp3").logged()
	load.settled().noneDropped(apiServerStop)
	versions := u.versions(upgradeHosts())
	u.equal("old apiservers in "+versions, strings.Count(versions, ":1.33/"), 3)
	u.equal("new members in "+versions, strings.Count(versions, "/3.6/"), 1)
	u.equal("pool", u.pool(), "cp1 cp2 cp3 cp4 cp5")
	for _, mend := range mends {
		u.must(mend())
	}
	u.kubectl("cp-upgrade --abort --yes"+upgradeHosts()).exits(0, "Aborted")
	u.get("cp-health --wait 2m") // A Node can be marked just after its kubelet has its apiserver back.
}

func upgradesTheControlPlane(u upgradeRig) {
	command := u.fromDir() + " --yes --control-plane-only"
	load := u.writeEverywhere()
	first := u.start(command).reaches("start   Run kubeadm upgrade apply")
	_, lead, _ := strings.Cut(first.output(), "start   Run kubeadm upgrade apply on ")
	u.on(strings.Fields(lead)[0], `for _ in $(seq 2000); do pgrep -x kubeadm && break; sleep 0.01; done`)
	first.signal(syscall.SIGKILL).logged()
	u.freeLocks(command)

	u.kubectl(command).says(0,
		"did not finish", "was read back and verified", "These workers are not upgraded yet: w1, w2").logged()
	load.settled().noneDropped(apiServerStop, leaderMove)
	u.equal("versions", u.versions(upgradeHosts()), upgradedPlane+" w1://1.33 w2://1.33")
	const images = "get -n kube-system deployment/coredns daemonset/kube-proxy -o jsonpath={..image}"
	u.equal("the add-ons' images", u.get(images), newCoreDNS+" localhost/kube-proxy:"+u.to.Version)
}

func upgradesTheWorkersFromApt(u upgradeRig) {
	u.onAll("w1 w2", func(h *lab.Host) error { return h.InstallFromPackages(context.Background()) })
	began := time.Now()
	u.kubectl(u.fromPackages()+" --yes --max-unavailable 2").says(0, "they come from apt", "Done").logged()
	u.Logf("the workers took %s", time.Since(began).Round(time.Second))
	for _, worker := range lab.WorkerNames() {
		u.equal("packages", u.on(worker, `dpkg-query -W -f '${Version} ${db:Status-Want} ' kubeadm kubelet`),
			strings.Repeat(u.to.Version[1:]+"-1.1 hold ", 2))
		u.holds(worker, "grep -q stable:/v1.34/ "+lab.AptSources)
	}
	u.equal("versions", u.versions(upgradeHosts()), upgradedPlane+" w1://1.34 w2://1.34")
	u.kubectl(u.fromDir()+" --yes").exits(0, "already")
}

func keptTheEdits(u upgradeRig) {
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		u.holds(host, `cd /etc/kubernetes/manifests
			for edit in --audit-policy-file= 'name: GOGC' 'mountPath: `+lab.AuditPolicy+`' probe-port; do
				grep -qe "$edit" kube-apiserver.yaml
			done
			test "$(grep -l 'failureThreshold: 240' etcd.yaml kube-*.yaml | wc -l)" = 4
			grep -q quota-backend-bytes etcd.yaml
			test -z "$(grep experimental etcd.yaml)"
			grep -q max-pods=150 /var/lib/kubelet/kubeadm-flags.env
			test "$(kubeadm version -o short)" = `+u.to.Version+`
			test ! -e /var/lib/kubectl-cp/upgrade/`+u.to.Version+`/bin`)
	}
	for _, host := range []string{"cp2", "w1"} {
		u.holds(host, "cd /var/lib/kubelet; grep -q 'podsPerCore: 90' config.yaml; test -f instance-config.yaml")
	}
	config := u.get("get configmap kubeadm-config -n kube-system -o jsonpath={.data.ClusterConfiguration}")
	u.equal("the version in kubeadm-config", strings.Contains(config, "kubernetesVersion: "+u.to.Version), true)
}

func TestUpgradeExternalEtcd(t *testing.T) {
	soakOnly(t)
	u := newUpgradeRig(up(t, lab.PreviousExternalEtcd))
	out, err := u.command(context.Background(), u.to.Etcd+"/etcd", "--version").Output()
	u.must(err)
	command := "cp-upgrade --yes --etcd-version " + strings.Fields(string(out))[2] + upgradeHosts()
	u.kubectl(command).says(1, "an external etcd has no package")
	load := u.writeEverywhere()
	u.kubectl(command+" --from-dir "+u.to.Etcd).exits(0, "Done").logged()
	load.settled().noneDropped(leaderMove)
	u.equal("new members", strings.Count(u.versions(upgradeHosts()), "/3.6/"), 3)
	u.usersAreWell()
	u.leavesNothingBehind()
}

func TestUpgradeClusterAPI(t *testing.T) {
	soakOnly(t)
	u := newUpgradeRig(up(t, lab.PreviousCAPI))
	balancer := " " + balancerSettings("--")
	u.step("grows to three, and a worker", func(u upgradeRig) {
		u.addWorkers("MachineDeployment", "pool")
		u.kubectl("cp-scale wl --yes --replicas 3"+balancer).exits(0, "Done")
		u.workers("pool", 1)
	})
	u.step("replaces every Machine, although killed", func(u upgradeRig) { upgradesTheMachines(u, balancer) })
}

func upgradesTheMachines(u upgradeRig, balancer string) {
	command := "cp-upgrade wl --yes --to " + u.to.Version + " --machine-template wl-new,pool=wl-new" + balancer
	u.kubectl(command).says(1, "read LabMachineTemplate wl-new")
	u.apply(`{"apiVersion": "infrastructure.cluster.x-k8s.io/v1", "kind": "LabMachineTemplate",
		"metadata": {"name": "wl-new"}, "spec": {"template": {"spec": {}}}}`)

	load := u.write(u.lab.WorkloadKubeconfig("default", "wl"))
	u.despiteKills(command).exits(0, "did not finish", "MachineDeployment pool").logged()
	load.settled().noneDropped(leaderMoveByController, backendDrain)
	versions := u.versions(" wl")
	u.equal("upgraded Machines in "+versions, strings.Count(versions, ":1.34/3.6/1.34"), 3)
	u.equal("the worker", u.get("get machines -l group=pool -o jsonpath={..kubeletVersion}"), u.to.Version)
	templates := u.get("get kcp/wl machinedeployment/pool -o jsonpath={..infrastructureRef.name}")
	u.equal("templates", templates, "wl-new wl-new")
	u.leavesNoTrace("default")
}
