package action

import (
	"context"
	"errors"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
)

func (t task) setAside(ctx context.Context) (err error) {
	aside := t.asideDir()
	if t.intent.Kind == plan.ScaleEtcd {
		err = etcdservice.MoveStaleFiles(ctx, t.host(), aside, t.target.Leftovers)
	} else {
		var config *kubeadm.Config
		if config, err = t.kubeadmConfig(ctx); err == nil {
			err = kubeadm.MoveStaleFiles(ctx, t.host(), config, aside)
		}
	}
	if err == nil {
		t.traceAside(aside)
	}
	return finalIfItRan(err)
}

func (t task) etcdCheck() *preflight.Check {
	return &preflight.Check{Settings: t.Settings, Clients: t.Set, Snapshot: t.snapshot, Intent: t.intent}
}

// otherMembers are the hosts that stay and have a member, but for the target's.
func (t task) otherMembers() []etcdservice.Member {
	members := t.snapshot.Membership()
	others := slices.DeleteFunc(slices.Concat(t.intent.Staying, t.intent.Joining), func(other plan.Target) bool {
		return other.Name == t.target.Name || other.Seat(members) == nil
	})
	return t.etcdCheck().Members(others...)
}

func (t task) installEtcd(ctx context.Context) error {
	check := t.etcdCheck()
	kit, _, err := check.MemberTemplate(ctx, *t.target)
	switch {
	case errors.Is(err, etcdservice.ErrNoCAKey):
		return apply.Final{Err: err}
	case err != nil:
		return err
	case !slices.Equal(kit.Service.PeerURLs(), t.target.PeerURLs):
		return apply.Final{Err: errors.New("its address has changed since the plan was confirmed")}
	}
	facts := t.Facts(t.target.Name)
	names := slices.Concat([]string{t.target.Host, facts.Hostname}, facts.Addresses)
	if err := kit.Install(ctx, t.host(), names, t.EtcdBinary, t.snapshot.Time); err != nil {
		return finalIfItRan(err)
	}
	return finalIfItRan(kit.ShareCertificates(ctx, t.otherMembers()))
}

func (t task) service() (*etcdservice.Service, error) {
	if facts := t.Facts(t.target.Name); facts != nil && facts.Etcd != nil {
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
	return finalIfItRan(service.Start(ctx, t.host(), members.Views[0].Members, t.target.Seat(members).ID))
}

func (t task) retireEtcd(ctx context.Context) error {
	service, err := t.service()
	if err != nil {
		return err
	}
	leaver := etcdservice.Member{Service: service, Host: t.host()}
	keep, err := t.apiServerClientFiles(ctx, leaver)
	if err != nil {
		return err
	}
	// A newcomer that is rolled back has nothing that the cluster lacked before.
	if t.target.Member != 0 {
		kept, err := t.passOn(ctx, leaver)
		if err != nil {
			return err
		}
		keep = append(keep, kept...)
	}
	keepDataAs := ""
	if t.intent.KeepsData(*t.target, t.snapshot.Membership()) {
		keepDataAs = "member.removed-" + t.intent.ID
	}
	if err := leaver.Uninstall(ctx, keep, keepDataAs); err != nil {
		return err
	}
	if keepDataAs != "" {
		t.intent.Trace("%s keeps %s, which holds every Secret.",
			t.target.Name, path.Join(service.DataDir(), keepDataAs))
	}
	t.intent.Retired(*t.target)
	return nil
}

// passOn gives the members that stay what only the leaver has. It returns the files that the leaver
// must keep, since nobody could take them.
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
		t.intent.Trace("No member that stays could be given %s of %s. Set it up there by hand.",
			timer.Name, t.target.Name)
	}
	if unique.PKI.CAKey != "" {
		t.intent.Trace("%s keeps %s, since no member that stays could be given the CA's key.",
			t.target.Name, unique.PKI.CAKey)
	}
	return []string{unique.PKI.CAKey}, nil
}

// apiServerClientFiles are those that kubeadm or the installer would put into the target's apiserver
// manifest at its next upgrade. There are none if the target is no control-plane node.
func (t task) apiServerClientFiles(ctx context.Context, leaver etcdservice.Member) ([]string, error) {
	if t.snapshot.Node(t.target.Name) == nil {
		return nil, nil
	}
	files := leaver.NodeFiles(t.target.Host)
	config, err := t.kubeadmConfig(ctx)
	if apierrors.IsNotFound(err) {
		return files, nil
	}
	if err != nil {
		return nil, err
	}
	if external := config.Etcd.External; external != nil {
		files = append(files, external.CertFile, external.KeyFile)
	}
	return files, nil
}
