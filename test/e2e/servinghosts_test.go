//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// These are the states of TestServing that are made on the hosts.

const kubeletDropIn = "/etc/kubelet.conf.d/state.conf"

// restores returns a mend that puts the hosts' files back, and restarts the processes that read them.
func restores(processes string, hosts ...string) func(rig) {
	return func(r rig) {
		for _, host := range hosts {
			r.restoreOriginals(host)
			r.killAndRestart(host, processes)
		}
	}
}

func (r rig) directly(host string) string {
	return " --server https://" + r.lab.Host(host).Address + ":6443"
}

// ownServiceAccountKey and kubeletsForbid take effect, and end, with the restarts of ownEncryptionKey.
func ownServiceAccountKey() state {
	return state{
		name:    "sa_key",
		alone:   "Unhealthy apiserver.tokens@cp3",
		withSSH: "Unhealthy keys.service-account@cp3",
		names:   "cp3",
		make: func(r rig) {
			r.keepOriginals("cp3", pkiDir+"sa.key", pkiDir+"sa.pub")
			r.on("cp3", "cd "+pkiDir+"; openssl genrsa -out sa.key 2048; openssl rsa -in sa.key -pubout -out sa.pub")
		},
		mend: func(r rig) { r.restoreOriginals("cp3") },
	}
}

func kubeletsForbid() state {
	const client = pkiDir + "apiserver-kubelet-client"
	return state{
		name:    "kubelet_forbidden",
		alone:   "Unhealthy apiserver.kubelet-access@cp3",
		withSSH: "Unhealthy credential.forbidden@cp3",
		names:   "cp3",
		make: func(r rig) {
			r.keepOriginals("cp3", client+".crt")
			r.signAgain("cp3", client, "/CN=kube-apiserver-kubelet-client/O=operators", 300, "")
		},
		mend: func(r rig) { r.restoreOriginals("cp3") },
	}
}

func ownEncryptionKey() state {
	const processes = "kube-apiserver kube-controller-manager"
	return state{
		name:    "encryption_one",
		alone:   "Unhealthy apiserver.secrets@control-plane",
		withSSH: "Unhealthy keys.encryption@cp3",
		names:   "cp3",
		make: func(r rig) {
			const key = `{name: key2, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}`
			r.editFile("cp3", lab.EncryptionConfig, `s/^( +)- name: key1/\1- `+key+`\n&/`)
			r.killAndRestart("cp3", processes)
			r.succeedsWithin(2*time.Minute, "create secret generic sealed --from-literal a=b"+r.directly("cp3"))
		},
		mend: func(r rig) {
			r.etcdctl(r.etcdAccess(), "del", "/registry/secrets/default/sealed")
			restores(processes, "cp3")(r)
		},
	}
}

func schedulersExpired() state {
	const kubeconfig = "/etc/kubernetes/scheduler.conf"
	return state{
		name:    "scheduler_expired",
		alone:   "Unhealthy component.standby@control-plane",
		withSSH: "Unhealthy certificate.expiry@control-plane",
		names:   "scheduler",
		make: func(r rig) {
			for _, host := range controlPlaneNodes() {
				r.on(host, "sed -n 's/.*client-key-data: //p' "+kubeconfig+" | base64 -d >/tmp/scheduler.key")
				r.signAgain(host, "/tmp/scheduler", "/CN=system:kube-scheduler", 0, "")
				expired := strings.TrimSpace(r.on(host, "rm /tmp/scheduler.key; base64 -w0 /tmp/scheduler.crt"))
				r.editFile(host, kubeconfig, "s|(client-certificate-data: ).*|\\1"+expired+"|")
				r.killAndRestart(host, "kube-scheduler")
			}
		},
		mend: restores("kube-scheduler", controlPlaneNodes()...),
	}
}

func boundToNode() state {
	return state{
		name:  "bind_node",
		alone: "Healthy",
		make: func(r rig) {
			for _, component := range []string{"kube-scheduler", "kube-controller-manager"} {
				r.editFile("cp3", manifests+component+".yaml", `s/127\.0\.0\.1/`+r.lab.Host("cp3").Address+"/")
			}
		},
		mend: func(r rig) { r.restoreOriginals("cp3") },
		also: func(r rig) { r.runsWith("cp3", "kube-scheduler", "--bind-address="+r.lab.Host("cp3").Address) },
	}
}

// runsWith shows that a healthy verdict was not given before the change took effect.
func (r rig) runsWith(host, process, flag string) {
	r.Helper()
	r.holds(host, fmt.Sprintf("grep -qzx -- %s /proc/$(pidof %s)/cmdline", flag, process))
}

func otherPorts() state {
	return state{
		name:  "other_ports",
		alone: "Healthy config.peers@cp2",
		make: func(r rig) {
			r.editFile("cp2", manifests+"kube-scheduler.yaml", "s/10259/11259/")
			r.setComponentFlag("cp2", "kube-scheduler", "secure-port=11259")
		},
		mend: func(r rig) { r.restoreOriginals("cp2") },
		also: func(r rig) { r.runsWith("cp2", "kube-scheduler", "--secure-port=11259") },
	}
}

func (r rig) configureKubelet(host, settings string) {
	const header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	r.must(r.lab.Host(host).WriteFile(kubeletDropIn, []byte(header+settings+"\n"), 0o644))
	r.on(host, "systemctl restart kubelet")
}

func hardened() state {
	const authentication = "/etc/kubernetes/ssl/authentication.yaml" // The pod mounts this directory, and not its link.
	return state{
		name:  "hardened",
		alone: "Healthy config.peers@cp3",
		make: func(r rig) {
			const config = "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthenticationConfiguration\n" +
				"anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}]}\n"
			r.must(r.lab.Host("cp3").WriteFile(authentication, []byte(config), 0o600))
			for _, flag := range []string{
				"authentication-config=" + authentication, "tls-min-version=VersionTLS13", "profiling=false",
			} {
				r.setComponentFlag("cp3", "kube-apiserver", flag)
			}
			r.killAndRestart("cp3", "kube-apiserver")
			r.configureKubelet("cp3", "healthzPort: 0\ntlsMinVersion: VersionTLS13")
		},
		mend: func(r rig) {
			r.on("cp3", "rm -f "+kubeletDropIn+" "+authentication)
			restores("kube-apiserver", "cp3")(r)
		},
		also: func(r rig) { r.runsWith("cp3", "kube-apiserver", "--profiling=false") },
	}
}

func noDebugHandlers() state {
	return state{
		name:  "no_debug_handlers",
		alone: "Healthy",
		make: func(r rig) {
			for _, host := range controlPlaneNodes() {
				r.configureKubelet(host, "enableDebuggingHandlers: false")
			}
		},
		mend: func(r rig) {
			for _, host := range controlPlaneNodes() {
				r.on(host, "rm -f "+kubeletDropIn+"; systemctl restart kubelet")
			}
		},
		also: func(r rig) { r.kubectl("cp-health").says(0, "Not checked: etcd's member lists") },
	}
}

// etcdForEvents is a copy of the node's own etcd, labels and all, as operators make it.
func etcdForEvents() state {
	const manifest = manifests + "etcd-events.yaml"
	return state{
		name:  "etcd_for_events",
		alone: "Healthy config.peers@cp3",
		make: func(r rig) {
			r.on("cp3", `sed -E 's/2379/2479/g; s/2380/2480/g; s/2381/2481/g; s/^  name: etcd$/&-events/
				s|/var/lib/etcd|&-events|; /--initial-cluster-state/d
				s|(--initial-cluster=).*|\1cp3=https://`+r.lab.Host("cp3").Address+`:2480|' `+
				manifests+"etcd.yaml >/tmp/events; mv /tmp/events "+manifest)
			r.setComponentFlag("cp3", "kube-apiserver", "etcd-servers-overrides=/events#https://127.0.0.1:2479")
			r.killAndRestart("cp3", "kube-apiserver")
		},
		mend: func(r rig) {
			r.on("cp3", "rm -f "+manifest)
			restores("kube-apiserver", "cp3")(r)
			r.on("cp3", "rm -rf /var/lib/etcd-events")
		},
		also: func(r rig) { r.kubectl("cp-health"+r.inventory()).says(0, "the members of the etcd for Events") },
	}
}

func firewallToWorkers() state {
	return state{
		name:  "firewall_to_workers",
		alone: "Unhealthy apiserver.kubelet-access@cp2",
		names: "cannot reach the kubelets",
		make: func(r rig) {
			for _, worker := range []string{"w1", "w2"} {
				r.on("cp2", "ip route add unreachable "+r.lab.Host(worker).Address)
			}
		},
		mend: func(r rig) { r.on("cp2", "ip route flush type unreachable") },
	}
}

func noElection() state {
	return state{
		name:  "no_election",
		alone: "Unhealthy component.election@cp2",
		names: "--leader-elect=false",
		make:  func(r rig) { r.setComponentFlag("cp2", "kube-scheduler", "leader-elect=false") },
		mend:  func(r rig) { r.restoreOriginals("cp2") },
	}
}

func wrongAdvertiseAddress() state {
	return state{
		name:  "wrong_advertise_address",
		alone: "Unhealthy service.endpoints@cp3",
		names: "10.77.0.98",
		make: func(r rig) {
			r.setComponentFlag("cp3", "kube-apiserver", "advertise-address=10.77.0.98")
			r.killAndRestart("cp3", "kube-apiserver")
		},
		mend: restores("kube-apiserver", "cp3"),
	}
}

func workersSilent() state {
	kubelets := func(verb string) func(rig) {
		return func(r rig) {
			for _, worker := range []string{"w1", "w2"} {
				r.on(worker, "systemctl "+verb+" kubelet")
			}
		}
	}
	return state{
		name:  "workers_silent",
		alone: "Unhealthy node.heartbeats@workers",
		names: "w1, w2",
		make:  kubelets("stop"),
		mend:  kubelets("start"),
	}
}
