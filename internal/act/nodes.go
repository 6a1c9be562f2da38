package act

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

func (t task) kubeadmConfig(ctx context.Context) (*kubeadm.Config, error) {
	return kube.Read(ctx, t.API, func(ctx context.Context, conn *kube.Conn) (*kubeadm.Config, error) {
		return kubeadm.ReadConfig(ctx, conn)
	})
}

func (t task) pull(ctx context.Context) error {
	config, err := t.kubeadmConfig(ctx)
	if err != nil {
		return err
	}
	if err = kubeadm.Pull(ctx, t.host(), config, t.target.Images); err != nil {
		err = fmt.Errorf("it needs %s: %w", strings.Join(t.target.Images, ", "), err)
	}
	return finalIfItRan(err)
}

func (t task) join(ctx context.Context) error {
	config, err := t.kubeadmConfig(ctx)
	if err != nil {
		return err
	}
	peers := slices.DeleteFunc(slices.Concat(t.intent.Staying, t.intent.Leaving), func(p plan.Target) bool { return p.Unhealthy || t.Facts(p.Name) == nil })
	own := t.Facts(t.target.Name)
	if len(peers) == 0 || own == nil {
		return errors.New("the host, or every one of its peers, cannot be read over SSH")
	}
	peer := peers[0]
	join := kubeadm.Join{
		Options: t.Join, Client: t.API.Conn(), Config: config, Operation: t.intent.ID, Now: t.snapshot.Time,
		Host: t.host(), Name: t.target.Name, Address: t.target.Address, Port: t.snapshot.Node(peer.Name).APIPort, SetNodeIP: len(own.Addresses) > 1,
		Peer: t.Fleet.SSH(peer.Host), CA: t.Facts(peer.Name).CA,
	}
	if len(own.Manifests) > 0 { // The checks have let only the operator's own pods through.
		join.IgnorePreflightErrors = append(slices.Clone(join.IgnorePreflightErrors), "DirAvailable--etc-kubernetes-manifests")
	}
	err = join.Run(ctx)
	if errors.Is(err, kubeadm.ErrJoinFailed) {
		t.intent.MarkDone(plan.Step{Action: plan.JoinFailed, Subject: t.target.Name})
		return apply.Final{Err: err}
	} else if err != nil {
		return err
	}
	companions := maps.Clone(t.Facts(peer.Name).Manifests)
	maps.DeleteFunc(companions, func(file, _ string) bool { return own.Manifests[file] != "" })
	return kubeadm.CarryOver(ctx, t.host().Host, companions)
}

func (t task) reset(ctx context.Context) error {
	config, err := t.kubeadmConfig(ctx)
	if err != nil {
		return err
	}
	if t.target.NodeUID == "" { // A join that is given up.
		if err := kubeadm.RevokeToken(ctx, t.API.Conn(), t.intent.ID, t.target.Name); err != nil {
			return err
		}
	}
	aside := ssh.AsideDir(t.snapshot.Time)
	if err := kubeadm.Reset(ctx, t.host(), config, aside); err != nil {
		return err
	}
	t.traceAside(aside)
	return nil
}

func (t task) traceAside(aside string) {
	t.intent.Trace("%s keeps its old data and keys, until you delete them, in %s", t.target.Name, aside)
}

func (t task) deleteNode(ctx context.Context) error {
	if t.target.Machine == "" && t.Facts(t.target.Name) == nil {
		wipe := "kubeadm reset"
		if t.snapshot.Etcd.External { // Where the host runs a member, that phase would take its data.
			wipe += " --skip-phases=remove-etcd-member"
		}
		t.intent.Trace("%s did not answer, and still holds the cluster's keys. If it returns, run %s there before anything else.", t.target.Name, wipe)
	}
	only := metav1.NewUIDPreconditions(t.snapshot.Node(t.target.Name).UID)
	if err := t.API.Conn().CoreV1().Nodes().Delete(ctx, t.target.Name, metav1.DeleteOptions{Preconditions: only}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
