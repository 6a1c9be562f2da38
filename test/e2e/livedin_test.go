//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// usersAreWell demands that the workers reach the API, the workloads run, and every apiserver can read every Secret.
func (r rig) usersAreWell() {
	r.Helper()
	began := time.Now()
	r.eventually(2*time.Minute, func() error {
		return errors.Join(r.checkWorkers(began), r.lab.CheckWorkloads(r.Context()))
	})
	// An apiserver that is listed may still be starting, but a wrong key stays wrong.
	r.eventually(30*time.Second, r.checkSecrets)
}

// clientOf returns a client of the apiserver at an address, which may be the balancer's.
func (r rig) clientOf(address string) kubernetes.Interface {
	r.Helper()
	config, err := r.lab.RESTConfig(r.lab.Kubeconfig())
	r.must(err)
	config.Host = "https://" + net.JoinHostPort(address, "6443")
	config.Timeout = 10 * time.Second
	client, err := kubernetes.NewForConfig(config)
	r.must(err)
	return client
}

// checkWorkers asks for a Lease renewed after since, because a Node stays Ready for a while after its kubelet is lost.
func (r rig) checkWorkers(since time.Time) error {
	ctx, client := r.Context(), r.anyAPIServer()
	for _, name := range lab.WorkerNames() {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if readyCondition(node).Status != corev1.ConditionTrue {
			return fmt.Errorf("worker %s is not Ready", name)
		}
		lease, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if lease.Spec.RenewTime == nil || !lease.Spec.RenewTime.After(since) {
			return fmt.Errorf("worker %s last renewed its Lease at %v", name, lease.Spec.RenewTime)
		}
	}
	return nil
}

// checkSecrets first writes a Secret through each apiserver, since one may read its peers' and yet use its own key.
func (r rig) checkSecrets() error {
	ctx, balanced := r.Context(), r.clientOf(lab.BalancerAddress())
	controlPlane := metav1.ListOptions{LabelSelector: "node-role.kubernetes.io/control-plane"}
	nodes, err := balanced.CoreV1().Nodes().List(ctx, controlPlane)
	if err != nil {
		return err
	}
	if len(nodes.Items) == 0 {
		return errors.New("there is no control-plane Node")
	}
	apiServers := map[string]kubernetes.Interface{}
	for _, node := range nodes.Items {
		client := r.clientOf(r.lab.Host(node.Name).Address)
		apiServers[node.Name] = client
		secrets := client.CoreV1().Secrets(lab.WorkloadNamespace)
		probe, err := secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "written-by-" + node.Name + "-"},
			StringData: map[string]string{"value": node.Name},
		}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("write a Secret through %s: %w", node.Name, err)
		}
		defer func() { _ = secrets.Delete(ctx, probe.Name, metav1.DeleteOptions{}) }()
	}
	var errs []error
	for name, client := range apiServers {
		if err := readEverySecret(ctx, client); err != nil {
			errs = append(errs, fmt.Errorf("read the Secrets through %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func readEverySecret(ctx context.Context, client kubernetes.Interface) error {
	// A list with no resource version is as new as etcd, and fails if any Secret cannot be decrypted.
	if _, err := client.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{}); err != nil {
		return err
	}
	for _, name := range []string{"database-password", "api-token"} {
		if _, err := client.CoreV1().Secrets(lab.WorkloadNamespace).Get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// holds demands that a script succeeds on a host. A failure lets the test go on, so use it for independent facts.
func (r rig) holds(host, script string) {
	r.Helper()
	if _, err := r.lab.Host(host).Shell(r.Context(), script); err != nil {
		r.Error(err)
	}
}

// isLivedIn demands that the traps which other tests rely on are really set. Those tests would pass without them.
func isLivedIn(r rig, spare string) {
	r.holds("cp2", "getent ahostsv4 "+lab.EndpointName+" | grep -w 127.0.0.1")
	r.holds("w1", "getent hosts "+lab.EndpointName+" | grep -w "+r.lab.Host("cp1").Address)
	r.holds("w2", "getent hosts "+lab.EndpointName+" | grep -w "+lab.BalancerAddress())
	r.holds("w1", "grep 'server: https://"+lab.EndpointName+":6443' /etc/kubernetes/kubelet.conf")
	r.holds(spare, "! grep "+lab.EndpointName+" /etc/hosts")
	r.holds(spare, "test ! -e "+lab.AuditPolicy+"; test ! -e /etc/kubernetes/pki")
	for _, host := range []string{"cp1", "cp2"} {
		r.holds(host, "test -s "+lab.AuditLog+"; grep -q GOGC /proc/$(pidof kube-apiserver)/environ")
		r.holds(host, "! grep -r -e audit -e quota /etc/kubeadm-patches")
		r.equal("the pods and taints of "+host,
			r.get("get node "+host+" -o jsonpath={.status.capacity.pods}{.spec.taints}"), "150")
	}
	if r.on(spare, "sha256sum "+lab.EncryptionConfig) == r.on("cp2", "sha256sum "+lab.EncryptionConfig) {
		r.Errorf("%s has the cluster's encryption key", spare)
	}
	config := r.get("get configmap kubeadm-config -n kube-system -o jsonpath={.data.ClusterConfiguration}")
	for _, edit := range []string{"audit", "GOGC", "quota"} {
		if strings.Contains(config, edit) {
			r.Errorf("kubeadm-config knows of %s:\n%s", edit, config)
		}
	}
	r.equal("the nodes of dashboard, database and operator",
		r.get("get pods -n "+lab.WorkloadNamespace+" -o jsonpath={.items[*].spec.nodeName}"), "cp1 cp2 cp1")
	r.must(r.checkSecrets())
}

// storedSecret is the arguments with which etcdctl prints a Secret as it is at rest.
const storedSecret = " get /registry/secrets/" + lab.WorkloadNamespace + "/api-token"

func kubeadmIsLivedIn(r rig) {
	isLivedIn(r, "cp4")
	stored := r.etcdctl(r.etcdAccess(), strings.Fields(storedSecret)...)
	if !strings.Contains(stored, "k8s:enc:aescbc") {
		r.Error("Secrets are not encrypted in etcd")
	}
	r.holds("cp3", fmt.Sprintf("grep -q quota-backend-bytes=%d /proc/$(pidof etcd)/cmdline", lab.EtcdQuota))
	r.holds("cp3", "test -L /etc/kubernetes/pki; test -s /etc/kubernetes/ssl/ca.key")
	r.holds("cp4", "kubeadm reset --dry-run --force 2>&1 | grep 'multiple CRI endpoints'")
}

func externalEtcdIsLivedIn(r rig) {
	isLivedIn(r, "cp3")
	r.holds("e1", "set -a; . /etc/etcd.env; etcdctl"+storedSecret+" | grep -q k8s:enc:aescbc")
	r.holds("e1", fmt.Sprintf("grep -q ETCD_QUOTA_BACKEND_BYTES=%d /proc/$(pidof etcd)/environ", lab.EtcdQuota))
	r.holds("e1", "cd /etc/ssl/etcd/ssl; ls ca-key.pem member-e1.pem admin-e1-key.pem node-cp1.pem node-cp2-key.pem")
	r.holds("cp1", "test ! -e /etc/ssl/etcd/ssl/ca-key.pem")
	r.holds("e1", "systemctl is-active backup-etcd.timer; systemctl start backup-etcd.service")
	r.holds("e1", "ls /var/lib/etcd-backup/timer/etcd-*/snapshot.db; rm -r /var/lib/etcd-backup")
}

// aCutOffWorkerIsSeen shows that the checks and the writers notice a worker that has lost the API.
func aCutOffWorkerIsSeen(r rig) {
	w1 := r.lab.Host("w1")
	load := r.writeEverywhere()
	// No apiserver runs on a spare host.
	r.must(w1.Repoint(r.Context(), r.lab.Host("cp5").Address))
	cutOff := time.Now()
	load.awaitFailureFrom("w1")
	load.stop().except("w1").noneFailed()
	err := r.checkWorkers(cutOff)
	if err == nil || !strings.Contains(err.Error(), "w1") {
		r.Errorf("the check of the workers says %v, want it to name w1", err)
	}
	r.must(w1.Repoint(r.Context(), r.lab.Host("cp1").Address))
	r.usersAreWell()
}
