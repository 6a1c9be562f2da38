//go:build e2e && linux

package distributions_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestDistributions(t *testing.T) {
	p := startPlane(t)
	p.run("a hosted control plane", hosted)
	p.run("kubeadm without its Nodes is not hosted", kubeadmWithoutNodes)
	p.run("EKS", eks)
	p.run("GKE and AKS", gkeAndAKS)
	p.run("k3s", k3s)
	p.run("RKE2", rke2)
	p.run("Talos", talos)
	p.run("k0s", k0s)
	p.run("OpenShift", openShift)
	p.run("a slow database", slowDatabase)
	p.run("no scheduler", noScheduler)
}

// changes has every command that changes a control plane.
func changes() []string {
	return []string{
		"scale --replicas 3", "scale --abort", "scale --etcd --replicas 3 SSH",
		"rollout --expired --max-age 30d", "rollout --expired --certs-within 30d SSH",
		"rollout --restart", "rollout --reboot SSH", "rollout --set apiserver.v=2 SSH",
		"etcd defrag", "etcd disarm", "etcd move-leader", "etcd remove s1", "etcd backup --to .",
		"etcd recover SSH",
		"lb sync", "lb drain s1", "upgrade --to 1.35.0", "upgrade --to 1.35.0 SSH",
	}
}

func (p plane) refuses(name string, lines ...string) {
	p.Helper()
	for _, line := range lines {
		line = strings.Replace(line, "SSH", "--ssh=127.0.0.1 --ssh-config ssh_config", 1)
		p.plugin(line+" --yes", 1, "is "+name+", and kubectl-cp changes only")
	}
	if leases := p.kubectl("", "-n kube-system get leases -o name"); strings.Contains(leases, "kubectl-cp") {
		p.Errorf("a lock was taken: %s", leases)
	}
}

// refusesSome has one command that needs hosts, and one that does not.
func (p plane) refusesSome(name string) { p.refuses(name, "scale --replicas 3", "etcd defrag") }

func (p plane) drains(node string) {
	p.post("/api/v1/namespaces/default/pods", "done", `{"metadata": {"name": "done"},
		"spec": {"nodeName": %q, "containers": [{"name": "app", "image": "example.com/app"}]}}`, node)
	// A pod that has ended needs no kubelet to go.
	p.patch("/api/v1/namespaces/default/pods/done/status", `{"status": {"phase": "Succeeded"}}`)
	p.plugin("drain --yes "+node, 0, "Done")
	if left := p.kubectl("", "get pods -o name"); left != "" {
		p.Errorf("the drain has left %s", left)
	}
}

func hosted(p plane) {
	report := p.is("hosted Healthy")
	if d := report.Distribution; d.DBSize == 0 || d.ReadSeconds == nil || !strings.HasPrefix(d.Version, "v1.") {
		p.Errorf("got %+v", d)
	}
	if deep := p.is("hosted Healthy", "--deep"); len(deep.NotChecked) != len(report.NotChecked) {
		p.Errorf("--deep could not check %+v", deep.NotChecked)
	}
	if page := p.plugin("health -o prometheus", 0, "kubectl_cp_storage_size_bytes{"); strings.Contains(page,
		"kubectl_cp_fault_tolerance{") {
		p.Errorf("a tolerance that cannot be known is given:\n%s", page)
	}
	p.plugin("health --bundle hosted.tar.gz", 0, "Wrote hosted.tar.gz")
	p.refusesSome("a hosted control plane")
}

func kubeadmWithoutNodes(p plane) {
	p.post("/api/v1/namespaces/kube-system/configmaps", "kubeadm-config", `{"metadata": {"name": "kubeadm-config"}}`)
	p.is("kubeadm Unknown control-plane.hidden@control-plane")
}

func eks(p plane) {
	p.node("w1", "v1.34.1-eks-113cf36", "Amazon Linux 2023", "")
	p.is("EKS Healthy")
	p.Log(p.plugin("health", 0, "not applicable to EKS"))
	p.refuses("EKS", changes()...)
	p.drains("w1")

	p.run("a webhook is down", func(p plane) {
		p.create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
  metadata: {name: policy}, webhooks: [{name: policy.example.com, sideEffects: None, admissionReviewVersions: [v1],
    clientConfig: {url: "https://127.0.0.1:%d"},
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}]}`, p.closedPort)
		p.becomes("EKS Unhealthy admission.webhook@policy")
	})
	p.run("an aggregated API has no backend", func(p plane) {
		p.create(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.metrics.k8s.io},
  spec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
    insecureSkipTLSVerify: true, service: {namespace: kube-system, name: metrics-server}}}`)
		p.becomes("EKS Unhealthy api.aggregated@v1beta1.metrics.k8s.io")
	})
	p.becomes("EKS Healthy")
}

func gkeAndAKS(p plane) {
	p.run("GKE", func(p plane) {
		p.node("w1", "v1.34.1-gke.1829001", "Container-Optimized OS from Google", "")
		p.is("GKE Healthy")
		p.refusesSome("GKE")
	})
	p.run("AKS", func(p plane) {
		p.node("w1", "v1.34.1", "Ubuntu 22.04.5 LTS", "kubernetes.azure.com/cluster=MC_prod")
		p.is("AKS Healthy")
		p.refusesSome("AKS")
	})
}

func k3s(p plane) {
	const version = "v1.34.1+k3s1"
	p.node("s1", version, "Debian", controlPlane+","+etcdRole, voter())
	p.node("s2", version, "Debian", controlPlane+","+etcdRole, voter())
	p.node("s3", version, "Debian", etcdRole, voter())
	p.node("w1", version, "Debian", "")
	report := p.is("k3s Healthy")
	if report.FaultTolerance != 1 || len(report.Nodes) != 3 || report.Nodes[2].APIServer != "" {
		p.Errorf("it tolerates %d, and has the servers %+v", report.FaultTolerance, report.Nodes)
	}
	p.Log(p.plugin("health", 0), p.plugin("etcd defrag", 1))
	p.drains("w1")
	if members := p.is("k3s Healthy", "--etcd-endpoints", p.etcdURL).Etcd.Members; len(members) != 1 {
		p.Errorf("got the members %+v", members)
	}
	p.plugin("etcd members", 3, "Give --etcd-endpoints")
	p.plugin("etcd snapshot k3s.db --etcd-endpoints "+p.etcdURL, 0)
	p.refuses("k3s", append(changes(), "etcd restore k3s.db SSH", "etcd defrag --etcd-endpoints "+p.etcdURL)...)

	p.patch("/api/v1/nodes/s3/status",
		`{"status": {"conditions": [{"type": "EtcdIsVoter", "status": "False", "reason": "Unhealthy"}]}}`)
	p.lapse("kube-node-lease", "s2")
	p.becomes("k3s Unhealthy kubelet.down@s2 etcd.unreachable@s3")
}

func rke2(p plane) {
	const version = "v1.34.1+rke2r1"
	for _, server := range []string{"s1", "s2"} {
		p.node(server, version, "SLES", controlPlane+","+etcdRole, voter())
		p.componentPods(server, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
	}
	p.node("s3", version, "SLES", etcdRole, voter())
	p.componentPods("s3", "etcd")
	p.is("RKE2 Healthy")
	p.refusesSome("RKE2")

	p.crash("/api/v1/namespaces/kube-system/pods/kube-scheduler-s2", "kube-scheduler")
	p.becomes("RKE2 Unhealthy component.crash-loop@s2")
}

func talos(p plane) {
	for _, server := range []string{"s1", "s2", "s3"} {
		p.node(server, "v1.34.1", "Talos (v1.11.2)", "node-role.kubernetes.io/control-plane=")
		p.componentPods(server, "kube-apiserver", "kube-controller-manager", "kube-scheduler")
	}
	if first := p.is("Talos Healthy").Nodes[0]; first.Etcd != "" || first.Scheduler != health.ResultOK {
		p.Errorf("got %+v", first)
	}
	p.refusesSome("Talos")

	p.kubectl("", "-n kube-system delete pod kube-apiserver-s3 --force")
	p.becomes("Talos Unhealthy component.missing@s3")
}

func k0s(p plane) {
	p.node("w1", "v1.34.1+k0s", "Ubuntu", "")
	members := p.define("etcd.k0sproject.io", "v1beta1", "EtcdMember")
	for name, joined := range map[string]string{"s1": "True", "s2": "True", "s3": "True", "left": "False"} {
		p.lease("kube-node-lease", "k0s-ctrl-"+name, "")
		p.post(members, name, `{"apiVersion": "etcd.k0sproject.io/v1beta1", "kind": "EtcdMember",
			"metadata": {"name": %q}, "status": {"conditions": [{"type": "Joined", "status": %q}]}}`, name, joined)
	}
	p.lapse("kube-node-lease", "k0s-ctrl-left")
	if report := p.is("k0s Healthy"); report.FaultTolerance != 1 {
		p.Errorf("it tolerates %d, and has the servers %+v", report.FaultTolerance, report.Nodes)
	}
	p.refusesSome("k0s")

	p.lapse("kube-node-lease", "k0s-ctrl-s2")
	p.becomes("k0s Unhealthy component.down@s2")
}

func openShift(p plane) {
	apps := map[string]string{
		"etcd":                    "etcd",
		"kube-apiserver":          "openshift-kube-apiserver",
		"kube-controller-manager": "kube-controller-manager",
		"kube-scheduler":          "openshift-kube-scheduler",
	}
	for component := range apps {
		p.kubectl("", "create namespace openshift-"+component)
	}
	// One that was installed long ago has only the older label.
	for server, role := range map[string]string{"s1": "control-plane", "s2": "master", "s3": "master"} {
		p.node(server, "v1.33.5", "Red Hat Enterprise Linux CoreOS",
			"node.openshift.io/os_id=rhcos,node-role.kubernetes.io/"+role+"=")
		for component, app := range apps {
			p.staticPod("openshift-"+component, server, fmt.Sprintf(`{"app": %q}`, app), "helper", component)
		}
	}
	p.lease("openshift-kube-scheduler", "kube-scheduler", "")
	etcds := p.define("operator.openshift.io", "v1", "Etcd")
	const operator = `{"apiVersion": "operator.openshift.io/v1", "kind": "Etcd", "metadata": {"name": "cluster"},
		"status": {"conditions": [{"type": "EtcdMembersDegraded", "status": %q, "message": "s3 is unhealthy"}]}}`
	p.post(etcds, "cluster", operator, "False")
	if servers := p.is("OpenShift Healthy").Nodes; len(servers) != 3 || servers[2].Etcd != health.ResultOK {
		p.Errorf("got the servers %+v", servers)
	}
	p.refusesSome("OpenShift")

	p.patch(etcds+"/cluster", operator, "True")
	p.crash("/api/v1/namespaces/openshift-etcd/pods/etcd-s3", "etcd")
	p.lapse("openshift-kube-scheduler", "kube-scheduler")
	p.becomes("OpenShift Unhealthy component.crash-loop@s3 etcd.unreachable@etcd component.lease@control-plane")
}

func slowDatabase(p plane) {
	if os.Getenv("LAB_SOAK") == "" {
		p.Skip("LAB_SOAK=1 runs this, as make soak does")
	}
	p.etcdDelay.Store(int64(1100 * time.Millisecond))
	defer p.etcdDelay.Store(0)
	p.is("hosted Healthy api.latency@api", "--probe-timeout", "10s")
}

func noScheduler(p plane) {
	p.must(p.scheduler.Signal(syscall.SIGKILL))
	p.eventually(func() error { // A renewal may have been on its way.
		p.lapse("kube-system", "kube-scheduler")
		if _, got, output := p.diagnose(); got != "hosted Unhealthy component.lease@control-plane" {
			return fmt.Errorf("got %q:\n%s", got, output)
		}
		return nil
	})
}
