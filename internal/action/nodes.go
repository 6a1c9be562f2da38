package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

func (t task) kubeadmConfig(ctx context.Context) (*kubeadm.Config, error) {
	return kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (*kubeadm.Config, error) {
		return kubeadm.ReadConfig(ctx, conn)
	})
}

func (t task) newNode(ctx context.Context) (*kubeadm.NewNode, *kubeadm.Config, error) {
	config, err := t.kubeadmConfig(ctx)
	if err != nil {
		return nil, nil, err
	}
	node, err := t.inspector().NewNode(ctx, *t.target, config)
	return node, config, err
}

func (t task) pullImages(ctx context.Context) error {
	ctx, cancel := progress.Interruptible(ctx) // It can take long, and leaves nothing to undo.
	defer cancel()
	node, config, err := t.newNode(ctx)
	if err != nil {
		return err
	}
	images := strings.Join(t.target.MissingImages, ", ")
	progress.Report(ctx, "pulling "+images)
	err = kubeadm.Pull(ctx, t.host(), config, node, t.target.MissingImages)
	if err != nil {
		return permanentIfItRan(fmt.Errorf("it needs %s: %w", images, err))
	}
	return nil
}

func (t task) join(ctx context.Context) error {
	node, config, err := t.newNode(ctx)
	if err == nil && t.target.Worker {
		err = t.markAsFormerWorker(ctx)
	}
	if err != nil {
		return err
	}
	interrupted, cancel := progress.Interruptible(ctx)
	defer cancel()
	join := kubeadm.Join{
		Options:   t.Join,
		Client:    t.API.Conn(),
		Config:    config,
		Operation: t.op.ID,
		Host:      t.host(),
		Node:      node,
		BackupDir: t.backupDir(),
		Now:       t.snapshot.Time,
		Report:    func(status string) { progress.Report(ctx, status) },
		Interrupt: interrupted.Done(),
	}
	replaced, err := join.Run(ctx)
	if errors.Is(err, kubeadm.ErrJoinFailed) {
		t.op.Status.MarkDone(plan.JoinFailed, t.target.Name)
		return retry.Permanent(err)
	}
	if len(replaced) > 0 {
		const format = "%s had its own %s, now kept in %s/replaced there"
		t.op.Status.Notef(format, t.target.Name, strings.Join(replaced, ", "), join.BackupDir)
	}
	return err
}

// backupDir is the same for every attempt of an operation, so that what one has moved is where the last one says.
func (t task) backupDir() string { return "/var/lib/kubectl-cp/aside-" + t.op.ID }

// etcdDataDir is where the target's stacked member keeps its data, and empty when etcd is external.
func (t task) etcdDataDir(config *kubeadm.Config) string {
	if config.Etcd.External != nil {
		return ""
	}
	return cmp.Or(nodetemplate.EtcdDataDir(t.Facts(t.target.Name).StaticPod(kube.Etcd)), config.DataDir())
}

func (t task) reset(ctx context.Context) error {
	config, err := t.kubeadmConfig(ctx)
	if err != nil {
		return err
	}
	if !plan.Includes(t.scope.Joining, t.target.Name) {
		return t.removeFromHost(ctx, config)
	}
	err = kubeadm.RevokeToken(ctx, t.API.Conn(), t.op.ID, t.target.Name)
	if err != nil {
		return err
	}
	return kubeadm.UndoJoin(ctx, t.host(), config, t.etcdDataDir(config), t.target.Worker)
}

func (t task) removeFromHost(ctx context.Context, config *kubeadm.Config) error {
	removal := kubeadm.Removal{
		DataDir:    t.etcdDataDir(config),
		KeepData:   params[plan.WipeParams](t).KeepData,
		KeepNode:   t.target.Worker,
		FilesInUse: config.SharedFiles(),
	}
	// The target's own manifests have been moved away by now, but those of its peers name the same files.
	for _, node := range t.snapshot.Nodes {
		facts := t.Facts(node.Name)
		pods := []*corev1.Pod{
			facts.StaticPod(kube.APIServer),
			facts.StaticPod(kube.ControllerManager),
			facts.StaticPod(kube.Scheduler),
		}
		removal.FilesInUse = append(removal.FilesInUse, nodetemplate.FilesInUse(pods...)...)
	}
	// Installers put a client certificate for each node beside the one that the apiserver uses.
	external := config.Etcd.External
	if external != nil && strings.Contains(path.Dir(external.KeyFile), "etcd") {
		removal.FilesInUse = append(removal.FilesInUse, path.Dir(external.KeyFile)+"/")
	}
	facts := t.Facts(t.target.Name)
	if facts != nil && facts.Etcd != nil {
		for _, file := range facts.Etcd.OwnFiles() {
			removal.KeepDirs = append(removal.KeepDirs, path.Dir(file))
		}
	}
	left, err := kubeadm.Remove(ctx, t.host(), config, removal)
	if len(left) > 0 {
		t.op.Status.Notef("%s keeps %s, until you delete that", t.target.Name, strings.Join(left, ", "))
	}
	return err
}

func (t task) noteBackup(backup string) {
	t.op.Status.Notef("%s keeps its old data and keys, until you delete them, in %s", t.target.Name, backup)
}

func (t task) deleteNode(ctx context.Context) error {
	if t.target.Machine == "" && t.Facts(t.target.Name) == nil {
		wipe := "kubeadm reset"
		if t.snapshot.Etcd.External { // Where the host runs a member, that phase would take its data.
			wipe += " --skip-phases=remove-etcd-member"
		}
		t.op.Status.Notef("%s did not answer, and still holds the cluster's keys. If it returns, "+
			"run %s there before anything else.", t.target.Name, wipe)
	}
	only := metav1.NewUIDPreconditions(t.snapshot.Node(t.target.Name).UID)
	err := t.API.Conn().CoreV1().Nodes().Delete(ctx, t.target.Name, metav1.DeleteOptions{Preconditions: only})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if t.op.Status.IsDone(plan.Reset, t.target.Name) {
		t.deleteEndedPods(ctx)
	}
	return nil
}

// deleteEndedPods lets controllers replace, at once, the pods that came back to the node despite its
// cordon. The reset has ended their containers. If this fails, Kubernetes deletes them within a minute.
func (t task) deleteEndedPods(ctx context.Context) {
	client := t.API.Conn().CoreV1()
	onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + t.target.Name, ResourceVersion: "0"}
	pods, err := client.Pods(metav1.NamespaceAll).List(ctx, onNode)
	if err != nil {
		return
	}
	for _, pod := range pods.Items {
		options := metav1.NewDeleteOptions(0)
		options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
		_ = client.Pods(pod.Namespace).Delete(ctx, pod.Name, *options)
	}
}
