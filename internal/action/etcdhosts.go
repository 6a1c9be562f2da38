package action

import (
	"context"
	"errors"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
)

func (t task) moveStaleFiles(ctx context.Context) (err error) {
	backup := t.backupDir()
	if t.scope.OfEtcd {
		err = etcdservice.MoveStaleFiles(ctx, t.host(), backup, t.target.StaleFiles)
	} else {
		var config *kubeadm.Config
		config, err = t.kubeadmConfig(ctx)
		if err == nil {
			err = kubeadm.MoveStaleFiles(ctx, t.host(), config, backup)
		}
	}
	if err == nil {
		t.noteBackup(backup)
	}
	return permanentIfItRan(err)
}

// otherMembers are the hosts that stay and have a member, but for the target's.
func (t task) otherMembers() []etcdservice.Member {
	members := t.snapshot.Membership()
	others := slices.DeleteFunc(slices.Concat(t.scope.Staying, t.scope.Joining), func(other plan.Target) bool {
		return other.Name == t.target.Name || other.MemberIn(members) == nil
	})
	return t.inspector().Members(others...)
}

func (t task) installEtcd(ctx context.Context) error {
	template, _, err := t.inspector().MemberTemplate(ctx, *t.target)
	switch {
	case errors.Is(err, etcdservice.ErrNoCAKey):
		return retry.Permanent(err)
	case err != nil:
		return err
	case !slices.Equal(template.Service.PeerURLs(), t.target.PeerURLs):
		return retry.Permanentf("its address has changed since the plan was confirmed")
	}
	facts := t.Facts(t.target.Name)
	names := slices.Concat([]string{t.target.Host, facts.Hostname}, facts.Addresses)
	err = template.Install(ctx, t.host(), names, t.EtcdBinary, t.snapshot.Time)
	if err != nil {
		return permanentIfItRan(err)
	}
	return permanentIfItRan(template.ShareCertificates(ctx, t.otherMembers()))
}

func (t task) service() (*etcdservice.Service, error) {
	facts := t.Facts(t.target.Name)
	if facts != nil && facts.Etcd != nil {
		return facts.Etcd, nil
	}
	return nil, errors.New("its etcd.service cannot be read")
}

func (t task) startEtcd(ctx context.Context) error {
	service, err := t.service()
	if err != nil {
		return err
	}
	members := t.snapshot.Membership()
	return permanentIfItRan(service.Start(ctx, t.host(), members.Views[0].Members, t.target.MemberIn(members).ID))
}

func (t task) uninstallEtcd(ctx context.Context) error {
	service, err := t.service()
	if err != nil {
		return err
	}
	leaver := etcdservice.Member{Service: service, Host: t.host()}
	keep, err := t.apiServerClientFiles(ctx, leaver)
	if err != nil {
		return err
	}
	// A new member that is rolled back has nothing that the cluster lacked before.
	if t.target.MemberID != 0 {
		kept, err := t.passOn(ctx, leaver)
		if err != nil {
			return err
		}
		keep = append(keep, kept...)
	}
	keepDataAs := ""
	if params[plan.WipeParams](t).KeepData {
		keepDataAs = "member.removed-" + t.op.ID
	}
	err = leaver.Uninstall(ctx, keep, keepDataAs)
	if err != nil {
		return err
	}
	if keepDataAs != "" {
		t.op.Status.Notef("%s keeps %s, which holds every Secret.",
			t.target.Name, path.Join(service.DataDir(), keepDataAs))
	}
	return nil
}

// passOn gives the members that stay what only the leaving one has. It returns the files that the leaving
// one must keep, since nobody could take them.
func (t task) passOn(ctx context.Context, leaver etcdservice.Member) (keep []string, err error) {
	staying := t.otherMembers()
	unique, err := leaver.FindUnique(ctx, staying)
	if err != nil {
		return nil, err
	}
	if len(staying) > 0 {
		return nil, leaver.CopyUnique(ctx, unique, staying)
	}
	for _, timer := range unique.Timers {
		t.op.Status.Notef("No member that stays could be given %s of %s. Set it up there by hand.",
			timer.Name, t.target.Name)
	}
	if unique.PKI.CAKey != "" {
		t.op.Status.Notef("%s keeps %s, since no member that stays could be given the CA's key.",
			t.target.Name, unique.PKI.CAKey)
	}
	return []string{unique.PKI.CAKey}, nil
}

// apiServerClientFiles are those that kubeadm or the installer would put into the target's apiserver
// manifest at its next upgrade. There are none if the target is not a control-plane node.
func (t task) apiServerClientFiles(ctx context.Context, leaver etcdservice.Member) ([]string, error) {
	if t.snapshot.Node(t.target.Name) == nil {
		return nil, nil
	}
	// Without an inventory, Host may be an address, and the files are named after the Node.
	files := slices.Concat(leaver.NodeFiles(t.target.Host), leaver.NodeFiles(t.target.Name))
	config, err := t.kubeadmConfig(ctx)
	if apierrors.IsNotFound(err) {
		return files, nil
	}
	if err != nil {
		return nil, err
	}
	external := config.Etcd.External
	if external != nil {
		files = append(files, external.CertFile, external.KeyFile)
	}
	return files, nil
}
