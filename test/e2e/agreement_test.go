//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestAgreement makes the states in which the nodes differ, a credential is wrong, or something is about to break.
func TestAgreement(t *testing.T) {
	r := shared(t, lab.Kubeadm)
	r.step("the lab's own edits are named once", namesTheLabsEdits)
	r.tryStates(cordon(), pinnedClusterInfo(), flagOnlyInKubeadmConfig(), staleHostsEntry(), fullEtcdDisk(),
		keyOfAnotherCertificate(), renewedAndNotRestarted(), otherClusterDNS(), schedulerFlagOnOne(), schedulerCopy(),
		firstMaster(), sanMissing())
	r.step("throttling", namesThrottling)
	r.step("elections, and what fills etcd", samplesEtcd)
	r.step("with restarts", func(r rig) {
		soakOnly(r)
		r.tryStates(backupManifest(), otherIssuer())
		r.tryStates(rotationsInOrder(), otherQuota())
		r.tryStates(otherClientCA())
		r.tryStates(peerCertificateOfAnotherHost())
	})
}

func findingOf(report health.Report, check string) health.Finding {
	at := slices.IndexFunc(report.Findings, func(f health.Finding) bool { return f.Check == check })
	if at < 0 {
		return health.Finding{}
	}
	return report.Findings[at]
}

// namesTheLabsEdits holds the comparison with kubeadm-config against manifests that the real kubeadm wrote.
func namesTheLabsEdits(r rig) {
	const edits = "the nodes differ from kubeadm-config in kube-apiserver ($GOGC, --audit-log-maxbackup, " +
		"--audit-log-maxsize, --audit-log-path, --audit-policy-file, the mount /etc/kubernetes/audit/policy.yaml, " +
		"the mount /var/log/kubernetes/audit); etcd (--quota-backend-bytes)"
	r.eventually(time.Minute, func() error {
		reports := r.allDiagnose([]string{"", r.inventory()}, "Healthy")
		drift, pinned := findingOf(reports[0], health.CheckKubeadmDrift), findingOf(reports[1], health.CheckSingleNode)
		if drift.Message != edits || pinned.Subject != "cp1" {
			return fmt.Errorf("alone: %+v\nwith SSH: %+v", reports[0].Findings, reports[1].Findings)
		}
		return nil
	})
	r.kubectl("cp-health"+r.inventory()).says(0, "--set apiserver.audit-log-maxsize=10").logged()
}

// onCP1 runs kubectl against cp1's own apiserver, which works in every state here.
func (r rig) onCP1(script string) {
	r.Helper()
	r.on("cp1", "export KUBECONFIG=/etc/kubernetes/admin.conf\n"+script)
}

// restoreWithTimes is restoreOriginals for files that no process has read meanwhile, and that must not seem newer.
func (r rig) restoreWithTimes(host string) {
	r.on(host, `[ -d /root/originals ] || exit 0
		cd /root/originals; find . -type f | while read -r path; do cp -p "$path" "/$path"; done
		cd /; rm -r /root/originals`)
}

func restoring(host string, processes ...string) func(rig) {
	return func(r rig) {
		r.restoreWithTimes(host)
		if len(processes) > 0 {
			r.killAndRestart(host, processes...)
		}
	}
}

// editedConfigMap is a state in which one text stands in a ConfigMap for another.
func editedConfigMap(configMap, old, edited string) state {
	replace := func(from, to string) func(rig) {
		return func(r rig) {
			const script = "kubectl get configmap %s -o yaml | sed 's#%s#%s#' | kubectl replace -f -"
			r.onCP1(fmt.Sprintf(script, configMap, from, to))
		}
	}
	return state{make: replace(old, edited), mend: replace(edited, old)}
}

func cordon() state {
	return state{
		name: "cordon", alone: "Healthy node.cordoned@cp2", names: "cordoned",
		make: func(r rig) { r.onCP1("kubectl cordon cp2") },
		mend: func(r rig) { r.onCP1("kubectl uncordon cp2") },
	}
}

func pinnedClusterInfo() state {
	s := editedConfigMap("-n kube-public cluster-info", "//"+lab.EndpointName+":", "//10.77.0.12:")
	s.name, s.alone, s.names = "cluster_info", "Healthy endpoint.single-node@cp2", "cluster-info"
	return s
}

func flagOnlyInKubeadmConfig() state {
	const extra = `scheduler: {extraArgs: {profiling: "false"}}`
	s := editedConfigMap("-n kube-system kubeadm-config", "scheduler: {}", extra)
	s.name, s.alone, s.names = "unapplied_config", "Healthy config.kubeadm@control-plane", "no --profiling"
	return s
}

func staleHostsEntry() state {
	return state{
		name: "stale_list", alone: "Healthy", withSSH: "Healthy endpoint.stale-list@control-plane", names: "10.77.0.99",
		make: func(r rig) {
			const entries = `10.77.0.11\1\n10.77.0.12\1\n10.77.0.99\1`
			r.editFile("w2", "/etc/hosts", `s/^[0-9.]+( `+lab.EndpointName+`)/`+entries+"/")
		},
		mend: restoring("w2"),
	}
}

// fullEtcdDisk hides the data from the host alone, since etcd's container does not share later mounts.
func fullEtcdDisk() state {
	return state{
		name: "etcd_disk", alone: "Healthy", withSSH: "Healthy host.disk@cp1", names: "8 MiB free",
		make: func(r rig) { r.on("cp1", "mount -t tmpfs -o size=8m tmpfs /var/lib/etcd/member") },
		mend: func(r rig) { r.on("cp1", "! mountpoint -q /var/lib/etcd/member || umount /var/lib/etcd/member") },
	}
}

func keyOfAnotherCertificate() state {
	return state{
		name: "wrong_key", alone: "Healthy", withSSH: "Healthy credential.invalid@cp1", names: "does not match",
		make: func(r rig) {
			r.keepOriginals("cp1", pkiDir+"front-proxy-client.key")
			r.on("cp1", "cat "+pkiDir+"apiserver.key >"+pkiDir+"front-proxy-client.key")
		},
		mend: restoring("cp1"),
	}
}

func renewedAndNotRestarted() state {
	const kubeconfig = "/etc/kubernetes/controller-manager.conf"
	return state{
		name: "not_restarted", alone: "Healthy", withSSH: "Healthy config.not-loaded@cp3", names: kubeconfig,
		make: func(r rig) {
			r.keepOriginals("cp3", kubeconfig)
			r.on("cp3", "kubeadm certs renew controller-manager.conf")
		},
		mend: restoring("cp3"),
	}
}

func otherClusterDNS() state {
	const (
		dropIn   = "/etc/kubelet.conf.d/90-dns.conf"
		settings = `apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nclusterDNS: [10.96.0.53]\n`
	)
	return state{
		name: "kubelet_dns", alone: "Healthy config.peers@cp1", names: "clusterDNS is 10.96.0.53",
		make: func(r rig) { r.on("cp1", "printf '"+settings+"' >"+dropIn+"; systemctl restart kubelet") },
		mend: func(r rig) { r.on("cp1", "rm -f "+dropIn+"; systemctl restart kubelet") },
	}
}

func schedulerFlagOnOne() state {
	return state{
		name: "flag_on_one", alone: "Healthy config.peers@cp3", names: "--kube-api-qps is 77",
		make: func(r rig) { r.setComponentFlag("cp3", "kube-scheduler", "kube-api-qps=77") },
		mend: restoring("cp3"),
	}
}

func schedulerCopy() state {
	const manifest = manifests + "kube-scheduler.yaml"
	return state{
		name: "manifest_copy", alone: "Healthy", withSSH: "Healthy config.stray-manifest@cp2", names: ".yaml~",
		make: func(r rig) { r.on("cp2", "cp "+manifest+" "+manifest+"~") },
		mend: func(r rig) { r.on("cp2", "rm -f "+manifest+"~") },
	}
}

func firstMaster() state {
	others := []string{"cp2", "cp3"}
	return state{
		name: "first_master", alone: "Healthy endpoint.single-node@cp1", names: "the kubelet on cp2, cp3",
		make: func(r rig) {
			for _, host := range others {
				r.editFile(host, "/etc/kubernetes/kubelet.conf", "s|server: .*|server: https://10.77.0.11:6443|")
				r.on(host, "systemctl restart kubelet")
			}
		},
		mend: func(r rig) {
			for _, host := range others {
				r.restoreWithTimes(host)
				r.on(host, "systemctl restart kubelet")
			}
		},
	}
}

// sanMissing needs no restart, since an apiserver watches its certificate's file.
func sanMissing() state {
	const names = "DNS:cp3,DNS:kubernetes,DNS:kubernetes.default.svc,IP:10.96.0.1,IP:10.77.0.13"
	return state{
		name: "san_missing", alone: "Unhealthy certificate.names@cp3", names: lab.BalancerAddress(),
		make: func(r rig) {
			r.keepOriginals("cp3", pkiDir+"apiserver.crt")
			r.signAgain("cp3", pkiDir+"apiserver", "/CN=kube-apiserver", 300, names)
		},
		mend: restoring("cp3"),
	}
}

// backupManifest shows to a kubeconfig alone only while the kubelet runs the edited file, and it soon takes the copy.
func backupManifest() state {
	const manifest = manifests + "kube-apiserver.yaml"
	return state{
		name: "backup_manifest", alone: "Healthy", withSSH: "Healthy config.stray-manifest@cp2", names: ".yaml.bak",
		make: func(r rig) {
			r.on("cp2", "cp "+manifest+" "+manifest+".bak")
			r.setComponentFlag("cp2", "kube-apiserver", "event-ttl=2h")
			r.killAndRestart("cp2", "kube-apiserver")
		},
		mend: func(r rig) {
			r.on("cp2", "rm -f "+manifest+".bak")
			restoring("cp2", "kube-apiserver")(r)
		},
	}
}

func otherIssuer() state {
	return state{
		name: "issuer", alone: "Unhealthy config.peers@cp3", names: "--service-account-issuer",
		make: func(r rig) {
			r.setComponentFlag("cp3", "kube-apiserver", "service-account-issuer=https://other.example.com")
			r.killAndRestart("cp3", "kube-apiserver")
		},
		mend: restoring("cp3", "kube-apiserver"),
	}
}

// rotationsInOrder is the first step of three rotations: cp2 accepts a new key or CA that nobody uses yet.
func rotationsInOrder() state {
	return state{
		name: "rotations", alone: "Healthy",
		make: func(r rig) {
			r.keepOriginals("cp2", pkiDir+"sa.pub", pkiDir+"front-proxy-ca.crt")
			r.on("cp2", "openssl genrsa 2048 | openssl pkey -pubout >>"+pkiDir+"sa.pub")
			r.on("cp2", newCA+" >>"+pkiDir+"front-proxy-ca.crt")
			const provider = "aesgcm: {keys: [{name: next, secret: c2l4dGVlbiBieXRlcy4uLg==}]}"
			r.editFile("cp2", lab.EncryptionConfig, `s|^( +)- identity:.*|&\n\1- `+provider+"|")
			r.on("cp2", "grep -q aesgcm "+lab.EncryptionConfig)
			r.killAndRestart("cp2", "kube-apiserver")
		},
		mend: restoring("cp2", "kube-apiserver"),
	}
}

const newCA = "openssl req -x509 -newkey rsa:2048 -nodes -keyout /dev/null -subj /CN=kubernetes -days 900 2>/dev/null"

func otherQuota() state {
	return state{
		name: "quota", alone: "Healthy etcd.quota@etcd", names: "1024 MiB (cp3)",
		make: func(r rig) { r.setComponentFlag("cp3", "etcd", "quota-backend-bytes=1073741824") },
		mend: restoring("cp3"),
	}
}

// otherClientCA needs no restart, since the apiserver and the kubelet watch that file.
func otherClientCA() state {
	return state{
		name: "client_ca", alone: "Unhealthy certificate.authority@cp3", names: "cp3",
		make: func(r rig) {
			r.keepOriginals("cp3", pkiDir+"ca.crt")
			r.on("cp3", newCA+" >/tmp/ca.crt; cat /tmp/ca.crt >"+pkiDir+"ca.crt")
		},
		mend: restoring("cp3"),
	}
}

func peerCertificateOfAnotherHost() state {
	return state{
		// A member that has had no leader since its start serves no client.
		name: "peer_certificate", alone: "Unhealthy etcd.unreachable@cp3", withSSH: "Unhealthy credential.invalid@cp3",
		names: "cp3",
		make: func(r rig) {
			for _, file := range []string{pkiDir + "etcd/peer.crt", pkiDir + "etcd/peer.key"} {
				r.keepOriginals("cp3", file)
				content, err := r.lab.Host("cp2").ReadFile(file)
				r.must(err)
				r.must(r.lab.Host("cp3").WriteFile(file, content, 0o600))
			}
			r.killAndRestart("cp3", "etcd")
		},
		mend: restoring("cp3", "etcd"),
	}
}

// namesThrottling gives one user a priority level of a single seat, and has that user ask for more.
func namesThrottling(r rig) {
	const level = `{apiVersion: v1, kind: List, items: [
  {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: tight},
   spec: {type: Limited,
     limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}},
  {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: tight},
   spec: {matchingPrecedence: 50, priorityLevelConfiguration: {name: tight}, rules: [{
     subjects: [{kind: User, user: {name: noisy}}],
     resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"], clusterScope: true}]}]}}]}`
	r.onCP1("echo '# A level\n" + level + "' | kubectl apply --validate=false -f -")
	defer r.onCP1("kubectl delete flowschema/tight prioritylevelconfiguration/tight")
	config, err := r.lab.RESTConfig(r.lab.Kubeconfig())
	r.must(err)
	config.Host, config.QPS = "https://"+r.lab.Host("cp2").Address+":6443", -1
	config.Impersonate.UserName = "noisy"
	client, err := kubernetes.NewForConfig(config)
	r.must(err)
	ctx, stop := context.WithCancel(r.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	clients.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			var burst sync.WaitGroup
			for range 8 {
				burst.Go(func() { client.CoreV1().RESTClient().Get().Resource("nodes").MaxRetries(0).Do(ctx) })
			}
			burst.Wait()
		}
	})
	r.awaitFinding("", health.CheckThrottling, "tight rejected", "on cp2")
}

func (r rig) awaitFinding(args, check string, phrases ...string) {
	r.Helper()
	r.eventually(time.Minute, func() error {
		report, p := r.report(args)
		message := findingOf(report, check).Message
		if slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(message, phrase) }) {
			return fmt.Errorf("%s does not say %q:\n%s", check, phrases, p)
		}
		r.Log(message)
		return nil
	})
}

func samplesEtcd(r rig) {
	for _, leader := range []string{"cp2", "cp3", "cp1", "cp2", "cp1"} {
		r.kubectl("cp-etcd move-leader --yes " + leader + r.inventory()).exits(0)
	}
	for _, args := range []string{"--deep", "--deep" + r.inventory()} {
		r.awaitFinding(args, health.CheckEtcdElections, "the leader changed")
		isRoles := func(usage cluster.ResourceUsage) bool {
			return strings.HasSuffix(usage.Resource, "s.rbac.authorization.k8s.io") && usage.Objects > 5
		}
		// An apiserver counts every minute or two, and the first one of a cluster began before there were any roles.
		r.eventually(3*time.Minute, func() error {
			report, _ := r.report(args)
			if !slices.ContainsFunc(report.Etcd.Resources, isRoles) {
				return fmt.Errorf("the largest resources are %+v", report.Etcd.Resources)
			}
			return nil
		})
	}
}
