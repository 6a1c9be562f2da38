//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/backup/trial"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/s3test"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const backupRecord = "lease kubectl-cp-backup -n kube-system"

func TestBackup(t *testing.T) {
	r := shared(t, lab.Kubeadm)
	bucket := r.startBucket()
	t.Cleanup(func() { r.get("delete --ignore-not-found " + backupRecord) })
	var overSSH *backup.Manifest

	r.step("over SSH it has every host's keys, and they decrypt the Secrets", func(r rig) {
		dir := r.TempDir()
		r.kubectl("cp-etcd backup"+r.sshFlags()+" --to", dir).exits(0, "read back and verified").logged()
		r.kubectl("cp-etcd backup verify", dir).exits(0, "Restorable").logged()
		report := r.verifyBackup(dir)
		overSSH = report.Manifest
		r.equal("hosts", len(overSSH.Hosts), 3)
		r.equal("warnings", len(report.Warnings), 0)
		r.equal("Secrets decrypted", report.Encryption[0].Decrypted, report.Objects["secrets"])
		for _, h := range overSSH.Hosts {
			for file := range strings.FieldsSeq("pki/ca.key pki/sa.key pki/front-proxy-ca.key pki/etcd/ca.key " +
				"encryption/config.yaml manifests/etcd.yaml admin.conf") {
				if h.File("/etc/kubernetes/"+file) == nil {
					r.Errorf("it lacks %s of %s", file, h.Name)
				}
			}
		}
		r.kubectl("cp-health").says(0, "Last backup:", "ago, in "+dir).logged()
	})
	r.step("with a kubeconfig alone it has the same files of one node", func(r rig) {
		dir := r.TempDir()
		r.kubectl("cp-etcd backup --from cp2 --to", dir).exits(0, "the files of cp2").logged()
		r.hasSameFiles(r.verifyBackup(dir).Manifest, overSSH)
		r.equal("pods left", r.get("get pods -n kube-system -o name -l app.kubernetes.io/name=kubectl-cp-snapshot"), "")
	})
	r.step("the CronJob backs up to a bucket with a public key and next to no rights", func(r rig) {
		const manifest, name, namespace = "../../deploy/backup/kubeadm.yaml", "kubectl-cp-backup", "kube-system"
		r.importOurImage("cp2")
		r.get("delete --ignore-not-found " + backupRecord)
		// The lab's control-plane nodes have no kube-proxy, and so no Service for the API.
		r.installBackupJob(bucket, manifest, name, namespace,
			"KUBERNETES_SERVICE_HOST="+lab.BalancerAddress(), "KUBERNETES_SERVICE_PORT=6443")
		r.get("patch cronjob "+name+" -n "+namespace+" -p",
			`{"spec":{"jobTemplate":{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":"cp2"}}}}}}}`)
		report := r.runBackupJob(bucket, name, namespace)
		r.hasSameFiles(report.Manifest, overSSH, "/var/lib/kubelet/instance-config.yaml")
		r.equal("kubeadm-config", report.Manifest.Cluster.ClusterConfiguration, overSSH.Cluster.ClusterConfiguration)
		for _, right := range []string{"get secrets", "create pods", "patch lease/kube-scheduler"} {
			r.kubectl("auth can-i -n kube-system --as system:serviceaccount:kube-system:"+name+" "+right).exits(1, "no")
		}
		r.kubectl("cp-health").says(0, "Last backup:", "ago, in "+bucket.url)
		r.healthWarnsWhenBackupsStop()
	})
}

func (r rig) healthWarnsWhenBackupsStop() {
	const annotation = "kubectl-cp/scheduled-backup"
	var run map[string]any
	recorded := r.get("get " + backupRecord + " -o jsonpath={.metadata.annotations." + annotation + "}")
	r.must(json.Unmarshal([]byte(recorded), &run))
	run["time"] = time.Now().Add(-20 * time.Hour)
	aged, err := json.Marshal(run)
	r.must(err)
	r.get("annotate --overwrite "+backupRecord, annotation+"="+string(aged))
	r.kubectl("cp-health").says(0, "backups have stopped: they are due every 6h", "[backup.overdue]").logged()

	r.kubectl("cp-etcd backup"+r.sshFlags()+" --every 6h --from cp9 --to", r.TempDir()).exits(1)
	r.kubectl("cp-health").says(0, "the scheduled backup failed", "answers at cp9", "[backup.failed]")
}

func backsUpFromTheManagementCluster(r rig, bucket labBucket) {
	r.importOurImage("mgmt")
	r.must(r.lab.Host("mgmt").StartKubeProxy(context.Background(), r.lab.Kubeconfig()))
	r.kubectl("taint node mgmt node-role.kubernetes.io/control-plane-")
	template, err := os.ReadFile("../../deploy/backup/capi.yaml")
	r.must(err)
	manifest := r.file("%s", strings.ReplaceAll(string(template), "MY-CLUSTER", "wl"))
	r.installBackupJob(bucket, manifest, "backup-wl", "default")
	m := r.runBackupJob(bucket, "backup-wl", "default").Manifest
	r.equal("Cluster", m.Cluster.Namespace+"/"+m.Cluster.Name, "default/wl")
	r.equal("has the CA's key", m.ControlPlane().File("/etc/kubernetes/pki/ca.key") != nil, true)
	r.kubectl("auth can-i get secret/wl-ca --as system:serviceaccount:default:backup-wl").exits(1, "no")
	r.kubectl("cp-health wl").says(0, "Last backup:", "ago, in "+bucket.url)
}

func (r rig) verifyBackup(args ...string) (report trial.Report) {
	r.Helper()
	r.must(json.Unmarshal([]byte(r.get("cp-etcd backup verify -o json", args...)), &report))
	return report
}

// hasSameFiles demands that the one host of a backup has the files that it has in another, but for those named.
func (r rig) hasSameFiles(one, all *backup.Manifest, except ...string) {
	r.Helper()
	describe := func(h backup.Host) (lines []string) {
		for _, file := range h.Files {
			if !slices.Contains(except, file.Path) {
				lines = append(lines, fmt.Sprintln(file.Path, file.Mode, file.UID, file.SHA256[:8]))
			}
		}
		return append(lines, fmt.Sprint(h.Links))
	}
	at := slices.IndexFunc(all.Hosts, func(h backup.Host) bool { return h.Name == one.Hosts[0].Name })
	r.equal("files", describe(one.Hosts[0]), describe(all.Hosts[at]))
}

// labBucket is a real S3 server that the lab's hosts can reach, and a key for what goes there.
type labBucket struct {
	*s3test.Server
	url, endpoint, keyFile string
	key                    *age.X25519Identity
}

func (r rig) startBucket() labBucket {
	b := labBucket{Server: s3test.Start(r.TB), url: "s3://" + s3test.Bucket + "/lab"}
	listener, err := r.lab.ListenAt("10.77.0.1:0") // That is the hosts' gateway.
	r.must(err)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.Address}))
	r.must(front.Listener.Close())
	front.Listener = listener
	front.Start()
	r.Cleanup(front.Close)
	b.endpoint = front.URL
	b.key, err = age.GenerateX25519Identity() //nolint:staticcheck // Most users have this kind.
	r.must(err)
	b.keyFile = filepath.Join(r.TempDir(), "key")
	r.must(os.WriteFile(b.keyFile, []byte(b.key.String()), 0o600))
	for _, variable := range s3test.Env(s3test.Reader, b.endpoint) {
		name, value, _ := strings.Cut(variable, "=")
		r.Setenv(name, value)
	}
	return b
}

// installBackupJob does what the manual says, and suspends the schedule.
func (r rig) installBackupJob(b labBucket, manifest, name, namespace string, more ...string) {
	settings := slices.Concat(s3test.Env(s3test.Admin, b.endpoint), more,
		[]string{"TO=" + b.url, "ENCRYPT_TO=" + b.key.Recipient().String()})
	r.Cleanup(func() {
		r.get("delete --ignore-not-found --wait=false -n " + namespace + " job/" + name + " secret/" + name)
		r.get("delete --ignore-not-found --wait=false -n " + namespace + " -f " + manifest)
	})
	r.get("create secret generic "+name+" -n "+namespace, "--from-env-file="+r.file("%s", strings.Join(settings, "\n")))
	r.get("apply -n " + namespace + " -f " + manifest)
	r.get("patch cronjob "+name+" -n "+namespace+" -p", `{"spec":{"suspend":true}}`)
}

// runBackupJob starts a Job as the schedule would, and verifies what it has put in the bucket.
func (r rig) runBackupJob(b labBucket, name, namespace string) trial.Report {
	b.Wait(r.TB)
	job := "job/" + name + " -n " + namespace
	r.get("create job " + name + " --from cronjob/" + name + " -n " + namespace)
	var counts string
	r.eventually(2*time.Minute, func() error {
		counts = r.get("get " + job + " -o jsonpath={.status.succeeded}/{.status.failed}")
		if counts == "/" {
			return fmt.Errorf("the Job has not ended:\n%s", r.kubectl("get pods -n "+namespace+" -l job-name="+name))
		}
		return nil
	})
	log := r.kubectl("logs "+job).logged().exits(0, "It is encrypted").output()
	if !strings.HasPrefix(counts, "1/") || strings.Contains(log, "Warning") {
		r.Fatalf("the Job's pods that succeeded/failed are %s, or it warns", counts)
	}
	r.kubectl("cp-etcd backup list", b.url).exits(0, "encrypted").logged()
	return r.verifyBackup(b.url, "--decrypt-with", b.keyFile)
}
